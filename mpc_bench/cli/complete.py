from pathlib import Path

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
def command(
    scan: Path,
    image: Path | None,
    model: str | None,
    out: Path,
    camera: tuple[float, float] | None,
    up: str,
    arguments: list[str],
    network: str | None,
    device: str | None,
    overwrite: bool,
) -> None:
    """Complete a scan of your own, in its own coordinates.

    \b
    Example:
      mpc-bench complete scan.ply --image photo.jpg --camera 30 20 --model runs/for-scans --out whole.ply
    """
    from mpc_bench.documents import read_settings
    from mpc_bench.files import refuse_existing, write_atomically
    from mpc_bench.harness.world import pick_device
    from mpc_bench.protocol.cameras import rotation_at
    from mpc_bench.reports.figures import FigureRow, completions_figure
    from mpc_bench.scans.cloud_files import SUFFIXES, encode_cloud, read_cloud
    from mpc_bench.scans.completion import open_completer

    picture = options.with_suffix(out, *SUFFIXES).with_name(f"{out.name}.png")
    for path in out, picture:
        refuse_existing(path, overwrite)
    points = read_cloud(scan)
    completer = open_completer(model, read_settings(None, arguments), network, pick_device(device))
    pixels, rotation = completer.look(image, camera, up)
    done = completer.complete(points, pixels, rotation)
    write_atomically(out, encode_cloud(done.points, out.suffix))
    upright = completer.rotation(camera or (0, 0), "z").T
    rows = [
        FigureRow(
            f"from azimuth {azimuth:g}",
            pixels if image else None,
            done.partial,
            {"Completed": done.prediction},
            None,
            rotation_at(azimuth, 20) @ upright,
        )
        for azimuth in (35, 155, 275)
    ]
    write_atomically(picture, completions_figure(rows, "png"))
    click.echo(f"Wrote {len(done.points):,} points to {out}, and a picture to {picture}.")
