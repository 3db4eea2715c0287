from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options

_OF_THE_CAPTURE = "camera", "up", "frame", "intrinsics", "depth_scale", "mask"


@click.command("complete")
@click.argument("scan", type=options.FILE)
@click.option(
    "--out", type=options.PATH, required=True, help="A PLY, PCD, XYZ, CSV or NPY file. A picture goes beside it."
)
@click.option("--keep-scan", is_flag=True, help="Write every measured point, and add only what was hidden.")
@click.option("--frame", type=click.Choice(["opencv", "opengl"]), help="The cloud is in its sensor's frame.")
@click.option(
    "--intrinsics", type=(float,) * 4, metavar="FX FY CX CY", help="SCAN is a depth image, with these intrinsics."
)
@click.option("--depth-scale", type=float, help="Such as 1000, for depths in millimetres and a cloud in metres.")
@click.option("--mask", type=options.FILE, help="An image that is bright on the object, for a depth image.")
@click.option("--up", type=click.Choice(["z", "y"]), help="The upward axis of world coordinates.  [default: z]")
@click.option(
    "--camera",
    type=(float, float),
    metavar="AZIMUTH ELEVATION",
    help="Where in world coordinates it was taken from, in degrees.  [default: a guess]",
)
@click.option("--image", type=options.FILE, help="A photo of the object. It is drawn, and some models need it.")
@click.option("--model", help=f"{options.MODEL_HELP}  [default: pretrained]")
@options.model_arguments
@options.network
@options.device
@options.overwrite
@options.accept_code_change
def command(scan: Path, out: Path, device: str | None, overwrite: bool, **given: Any) -> None:
    """Complete a scan of one object, in its own coordinates. SCAN is a cloud or a depth image.

    \b
    Examples:
      mpc-bench complete scan.ply --out whole.ply
      mpc-bench complete depth.png --intrinsics 525 525 319.5 239.5 --depth-scale 1000 --mask mask.png --out whole.ply
    """
    from mpc_bench.readers.cloud_files import SUFFIXES
    from mpc_bench.runtime.world import pick_device
    from mpc_bench.scans.capture import Capture
    from mpc_bench.workflows.complete import ScanJob

    capture = Capture(**{key: given.pop(key) for key in _OF_THE_CAPTURE})
    count, picture = ScanJob(capture=capture, **given).complete_file(
        scan, options.with_suffix(out, *SUFFIXES), pick_device(device), overwrite
    )
    click.echo(f"Wrote {count:,} points to {out}, and a picture to {picture}.")
