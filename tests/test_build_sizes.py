"""Datasets whose ground truth and input have their own sizes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, SMALL_OPTIONS, run_cli
from PIL import Image
from scipy.spatial import KDTree

import mpc_bench
from mpc_bench.shards.manifest import read_manifest
from mpc_bench.shards.reader import Store

DENSE = "--points 2560 --partial-points 256 --views 4 --image-size 32 --categories chair,cup --limit 3 --workers 1"


@pytest.fixture(scope="module")
def dense(meshes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense")
    run_cli("build", meshes, DENSE, "--out", folder)
    return folder


def all_partials(store, ids):
    return [partial for name in ids for partial in store.partials(name)]


def spacing(clouds):
    return np.mean([KDTree(cloud).query(cloud, 2)[0][:, 1].mean() for cloud in clouds])


def assert_alike(store, usual):
    ours, theirs = all_partials(store, store.ids), all_partials(usual, store.ids)
    assert all(26 <= len(partial) <= 102 for partial in ours)
    assert sum(map(len, ours)) == pytest.approx(sum(map(len, theirs)), rel=0.05)
    assert spacing(ours) == pytest.approx(spacing(theirs), rel=0.1)


def test_a_dense_ground_truth_has_the_usual_partials(dense, data):
    store = Store(dense)
    assert_alike(store, Store(data))
    for name in store.ids:
        complete = store.complete(name)
        assert complete.shape == (2560, 3)
        assert not KDTree(complete).query(np.concatenate(store.partials(name)))[0].any()
        assert store.resampled(name)[0] < Store(data).resampled(name)[0] / 5
    sample = mpc_bench.load(dense, task="supervised", split="train")[0]
    assert (sample["partial"].shape, sample["complete"].shape) == ((256, 3), (2560, 3))


def test_the_input_may_be_the_larger(meshes, data):
    settings = {"points": 64, "partial_points": 256, "views": 4, "image_size": 32}
    store = Store(mpc_bench.build(meshes, "out", limit=1, workers=1, **settings))
    assert_alike(store, Store(data))
    complete = store.complete(store.ids[0])
    assert complete.shape == (64, 3)
    assert np.linalg.norm(complete, axis=1).max() == pytest.approx(1)


def test_scanned_partials_follow_the_input(meshes):
    run_cli("build", meshes, DENSE, "--set partials=scanned --limit 1 --out out")
    store = Store(Path("out"))
    assert {len(partial) for partial in all_partials(store, store.ids)} == {102}
    assert len(store.complete(store.ids[0])) == 2560


def test_equal_sizes_are_the_build_without_the_option(meshes, data):
    run_cli("build", meshes, SMALL_OPTIONS, f"--set partial_points={SMALL.points} --workers 1 --out out")
    ours, usual = read_manifest(Path("out")), read_manifest(data)
    assert (ours.fingerprint, ours.benchmark_key) == (usual.fingerprint, usual.benchmark_key)
    assert "partial_points" not in json.loads(Path("out/manifest.json").read_text())["recipe"]


def test_it_is_repaired_and_never_mixed_with_another_size(meshes, dense):
    shutil.copytree(dense, "out")
    before = read_manifest(dense)
    Path("out", before.shards[0].file).write_bytes(b"")
    run_cli("verify out", fails=True)
    run_cli("build", meshes, DENSE, "--out out")
    run_cli("verify out")
    assert read_manifest(Path("out")).fingerprint == before.fingerprint
    other = "build", meshes, DENSE, "--partial-points 128 --out out"
    assert "partial_points was 256, now 128" in run_cli(*other, fails=True)
    run_cli(*other, "--overwrite")
    assert read_manifest(Path("out")).benchmark_key != before.benchmark_key


def test_it_is_inspected_shown_exported_and_imported(dense):
    report = " ".join(run_cli("inspect", dense).split())
    assert "2,560 in the ground truth, 256 in a padded input" in report
    assert "most 102 (40%)" in report
    run_cli("show", dense, "--out sheet.png")
    assert Image.open("sheet.png").width > 500
    assert "this dataset differs" in run_cli("export", dense, "--out exported --workers 1")
    run_cli("import exported --out back --workers 1")
    ours, back = read_manifest(dense), read_manifest(Path("back"))
    assert (back.fingerprint, back.benchmark_key, back.recipe) == (ours.fingerprint, ours.benchmark_key, ours.recipe)


@pytest.mark.parametrize("size", [0, 31, 16385])
def test_a_size_out_of_range_is_refused(meshes, size):
    assert "partial_points" in run_cli("build", meshes, f"--partial-points {size} --out out", fails=True)
    assert not Path("out").exists()
