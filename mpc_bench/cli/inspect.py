import sys
from pathlib import Path

import click

from mpc_bench.cli import options


@click.command("inspect")
@options.data_argument
@click.option("--all", "everything", is_flag=True, help="List every finding, and not only the first ten of each kind.")
def command(data: Path, everything: bool) -> None:
    """Print a dataset's statistics, unusual objects and train/test leaks.

    \b
    Example:
      mpc-bench inspect data/modelnet-mpc
    """
    from mpc_bench.reports.inspection import inspect
    from mpc_bench.shards.reader import Store

    options.print_tables(inspect(Store(data), sys.maxsize if everything else 10))
