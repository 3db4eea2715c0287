"""How the files of a source become objects."""

import hashlib
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL_OPTIONS, run_cli

from mpc_bench.builder.shapes import write_shapes
from mpc_bench.builder.sources import find_sources
from mpc_bench.errors import UserError
from mpc_bench.shards.manifest import read_manifest
from mpc_bench.shards.reader import Store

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
        {"bed/valid/a.obj": "bed/a", "bed/validation/b.obj": "bed/b", "bed/test/c.obj": "bed/c"},
        {"bed/model.obj": "bed/model", "sofa/model.obj": "sofa/model"},
        {"all/bed/train/1.off": "bed/1", "all/sofa/test/1.off": "sofa/1"},
        {"home/bed/model.obj": "bed/model", "work/desk/model.obj": "desk/model", "work/desk/b.obj": "desk/b"},
        {"jar/meshes/model.obj": "meshes/model"},
    ],
)
def test_ids_follow_the_layout(tree):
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


def write_gltf(path, uri, height=None):
    """One triangle. With a height, its buffer is written too."""
    accessor = {"bufferView": 0, "componentType": 5126, "count": 3, "type": "VEC3"}
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
        "accessors": [accessor],
        "bufferViews": [{"buffer": 0, "byteLength": 36}],
        "buffers": [{"uri": uri, "byteLength": 36}],
    }
    touch(path)
    Path("in", path).write_text(json.dumps(document))
    if height:
        np.array([[0, 0, 0], [1, 0, 0], [0, 0, height]], "<f4").tofile(Path("in", path).parent / uri)


@pytest.mark.parametrize("source", ["in", "in.zip"])
def test_a_gltf_takes_its_buffers_from_within_the_source(source):
    write_gltf("sail/a.gltf", "a.bin", height=5)
    write_gltf("sail/b.gltf", "../shared.bin", height=9)
    write_gltf("sail/c.gltf", "../../outside.bin", height=2)
    write_gltf("sail/d.gltf", "gone.bin")
    shutil.make_archive("in", "zip", "in")
    output = run_cli("build", source, "--out out", SMALL_OPTIONS, fails=True)
    assert "--up y" in output
    assert "outside the source" in output
    assert "'gone.bin' is needed" in output
    store = Store("out")
    heights = [np.ptp(store.complete(name)[:, 2]) * store.placement(name)[1] for name in store.ids]
    assert heights == pytest.approx([5, 9], rel=0.05)


def test_a_gltfs_buffers_count_in_its_hash():
    write_gltf("sail/a.gltf", "mesh.bin", height=5)
    write_gltf("flag/a2.gltf", "mesh.bin", height=9)  # the same text, but no copy
    write_shapes(Path("in"), "table", 1, 0)
    command = "build in --out out", SMALL_OPTIONS
    run_cli(*command)
    flag, sail, table = read_manifest(Path("out")).objects
    assert flag.source_sha256 != sail.source_sha256
    assert table.source_sha256 == hashlib.sha256(Path("in", table.source).read_bytes()).hexdigest()
    assert "Keeping 3 objects" in run_cli(*command)
    write_gltf("sail/a.gltf", "mesh.bin", height=6)
    assert "sail/a.gltf changed" in run_cli(*command, fails=True)


def test_a_gltf_gives_way_to_another_format_of_its_object(capsys):
    touch("bed/a.gltf", "bed/a.obj", "bed/b.gltf")
    assert ids_by_path() == {"bed/a.obj": "bed/a", "bed/b.gltf": "bed/b"}
    assert "bed/a.gltf" in capsys.readouterr().err


def test_objects_that_become_categories_are_pointed_out(capsys):
    touch("chair/a/model.off", "chair/b/model.off")
    assert list(ids_by_path().values()) == ["a/model", "b/model"]
    note = capsys.readouterr().err
    assert "as in chair/b.off" in note
    assert "--include" not in note


def test_a_stray_file_is_pointed_out_with_a_glob_that_works(capsys):
    touch("chair/a/model.obj", "table/b/model.obj", "table/c/model.obj", "extra/x.obj")
    assert list(ids_by_path().values()) == ["a/model", "b/model", "c/model", "extra/x"]
    assert "--include model.obj." in capsys.readouterr().err
    assert list(ids_by_path("model.obj").values()) == ["chair/a", "table/b", "table/c"]
    assert not capsys.readouterr().err


def test_a_stray_file_does_not_make_numbered_folders_clash():
    touch("bed/1/mesh.ply", "bed/2/mesh.ply", "sofa/1/mesh.ply", "extra/x.obj")
    assert list(ids_by_path().values()) == ["bed/1", "bed/2", "extra/x", "sofa/1"]


@pytest.mark.parametrize(
    "tree", [["bed/a.off", "sofa/b.off"], ["bed/1.off", "bed/2.off", "sofa/1.off"], ["bed/1/m.ply", "sofa/1/m.ply"]]
)
def test_plain_categories_get_no_note(tree, capsys):
    touch(*tree)
    ids_by_path()
    assert not capsys.readouterr().err
