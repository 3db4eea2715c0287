"""ShapeNet-55's crops, against PoinTr's own and against a thread-by-thread account of its sampling."""

import numpy as np
import pytest

from mpc_bench.geometry.crops import crop, pointnet2_farthest_points, unit_sphere


@pytest.fixture(scope="module")
def pointr(reference_files):
    return np.load(reference_files / "checkpoints/shapenet55.npz")


def test_the_unit_sphere_is_pointrs(pointr):
    cloud = unit_sphere(pointr["stored"])
    assert cloud.dtype == np.float32
    np.testing.assert_array_equal(cloud, pointr["truth"])


@pytest.mark.parametrize(("level", "removed"), [("easy", 2048), ("median", 4096), ("hard", 6144)])
def test_crops_are_pointrs(pointr, level, removed):
    complete = unit_sphere(pointr["stored"])
    for corner, expected in zip(pointr["corners"], pointr[level], strict=True):
        np.testing.assert_array_equal(crop(complete, corner, removed, 2048), expected)


def sampled_by_threads(points, count):
    """Each thread finds the first of its farthest rows, and pairs of threads are merged until one is left."""
    threads = min(512, 2 ** int(np.log2(len(points))))
    gaps = np.full((len(points) // threads + 1) * threads, -1, np.float32)
    gaps[: len(points)] = np.where((points**2).sum(1) > 1e-3, 1e10, -1)
    chosen = [0]
    while len(chosen) < count:
        gaps[: len(points)] = np.minimum(gaps[: len(points)], ((points - points[chosen[-1]]) ** 2).sum(1))
        rows = gaps.reshape(-1, threads).argmax(0) * threads + np.arange(threads)
        while len(rows) > 1:
            lower, upper = np.split(rows, 2)
            rows = np.where(gaps[upper] > gaps[lower], upper, lower)
        chosen.append(rows[0])
    return chosen


@pytest.mark.parametrize("size", [1, 2, 7, 100, 512, 1300])
@pytest.mark.parametrize("first", [0.0, 0.5])
def test_ties_copies_and_points_near_the_origin(size, first):
    points = np.float32(np.random.default_rng(size).integers(-4, 5, (size, 3)) / 64)  # a lattice, partly skipped
    points[0] = first
    for count in 1, 60, 800:
        np.testing.assert_array_equal(pointnet2_farthest_points(points, count), sampled_by_threads(points, count))


def test_a_crop_keeps_the_farthest_points_and_starts_at_the_cut():
    cloud = unit_sphere(np.random.default_rng(0).normal(size=(600, 3)) + 5)
    assert np.abs(cloud.mean(0)).max() < 1e-5
    assert np.linalg.norm(cloud, axis=1).max() == pytest.approx(1)
    center = np.array([0.6, 0, -0.8])
    kept = np.argsort(np.linalg.norm(cloud - center, axis=1))[250:]
    rows = crop(cloud, center, 250, 100)
    assert rows.dtype == np.int64
    np.testing.assert_array_equal(rows, kept[sampled_by_threads(cloud[kept], 100)])
    with pytest.raises(ValueError, match="600 of 600"):
        crop(cloud, center, 600, 100)
