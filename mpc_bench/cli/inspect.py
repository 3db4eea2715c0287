import sys
from pathlib import Path

import click

from mpc_bench.cli import options


@click.command("inspect")
@options.data_argument
@click.option("--all", "everything", is_flag=True, help="List every finding, not the first ten of each kind.")
def command(data: Path, everything: bool) -> None:
    """Print a dataset's statistics, oddities and leaks.

    \b
    Example:
      mpc-bench inspect data/modelnet-mpc
    """
    from mpc_bench.reports.inspection import inspect
    from mpc_bench.shards.reader import Store

    options.print_tables(inspect(Store(data), sys.maxsize if everything else 10))
