from pathlib import Path

import click

from mpc_bench.cli import options


@click.command("export")
@options.data_argument
@click.option("--out", type=options.PATH, required=True, help="A new or empty folder.")
@options.workers
def command(data: Path, out: Path, workers: int | None) -> None:
    """Export a dataset in the file layout of the ModelNet-MPC authors, with their list files.

    \b
    Example:
      mpc-bench export data/modelnet-mpc --out data/exported
    """
    from mpc_bench.interchange.exporting import export_dataset
    from mpc_bench.interchange.layout import LISTS

    export_dataset(data, out, workers)
    click.echo(
        f"Wrote {out}. To use it, with its split, in the authors' code:\n"
        f"  Copy {out / LISTS} over {LISTS} in their checkout. Their scripts read the lists only from there.\n"
        "  Give them the export by a path with no dot in it, which their loader cannot handle."
    )
