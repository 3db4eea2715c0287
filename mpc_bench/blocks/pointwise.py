"""Layers that treat every point alike, and pooling over points."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks.norms import PointNorm, Statistics, mean_and_scale
from mpc_bench.blocks.stock import is_stock, is_stock_linear, is_stock_norm


def full_precision(tensor: Tensor) -> AbstractContextManager:
    """Turns mixed precision off. Coordinates and distances need more digits than half precision has."""
    return torch.autocast(tensor.device.type, enabled=False) if tensor.is_cuda or tensor.is_cpu else nullcontext()


class ExactLinear(nn.Linear):
    """Stays in float32 under mixed precision, for a layer that reads or gives coordinates."""

    def forward(self, features: Tensor) -> Tensor:
        with full_precision(features):
            return super().forward(features.to(self.weight.dtype))


def leaky() -> nn.Module:
    """LeakyReLU with the slope that DGCNN has, as an `activation` for `mlp`."""
    return nn.LeakyReLU(0.2)


def hidden_layer(
    inputs: int, outputs: int, norm: bool = True, activation: Callable[[], nn.Module] = nn.ReLU
) -> list[nn.Module]:
    """Linear, batch norm and activation."""
    if not norm:
        return [nn.Linear(inputs, outputs), activation()]
    return [nn.Linear(inputs, outputs, bias=False), PointNorm(outputs), activation()]


def mlp(
    *widths: int,
    bias: bool = True,
    norm: bool = True,
    activation: Callable[[], nn.Module] = nn.ReLU,
    exact: bool = False,
) -> nn.Sequential:
    """Linear, batch norm and activation layers, then a plain linear one.

    That one goes without `bias` where it would be cancelled, and is `exact` where it gives coordinates.
    """
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths[:-1]):
        layers += hidden_layer(inputs, outputs, norm, activation)
    last = ExactLinear if exact else nn.Linear
    return nn.Sequential(*layers, last(widths[-2], widths[-1], bias=bias))


def flagged(made: Tensor, given: Tensor) -> Tensor:
    """Both clouds as one, with a fourth channel that is 1 for the given points."""
    return torch.cat([functional.pad(made, (0, 1)), functional.pad(given, (0, 1), value=1)], dim=1)


def _joined(parts: tuple[Tensor, ...]) -> Tensor:
    shape = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return torch.cat([part.expand(*shape, -1) for part in parts], dim=-1)


def joined_linear(linear: nn.Module, *parts: Tensor) -> Tensor:
    """`linear` of the parts, broadcast and put end to end. A global feature is so mapped only once."""
    if not is_stock(linear, nn.Linear):
        return linear(_joined(parts))
    weights = linear.weight.split([part.shape[-1] for part in parts], dim=1)
    total = functional.linear(parts[-1], weights[-1], linear.bias)
    for number in reversed(range(len(parts) - 1)):  # shared parts come last, and their sum is small
        total = functional.linear(parts[number], weights[number]) + total
    return total


def on_joined(layers: nn.Module, *parts: Tensor) -> Tensor:
    """An `mlp` of the parts, joined as by `joined_linear`."""
    if not is_stock(layers, nn.Sequential):
        return layers(_joined(parts))
    first, *others = layers
    features = joined_linear(first, *parts)
    for layer in others:
        features = layer(features)
    return features


class Residual(nn.Module):
    """An `mlp` with one hidden layer, plus a linear shortcut. It takes its input in parts, as `joined_linear` does."""

    def __init__(self, inputs: int, hidden: int, outputs: int, norm: bool = False) -> None:
        super().__init__()
        self.layers = mlp(inputs, hidden, outputs, bias=False, norm=norm)  # the shortcut has the bias
        self.shortcut = nn.Linear(inputs, outputs)

    def forward(self, *parts: Tensor) -> Tensor:
        return on_joined(self.layers, *parts) + joined_linear(self.shortcut, *parts)


@torch.no_grad()
def start_small(*weights: Tensor) -> None:
    """For the last layer of a branch, so that a new network begins as its main path."""
    for weight in weights:
        weight.mul_(0.1)


def stock_layers(layers: nn.Module) -> tuple[nn.Linear, PointNorm, nn.Linear] | None:
    """Of an unchanged `mlp` with one hidden layer, for a block that applies them in a cheaper way. Else None."""
    if not is_stock(layers, nn.Sequential) or len(layers) != 4:
        return None
    first, norm, activation, last = layers
    if (
        is_stock_linear(first, bias=False)
        and is_stock_norm(norm, PointNorm)
        and is_stock(activation, nn.ReLU)
        and is_stock_linear(last, bias=True)
    ):
        return cast("tuple[nn.Linear, PointNorm, nn.Linear]", (first, norm, last))
    return None


def lift(linear: nn.Linear, norm: PointNorm, coordinates: Tensor) -> Tensor:
    """`relu(norm(linear(coordinates)))` for stock layers, where the linear one has no bias and widens a few inputs.

    The norm's statistics follow from the inputs' covariance, so it folds into the weights, and the wide tensor is
    written once.
    """
    rows = coordinates.flatten(0, -2)

    def statistics() -> Statistics:
        middle = rows.mean(dim=0)
        covariance = (rows - middle).T @ (rows - middle) / len(rows)
        variance = (linear.weight @ covariance * linear.weight).sum(dim=1).clamp(min=0)
        return Statistics(linear.weight @ middle, variance, len(rows))

    with full_precision(rows):
        mean, scale = mean_and_scale(norm, statistics)
    weight, bias = linear.weight * scale[:, None], norm.bias - mean * scale
    return functional.linear(coordinates, weight, bias).relu()


def max_of_linear(linear: nn.Module, features: Tensor) -> Tensor:
    """`linear(features).max(dim=1)` for (B, N, C), with a backward pass over the winning rows alone."""
    if not is_stock(linear, nn.Linear):
        return max_over_points(linear(features))
    with torch.no_grad():
        parts = features[:, None].split(2 if _is_eager_cpu(features) else len(features))  # to fit a CPU's cache
        winners = torch.cat([strongest_neighbours(functional.linear(part, linear.weight)) for part in parts])[:, 0]
    maxima = (ops.gather(features, winners) * linear.weight).sum(dim=2)
    return maxima if linear.bias is None else maxima + linear.bias


def max_over_points(features: Tensor) -> Tensor:
    """(B, N, C) to (B, C)."""
    return max_over_neighbours(features[:, None])[:, 0]


def max_of_mlp(layers: nn.Module, features: Tensor) -> Tensor:
    """`max_over_points(layers(features))`, with the last layer through `max_of_linear`."""
    if not is_stock(layers, nn.Sequential):
        return max_over_points(layers(features))
    *hidden, last = layers
    for layer in hidden:
        features = layer(features)
    return max_of_linear(last, features)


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
