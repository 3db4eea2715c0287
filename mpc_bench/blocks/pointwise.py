"""Layers that treat every point alike, and pooling over points."""

from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops


def full_precision(tensor: Tensor) -> AbstractContextManager:
    """Turns mixed precision off. Coordinates and distances need more digits than half precision has."""
    return torch.autocast(tensor.device.type, enabled=False) if tensor.is_cuda or tensor.is_cpu else nullcontext()


class PointNorm(nn.BatchNorm1d):
    """Batch normalisation over every axis but the last."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.flatten(0, -2)).view(features.shape)


def mlp(*widths: int, bias: bool = True) -> nn.Sequential:
    """Linear, batch norm and ReLU layers, then a plain linear one. Without `bias` where it would be cancelled."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths[:-1]):
        layers += [nn.Linear(inputs, outputs, bias=False), PointNorm(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1], bias=bias))


def max_of_linear(linear: nn.Linear, features: Tensor) -> Tensor:
    """`linear(features).max(dim=1)` for (B, N, C), with a backward pass over the winning rows alone."""
    with torch.no_grad():
        parts = features[:, None].split(2 if features.is_cpu else len(features))  # small enough for a CPU's cache
        winners = torch.cat([_pool(functional.linear(part, linear.weight))[1] for part in parts]).flatten(1)
    return (ops.gather(features, winners) * linear.weight).sum(dim=2) + linear.bias


def max_over_neighbours(edges: Tensor) -> Tensor:
    """(B, N, k, C) to (B, N, C)."""
    return _pool(edges)[0].permute(0, 2, 3, 1).flatten(1, 2)


def _pool(edges: Tensor) -> tuple[Tensor, Tensor]:
    """Channels-last pooling is several times as fast as `max` along a middle axis."""
    return functional.max_pool2d(edges.permute(0, 3, 1, 2), (1, edges.shape[2]), return_indices=True)
