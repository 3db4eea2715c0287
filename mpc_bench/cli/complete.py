from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options

_OF_THE_CAPTURE = "camera", "up", "frame", "intrinsics", "depth_scale", "mask", "label", "ray_depth"
_FILE_OR_FOLDER = click.Path(path_type=Path, exists=True)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """--intrinsics takes four numbers or one file, and click's options take a fixed count. So join the numbers."""
        words: list[str] = []
        for word in args:
            if word.startswith("--intrinsics="):
                words += word.split("=", 1)
            elif words[-2:-1] == ["--intrinsics"] and _numbers(f"{words[-1]} {word}"):
                words[-1] += f" {word}"
            else:
                words.append(word)
        return super().parse_args(ctx, words)


def _numbers(text: str) -> list[float] | None:
    """None unless the text is at most four numbers."""
    try:
        numbers = [float(word) for word in text.split()]
    except ValueError:
        return None
    return numbers if len(numbers) <= 4 else None


def _read_intrinsics(context: click.Context, parameter: click.Parameter, value: str | None) -> object:
    if value is None:
        return None
    numbers = _numbers(value)
    if numbers is not None and len(numbers) == 4:
        return numbers
    if not Path(value).exists():
        raise click.BadParameter(f"{value!r} is neither the four numbers FX FY CX CY nor a file.")
    return Path(value)


def _read_label(context: click.Context, parameter: click.Parameter, value: str | None) -> int | str | None:
    return int(value) if value is not None and value.isdecimal() else value


@click.command("complete", cls=_Command)
@click.argument("scans", type=options.PATH, nargs=-1, required=True, metavar="SCAN...")
@click.option(
    "--out",
    type=options.PATH,
    required=True,
    help="A PLY, PCD, XYZ, CSV or NPY file, an OBJ file for a watertight mesh, or a folder. "
    "A picture of each scan and its completion is saved there too.",
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["ply", "pcd", "xyz", "csv", "npy", "obj"]),
    help="The file format, if --out is a folder.  [default: ply]",
)
@click.option(
    "--count",
    type=int,
    metavar="N",
    help="Write N points for each object, up to a million, spread evenly over its surface.  "
    "[default: the points that the model predicts]",
)
@click.option(
    "--keep-scan",
    is_flag=True,
    help="Write the measured points without their outliers, and add the predicted points that were hidden from the "
    "sensor.",
)
@click.option(
    "--frame",
    type=click.Choice(["opencv", "opengl"]),
    help="The cloud is in its sensor's frame, with this convention: opencv has y down and z forward, opengl has y up "
    "and z backward.",
)
@click.option(
    "--intrinsics",
    callback=_read_intrinsics,
    metavar="FX FY CX CY|FILE",
    help="SCAN is a depth image with these camera intrinsics. FILE is a JSON file from BOP, Open3D or RealSense.",
)
@click.option(
    "--depth-scale", type=float, help="The unit of the depth values. Give 1000 to convert millimetres to metres."
)
@click.option(
    "--ray-depth", is_flag=True, help="Depths are measured along each pixel's ray, not along the sensor's axis."
)
@click.option(
    "--mask",
    type=_FILE_OR_FOLDER,
    help="The segmentation mask of the object in a depth image, or a folder with a mask for each scan.",
)
@click.option(
    "--label",
    callback=_read_label,
    metavar="K|all",
    help="Complete object number K of a mask that has several objects, or all of them.",
)
@click.option(
    "--up",
    type=click.Choice(["z", "y"]),
    help="The axis that points up, for a cloud in world coordinates.  [default: z]",
)
@click.option(
    "--camera",
    type=(float, float),
    metavar="AZIMUTH ELEVATION",
    help="The direction from which a scan in world coordinates was taken, in degrees.  "
    "[default: estimated from the scan]",
)
@click.option(
    "--image",
    type=_FILE_OR_FOLDER,
    help="A photo of the object, or a folder with a photo for each scan. "
    "Some models need it, and the picture shows it.",
)
@click.option("--model", help=f"{options.MODEL_HELP}  [default: pretrained]")
@options.model_arguments
@options.network
@options.device
@options.overwrite
@options.accept_code_change
def command(
    scans: tuple[Path, ...], out: Path, kind: str | None, device: str | None, overwrite: bool, **given: Any
) -> None:
    """Complete your own scans of objects.

    SCAN is a point cloud, a depth image, or a folder of either. Each result is in the coordinates of its scan.

    \b
    Examples:
      mpc-bench complete scan.ply --out whole.ply
      mpc-bench complete scan.ply --count 16384 --out dense.ply
      mpc-bench complete scan.ply --out whole.obj
      mpc-bench complete depth.png --intrinsics 525 525 319.5 239.5 --depth-scale 1000 --mask mask.png --out whole.ply
      mpc-bench complete depth.png --intrinsics camera.json --mask labels.png --label all --out scene.ply
      mpc-bench complete my-scans --out completed
    """
    from mpc_bench.readers.cloud_files import MESH_SUFFIX, SUFFIXES
    from mpc_bench.runtime.world import pick_device
    from mpc_bench.scans.capture import Capture
    from mpc_bench.workflows.complete import ScanJob
    from mpc_bench.workflows.complete_files import FileJob

    capture = Capture(**{key: given.pop(key) for key in _OF_THE_CAPTURE})
    is_one_scan = len(scans) == 1 and not scans[0].is_dir()
    names_a_result = out.suffix.lower() in (*SUFFIXES, MESH_SUFFIX)
    is_one_file = is_one_scan and (names_a_result or (out.suffix and not out.is_dir()))
    suffix = out.suffix.lower() if is_one_file else f".{kind or 'ply'}"
    job = ScanJob(capture=capture, mesh=suffix == MESH_SUFFIX, **given)
    files = FileJob(job, pick_device(device), overwrite, click.echo)
    if is_one_file:
        if kind and suffix != f".{kind}":
            raise click.ClickException(f"--format is for a folder. The format of {out} follows from its name.")
        files.into_file(options.FILE(scans[0]), options.with_suffix(out, *SUFFIXES, MESH_SUFFIX))
    elif names_a_result or out.is_file():
        raise click.ClickException(
            "These scans need a folder as --out. Use --format to choose the format of its files."
        )
    else:
        files.into_folder(scans, out, suffix)
