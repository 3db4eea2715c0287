from pathlib import Path

import click

from mpc_bench.cli import options

_BY_SUFFIX = {".md": "markdown", ".tex": "latex", ".csv": "csv"}


@click.command("compare")
@options.results_argument
@click.option(
    "--format", "kind", type=click.Choice(["terminal", *_BY_SUFFIX.values()]), help="[default: by --out, else terminal]"
)
@click.option("--paper", is_flag=True, help="Add the rows that the papers report.")
@click.option("--by-category", is_flag=True, help="Categories in rows and models in columns, like the paper's tables.")
@click.option("--out", type=options.PATH, help="Write to this file.")
@options.overwrite
def command(
    results: list[Path], kind: str | None, paper: bool, by_category: bool, out: Path | None, overwrite: bool
) -> None:
    """Put results side by side, with paired differences from the first.

    \b
    Example:
      mpc-bench compare mirror.json mine.json --paper --format latex
    """
    from mpc_bench.files import write_new
    from mpc_bench.records.results import Result
    from mpc_bench.reports.comparison import Comparison
    from mpc_bench.reports.tables import FORMATS

    comparison = Comparison(list(map(Result.read, results)))
    tables = comparison.by_category(paper) if by_category else comparison.overview(paper)
    if out:
        write_new(out, FORMATS[kind or _BY_SUFFIX.get(out.suffix.lower(), "terminal")](tables).encode(), overwrite)
        click.echo(f"Wrote {out}.")
    elif kind and kind != "terminal":
        click.echo(FORMATS[kind](tables), nl=False)
    else:
        options.print_tables(tables)
