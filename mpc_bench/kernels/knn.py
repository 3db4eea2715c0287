"""Exact k nearest neighbours."""

import numpy as np

from mpc_bench.kernels import compiled
from mpc_bench.kernels.buckets import box_gap, make_buckets, point_gap

_BUCKET = 32


@compiled
def nearest_k(queries: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
    """(Q, k) rows of (N, 3) `points`, nearest first, for (Q, 3) `queries`."""
    xyz, source, low, high = make_buckets(points, _BUCKET)
    found = np.zeros((len(queries), k), np.int64)
    gaps, squared = np.empty(len(xyz), points.dtype), np.empty(_BUCKET, points.dtype)
    best = np.empty(k, points.dtype)
    for query in range(len(queries)):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        for bucket in range(len(xyz)):
            gaps[bucket] = box_gap(low, high, bucket, x, y, z)
        for rank in range(k):
            best[rank] = np.inf
        while True:
            bucket, least = -1, best[k - 1]
            for other in range(len(xyz)):
                if gaps[other] < least:
                    bucket, least = other, gaps[other]
            if bucket < 0:
                break
            gaps[bucket] = np.inf
            for slot in range(xyz.shape[2]):
                squared[slot] = point_gap(xyz, bucket, slot, x, y, z)
            for slot in range(min(_BUCKET, len(points) - bucket * _BUCKET)):
                if squared[slot] < best[k - 1]:
                    rank = k - 1
                    while rank and squared[slot] < best[rank - 1]:
                        best[rank], found[query, rank] = best[rank - 1], found[query, rank - 1]
                        rank -= 1
                    best[rank], found[query, rank] = squared[slot], source[bucket, slot]
    return found
