"""The minimum spanning tree of a small cloud."""

import numpy as np

from mpc_bench.kernels import compiled
from mpc_bench.kernels.buckets import LARGEST, float_bits, squared_length


@compiled
def tree_parents(points: np.ndarray) -> np.ndarray:
    """Each point's parent, by Prim's algorithm from row 0, which is its own parent."""
    count = len(points)
    xyz = np.empty((3, count), np.float32)
    for row in range(count):
        xyz[0, row], xyz[1, row], xyz[2, row] = points[row, 0], points[row, 1], points[row, 2]
    gaps, parents = np.full(count, LARGEST, np.int32), np.zeros(count, np.int32)  # a gap is -1 once in the tree
    newest = np.int32(0)
    for _ in range(count - 1):
        gaps[newest] = -1
        x, y, z = xyz[0, newest], xyz[1, newest], xyz[2, newest]
        least = np.uint32(2**32 - 1)
        for row in range(count):
            gap, old, parent = (
                float_bits(squared_length(xyz[0, row] - x, xyz[1, row] - y, xyz[2, row] - z)),
                gaps[row],
                parents[row],
            )
            parents[row], gaps[row] = newest if gap < old else parent, min(gap, old)
            least = min(least, np.uint32(gaps[row]))
        newest = LARGEST
        for row in range(count):
            newest = min(newest, np.int32(row) if np.uint32(gaps[row]) == least else LARGEST)
    return parents.astype(np.int64)
