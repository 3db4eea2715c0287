"""Train the weights that ship as `pretrained`, on depth scans of the furniture and of procedural shapes.

    python examples/pretrain.py furniture

`furniture` is the folder that furniture.py writes. Stop it at any time, and run it again to go on.
"""

import shutil
from pathlib import Path

import click

import mpc_bench
from mpc_bench.builder.shapes import DESIGNS, write_shapes
from mpc_bench.records.runs import RECORD, SHAPES, WEIGHTS

SHAPES_OF_A_KIND = 30
SCANS = {"partials": "scanned", "views": 48, "elevations": (-15, 75), "image_size": 16, "validation_share": 0.06}
RECIPE = {
    "name": "pretrained",
    "preset": "small",
    "normalise": "partial",
    "batch_size": 24,
    "weight_decay": 0.1,
    "network": {"image": False, "point_depth": 2, "miss_weight": 1.0},
}


@click.command(help=__doc__.partition("\n")[0])
@click.argument("furniture", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--work", type=click.Path(path_type=Path), default="runs/pretraining", help="For the data and the run.")
@click.option("--steps", default=20_000)
def main(furniture: Path, work: Path, steps: int) -> None:
    meshes = shutil.copytree(furniture, work / "meshes", dirs_exist_ok=True)
    for kind in DESIGNS:
        shutil.rmtree(meshes / kind, ignore_errors=True)
        write_shapes(meshes, kind, train=SHAPES_OF_A_KIND, test=0)
    data = mpc_bench.build(meshes, work / "data", **SCANS)
    run = mpc_bench.train("frustum", data, out=work / "run", steps=steps, **RECIPE)

    (work / "pretrained").mkdir(exist_ok=True)
    for name in RECORD, WEIGHTS, SHAPES:
        shutil.copy(run / name, work / "pretrained")
    shutil.copy(furniture / "credits.csv", work / "pretrained")
    click.echo(f"Wrote {work / 'pretrained'}. To ship it, copy its files to mpc_bench/pretrained.")


if __name__ == "__main__":
    main()
