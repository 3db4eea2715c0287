"""Stacks of 4 x 4 transforms, in plain arithmetic so that every CPU gives the same bits."""

import math

import numpy as np

IDENTITY = np.eye(4)


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right` without BLAS."""
    total = left[..., :, 0, None] * right[..., None, 0, :]
    for inner in range(1, left.shape[-1]):
        total = total + left[..., :, inner, None] * right[..., None, inner, :]
    return total


def compose(translations: np.ndarray, quaternions: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """(K, 4, 4) transforms that scale, then turn by (x, y, z, w), then move."""
    x, y, z, w = quaternions.T
    squared = x * x + y * y + z * z + w * w
    x, y, z, w = quaternions.T * np.sqrt(2 / np.where(squared > 0, squared, 1))
    turns = np.array(
        [
            [1 - y * y - z * z, x * y - z * w, x * z + y * w],
            [x * y + z * w, 1 - x * x - z * z, y * z - x * w],
            [x * z - y * w, y * z + x * w, 1 - x * x - y * y],
        ]
    )
    matrices = np.tile(IDENTITY, (len(quaternions), 1, 1))
    matrices[:, :3, :3] = turns.transpose(2, 0, 1) * scales[:, None, :]
    matrices[:, :3, 3] = translations
    return matrices


def move(points: np.ndarray, matrices: np.ndarray, which: np.ndarray) -> np.ndarray:
    """(N, 3) points by `matrices[which]`. With `which` (N,) each has its own; with (K, 1) they are (K, N, 3)."""
    x, y, z = points.T
    moved = np.empty((*np.broadcast_shapes(which.shape, x.shape), 3))
    for axis in range(3):
        a, b, c, shift = matrices[:, axis].T
        moved[..., axis] = a[which] * x + b[which] * y + c[which] * z + shift[which]
    return moved


# What follows removes the noise of a file's 24-bit numbers. Datasets' fingerprints rest on these exact thresholds.


def unless_negligible(matrix: np.ndarray) -> np.ndarray:
    return IDENTITY if np.abs(matrix - IDENTITY).max() <= 1e-8 else matrix


def settle(matrix: np.ndarray) -> np.ndarray:
    """A transform that is nearly rigid is made rigid, and 32 bits of it are kept."""
    turn = matrix[:3, :3]
    if 1e-13 < np.abs(product(turn, turn.T) - IDENTITY[:3, :3]).max() < 1e-5:
        for _ in range(3):  # the Newton-Schulz iteration towards the nearest orthogonal matrix
            turn = 1.5 * turn - 0.5 * product(product(turn, turn.T), turn)
        matrix = matrix.copy()
        matrix[:3, :3] = turn
    step = math.ldexp(1, math.frexp(np.abs(turn).max())[1] - 32)
    return np.round(matrix / step) * step + 0.0
