"""Farthest-point sampling."""

import numpy as np

from mpc_bench.kernels import compiled
from mpc_bench.kernels.buckets import LARGEST, box_gap, float_bits, make_buckets, point_gap


@compiled
def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """`count` distinct rows of (N, 3) float32 `points`: row 0, then always the one farthest from those chosen.

    Ties go to the lowest row. A pick visits only the buckets in which it could shorten a distance.
    """
    size = 64 if len(points) <= 4096 else 128
    xyz, source, low, high = make_buckets(points, size)
    buckets = len(xyz)
    gaps = np.full((buckets, size), LARGEST, np.int32)  # to the nearest chosen point; -1 once chosen or if padding
    for slot in range(len(points) - (buckets - 1) * size, size):
        gaps[-1, slot] = -1
    place = np.empty(len(points), np.int32)
    for position in range(len(points)):
        place[source[position // size, position % size]] = position
    widest = np.full(buckets, LARGEST, np.int32)  # each bucket's largest gap, and the lowest row that has it
    widest_row = np.zeros(buckets, np.int32)
    touched = np.zeros((buckets + 7) // 8 * 8, np.uint8)
    touched_by_eight = touched.view(np.uint64)

    chosen = np.empty(count, np.int64)
    row = np.int32(0)
    for step in range(count):
        chosen[step] = row
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        for bucket in range(buckets):
            touched[bucket] = (float_bits(box_gap(low, high, bucket, x, y, z)) < widest[bucket]) | (step == 0)
        gaps[place[row] // size, place[row] % size] = -1
        touched[place[row] // size] = 1
        for group in range(len(touched_by_eight)):
            if not touched_by_eight[group]:
                continue
            for bucket in range(8 * group, 8 * group + 8):
                if not touched[bucket]:
                    continue
                largest = np.int32(-1)
                for slot in range(xyz.shape[2]):
                    squared = point_gap(xyz, bucket, slot, x, y, z)
                    gap = gaps[bucket, slot] = min(gaps[bucket, slot], float_bits(squared))
                    largest = max(largest, gap)
                lowest = LARGEST
                for slot in range(xyz.shape[2]):
                    candidate = source[bucket, slot]
                    lowest = min(lowest, candidate if gaps[bucket, slot] == largest else LARGEST)
                widest[bucket], widest_row[bucket] = largest, lowest
        largest = np.int32(-1)
        for bucket in range(buckets):
            largest = max(largest, widest[bucket])
        row = LARGEST
        for bucket in range(buckets):
            candidate = widest_row[bucket]
            row = min(row, candidate if widest[bucket] == largest else LARGEST)
    return chosen
