"""Thinning a cloud evenly in linear time, where farthest-point sampling would take too long."""

import numpy as np

from mpc_bench.kernels import compiled, inlined


@compiled
def throw_darts(points: np.ndarray, chosen: np.ndarray, radius: float) -> np.ndarray:
    """The rows to add to the `chosen` ones: in turn, each that has none within `radius`. No coordinate is negative."""
    size = 1024
    while size < len(points):
        size *= 2
    # A hash table of cells that are two radii wide, so that a ball meets eight. Each slot starts a chain of rows.
    first, following = np.full(size, -1, np.int32), np.empty(len(points), np.int32)
    added, per_cell = np.zeros(len(points), np.bool_), 0.5 / radius
    for turn in range(len(chosen) + len(points)):
        is_new = turn >= len(chosen)
        row = turn - len(chosen) if is_new else chosen[turn]
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        if is_new and _has_neighbour(points, first, following, x, y, z, radius):
            continue
        slot = _slot(int(x * per_cell), int(y * per_cell), int(z * per_cell), size)
        following[row], first[slot], added[row] = first[slot], row, is_new
    return np.flatnonzero(added)


@inlined
def _has_neighbour(
    points: np.ndarray, first: np.ndarray, following: np.ndarray, x: float, y: float, z: float, radius: float
) -> bool:
    per_cell = 0.5 / radius
    i, j, k = int(x * per_cell - 0.5), int(y * per_cell - 0.5), int(z * per_cell - 0.5)
    for corner in range(8):
        row = first[_slot(i + (corner & 1), j + (corner >> 1 & 1), k + (corner >> 2), len(first))]
        while row >= 0:
            if (points[row, 0] - x) ** 2 + (points[row, 1] - y) ** 2 + (points[row, 2] - z) ** 2 < radius**2:
                return True
            row = following[row]
    return False


@inlined
def _slot(i: int, j: int, k: int, size: int) -> int:
    return (i * 73856093 + j * 19349663 + k) & (size - 1)
