"""Farthest-point sampling as the CUDA kernels in published code do it, which their released weights expect.

They differ from `ops.fps` in three ways: they may skip points near the origin, ties follow the order in which their
threads are reduced, and once the distinct points run out they repeat one index.

This version has fixed shapes, for a compiled step or a CUDA graph. Loading data uses the same rule in NumPy, in
`geometry.crops`, which is faster for one cloud on a CPU.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from mpc_bench.errors import UserError
from mpc_bench.ops import fps, gather


class Kernel(NamedTuple):
    most_threads: int
    skipped_squared_norm: float | None  # points up to it are never picked, except as the start


KernelName = Literal["pointnet2_ops", "pointnet2_batch"]
KERNELS: dict[KernelName, Kernel] = {
    "pointnet2_ops": Kernel(512, 1e-3),  # in PoinTr, AdaPoinTr, SnowflakeNet and SeedFormer
    "pointnet2_batch": Kernel(1024, None),  # in XMFNet and EGIInet
}


def authors_fps(points: Tensor, count: int, kernel: KernelName = "pointnet2_ops") -> Tensor:
    """(B, count) indices into (B, N, 3) `points`, from row 0 on. They may repeat, and `count` may exceed N."""
    if kernel not in KERNELS:
        raise UserError(f"There is no sampling kernel {kernel!r}. Choose from {', '.join(KERNELS)}.")
    if points.ndim != 3 or points.shape[2] != 3 or not points.shape[1] or count < 1:
        raise UserError(f"Cannot pick {count} of {tuple(points.shape)}, which must be (B, N, 3) with N > 0.")
    most_threads, skipped_squared_norm = KERNELS[kernel]
    order = _tie_order(points.shape[1], most_threads, points.device)
    points = points.detach().float()[:, order]

    repeated = order.new_zeros(len(points), 1)
    if skipped_squared_norm is not None:
        is_kept = points.square().sum(dim=2) > skipped_squared_norm
        points = torch.where(is_kept[..., None], points, points[:, :1])  # a copy of the start is never the farthest
        repeated = is_kept.int().argmax(dim=1, keepdim=True)

    picks = fps(points, min(count, points.shape[1]))
    distinct = _count_distinct(gather(points, picks))
    picks = torch.nn.functional.pad(picks, (0, count - picks.shape[1]))
    return order[torch.where(torch.arange(count, device=points.device) < distinct, picks, repeated)]


def _tie_order(rows: int, most_threads: int, device: torch.device) -> Tensor:
    """The rows, with the winner of a tie first. Thread t has every row that is t modulo the count of threads."""
    threads = torch.zeros(1, dtype=torch.int64, device=device)
    while 2 * len(threads) <= min(rows, most_threads):
        threads = torch.cat([2 * threads, 2 * threads + 1])  # bit-reversed, which is its own inverse
    ranks = threads[torch.arange(rows, device=device) % len(threads)]
    return ranks.argsort(stable=True)


def _count_distinct(points: Tensor) -> Tensor:
    """(B, 1). Unlike `torch.unique` it has fixed shapes, so it fits in a CUDA graph."""
    for axis in range(3):
        points = gather(points, points[..., axis].argsort(dim=1, stable=True))
    return 1 + (points[:, 1:] != points[:, :-1]).any(dim=2).sum(dim=1, keepdim=True)
