from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("compare")
@options.results_argument
@click.option("--by-category", is_flag=True, help="Put the categories in rows and the models in columns.")
@options.laying_out_tables
@options.writing_tables
def command(results: list[Path], paper: bool, by_category: bool, **given: Any) -> None:
    """Put results side by side in a table.

    RESULTS are JSON files from `evaluate`. The table also gives each model's paired difference from the first.

    \b
    Examples:
      mpc-bench compare mirror.json mine.json --paper --format latex
      mpc-bench compare results/*.json --rename Net=Ours --columns cd,unseen --decimals 2 --no-differences
    """
    from mpc_bench.workflows.compare import tabulate

    compared = tabulate(results, options.table_layout(given), paper, by_category)
    options.write_tables(compared.tables, **given)
