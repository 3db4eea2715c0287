"""Exact nearest neighbours between two clouds, in both directions, and within one."""

import numpy as np

from mpc_bench.kernels import compiled, inlined
from mpc_bench.kernels.buckets import (
    QUERY_BUCKET,
    Buckets,
    box_gap,
    clamped,
    group_boxes,
    load_points,
    make_buckets,
    point_gap,
    span_of_boxes,
    squared_length,
)
from mpc_bench.kernels.lanes import LANES, Lanes, bits, in_float32, load, lowest_bit, spread, store, where

_OWN_TARGETS = np.int64(8)  # in a bucket, for a search within one cloud
_Box = tuple[tuple[float, float], ...]  # the least and the most on each axis


def nearest_rows(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (N, 3) `a` and (M, 3) `b`: each a's nearest row of `b`, and each b's nearest row of `a`."""
    in_a, in_b = make_buckets(a, QUERY_BUCKET), make_buckets(b, QUERY_BUCKET)
    return _rows(in_a, in_b, len(a), None), _rows(in_b, in_a, len(b), None)


def nearest_other_rows(points: np.ndarray) -> np.ndarray:
    """For each of (N, 3) `points`, the nearest row but its own."""
    return _rows(make_buckets(points, QUERY_BUCKET), make_buckets(points, _OWN_TARGETS), len(points), True)


def as_queries(points: np.ndarray) -> Buckets:
    return make_buckets(points, QUERY_BUCKET)


def as_targets(points: np.ndarray) -> Buckets:
    """For `nearest_squared`, which needs no rows: leaving them out saves a quarter of the memory."""
    return as_queries(points)._replace(source=np.empty((0, 0), np.int32))


def nearest_squared(queries: Buckets, targets: Buckets, count: int) -> np.ndarray:
    """The squared distance from each of `count` queries to its nearest target, for clouds that are searched often."""
    return _search(queries, targets, *group_boxes(targets), count, None)[1]


def _rows(queries: Buckets, targets: Buckets, count: int, one_cloud: bool | None) -> np.ndarray:
    places, _ = _search(queries, targets, *group_boxes(targets), count, one_cloud)
    return targets.source.take(places).astype(np.int64)


@compiled
def _search(
    queries: Buckets,
    targets: Buckets,
    group_low: np.ndarray,
    group_high: np.ndarray,
    count: int,
    one_cloud: bool | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's nearest target, as its place in the buckets, and their squared distance.

    It takes a bucket of queries at a time, against the target buckets that could help any of them. Among equally near
    targets the first one visited wins, so another order would change `dcd`, and gradients on padded clouds.
    In `one_cloud`, a point is not its own neighbour. Give None for two clouds, and Numba compiles that test away.
    """
    query, rows, query_low, query_high = queries
    target, source, low, high = targets
    size, groups = LANES if one_cloud is None else _OWN_TARGETS, low.shape[1] // LANES
    places, squares = np.empty(count, np.int64), np.empty(count, query.dtype)
    group_gaps = np.empty(group_low.shape[1], np.float32)
    for block in range(len(query)):
        if block % 2 == 0:  # two buckets of queries share the box from which the visits are planned
            box = _box_of_pair(query_low, query_high, block)
            closest = _measure_groups(low, high, group_low, group_high, box, group_gaps)
        x, y, z = load_points(query, block, 0)
        best, best_place = spread(query.dtype.type(np.inf)), spread(np.int32(0))
        # First the closest boxes. They bound every query's distance, and the second round takes the boxes within it.
        visited, reach = np.float32(-1), closest
        for _ in range(2):
            for first in range(0, groups, LANES):
                near_groups = bits(load(group_gaps, (first,)) <= reach)
                while near_groups:
                    group = np.uint32(first + lowest_bit(near_groups))
                    near_groups &= near_groups - 1
                    if not bits(box_gap(group_low, group_high, group, x, y, z) < best):
                        continue
                    gaps = _box_gaps(low, high, group * LANES, box)
                    near = bits((visited < gaps) & (gaps <= reach))
                    while near:
                        bucket = np.uint32(group * LANES + lowest_bit(near))
                        near &= near - 1
                        if not bits(box_gap(low, high, bucket, x, y, z) < best):
                            continue
                        for slot in range(size):
                            squared = point_gap(target, bucket, slot, x, y, z)
                            if one_cloud is not None:
                                squared = where(load(rows, (block, 0)) == source[bucket, slot], best, squared)
                            best_place = where(squared < best, bucket * size + slot, best_place)
                            best = where(squared < best, squared, best)
            visited = reach
            for lane in range(LANES):
                reach = max(reach, np.float32(best[lane]))
        for lane in range(LANES):
            row = np.uint32(rows[block, lane])
            places[row], squares[row] = best_place[lane], best[lane]
    return places, squares


@inlined
def _measure_groups(
    low: np.ndarray, high: np.ndarray, group_low: np.ndarray, group_high: np.ndarray, box: _Box, group_gaps: np.ndarray
) -> np.float32:
    """Write each group's squared distance from `box` into `group_gaps`, and give that of the closest bucket."""
    for first in range(0, len(group_gaps), LANES):
        store(group_gaps, (first,), _box_gaps(group_low, group_high, first, box))
    closest = np.float32(np.inf)
    for group in range(low.shape[1] // LANES):
        if group_gaps[group] < closest:
            gaps = _box_gaps(low, high, group * LANES, box)
            for lane in range(LANES):
                closest = min(closest, gaps[lane])
    return closest


@inlined
def _box_of_pair(low: np.ndarray, high: np.ndarray, first: int) -> _Box:
    return (
        span_of_boxes(low, high, 0, first, 2),
        span_of_boxes(low, high, 1, first, 2),
        span_of_boxes(low, high, 2, first, 2),
    )


@inlined
def _box_gaps(low: np.ndarray, high: np.ndarray, first: int, box: _Box) -> Lanes:
    """The squared distances between `box` and the boxes from `first` on."""
    squared = squared_length(
        _between(load(low, (0, first)), load(high, (0, first)), box[0]),
        _between(load(low, (1, first)), load(high, (1, first)), box[1]),
        _between(load(low, (2, first)), load(high, (2, first)), box[2]),
    )
    return in_float32(squared)


@inlined
def _between(low: Lanes, high: Lanes, span: tuple[float, float]) -> Lanes:
    least, most = span
    near_side = clamped(least, low, high)
    return near_side - clamped(near_side, least, most)
