"""ShapeNet-55's partial clouds, which are cropped from the complete ones by PoinTr's rules."""

from functools import cache

import numpy as np

from mpc_bench.geometry.sampling import normalisation
from mpc_bench.kernels.fps import farthest_points

_SKIPPED = 1e-3  # pointnet2_ops never picks a point whose squared norm is at most this
_THREADS = 512  # the most in a block of its kernel


def unit_sphere(stored: np.ndarray) -> np.ndarray:
    """(N, 3) float32: the centroid at 0, and the farthest point at radius 1. The points must not all coincide."""
    points = np.asarray(stored, np.float32)  # PoinTr works in float32, and its rounding decides near-ties in a crop
    centroid, radius = normalisation(points)
    return (points - centroid) / radius


def crop(complete: np.ndarray, center: np.ndarray, removed: int, count: int) -> np.ndarray:
    """The `count` rows of (N, 3) `complete` that form the input, once the `removed` points nearest `center` are gone.

    The rest are sorted by their distance from `center`, so sampling starts at the nearest of them.
    """
    if not 0 <= removed < len(complete):
        raise ValueError(f"cannot remove {removed} of {len(complete)} points")
    points = np.asarray(complete, np.float32)
    distances = np.sqrt(_squared_norms(points - np.asarray(center, np.float32)))
    # A stable argsort, but several times as fast: each distance's bits, and below them its row.
    keys = distances.view(np.uint32).astype(np.int64) << 32 | np.arange(len(points))
    kept = np.sort(keys)[removed:] & 0xFFFFFFFF
    return kept[pointnet2_farthest_points(points.take(kept, axis=0), count)]


def pointnet2_farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """The rows of (N, 3) float32 `points` that the CUDA kernel of pointnet2_ops picks.

    It starts at row 0, skips the points near the origin, and repeats one point once the distinct ones run out.
    """
    ranked = _rows_by_priority(len(points))
    eligible = ranked[_squared_norms(points)[ranked] > _SKIPPED]
    rows = np.concatenate([[0], eligible[eligible != 0]])
    candidates = points.take(rows, axis=0)
    order = farthest_points(candidates, min(count, len(rows)))
    picked = candidates.take(order, axis=0)
    if (_squared_norms(picked[:-1] - picked[-1]) == 0).any():  # copies come last, so the last pick tells of any
        order = order[: len(np.unique(picked, axis=0))]
    repeated = eligible[0] if len(eligible) else 0
    return np.concatenate([rows[order], np.full(count - len(order), repeated)])


def _squared_norms(points: np.ndarray) -> np.ndarray:
    x, y, z = points.T
    return x * x + y * y + z * z


def _rows_by_priority(count: int) -> np.ndarray:
    """The order in which rows win a tie. Of T threads, thread t scans rows t, t + T, ... and keeps the first."""
    threads = min(_THREADS, 1 << count.bit_length() - 1)
    rows = (_threads_by_priority(threads)[:, None] + np.arange(0, count, threads)).ravel()
    return rows[rows < count]


@cache
def _threads_by_priority(threads: int) -> np.ndarray:
    """The block's reduction folds its upper half onto its lower, which wins a tie: that is bit-reversed order."""
    if threads == 1:
        return np.zeros(1, np.int64)
    evens = 2 * _threads_by_priority(threads // 2)
    return np.concatenate([evens, evens + 1])
