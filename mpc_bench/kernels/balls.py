"""PointNet++'s ball query."""

import numpy as np

from mpc_bench.kernels import compiled
from mpc_bench.kernels.buckets import QUERY_BUCKET, Buckets, box_gap, load_points, make_buckets, point_gap
from mpc_bench.kernels.lanes import LANES, bits, lowest_bit

_STRETCH = 4 * LANES  # points that are sifted at a time: one for each bit of an integer


def first_within(queries: np.ndarray, points: np.ndarray, radius: float, k: int) -> np.ndarray:
    """(Q, k) rows of (N, 3) `points`: the first k within `radius` of each query, filled up with the first.

    The points stay in their order. A bucket of queries measures those near its box, until its balls are full.
    """
    found = np.empty((len(queries), k), np.int64)
    _search(make_buckets(queries, QUERY_BUCKET), points, radius, found)
    return found


@compiled
def _search(queries: Buckets, points: np.ndarray, radius: float, found: np.ndarray) -> None:
    query, rows, low, high = queries
    xyz = np.empty(((len(points) + _STRETCH - 1) // _STRETCH, 3, _STRETCH), points.dtype)
    for row in range(len(xyz) * _STRETCH):
        for axis in range(3):
            xyz[row // _STRETCH, axis, row % _STRETCH] = points[row, axis] if row < len(points) else np.nan
    k, hits = found.shape[1], np.empty(LANES, np.int64)
    limit = points.dtype.type(radius * radius)
    for block in range(len(query)):
        x, y, z = load_points(query, block, 0)
        for lane in range(LANES):
            hits[lane] = 0
        unfilled = (1 << LANES) - 1
        for stretch in range(len(xyz)):
            near = 0
            for slot in range(0, _STRETCH, LANES):
                xs, ys, zs = load_points(xyz, stretch, slot)
                near |= bits(box_gap(low, high, block, xs, ys, zs) < limit) << slot
            while near:
                slot = np.uint32(lowest_bit(near))
                near &= near - 1
                inside = unfilled & bits(point_gap(xyz, stretch, slot, x, y, z) < limit)
                while inside:
                    lane = np.uint32(lowest_bit(inside))
                    inside &= inside - 1
                    found[np.uint32(rows[block, lane]), np.uint32(hits[lane])] = stretch * _STRETCH + slot
                    hits[lane] += 1
                    if hits[lane] == k:
                        unfilled ^= 1 << lane
            if not unfilled:
                break
        for lane in range(LANES):
            row = np.uint32(rows[block, lane])
            first = found[row, 0] if hits[lane] else 0
            for rank in range(np.uint32(hits[lane]), np.uint32(k)):
                found[row, rank] = first
