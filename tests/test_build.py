import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import trimesh
from helpers import ROOT, SMALL, SMALL_OPTIONS, finish, require, run_cli, start
from layouts import write_authors_lists
from scipy.ndimage import binary_dilation
from scipy.spatial import KDTree

from mpc_bench.builder.build import build
from mpc_bench.builder.layouts import identify
from mpc_bench.builder.shapes import make_shape, to_off
from mpc_bench.builder.sources import find_sources
from mpc_bench.errors import UserError
from mpc_bench.geometry.mesh import Mesh
from mpc_bench.protocol.catalogue import name_of
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.splits import catalogue_split
from mpc_bench.shards.manifest import read_manifest
from mpc_bench.shards.reader import Store

# A change here changes every user's data, and needs a new protocol version.
PINNED_FINGERPRINT = "4eff887e2b8c69e5af0aae496660f50409e669df7071c9ba69787598fc49456f"
WEDGE = (
    b"OFF\n6 5 0\n0 0 0\n2.5 0 0\n0.3 1 0\n0 0 1.7\n2.5 0 1.1\n0.3 1 1.3\n"
    b"3 0 2 1\n3 3 4 5\n4 0 1 4 3\n4 1 2 5 4\n4 2 0 3 5\n"
)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def write_pinned_meshes():
    write("in/wedge/a.off", WEDGE)
    write("in/sheet/b.obj", b"v 0 0 0\nv 3 0 0\nv 3 0 2\nv 1 0 0.5\nv 0 0 2\nf 1 2 3 4 5\n")


def test_the_data_cannot_change_unnoticed():
    write_pinned_meshes()
    assert build(Path("in"), Path("out"), Recipe()).fingerprint == PINNED_FINGERPRINT


@pytest.mark.slow
def test_an_older_cpu_gives_the_same_data(tmp_path):
    write_pinned_meshes()
    features = " ".join(np._core._multiarray_umath.__cpu_dispatch__)
    older = {"NUMBA_CPU_NAME": "generic", "OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": features}
    older["GLIBC_TUNABLES"] = "glibc.cpu.hwcaps=-AVX2,-FMA,-AVX"
    assert PINNED_FINGERPRINT in finish(start("build in --out out", env=older))


def test_the_build_never_imports_torch(meshes):
    words = ["build", str(meshes), *SMALL_OPTIONS.split()]
    code = f"from mpc_bench.cli import main; import sys; main({words}, standalone_mode=False)"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)
    assert len(read_manifest(Path("data/modelnet-mpc")).objects) == 18


def test_a_zip_with_junk_gives_its_folders_dataset(meshes, data):
    with zipfile.ZipFile("meshes.zip", "w") as archive:
        for path in sorted(meshes.rglob("*.off"), reverse=True):
            archive.write(path, f"Top/{path.relative_to(meshes).with_suffix('.OFF')}")
        for junk in "__MACOSX/Top/chair/x.off", "Top/chair/train/._x.off", "Top/.DS_Store", "Top/README.txt":
            archive.writestr(junk, "junk")
    ours, theirs = build(Path("meshes.zip"), Path("out"), SMALL), read_manifest(data)
    assert (ours.fingerprint, ours.benchmark_key, ours.failures) == (theirs.fingerprint, theirs.benchmark_key, [])
    assert ours.origin == "demo"
    assert not {name_of(entry.id) for entry in ours.objects} & catalogue_split().keys()


def test_an_object_does_not_depend_on_the_others_but_on_the_seed(meshes, data):
    digests = {entry.id: entry.digest for entry in read_manifest(data).objects}
    part = build(meshes, Path("part"), SMALL, categories=["cup", "table"], limit=3)
    assert [entry.id[:3] for entry in part.objects] == ["cup", "cup", "tab"]
    assert all(digests[entry.id] == entry.digest for entry in part.objects)
    other = build(meshes, Path("other"), SMALL.model_copy(update={"seed": 1}), limit=1)
    assert other.objects[0].digest != digests[other.objects[0].id]


def test_plain_h5py_reads_the_documented_layout(data, meshes):
    store = Store(data)
    with h5py.File(data / "shard-00000.h5") as file:
        assert file["image"].shape == (18, 4, 32, 32, 1)
        assert (file["image"].compression, file["image"].chunks) == ("gzip", (1, 1, 32, 32, 1))
        assert dict(file["camera"].attrs) == {"distance": 3, "fov_degrees": 40}
        object_id, offsets, complete = file["id"].asstr()[5], file["noisy/offsets"], file["complete"][5]
        assert (file["category"].asstr()[5], file["split"].asstr()[5]) == ("chair", "test")
        assert (file["image"][5, 2] == store.image(object_id, 2)).all()
        assert (file["noisy/points"][offsets[22] : offsets[23]] == store.partial(object_id, 2, "noisy")).all()
        assert (complete == store.complete(object_id)).all()
        assert (*complete.mean(axis=0), np.linalg.norm(complete, axis=1).max()) == pytest.approx((0, 0, 0, 1), abs=1e-6)
        restored = complete * file["scale"][5] + file["center"][5]
    triangles = trimesh.load(meshes / "chair/test" / f"{name_of(object_id)}.off").triangles
    for point in restored[:10]:
        nearest = trimesh.triangles.closest_point(triangles, np.tile(point, (len(triangles), 1)))
        assert np.linalg.norm(nearest - point, axis=1).min() < 1e-6


@pytest.mark.parametrize(("scale", "offset", "up"), [(1e-6, 0, "z"), (1, 1e7, "z"), (1, 0, "y")])
def test_unit_offset_and_up_axis_do_not_matter(scale, offset, up):
    mesh = make_shape("chair", 3)
    for name, vertices in ("plain", mesh.vertices), ("moved", mesh.vertices * scale + offset):
        turned = vertices[:, [0, 2, 1]] * (1, 1, -1) if (name, up) == ("moved", "y") else vertices
        lines = [f"v {x!r} {y!r} {z!r}" for x, y, z in turned.tolist()] + [
            f"f {a} {b} {c}" for a, b, c in mesh.faces + 1
        ]
        write(f"{name}/a.obj", "\n".join(lines).encode())
        run_cli(f"build {name} --out {name}-data {SMALL_OPTIONS} --up {up if name == 'moved' else 'z'}")
    np.testing.assert_allclose(
        Store("moved-data").complete("object/a"), Store("plain-data").complete("object/a"), atol=1e-6
    )


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("ModelNet40/night_stand/test/night_stand_0201.off", ("night_stand/night_stand_0201", "test")),
        ("night_stand_0201.off", ("night_stand/night_stand_0201", None)),
        ("things/cup_0001.off", ("cup/cup_0001", None)),
        ("mug.v2.STL", ("object/mug.v2", None)),
        ("all/Train/mugs/a.ply", ("mugs/a", "train")),
        ("ShapeNetCore.v2/03001627/1a6f/models/model_normalized.obj", ("03001627/1a6f", None)),
    ],
)
def test_layouts(path, expected):
    assert identify(path) == expected


def test_two_files_with_one_id_point_to_include():
    write("in/mugs/a.off", WEDGE)
    write("in/mugs/a.obj", b"")
    assert "--include GLOB" in run_cli("build in", fails=True)
    assert [entry.source for entry in find_sources(Path("in"), "auto", ["*.off"])] == ["mugs/a.off"]
    assert not Path("data").exists()


def test_bad_meshes_are_named_and_can_be_mended():
    for name, content in {"good": WEDGE, "empty": b"", "cut": WEDGE[:-20], "huge": b""}.items():
        write(f"in/{name}.off", content)
    os.truncate("in/huge.off", 2**30)
    Path("in/gone.off").symlink_to("nowhere")
    for _ in range(2):
        output = run_cli("build in --out out", SMALL_OPTIONS, fails=True)
        assert all(
            text in output
            for text in ("empty.off: the file is empty", "cut.off: it is cut short", "512 MiB", "gone.off")
        )
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert [failure["source"] for failure in manifest["failures"]] == ["cut.off", "empty.off", "gone.off", "huge.off"]
    assert Store("out").ids == ["object/good"]
    for name in "huge", "gone":
        Path(f"in/{name}.off").unlink()
    for name in "empty", "cut":
        write(f"in/{name}.off", WEDGE)
    assert "Keeping 1 objects" in run_cli("build in --out out", SMALL_OPTIONS)
    assert Store("out").ids == ["object/cut", "object/empty", "object/good"]
    assert Store("out").manifest.fingerprint in run_cli("build in --out fresh", SMALL_OPTIONS)


def test_a_build_with_no_good_mesh_is_no_dataset():
    write("in/a.off", b"")
    assert "a.off: the file is empty" in run_cli("build in --out out", fails=True)
    with pytest.raises(UserError, match="not a dataset"):
        Store("out")


def test_options_win_over_the_config():
    write("in/a.off", WEDGE)
    Path("recipe.toml").write_text("\ufeffpoints = 100\nviews = 3\nnoise = 0.5\nimage_size = 20\n")
    run_cli("build in --out out --config recipe.toml --noise 0 --set max_share=0.3")
    store = Store("out")
    assert store.manifest.recipe.changes() == {
        "points": 100,
        "views": 3,
        "noise": 0,
        "image_size": 20,
        "max_share": 0.3,
    }
    assert store.image("object/a", 2).shape == (20, 20, 1)
    assert (store.partial("object/a", 2, "noisy") == store.partial("object/a", 2)).all()


def test_split_lists_replace_the_catalogue():
    sides = {
        "chair/chair_0001": "test",
        "chair/chair_0002": "test",
        "chair/chair_0003": "train",
        "cup/cup_0001": "train",
    }
    for object_id in sides:
        write(f"in/{object_id}.off", WEDGE)
    write_authors_lists(Path("lists"), sides)
    assert "4 by the list files" in run_cli("build in --out out --split-lists lists", SMALL_OPTIONS)
    tasks = read_manifest(Path("out")).tasks
    assert tasks["denoise"].test == ["chair/chair_0001", "chair/chair_0002"]
    assert tasks["zeroshot"].ids("trainval") == ["chair/chair_0003"]
    write("in/chair/chair_0004.off", WEDGE)
    assert "do not name chair/chair_0004" in run_cli("build in --out other --split-lists lists", fails=True)


def test_the_other_back_ends_build(meshes, data):
    require("open3d", "pyrender")
    run_cli(
        "build",
        meshes,
        "--out out --limit 1 --geometry open3d --config",
        ROOT / "renderers/pyrender.toml",
        SMALL_OPTIONS,
    )
    theirs, ours = Store("out"), Store(data)
    object_id = theirs.ids[0]
    assert KDTree(ours.complete(object_id)).query(theirs.complete(object_id))[0].mean() < 0.07
    assert all(26 <= len(partial) <= 102 for partial in theirs.partials(object_id))
    assert np.abs(theirs.image(object_id, 1).astype(int) - ours.image(object_id, 1)).mean() < 10


@pytest.mark.parametrize(
    ("package", "option", "cure"),
    [
        ("open3d", "--geometry open3d", "libusb"),
        ("pyrender", "--renderer pyrender", "libegl1"),
        ("distributed", "--scheduler x", "[dask]"),
    ],
)
def test_a_missing_back_end_says_what_to_install(meshes, monkeypatch, package, option, cure):
    monkeypatch.setitem(sys.modules, package, None)
    for module in "mpc_bench.geometry.open3d", "mpc_bench.renderers.pyrender":
        monkeypatch.delitem(sys.modules, module, raising=False)
    assert cure in run_cli("build", meshes, option, fails=True)


def test_inspect_finds_what_is_odd(meshes):
    shutil.copytree(meshes / "chair", "in/chair")
    original = make_shape("chair", 2)
    write("in/chair/test/copy.off", to_off(Mesh(original.vertices * 40 + 7, original.faces[::-1])))
    write("in/sheet/test/flat.off", b"OFF\n4 1 0\n0 0 0\n1 0 0\n1 0 1\n0 0 1\n4 0 1 2 3\n")
    write(
        "in/wire/test/specks.off", b"OFF\n6 2 0\n0 0 0\n1 0 0\n0 1 0\n50 0 0\n50.015 0 0\n50 .015 0\n3 0 1 2\n3 3 4 5\n"
    )
    run_cli("build in --out out --image-size 64")
    output = run_cli("inspect out")
    assert "chair/copy = chair/procedural_chair_002" in output
    assert output.count(" = chair/") == 1
    assert "sheet/flat: views 0, 1, 2, 3, 4, 17, 18, 19" in output
    assert "wire/specks: std/mean" in output
    assert "sigma 0.0200" in output


def test_the_real_sample_meets_the_protocol(sample_data):
    store = Store(sample_data)
    assert (
        len(store.ids),
        len(store.manifest.tasks["supervised"].test),
        len(store.manifest.tasks["zeroshot"].test),
    ) == (81, 39, 43)
    assert sum(shard.bytes for shard in store.manifest.shards) / 81 <= 650_000
    assert np.mean([store.resampled(name) for name in store.ids], axis=0)[[0, 2]] == pytest.approx(
        (0.87e-3, 0.90), rel=0.05
    )
    missed = []
    for object_id in store.ids:
        cloud = store.complete(object_id)
        tree = KDTree(cloud)
        gaps = tree.query(cloud, 2)[0][:, 1]
        assert gaps.std() / gaps.mean() <= 0.15
        assert gaps.min() / gaps.mean() >= 0.7
        assert all(205 <= len(partial) <= 819 for partial in store.partials(object_id))
        assert not tree.query(store.partial(object_id, 9))[0].any()
        for view, rotation in enumerate(store.rig.rotations):
            x, y, z = rotation @ cloud.T
            zoom = 112 / np.tan(np.radians(20)) / (3 - z)
            near = binary_dilation(store.image(object_id, view)[..., 0] < 255, np.ones((3, 3)))
            if near[(112 - zoom * y).astype(int), (112 + zoom * x).astype(int)].mean() < 0.99:
                missed.append((object_id, view))
    assert len([name for name, _ in missed if name != "person/person_0082"]) <= 5, missed


def test_one_worker_and_two_agree_on_the_real_sample(reference_files, sample_data):
    manifest = build(reference_files / "modelnet40-sample.zip", Path("out"), Recipe(), workers=1)
    assert manifest.fingerprint == read_manifest(sample_data).fingerprint
