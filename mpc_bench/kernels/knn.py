"""Exact k nearest neighbours."""

import numpy as np

from mpc_bench.kernels import compiled, inlined
from mpc_bench.kernels.buckets import (
    QUERY_BUCKET,
    Buckets,
    box_gap,
    group_boxes,
    load_points,
    make_buckets,
    squared_length,
)
from mpc_bench.kernels.lanes import LANES, Lanes, bits, load, lowest_bit, spread, store, where

_BUCKET = np.int64(2 * LANES)


def nearest_k(queries: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
    """(Q, k) rows of (N, 3) `points`, nearest first, for (Q, 3) `queries` of the same type.

    Neighbouring queries share the lanes. In each round, every query is offered the points of its own next nearest
    bucket. Among equally near points, the first to be offered comes first.
    """
    targets, found = make_buckets(points, _BUCKET), np.empty((len(queries), k), np.int64)
    _search(make_buckets(queries, QUERY_BUCKET), targets, *group_boxes(targets), len(points), found)
    return found


@compiled
def _search(
    queries: Buckets, targets: Buckets, group_low: np.ndarray, group_high: np.ndarray, count: int, found: np.ndarray
) -> None:
    query, rows, _, _ = queries
    xyz, source, low, high = targets
    k = found.shape[1]
    best, best_rows = np.empty((k, LANES), xyz.dtype), np.empty((k, LANES), np.int32)
    offers, offered_rows = np.empty((_BUCKET, LANES), xyz.dtype), np.empty((_BUCKET, LANES), np.int32)
    squared, pending = np.empty(_BUCKET, xyz.dtype), np.empty(len(xyz), np.int32)
    infinity, no_bucket = spread(xyz.dtype.type(np.inf)), spread(np.int32(-1))
    for slot in range(_BUCKET):
        store(offers, (slot, 0), infinity)
    home = 0  # a bucket near the last queries, and so probably near the next
    for block in range(len(query)):
        x, y, z = load_points(query, block, 0)
        for rank in range(k):
            store(best, (rank, 0), infinity)
            store(best_rows, (rank, 0), spread(np.int32(0)))
        last_gap, last_bucket = spread(xyz.dtype.type(0)), no_bucket
        waiting = 0
        for rounds_done in range(len(xyz)):
            reach = load(best, (k - 1, 0))
            if rounds_done < 2:  # Any bucket bounds the gap to the nearest, whose points then bound all the others.
                bound = reach if rounds_done else box_gap(low, high, home, x, y, z)
                waiting = 0
                for first in range(0, len(xyz), LANES):
                    if bits(box_gap(group_low, group_high, first // LANES, x, y, z) <= bound):
                        for bucket in range(first, min(first + LANES, len(xyz))):
                            pending[np.uint32(waiting)] = bucket
                            waiting += 1

            # Each query takes the buckets by their gap and then their number. Those that none can use are dropped.
            next_gap, next_bucket, kept = reach, no_bucket, 0
            for turn in range(waiting):
                bucket = np.uint32(pending[turn])
                gap = box_gap(low, high, bucket, x, y, z)
                is_new = (last_gap < gap) | ((last_gap == gap) & (last_bucket < bucket))
                is_next = is_new & (gap < next_gap)
                next_gap, next_bucket = where(is_next, gap, next_gap), where(is_next, bucket, next_bucket)
                pending[np.uint32(kept)] = bucket
                kept += bits(is_new & (gap < reach)) != 0
            if not kept:
                break
            waiting, last_gap, last_bucket = kept, next_gap, next_bucket

            # Each collects, in its column of `offers`, the points of its bucket that are nearer than its kth.
            searching, most_offers = bits(no_bucket < next_bucket), 0
            while searching:
                lane = lowest_bit(searching)
                searching &= searching - 1
                bucket, nearer = np.uint32(next_bucket[lane]), 0
                home = bucket
                own_x, own_y, own_z = query[block, 0, lane], query[block, 1, lane], query[block, 2, lane]
                for slot in range(0, _BUCKET, LANES):
                    xs, ys, zs = load_points(xyz, bucket, slot)
                    gaps = squared_length(xs - own_x, ys - own_y, zs - own_z)
                    store(squared, (slot,), gaps)
                    nearer |= bits(gaps < best[k - 1, lane]) << slot
                nearer &= (1 << min(_BUCKET, count - bucket * _BUCKET)) - 1  # without the last bucket's filling
                offer = 0
                while nearer:
                    slot = lowest_bit(nearer)
                    nearer &= nearer - 1
                    offers[offer, lane], offered_rows[offer, lane] = squared[slot], source[bucket, slot]
                    offer += 1
                most_offers = max(most_offers, offer)

            for offer in range(most_offers):
                _insert(best, best_rows, load(offers, (offer, 0)), load(offered_rows, (offer, 0)))
                store(offers, (offer, 0), infinity)
        for lane in range(LANES):
            row = np.uint32(rows[block, lane])
            for rank in range(k):
                found[row, rank] = best_rows[rank, lane]


@inlined
def _insert(best: np.ndarray, best_rows: np.ndarray, squared: Lanes, rows: Lanes) -> None:
    """Put a point into each lane's sorted column, behind those that are as near. The farthest drops out."""
    moving, moving_rows = squared, rows
    for rank in range(len(best)):
        held, held_rows = load(best, (rank, 0)), load(best_rows, (rank, 0))
        moves = squared < held
        store(best, (rank, 0), where(moves, moving, held))
        store(best_rows, (rank, 0), where(moves, moving_rows, held_rows))
        moving, moving_rows = where(moves, held, squared), where(moves, held_rows, rows)
