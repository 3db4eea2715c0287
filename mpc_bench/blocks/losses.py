"""Parts of losses: weights that change along the schedule, and MSN's expansion penalty, which CDPNet has too."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mpc_bench import ops

_TOO_LONG = 1.5


def stepwise(progress: Tensor | float, values: Mapping[float, float]) -> Tensor:
    """The value of the last start that `progress` has reached. An `if` on it would stall a GPU, and split the graph."""
    progress = torch.as_tensor(progress)
    current = torch.zeros_like(progress, dtype=torch.float32)
    for start, value in values.items():
        current = torch.where(progress >= start, value, current)
    return current


def tree_edges(patches: Tensor) -> Tensor:
    """(B, M, n) for (B, M, n, 3): how far each point is from its parent in its patch's minimum spanning tree."""
    points = patches.flatten(0, 1).contiguous()
    lengths = torch.linalg.vector_norm(points - ops.gather(points, ops.spanning_tree(points)), dim=2)
    return lengths.view(patches.shape[:3])


def mean_edge(edges: Tensor) -> Tensor:
    """(B, M), without the roots, which have none."""
    return edges.sum(dim=2) / max(1, edges.shape[2] - 1)


def expansion_penalty(edges: Tensor) -> Tensor:
    """(B,): the edges longer than 1.5 times their patch's mean, summed, per point."""
    return (edges * (edges > _TOO_LONG * mean_edge(edges)[..., None])).mean(dim=(1, 2))
