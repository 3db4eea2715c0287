"""The numbering and the cameras of data in the authors' layout, and what the first release stored of it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import run_cli
from layouts import AUTHORS_PICTURES, write_pictured_authors_tree
from PIL import Image
from scipy.ndimage import binary_dilation

import mpc_bench
from mpc_bench.builder.build import build
from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.sharded import ShardedDataset
from mpc_bench.protocol.cameras import PROTOCOL_ANGLES
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.shards.manifest import read_manifest
from mpc_bench.shards.reader import Store

STORED = Path(__file__).parent / "stored/interchange-1"
OBJECTS = {"chair/a": "train", "chair/b": "test"}


def project(cloud, camera):
    """Columns, rows and depths."""
    column, row, depth = camera @ np.column_stack([cloud, np.ones(len(cloud))]).T
    return np.column_stack([column / depth, row / depth, depth])


def assert_fills_its_silhouettes(dataset, object_id, training):
    for view in range(32):
        _, complete, camera, _ = dataset.geometry(Choice(object_id, 0, view), False, training)
        mask = dataset.image(object_id, view)[0] > 0
        pixels = project(complete, camera)[:, :2]
        assert binary_dilation(mask, np.ones((3, 3)))[tuple(pixels.astype(int).T[::-1])].mean() > 0.98
        np.testing.assert_allclose(np.ptp(pixels, axis=0), np.ptp(np.argwhere(mask), axis=0)[::-1], rtol=0.1)


def test_an_export_numbers_its_views_as_the_authors_pictures_go(meshes):
    build(meshes, Path("built"), Recipe(points=64, image_size=32), limit=1)
    run_cli("export built --out exported")
    store, name = Store("built"), "procedural_chair_001"
    for number, angles in enumerate(AUTHORS_PICTURES, 1):
        view, stem = PROTOCOL_ANGLES.index(angles), f"chair/{name}/{name}_{number:03d}"
        assert (np.asarray(Image.open(f"exported/Img/{stem}.png")) == store.image(store.ids[0], view)).all()
        assert (np.loadtxt(f"exported/Partial/{stem}.xyz", np.float32) == store.partial(store.ids[0], view)).all()
    assert store.manifest.fingerprint in run_cli("import exported --out back")


def test_the_fit_finds_another_distance_and_field_of_view(meshes):
    build(meshes, Path("built"), Recipe(camera_distance=2.2, fov_degrees=58), limit=3)
    run_cli("export built --out exported")
    for record in list(Path("exported").rglob("mpc-bench*.json")):
        record.unlink()
    assert "of the ground truth lands on the silhouettes" in run_cli("import exported --out imported")
    built, imported = (ShardedDataset(Store(folder)) for folder in ("built", "imported"))
    lens = imported.format.images.lens
    assert (lens.distance, lens.fov_degrees) == pytest.approx((2.2, 58), rel=0.03)
    assert imported.store.manifest.camera_fit.share > 0.99
    for view in range(32):
        choice = Choice(built.store.ids[view % 3], 0, view)
        true, found = (project(*dataset.geometry(choice, False, False)[1:3]) for dataset in (built, imported))
        np.testing.assert_allclose(found[0, :2], true[0, :2], atol=1)  # both clouds start with the same point
        assert found[0, 2] == pytest.approx(true[0, 2], abs=0.07)


@pytest.mark.parametrize("training", [False, True])
def test_the_fit_finds_where_the_mesh_was_placed(training):
    write_pictured_authors_tree(Path("tree"), OBJECTS)
    run_cli("import tree --out imported")
    dataset = ShardedDataset(Store("imported"))
    assert dataset.format.images.lens.fov_degrees == pytest.approx(50, abs=2)
    assert_fills_its_silhouettes(dataset, "chair/a", training)


@pytest.mark.parametrize(
    ("pictures", "reason"),
    [("shuffled", "of the ground truth on the silhouettes"), ("squares", "pixels between"), ("black", "only 0.00%")],
)
def test_cameras_that_do_not_fit_are_unknown(pictures, reason):
    write_pictured_authors_tree(Path("tree"), OBJECTS)
    paths = sorted(Path("tree").rglob("*.png"))
    images = [Image.open(path).copy() for path in paths]
    for path, image in zip(paths, images[7:] + images[:7], strict=True):
        if pictures != "shuffled":
            image.paste("black", (20, 20, 204, 204) if pictures == "squares" else (0, 0, 224, 224))
        image.save(path)
    assert "The cameras are unknown" in run_cli("import tree --out imported")
    dataset = ShardedDataset(Store("imported"))
    assert reason in dataset.no_camera
    assert (dataset.geometry(Choice("chair/b", 0, 0), False, False).camera, dataset.format.images.lens) == (None, None)


def test_a_stored_export_comes_back_and_can_be_written_anew():
    shutil.unpack_archive(STORED / "export.zip")
    fingerprint = "8fa25314d23713ed7e419881c99ee343a41f2850f15fca96be8cb327b74a1397"
    assert fingerprint in run_cli("import exported --out back")
    run_cli("export back --out exported")
    assert fingerprint in run_cli("import exported --out again")


def test_a_stored_import_keeps_its_samples_and_key_until_it_is_overwritten():
    shutil.unpack_archive(STORED / "import.zip")
    stored = read_manifest(Path("imported"))
    assert "is whole" in run_cli("verify imported")
    assert "mpc-bench import" in ShardedDataset(Store("imported")).no_camera
    assert mpc_bench.evaluate("input", "imported").mean.cd_l2 == pytest.approx(0.10598804547303557, rel=1e-6)

    Path("imported/shard-00000.h5").unlink()
    run_cli("import tree --out imported")
    repaired = read_manifest(Path("imported"))
    assert (repaired.fingerprint, repaired.benchmark_key) == (stored.fingerprint, stored.benchmark_key)
    assert_fills_its_silhouettes(ShardedDataset(Store("imported")), "chair/a", training=False)
    run_cli("export imported --out exported")
    ours, theirs = (np.asarray(Image.open(f"{top}/Img/chair/a/a_013.png")) for top in ("exported", "tree"))
    assert (ours == theirs).all()
    assert stored.fingerprint in run_cli("import exported --out back")

    run_cli("import tree --out imported --overwrite")
    run_cli("import tree --out fresh")
    assert read_manifest(Path("imported")) == read_manifest(Path("fresh"))
    assert read_manifest(Path("fresh")).benchmark_key != stored.benchmark_key
