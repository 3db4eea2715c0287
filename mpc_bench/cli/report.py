from pathlib import Path

import click

from mpc_bench.cli import options


@click.command("report")
@options.results_argument
@click.option("--out", type=options.PATH, default="report.html", help="An HTML file.")
@options.overwrite
def command(results: list[Path], out: Path, overwrite: bool) -> None:
    """Write an HTML report with findings, scores and interactive 3D point clouds.

    The report is about the model of the first result, averaged over its seeds. The other results, such as baselines or
    the same model with a blank image, are compared with it.

    \b
    Example:
      mpc-bench report mine.json mine-blank.json mirror.json --out report.html
    """
    from mpc_bench.files import write_new
    from mpc_bench.records.results import Result
    from mpc_bench.reports.pages import report_page

    write_new(out, report_page(list(map(Result.read, results))).encode(), overwrite)
    click.echo(f"Wrote {out}.")
