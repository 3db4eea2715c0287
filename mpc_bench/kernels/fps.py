"""Farthest-point sampling."""

import numpy as np

from mpc_bench.kernels import compiled
from mpc_bench.kernels.buckets import LARGEST, Buckets, box_gap, float_bits, make_buckets, point_gap


def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """`count` distinct rows of (N, 3) float32 `points`: row 0, then always the one farthest from those chosen.

    Ties go to the lowest row. A pick visits only the buckets in which it could shorten a distance.
    """
    buckets = make_buckets(points, 64 if len(points) <= 4096 else 128)
    gaps = np.full(buckets.source.shape, LARGEST)  # to the nearest chosen point; -1 once chosen or if padding
    gaps.ravel()[len(points) :] = -1
    touched, chosen = np.zeros((len(gaps) + 7) // 8 * 8, np.uint8), np.empty(count, np.int64)
    _choose(points, buckets, gaps, touched, touched.view(np.uint64), chosen)
    return chosen


@compiled
def _choose(
    points: np.ndarray,
    in_buckets: Buckets,
    gaps: np.ndarray,
    touched: np.ndarray,
    touched_by_eight: np.ndarray,
    chosen: np.ndarray,
) -> None:
    xyz, source, low, high = in_buckets
    buckets, size = source.shape
    place = np.empty(len(points), np.int32)
    for position in range(len(points)):
        place[source[position // size, position % size]] = position
    # Each bucket's largest gap, and the lowest row that has it. The first step fills them.
    widest, widest_row = np.empty(buckets, np.int32), np.empty(buckets, np.int32)

    row = np.int32(0)
    for step in range(len(chosen)):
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
