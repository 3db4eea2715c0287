"""Each op in plain torch: slow, obvious, and at home on any device. Tests hold the fast ones to these."""

from collections.abc import Iterator

import torch
from torch import Tensor

_MOST_PAIRS = 2**24  # in memory at once


def nearest(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    def one_way(queries: Tensor, points: Tensor) -> Tensor:
        return torch.cat([squared.argmin(dim=2) for squared in _distance_blocks(queries, points)], dim=1)

    return one_way(a, b), one_way(b, a)


def knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    return torch.cat(
        [squared.topk(k, dim=2, largest=False).indices for squared in _distance_blocks(queries, points)], 1
    )


def fps(points: Tensor, count: int) -> Tensor:
    gaps = torch.full(points.shape[:2], torch.inf, device=points.device)
    chosen = [torch.zeros((len(points), 1), dtype=torch.int64, device=points.device)]
    for _ in range(count - 1):
        last = points.gather(1, chosen[-1][..., None].expand(-1, 1, 3))
        gaps = torch.fmin(gaps, _squared_distances(last, points)[:, 0]).scatter(1, chosen[-1], -1)
        chosen.append(gaps.argmax(dim=1, keepdim=True))
    return torch.cat(chosen, dim=1)


def _squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """(B, N, M), from differences: the matrix product in `torch.cdist` loses the digits of small distances."""
    x, y, z = (a[:, :, None, axis] - b[:, None, :, axis] for axis in range(3))
    return x * x + y * y + z * z


def _distance_blocks(queries: Tensor, points: Tensor) -> Iterator[Tensor]:
    rows = max(1, _MOST_PAIRS // max(1, points.shape[0] * points.shape[1]))
    return (_squared_distances(block, points) for block in queries.split(rows, dim=1))
