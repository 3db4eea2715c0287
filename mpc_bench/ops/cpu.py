"""The Numba kernels over a batch, on as many threads as torch may use."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mpc_bench.kernels.auction import assignment, auction
from mpc_bench.kernels.balls import first_within
from mpc_bench.kernels.fps import farthest_points
from mpc_bench.kernels.knn import nearest_k
from mpc_bench.kernels.nearest import nearest_rows
from mpc_bench.kernels.spanning_tree import tree_parents
from mpc_bench.kernels.sparsest import sparsest_points
from mpc_bench.ops import reference


def nearest(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    forward, backward = zip(*_each(nearest_rows, [a, b], fallback=reference.nearest), strict=True)
    return _stack(forward), _stack(backward)


def knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    return _stack(_each(_nearest_k, [queries, points], k))


smallest = reference.smallest


def within(queries: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    return _stack(_each(first_within, [queries, points], float(radius), k))


def fps(points: Tensor, count: int) -> Tensor:
    return _stack(_each(partial(_finite_first, farthest_points), [points], count))


def sparsest(points: Tensor, sharpness: Tensor, count: int) -> Tensor:
    return _stack(_each(sparsest_points, [points, sharpness], count, fallback=reference.sparsest))


def spanning_tree(points: Tensor) -> Tensor:
    return _stack(_each(tree_parents, [points], fallback=reference.spanning_tree))


def match(a: Tensor, b: Tensor, eps: float, rounds: int | None) -> Tensor:
    return _stack(_each(auction, [a, b, a.new_zeros(a.shape[:2])], float(eps), rounds or 2**62, a.shape[1]))


def assign(a: Tensor, b: Tensor, tolerance: float) -> Tensor:
    return _stack(_each(assignment, [a, b], tolerance))


def _nearest_k(queries: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
    return _finite_first(partial(nearest_k, queries), points, k)


def _finite_first(pick: Callable[[np.ndarray, int], np.ndarray], points: np.ndarray, count: int) -> np.ndarray:
    """(..., count) rows: those that `pick` takes from the finite points, and then the others in their order."""
    if np.isfinite(points).all():
        return pick(points, count)
    is_finite = np.isfinite(points).all(axis=1)
    order, finite_count = np.argsort(~is_finite, kind="stable"), int(is_finite.sum())
    if not finite_count:
        return _finite_first(pick, np.zeros_like(points), count)
    picks = pick(points[is_finite], min(count, finite_count))
    others = np.arange(picks.shape[-1], count)
    return order[np.concatenate([picks, np.broadcast_to(others, (*picks.shape[:-1], len(others)))], axis=-1)]


def _each(kernel: Callable, batches: list[Tensor], *options: Any, fallback: Callable | None = None) -> list:
    """A kernel that needs finite points has a `fallback`, which takes the other samples."""
    samples = list(zip(*(batch.numpy() for batch in batches), strict=True))
    share = math.ceil(len(samples) / torch.get_num_threads())

    def search(sample: tuple[np.ndarray, ...]) -> Any:
        if fallback is None or all(np.isfinite(array).all() for array in sample):
            return kernel(*sample, *options)
        found = fallback(*(torch.as_tensor(array)[None] for array in sample), *options)
        return [rows[0].numpy() for rows in found] if isinstance(found, tuple) else found[0].numpy()

    def run(start: int) -> list:
        return [search(sample) for sample in samples[start : start + share]]

    others = [_threads(os.getpid()).submit(run, start) for start in range(share, len(samples), share)]
    return run(0) + [result for future in others for result in future.result()]


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A pool for each process, since threads do not survive a fork. Numba's own pool aborts after one."""
    return ThreadPoolExecutor(os.cpu_count())


def _stack(arrays: Any) -> Tensor:
    return torch.from_numpy(np.stack(arrays))
