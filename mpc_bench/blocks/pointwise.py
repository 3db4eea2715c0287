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
    """Turns mixed precision off, because coordinates and distances need more digits than half precision has.

    It converts no tensor, so call `float()` on those that may already be in half precision.

    Args:
        tensor: Any tensor on the device whose autocast is to be turned off.

    Returns:
        A context manager.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> points = torch.rand(50, 3)
        >>> with torch.autocast("cpu", torch.bfloat16), blocks.full_precision(points):
        ...     print((points @ points.T).dtype)
        torch.float32
    """
    return torch.autocast(tensor.device.type, enabled=False) if tensor.is_cuda or tensor.is_cpu else nullcontext()


class ExactLinear(nn.Linear):
    """A linear layer that stays in float32 under mixed precision, for a layer that reads or gives coordinates.

    `layer(features)` takes (..., in_features), and gives (..., out_features).

    Args:
        in_features: The channels of the input.
        out_features: The channels of the output.
        bias: Whether it has a bias.
        device: Where to make the parameters.
        dtype: The type of the parameters, in which it computes.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> with torch.autocast("cpu", torch.bfloat16):
        ...     print(blocks.ExactLinear(16, 3)(torch.rand(2, 50, 16)).dtype)
        torch.float32
    """

    def forward(self, features: Tensor) -> Tensor:
        with full_precision(features):
            return super().forward(features.to(self.weight.dtype))


def leaky() -> nn.Module:
    """Makes a LeakyReLU with DGCNN's slope of 0.2. Pass this function as the `activation` of an `mlp`.

    Returns:
        A new `nn.LeakyReLU`.

    Example:
        >>> from mpc_bench import blocks
        >>> blocks.mlp(3, 16, 8, activation=blocks.leaky)[2]
        LeakyReLU(negative_slope=0.2)
    """
    return nn.LeakyReLU(0.2)


def hidden_layer(
    inputs: int, outputs: int, norm: bool = True, activation: Callable[[], nn.Module] = nn.ReLU
) -> list[nn.Module]:
    """Makes one hidden layer of an `mlp`.

    Args:
        inputs: The channels of the input.
        outputs: The channels of the output.
        norm: Whether it has a batch norm. The linear layer then has no bias.
        activation: A class or function that makes the activation.

    Returns:
        A list of the linear layer, the `PointNorm` if there is one, and the activation.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> torch.nn.Sequential(*blocks.hidden_layer(3, 16))(torch.rand(2, 50, 3)).shape
        torch.Size([2, 50, 16])
    """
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
    """Makes a shared MLP, which treats every point alike.

    Each hidden layer is a linear layer, a batch norm and an activation. The last layer is only linear.

    Args:
        *widths: The channels of the input, of each hidden layer and of the output.
        bias: Whether the last layer has a bias. Leave it out where a norm or a softmax would cancel it.
        norm: Whether the hidden layers have batch norms.
        activation: A class or function that makes an activation.
        exact: Whether the last layer is an `ExactLinear`. Set it where that layer gives coordinates.

    Returns:
        Layers from (..., widths[0]) to (..., widths[-1]).

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.mlp(3, 32, 16)(torch.rand(2, 50, 3)).shape
        torch.Size([2, 50, 16])
    """
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths[:-1]):
        layers += hidden_layer(inputs, outputs, norm, activation)
    last = ExactLinear if exact else nn.Linear
    return nn.Sequential(*layers, last(widths[-2], widths[-1], bias=bias))


def flagged(made: Tensor, given: Tensor) -> Tensor:
    """Joins two clouds, with a fourth channel that tells them apart.

    Args:
        made: (B, M, 3) generated points, whose fourth channel is 0.
        given: (B, N, 3) input points, whose fourth channel is 1.

    Returns:
        (B, M + N, 4) points, with the generated ones first.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.flagged(torch.rand(1, 2, 3), torch.rand(1, 3, 3))[..., 3]
        tensor([[0., 0., 1., 1., 1.]])
    """
    return torch.cat([functional.pad(made, (0, 1)), functional.pad(given, (0, 1), value=1)], dim=1)


def _joined(parts: tuple[Tensor, ...]) -> Tensor:
    shape = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return torch.cat([part.expand(*shape, -1) for part in parts], dim=-1)


def joined_linear(linear: nn.Module, *parts: Tensor) -> Tensor:
    """Applies a linear layer to the concatenation of several parts, without making that concatenation.

    So a global feature is mapped only once, and not once for each point.

    Args:
        linear: A linear layer whose inputs are the channels of all parts, in their order.
        *parts: (..., C) features, whose other axes are broadcast. It is fastest with the shared parts last.

    Returns:
        (..., linear.out_features) features.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> points, global_feature = torch.rand(2, 50, 3), torch.rand(2, 1, 64)
        >>> blocks.joined_linear(torch.nn.Linear(3 + 64, 16), points, global_feature).shape
        torch.Size([2, 50, 16])
    """
    if not is_stock(linear, nn.Linear):
        return linear(_joined(parts))
    weights = linear.weight.split([part.shape[-1] for part in parts], dim=1)
    total = functional.linear(parts[-1], weights[-1], linear.bias)
    for number in reversed(range(len(parts) - 1)):  # shared parts come last, and their sum is small
        total = functional.linear(parts[number], weights[number]) + total
    return total


def on_joined(layers: nn.Module, *parts: Tensor) -> Tensor:
    """Applies an `mlp` to the concatenation of several parts, with its first layer through `joined_linear`.

    Args:
        layers: An `mlp` whose inputs are the channels of all parts, in their order.
        *parts: (..., C) features, whose other axes are broadcast. It is fastest with the shared parts last.

    Returns:
        The (..., outputs) features of the last layer.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> points, global_feature = torch.rand(2, 50, 3), torch.rand(2, 1, 64)
        >>> blocks.on_joined(blocks.mlp(3 + 64, 32, 16), points, global_feature).shape
        torch.Size([2, 50, 16])
    """
    if not is_stock(layers, nn.Sequential):
        return layers(_joined(parts))
    first, *others = layers
    features = joined_linear(first, *parts)
    for layer in others:
        features = layer(features)
    return features


class Residual(nn.Module):
    """An `mlp` with one hidden layer, plus a linear shortcut.

    `layer(*parts)` takes its (..., inputs) features in one or more parts, as `joined_linear` does. It gives
    (..., outputs).

    Args:
        inputs: The channels of all parts together.
        hidden: The channels of the hidden layer.
        outputs: The channels of the output.
        norm: Whether the hidden layer has a batch norm.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.Residual(3 + 64, 32, 16)(torch.rand(2, 50, 3), torch.rand(2, 1, 64)).shape
        torch.Size([2, 50, 16])
    """

    def __init__(self, inputs: int, hidden: int, outputs: int, norm: bool = False) -> None:
        super().__init__()
        self.layers = mlp(inputs, hidden, outputs, bias=False, norm=norm)  # the shortcut has the bias
        self.shortcut = nn.Linear(inputs, outputs)

    def forward(self, *parts: Tensor) -> Tensor:
        return on_joined(self.layers, *parts) + joined_linear(self.shortcut, *parts)


@torch.no_grad()
def start_small(*weights: Tensor) -> None:
    """Multiplies initial weights by 0.1, in place.

    Use it on the last layer of a residual branch, so that a new network's output is close to that of its main path.

    Args:
        *weights: The parameters to scale.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> layer = torch.nn.Linear(16, 3)
        >>> blocks.start_small(layer.weight, layer.bias)
        >>> bool(layer.weight.abs().max() < 0.03)
        True
    """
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
    """The maximum of a linear layer over the points. Its backward pass visits only the points that have a maximum.

    Args:
        linear: A linear layer with C inputs.
        features: (B, N, C) features.

    Returns:
        (B, linear.out_features) features, equal to `linear(features).amax(dim=1)`.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.max_of_linear(torch.nn.Linear(16, 64), torch.rand(2, 50, 16)).shape
        torch.Size([2, 64])
    """
    if not is_stock(linear, nn.Linear):
        return max_over_points(linear(features))
    with torch.no_grad():
        parts = features[:, None].split(2 if _is_eager_cpu(features) else len(features))  # to fit a CPU's cache
        winners = torch.cat([strongest_neighbours(functional.linear(part, linear.weight)) for part in parts])[:, 0]
    maxima = (ops.gather(features, winners) * linear.weight).sum(dim=2)
    return maxima if linear.bias is None else maxima + linear.bias


def max_over_points(features: Tensor) -> Tensor:
    """Max pooling over the points, which on a CPU is faster than `max`.

    Args:
        features: (B, N, C) features.

    Returns:
        (B, C) maxima.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.max_over_points(torch.tensor([[[1.0, 5], [3, 2]]]))
        tensor([[3., 5.]])
    """
    return max_over_neighbours(features[:, None])[:, 0]


def max_of_mlp(layers: nn.Module, features: Tensor) -> Tensor:
    """The maximum of an `mlp` over the points, with its last layer through `max_of_linear`.

    Args:
        layers: An `mlp` with C inputs.
        features: (B, N, C) features.

    Returns:
        (B, outputs) features, equal to `layers(features).amax(dim=1)`.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.max_of_mlp(blocks.mlp(3, 32, 64), torch.rand(2, 50, 3)).shape
        torch.Size([2, 64])
    """
    if not is_stock(layers, nn.Sequential):
        return max_over_points(layers(features))
    *hidden, last = layers
    for layer in hidden:
        features = layer(features)
    return max_of_linear(last, features)


def max_over_neighbours(edges: Tensor) -> Tensor:
    """Max pooling over each point's neighbours, which on a CPU is faster than `max`.

    Args:
        edges: (B, N, k, C) features.

    Returns:
        (B, N, C) maxima.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.max_over_neighbours(torch.rand(2, 50, 4, 16)).shape
        torch.Size([2, 50, 16])
    """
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
