"""The scripts that prepare the furniture and train the weights that ship."""

import runpy
from pathlib import Path

import numpy as np
import trimesh
from click.testing import CliRunner
from helpers import ROOT
from layouts import write_furniture_package

import mpc_bench
from mpc_bench.builder.shapes import make_shape


def script(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def test_meshes_stand_upright_without_copies_and_train_new_weights(no_curves):
    write_furniture_package(Path("package"))
    output = CliRunner().invoke(script("furniture.py")["main"], "package furniture", catch_exceptions=False).output
    assert "Wrote 9 meshes to furniture, and left out 1" in output
    (sofa,) = Path("furniture/living-room").rglob("katorlegaz-sofa.ply")
    ours, theirs = trimesh.load(sofa), trimesh.Trimesh(*make_shape("sofa", 1))
    assert np.allclose(ours.extents, 100 * theirs.extents, rtol=1e-4)
    assert np.allclose(ours.centroid - ours.bounds[0], 100 * (theirs.centroid - theirs.bounds[0]), atol=1)
    assert "René,CC BY 3.0 US" in Path("furniture/credits.csv").read_text(encoding="utf-8")

    main = script("pretrain.py")["main"]
    main.callback.__globals__["SHAPES_OF_A_KIND"] = 1
    main.callback.__globals__["SCANS"]["views"] = 2
    CliRunner().invoke(main, "furniture --steps 1", catch_exceptions=False)
    ours, shipped = (mpc_bench.load_model(name).run.record for name in ("runs/pretraining/pretrained", "pretrained"))
    assert [change.key for change in ours.settings.changes_from(shipped.settings)] == ["steps"]
