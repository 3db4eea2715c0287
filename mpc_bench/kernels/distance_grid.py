"""Lower bounds on the squared distance f(x) from a point to a cloud, given f at the nodes of a grid.

f(x) - |x|^2 is a minimum of linear functions, and so concave. With the trilinear weights w of the 8 nodes c around x,
Jensen's inequality gives

    f(x) >= sum w f(c) - sum w |c - x|^2.

The last sum is called the variance below. The bound is exact where the 8 nodes have one nearest point, and near a
surface it falls short by about half a cell's side squared. A point off the grid is bounded by 0.
"""

from typing import NamedTuple

import numpy as np

from mpc_bench.kernels import compiled, inlined

_DROPPED_BITS = 15  # of a non-negative float32, which leaves 16 and rounds down


class Grid(NamedTuple):
    """Nearly cubic cells over a box, and one wide layer of cells around it for the points that stick out."""

    x: np.ndarray  # the nodes' float32 coordinates, ascending, and evenly spaced but for the first and the last
    y: np.ndarray
    z: np.ndarray

    def nodes(self) -> np.ndarray:
        return np.stack(np.meshgrid(*self, indexing="ij"), axis=-1).reshape(-1, 3)


def make_grid(low: np.ndarray, high: np.ndarray, nodes: float) -> Grid:
    """With about so many nodes, over the box with those corners."""
    extent = max((high - low).max(), np.abs(high).max() / 10) or 1.0  # so that nodes differ in float32
    sizes, side = np.maximum(high - low, extent / 100), extent
    while np.prod(np.ceil(sizes / side) + 3) < nodes and side > extent / 1000:
        side *= 0.98
    axes = []
    for start, size in zip(low, sizes, strict=True):
        inner = np.linspace(start, start + size, int(np.ceil(size / side)) + 1)
        axes.append(np.array([start - extent, *inner, start + size + extent], np.float32))
    return Grid(*axes)


def packed(squared: np.ndarray) -> np.ndarray:
    """Float32 values of f in half the memory, each lowered by less than 0.4%."""
    return (squared.view(np.uint32) >> _DROPPED_BITS).astype(np.uint16)


@inlined
def _locate(ticks: np.ndarray, density: float, value: float) -> tuple[np.int64, float, float]:
    """Along one axis: the cell, the weight of its upper node, and the variance, which is negative off the grid."""
    cell = np.uint64(min(max((value - ticks[1]) * density + np.float32(1), np.float32(0)), np.float32(len(ticks) - 2)))
    below, above = value - ticks[cell], ticks[cell + np.uint64(1)] - value
    return np.int64(cell), below / (below + above), below * above


@inlined
def _density(ticks: np.ndarray) -> float:
    return np.float32(len(ticks) - 3) / (ticks[-2] - ticks[1])


@inlined
def _between(lower: float, upper: float, weight: float) -> float:
    return lower + weight * (upper - lower)


@compiled
def sums_to_many(points: np.ndarray, grid: Grid, fields: np.ndarray) -> np.ndarray:
    """For each of C clouds, a bound on the sum of f over (N, 3) `points`. `fields` is (nodes, C), and `packed`.

    The bound is linear in f, so each node that the points touch is read once.
    """
    weights, variance = np.zeros((len(grid.x), len(grid.y), len(grid.z))), 0.0
    for x, y, z in points:
        i, u, variance_x = _locate(grid.x, _density(grid.x), x)
        j, v, variance_y = _locate(grid.y, _density(grid.y), y)
        k, w, variance_z = _locate(grid.z, _density(grid.z), z)
        if min(variance_x, variance_y, variance_z) < 0:
            continue
        variance += variance_x + variance_y + variance_z
        for a, b, c in np.ndindex(2, 2, 2):
            weights[i + a, j + b, k + c] += (u if a else 1 - u) * (v if b else 1 - v) * (w if c else 1 - w)
    sums = np.full(fields.shape[1], -variance)
    for node, weight in enumerate(weights.ravel()):
        if weight:
            for cloud in range(len(sums)):
                sums[cloud] += weight * np.uint32(np.uint32(fields[node, cloud]) << _DROPPED_BITS).view(np.float32)
    return np.maximum(sums, 0.0)


@compiled
def sum_to_one(xyz: np.ndarray, count: int, grid: Grid, field: np.ndarray) -> float:
    """A bound on the sum of f over the first `count` points of buckets' `xyz`. `field` is (X, Y, Z)."""
    density_x, density_y, density_z = _density(grid.x), _density(grid.y), _density(grid.z)
    total, size = 0.0, xyz.shape[2]
    for bucket in range(len(xyz)):
        for slot in range(min(size, count - bucket * size)):
            i, u, variance_x = _locate(grid.x, density_x, xyz[bucket, 0, slot])
            j, v, variance_y = _locate(grid.y, density_y, xyz[bucket, 1, slot])
            k, w, variance_z = _locate(grid.z, density_z, xyz[bucket, 2, slot])
            if min(variance_x, variance_y, variance_z) < 0:
                continue
            mean = _between(_on_face(field, i, j, k, v, w), _on_face(field, i + 1, j, k, v, w), u)
            total += max(float(mean - (variance_x + variance_y + variance_z)), 0.0)
    return total


@inlined
def _on_face(field: np.ndarray, i: np.int64, j: np.int64, k: np.int64, v: float, w: float) -> float:
    near = _between(field[i, j, k], field[i, j, k + 1], w)
    far = _between(field[i, j + 1, k], field[i, j + 1, k + 1], w)
    return _between(near, far, v)
