"""How the files of a source become objects."""

import shlex
from pathlib import Path

import pytest
from helpers import SMALL_OPTIONS, run_cli

from mpc_bench.builder.shapes import write_shapes
from mpc_bench.builder.sources import find_sources
from mpc_bench.errors import UserError

SHAPENET_ID = "1a6f615e8b1b5ae4dbbc9440457e303e"


def touch(*paths):
    for path in paths:
        Path("in", path).parent.mkdir(parents=True, exist_ok=True)
        Path("in", path).touch()


def ids_by_path(*include):
    return {entry.source: entry.id for entry in find_sources(Path("in"), "auto", include)}


@pytest.mark.parametrize(
    "tree",
    [
        {"v1/02958343/f1/model.obj": "02958343/f1", "v1/02958343/f2/model.obj": "02958343/f2", "a.off": "object/a"},
        {f"{SHAPENET_ID}/model.obj": f"object/{SHAPENET_ID}"},
        {"ycb/can/google_16k/textured.obj": "ycb/can", "ycb/mug/google_16k/textured.obj": "ycb/mug"},
        {"jar/meshes/model.obj": "object/jar", "toy/meshes/model.stl": "object/toy"},
        {"bed/1/mesh.ply": "bed/1", "bed/2/mesh.ply": "bed/2", "sofa/1/mesh.ply": "sofa/1"},
        {"bed/train/a/raw.obj": "bed/a", "bed/test/b/raw.obj": "bed/b", "sofa/test/c/raw.obj": "sofa/c"},
        # Here the files' own names do.
        {"bed/model.obj": "bed/model", "sofa/model.obj": "sofa/model"},
        {"all/bed/train/1.off": "bed/1", "all/sofa/test/1.off": "sofa/1"},
        {"home/bed/model.obj": "bed/model", "work/desk/model.obj": "desk/model", "work/desk/b.obj": "desk/b"},
        {"jar/meshes/model.obj": "meshes/model"},
    ],
)
def test_layouts(tree):
    touch(*tree)
    assert ids_by_path() == tree


def test_one_name_in_train_and_test_is_still_a_clash():
    touch("bed/train/1.off", "bed/test/1.off")
    with pytest.raises(UserError, match="would both be bed/1"):
        ids_by_path()


def test_the_suggested_glob_works():
    files = "textured.obj", "nontextured.ply", "nontextured.stl"
    touch(*(f"{name}/google_16k/{file}" for name in ("can", "mug") for file in files))
    with pytest.raises(UserError, match="keeps 2 of the 6 files") as refusal:
        ids_by_path()
    glob = shlex.split(str(refusal.value).rpartition("--include")[2].partition(",")[0])
    assert sorted(ids_by_path(*glob).values()) == ["object/can", "object/mug"]


def test_model_files_that_are_not_read_are_counted():
    touch("bed/a.fbx", "bed/b.FBX", "bed/c.step", "bed/a.mtl", "bed/a.png", "__MACOSX/bed/._a.fbx")
    assert "3 (2 .fbx, 1 .step)" in run_cli("build in", fails=True)
    write_shapes(Path("in"), "table", 1, 1)
    assert "3 (2 .fbx, 1 .step)" in run_cli("build in", SMALL_OPTIONS)
