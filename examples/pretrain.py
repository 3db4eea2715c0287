"""Train the weights that ship as `pretrained`, on simulated scans of open and procedural meshes.

    python examples/pretrain.py

It downloads the meshes first. Stop it at any time, and run it again to go on.
"""

import csv
import shutil
from pathlib import Path

import click
from furniture import write_furniture, write_ply
from pretraining.everyday_shapes import everyday_shapes
from pretraining.open_meshes import household_meshes, unpack_furniture

import mpc_bench
from mpc_bench.builder.shapes import DESIGNS, write_shapes
from mpc_bench.errors import UserError
from mpc_bench.records.runs import RECORD, SHAPES, WEIGHTS

SHAPES_OF_A_KIND = 30  # of the demo's
SMALL_DEMO_SHAPES = "bottle", "cup", "vase"
LARGE_HOUSEHOLD_MESHES = "kaykit-city", "kaykit-furniture", "kenney-car", "kenney-furniture", "kenney-watercraft"
RECIPE = {
    "name": "pretrained",
    "preset": "small",
    "batch_size": 32,
    "learning_rate": 4e-3,
    "weight_decay": 0.1,
    "validate_every": 2000,
    "network": {
        "width": 80,
        "point_width": 80,
        "point_depth": 3,
        "children": 4,
        "image": False,
        "depth_image": True,
        "search_width": 24,
        "keep_input": False,
        "distort": False,
        "relative_loss": True,
        "miss_weight": 1.0,
        "sharpness": 1.5,
    },
}


def write_meshes(downloads: Path, out: Path) -> None:
    """A folder for simulated scans, with its credits."""
    unpack_furniture(downloads, downloads / "furniture")
    write_furniture(downloads / "furniture", out)
    (out / "recipe.toml").unlink()
    furniture = {folder.name for folder in out.glob("*/")} | {*DESIGNS, *LARGE_HOUSEHOLD_MESHES}
    with (out / "credits.csv").open("a", newline="", encoding="utf-8") as credits:
        for entry, mesh in household_meshes(downloads):
            file = f"{entry.collection}/train/{entry.name}.ply"
            write_ply(out / file, mesh)
            csv.writer(credits).writerow([file, entry.creator, entry.licence])
    for kind in DESIGNS:
        write_shapes(out, kind, train=SHAPES_OF_A_KIND, test=0)
    for kind, number, mesh in everyday_shapes():
        write_ply(out / kind / "train" / f"everyday_{kind}_{number:03d}.ply", mesh)
    names = sorted(furniture.difference(SMALL_DEMO_SHAPES))
    (out / "sensor.toml").write_text(f"furniture = {names}\nvalidation_share = 0.05\n")


@click.command(help=__doc__.partition("\n")[0])
@click.option("--work", type=click.Path(path_type=Path), default="runs/pretraining", help="For the meshes and the run.")
@click.option("--steps", default=11_000)
def main(work: Path, steps: int) -> None:
    meshes, unfinished = work / "meshes", work / "meshes.part"
    try:
        if not meshes.is_dir():
            shutil.rmtree(unfinished, ignore_errors=True)
            write_meshes(work / "downloads", unfinished)
            unfinished.rename(meshes)
        run = mpc_bench.train("frustum", meshes, out=work / "run", steps=steps, **RECIPE)
    except UserError as error:
        raise click.ClickException(str(error)) from None

    (work / "pretrained").mkdir(exist_ok=True)
    for name in RECORD, WEIGHTS, SHAPES:
        shutil.copy(run / name, work / "pretrained")
    shutil.copy(meshes / "credits.csv", work / "pretrained")
    click.echo(f"Wrote {work / 'pretrained'}. To ship it, copy its files to mpc_bench/pretrained.")


if __name__ == "__main__":
    main()
