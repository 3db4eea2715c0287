"""PointNet++'s ball query."""

import numpy as np

from mpc_bench.kernels import compiled


@compiled
def first_within(queries: np.ndarray, points: np.ndarray, radius: float, k: int) -> np.ndarray:
    """(Q, k) rows of (N, 3) `points`: the first k within `radius` of each query, filled up with the first."""
    found = np.zeros((len(queries), k), np.int64)
    xs, ys, zs = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    squared, limit = np.empty(len(points), points.dtype), points.dtype.type(radius * radius)
    for query in range(len(queries)):
        for row in range(len(points)):  # apart from the search, so that it is vectorised
            x, y, z = queries[query, 0] - xs[row], queries[query, 1] - ys[row], queries[query, 2] - zs[row]
            squared[row] = x * x + y * y + z * z
        hits = 0
        for row in range(len(points)):
            if squared[row] < limit:
                found[query, hits] = row
                hits += 1
                if hits == k:
                    break
        for rank in range(hits, k):
            found[query, rank] = found[query, 0]
    return found
