"""Turning clouds, with the same result on every CPU."""

import numpy as np


def rotate(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`points @ matrix.T` in float64 for (N, 3) points, without BLAS."""
    x, y, z = points.T.astype(np.float64, order="C")
    turned = np.empty((len(points), 3))
    for axis, (a, b, c) in enumerate(matrix.tolist()):
        turned[:, axis] = a * x + b * y + c * z
    return turned
