from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("complete")
@click.argument("scan", type=options.FILE)
@click.option("--image", type=options.FILE, help="A picture of the object, best on white. Some models need none.")
@click.option(
    "--model", help=f"{options.MODEL_HELP}  [default: the newest run that normalises by the partial, else the newest]"
)
@click.option(
    "--out", type=options.PATH, required=True, help="A PLY, PCD, XYZ, CSV or NPY file. A picture goes beside it."
)
@click.option(
    "--camera", type=(float, float), metavar="AZIMUTH ELEVATION", help="Where the image was taken from, in degrees."
)
@click.option("--up", type=click.Choice(["z", "y"]), default="z", help="The scan's upward axis.")
@options.model_arguments
@options.network
@options.device
@options.overwrite
def command(scan: Path, out: Path, device: str | None, overwrite: bool, **given: Any) -> None:
    """Complete a scan of your own, in its own coordinates.

    \b
    Example:
      mpc-bench complete scan.ply --image photo.jpg --camera 30 20 --model runs/for-scans --out whole.ply
    """
    from mpc_bench.runtime.world import pick_device
    from mpc_bench.scans.cloud_files import SUFFIXES
    from mpc_bench.workflows.completing import Job

    count, picture = Job(**given).complete_file(
        scan, options.with_suffix(out, *SUFFIXES), pick_device(device), overwrite
    )
    click.echo(f"Wrote {count:,} points to {out}, and a picture to {picture}.")
