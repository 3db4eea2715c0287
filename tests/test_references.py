"""The pruned search for KITTI's MMD, against SciPy's distance to every reference."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.spatial import KDTree

from mpc_bench.geometry import references as module
from mpc_bench.geometry.references import ReferenceClouds
from mpc_bench.kernels.distance_grid import make_grid, packed, sum_to_one, sums_to_many
from mpc_bench.kernels.nearest import as_targets, nearest_squared


def squared_to(points, cloud):
    return KDTree(cloud).query(points)[0] ** 2


def cd_l2(a, b):
    return squared_to(a, b).mean() + squared_to(b, a).mean()


def shell(rng, count):
    """One of many alike ellipsoids."""
    directions = rng.normal(size=(count, 3))
    radii = rng.uniform(0.9, 1.1, 3) * (0.45, 0.2, 0.15)
    return np.float32(directions / np.linalg.norm(directions, axis=1, keepdims=True) * radii)


FAMILIES = {
    "alike": lambda rng: shell(rng, 300),
    "of any size": lambda rng: shell(rng, rng.choice([1, 2, 17, 200, 700])),
    "some astray": lambda rng: shell(rng, 100) + np.float32(rng.choice([0.0] * 20 + [0.5, -3, 40])),
    "flat": lambda rng: shell(rng, 100) * np.float32([1, 1, 0]),
    "lattices": lambda rng: np.float32(rng.integers(0, 5, (60, 3))),
    "far from the origin": lambda rng: shell(rng, 100) + np.float32(300),
    "tiny": lambda rng: shell(rng, 100) * np.float32(1e-6),
    "one spot": lambda rng: np.zeros((3, 3), np.float32),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_closest_is_the_least_of_all(family):
    rng = np.random.default_rng(list(FAMILIES).index(family))
    clouds = [FAMILIES[family](rng) for _ in range(40)]
    references = ReferenceClouds(iter(clouds))
    queries = [clouds[7], clouds[3][:1]]
    for noise, shift in (0, 0), (0.02, 0), (0.3, 0), (0.02, 0.4), (0.02, -50):
        cloud = FAMILIES[family](rng)
        queries.append(np.float32(cloud + (np.ptp(cloud) or 1) * rng.normal(shift, noise, cloud.shape)))
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(references.closest, queries))
    for query, (index, distance) in zip(queries, found, strict=True):
        distances = [cd_l2(query, cloud) for cloud in clouds]
        np.testing.assert_allclose([distance, distances[index]], min(distances), rtol=1e-6)


@pytest.mark.parametrize("count", [1, 5, 100])
def test_the_bounds_never_pass_the_distances(count):
    rng = np.random.default_rng(count)
    cloud = shell(rng, count)
    grid = make_grid(np.array([-0.4, -0.2, -0.1]), np.array([0.4, 0.2, 0.1]), 2000)
    field = np.float32(squared_to(grid.nodes(), cloud))
    points = np.float32(rng.normal(size=(300, 3)) * rng.choice([0.1, 0.4, 1], (300, 1)))
    for point, true in zip(points[:, None], squared_to(points, cloud), strict=True):
        one = sum_to_one(as_targets(point).xyz, 1, grid, field.reshape([len(ticks) for ticks in grid]))
        (many,) = sums_to_many(point, grid, packed(field)[:, None])
        assert 0.99 * one - 0.003 <= many <= one + 1e-6
        assert one <= true + 1e-6
        if count == 1 and np.abs(point).max() < 0.8:
            assert one == pytest.approx(true, abs=1e-6)


def test_most_references_are_never_measured(monkeypatch):
    rng = np.random.default_rng(0)
    references, measured = ReferenceClouds(shell(rng, 1000) for _ in range(100)), set()

    def counting(queries, targets, count):
        measured.add(id(targets))
        return nearest_squared(queries, targets, count)

    monkeypatch.setattr(module, "nearest_squared", counting)
    references.closest(1.2 * shell(rng, 1000))
    assert 1 < len(measured) < 30


@pytest.mark.parametrize("cloud", [np.zeros((0, 3)), np.zeros((4, 2)), np.full((4, 3), np.nan)])
def test_what_is_no_cloud_is_refused(cloud):
    with pytest.raises(ValueError, match="a cloud"):
        ReferenceClouds([cloud])
    with pytest.raises(ValueError, match="a cloud"):
        ReferenceClouds([np.eye(3)]).closest(cloud)
