"""The protocol's scores of one pair of clouds, without torch."""

import numpy as np

from mpc_bench.kernels.nearest import nearest_rows
from mpc_bench.protocol import FSCORE_THRESHOLD


def score_pair(prediction: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """`cd_l2`, `cd_l1` and `fscore` in float64, to the same bits on every CPU."""
    a, b = np.ascontiguousarray(prediction, np.float32), np.ascontiguousarray(ground_truth, np.float32)
    means = []
    for cloud, other, rows in zip((a, b), (b, a), nearest_rows(a, b), strict=True):
        x, y, z = (cloud.astype(np.float64) - other.take(rows, axis=0)).T
        squared = x * x + y * y + z * z
        terms = squared, np.sqrt(squared), squared < FSCORE_THRESHOLD
        means.append([np.cumsum(term)[-1] / len(cloud) for term in terms])  # a running sum has one order of addition
    (l2_a, l1_a, precision), (l2_b, l1_b, recall) = means
    fscore = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return np.array([l2_a + l2_b, (l1_a + l1_b) / 2, fscore])
