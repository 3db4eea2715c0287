"""Exact nearest neighbours between two clouds, in both directions, and within one."""

import numpy as np

from mpc_bench.kernels import compiled, inlined
from mpc_bench.kernels.buckets import LARGEST, Buckets, box_gap, float_bits, make_buckets, point_gap, squared_length

_LANES = 32  # queries in a bucket
_TARGETS = 16  # targets in a bucket: few enough that the compiler unrolls their loop and vectorises the queries'
_OWN_TARGETS = 8  # the same within one cloud, where the loop has more to do


@inlined
def _between_boxes(low: np.ndarray, high: np.ndarray, bucket: int, axis: int, least: float, most: float) -> float:
    near_side = min(max(least, low[axis, bucket]), high[axis, bucket])
    return near_side - min(max(near_side, least), most)


@compiled
def _search(queries: Buckets, targets: Buckets, count: int, one_cloud: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Each query's nearest target, as its place in the buckets, and their squared distance.

    It takes a bucket of queries at a time, against the target buckets that could help any of them.
    In `one_cloud`, a point is not its own neighbour. Give None for two clouds, and Numba compiles that test away.
    """
    query, rows, query_low, query_high = queries
    target, source, low, high = targets
    buckets, lanes = len(target), query.shape[2]
    size = _TARGETS if one_cloud is None else _OWN_TARGETS
    places, squares = np.empty(count, np.int64), np.empty(count, query.dtype)
    best, best_place = np.empty(lanes, query.dtype), np.empty(lanes, np.int32)
    gaps, pending = np.empty(buckets, np.int32), np.empty(buckets, np.int32)
    for block in range(len(query)):
        x0, y0, z0 = query_low[0, block], query_low[1, block], query_low[2, block]
        x1, y1, z1 = query_high[0, block], query_high[1, block], query_high[2, block]
        closest = LARGEST
        for bucket in range(buckets):
            gaps[bucket] = float_bits(
                squared_length(
                    _between_boxes(low, high, bucket, 0, x0, x1),
                    _between_boxes(low, high, bucket, 1, y0, y1),
                    _between_boxes(low, high, bucket, 2, z0, z1),
                )
            )
            closest = min(closest, gaps[bucket])
        for lane in range(lanes):
            best[lane], best_place[lane] = np.inf, 0
        # First the closest boxes. They bound every query's distance, and the second round takes the boxes within it.
        visited, reach = np.int32(-1), closest
        for _ in range(2):
            waiting = np.uint64(0)
            for bucket in range(buckets):
                pending[waiting] = bucket
                waiting += np.uint64((visited < gaps[bucket]) & (gaps[bucket] <= reach))
            for turn in range(waiting):
                bucket = np.uint32(pending[turn])
                useful = False
                for lane in range(lanes):
                    x, y, z = query[block, 0, lane], query[block, 1, lane], query[block, 2, lane]
                    useful |= box_gap(low, high, bucket, x, y, z) < best[lane]
                if not useful:
                    continue
                for lane in range(lanes):
                    x, y, z = query[block, 0, lane], query[block, 1, lane], query[block, 2, lane]
                    least, place, row = best[lane], best_place[lane], rows[block, lane]
                    for slot in range(size):
                        squared = point_gap(target, bucket, slot, x, y, z)
                        if one_cloud is not None:
                            squared = least if source[bucket, slot] == row else squared
                        place = np.int32(bucket * size + slot) if squared < least else place
                        least = min(least, squared)
                    best[lane], best_place[lane] = least, place
            visited = reach
            for lane in range(lanes):
                reach = max(reach, float_bits(best[lane]))
        for lane in range(lanes):
            places[rows[block, lane]], squares[rows[block, lane]] = best_place[lane], best[lane]
    return places, squares


@compiled
def _rows(points: np.ndarray, targets: Buckets, one_cloud: bool | None) -> np.ndarray:
    found, _ = _search(as_queries(points), targets, len(points), one_cloud)
    source = targets.source.ravel()
    for row in range(len(found)):
        found[row] = source[found[row]]
    return found


@compiled
def nearest_rows(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (N, 3) `a` and (M, 3) `b`: each a's nearest row of `b`, and each b's nearest row of `a`."""
    return _rows(a, make_buckets(b, _TARGETS), None), _rows(b, make_buckets(a, _TARGETS), None)


@compiled
def nearest_other_rows(points: np.ndarray) -> np.ndarray:
    """For each of (N, 3) `points`, the nearest row but its own."""
    return _rows(points, make_buckets(points, _OWN_TARGETS), True)


@compiled
def as_queries(points: np.ndarray) -> Buckets:
    return make_buckets(points, _LANES)


def as_targets(points: np.ndarray) -> Buckets:
    """For `nearest_squared`, which needs no rows: leaving them out saves a quarter of the memory."""
    return make_buckets(points, _TARGETS)._replace(source=np.empty((0, 0), np.int32))


def nearest_squared(queries: Buckets, targets: Buckets, count: int) -> np.ndarray:
    """The squared distance from each of `count` queries to its nearest target, for clouds that are searched often."""
    return _search(queries, targets, count, None)[1]
