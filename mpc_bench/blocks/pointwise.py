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
    """Batch normalisation over every axis but the last.

    It gives a view, as does a linear layer on clouds. An in-place activation on a view costs three copies later.
    """

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.flatten(0, -2)).view(features.shape)


class ExactLinear(nn.Linear):
    """Stays in float32 under mixed precision, for a layer that reads or gives coordinates."""

    def forward(self, features: Tensor) -> Tensor:
        with full_precision(features):
            return super().forward(features.to(self.weight.dtype))


def mlp(*widths: int, bias: bool = True) -> nn.Sequential:
    """Linear, batch norm and ReLU layers, then a plain linear one. Without `bias` where it would be cancelled."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths[:-1]):
        layers += [nn.Linear(inputs, outputs, bias=False), PointNorm(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1], bias=bias))


def max_of_linear(linear: nn.Linear, features: Tensor) -> Tensor:
    """`linear(features).max(dim=1)` for (B, N, C), with a backward pass over the winning rows alone."""
    with torch.no_grad():
        parts = features[:, None].split(2 if _is_eager_cpu(features) else len(features))  # to fit a CPU's cache
        winners = torch.cat([strongest_neighbours(functional.linear(part, linear.weight)) for part in parts])[:, 0]
    return (ops.gather(features, winners) * linear.weight).sum(dim=2) + linear.bias


def max_over_neighbours(edges: Tensor) -> Tensor:
    """(B, N, k, C) to (B, N, C)."""
    if _is_eager_cpu(edges):
        return _pool(edges)[0]
    return edges.max(dim=2).values


def strongest_neighbours(edges: Tensor) -> Tensor:
    """(B, N, k, C) to (B, N, C): which of the k has the maximum."""
    if _is_eager_cpu(edges):
        rows = torch.arange(edges.shape[1])[:, None]
        return _pool(edges)[1] - rows * edges.shape[2]
    return edges.argmax(dim=2)


def _is_eager_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_compiling()


def _pool(edges: Tensor) -> tuple[Tensor, Tensor]:
    """On a CPU, channels-last pooling is several times as fast as `max` along a middle axis."""
    values, places = functional.max_pool2d(edges.permute(0, 3, 1, 2), (1, edges.shape[2]), return_indices=True)
    return values.permute(0, 2, 3, 1).flatten(1, 2), places.permute(0, 2, 3, 1).flatten(1, 2)
