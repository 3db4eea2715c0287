from pathlib import Path

import click

from mpc_bench.cli import options


@click.command("report")
@options.results_argument
@click.option("--out", type=options.PATH, default="report.html", help="An HTML file.")
@options.overwrite
def command(results: list[Path], out: Path, overwrite: bool) -> None:
    """Write findings, scores and clouds that turn as one HTML file.

    The model of the first of RESULTS is shown in full, over all of its seeds. The others, such as its controls, stand
    beside it.

    \b
    Example:
      mpc-bench report mine.json mine-blank.json mirror.json --out report.html
    """
    from mpc_bench.files import write_new
    from mpc_bench.records.results import Result
    from mpc_bench.reports.pages import report_page

    write_new(out, report_page(list(map(Result.read, results))).encode(), overwrite)
    click.echo(f"Wrote {out}.")
