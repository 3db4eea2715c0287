from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("import")
@click.argument("source", type=click.Path(path_type=Path, exists=True))
@options.making_a_dataset
def command(source: Path, out: Path, **given: Any) -> None:
    """Import the authors' release of ModelNet-MPC, or an export, from a zip file or a folder.

    \b
    Example:
      mpc-bench import ModelNetMPC.zip --split-lists DuInNet/TrainTest_List/ModelNetMPC --out data/authors
    """
    from mpc_bench.interchange.importing import import_dataset

    import_dataset(source, out, **given)
    options.report_dataset(out)
