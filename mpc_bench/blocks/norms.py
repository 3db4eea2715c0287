"""Adaptive instance normalisation, and batch normalisation of other layouts than torch's or from given statistics."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from mpc_bench.errors import UserError


class AdaIN(nn.Module):
    """Adaptive instance normalisation (Huang and Belongie 2017). It has no weights of its own.

    `layer(features, scale=None, shift=None)` takes (..., N) features, whose last axis is the points, and keeps their
    shape. Each channel of each cloud is normalised over its points, and then gets a style's (..., 1) `scale` and
    `shift`. Give both or neither. Without them it is a plain instance norm.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.AdaIN()(torch.tensor([[0.0, 20]]), scale=torch.tensor([[2.0]]), shift=torch.tensor([[5.0]])).round()
        tensor([[3., 7.]])
    """

    def forward(self, features: Tensor, scale: Tensor | None = None, shift: Tensor | None = None) -> Tensor:
        normal = functional.layer_norm(features, features.shape[-1:])
        if scale is None and shift is None:
            return normal
        if scale is None or shift is None:
            raise UserError("AdaIN takes both a scale and a shift, or neither.")
        return torch.addcmul(shift, scale, normal)


class _ChannelsLast(_BatchNorm):
    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.flatten(0, -2)).view(features.shape)


class _RectifiedBlocks(_BatchNorm):
    def forward(self, features: Tensor) -> Tensor:
        normal = super().forward(features.flatten(2).flatten(0, 1)[None])
        # The gradient of a compiled clamp follows from the norm's input, with no mask.
        return (normal.clamp(min=0) if torch.compiler.is_compiling() else normal.relu_()).view(features.shape)


class PointNorm(_ChannelsLast, nn.BatchNorm1d):
    """`nn.BatchNorm1d` for channels-last features, which normalises over every axis but the last.

    `layer(features)` takes (..., num_features) features with at least two axes, and keeps their shape. It gives a view,
    as does a linear layer on clouds. An in-place activation on a view costs three copies in the backward pass, so do
    not follow it with one.

    Args:
        num_features: The number of channels.
        eps: What is added to the variance.
        momentum: How fast the running statistics follow the batches.
        affine: Whether it learns a scale and a shift.
        track_running_stats: Whether it keeps running statistics for eval mode.
        device: Where to make the parameters.
        dtype: The type of the parameters.
        bias: Whether it learns the shift. Older versions of torch do not have this argument.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.PointNorm(16)(torch.rand(2, 50, 16)).shape
        torch.Size([2, 50, 16])
    """

    def named_children(self) -> Iterator[tuple[str, nn.Module]]:
        yield from super().named_children()
        yield "synchronised_as", _SynchronisedAs(SyncPointNorm)


class BlockNorm(_RectifiedBlocks, nn.BatchNorm1d):
    """Batch normalisation and ReLU of (G, C, ...), with separate statistics for each block."""

    def named_children(self) -> Iterator[tuple[str, nn.Module]]:
        yield from super().named_children()
        yield "synchronised_as", _SynchronisedAs(SyncBlockNorm)


class SyncPointNorm(_ChannelsLast, nn.SyncBatchNorm):
    """A `PointNorm` whose statistics are over all processes."""


class SyncBlockNorm(_RectifiedBlocks, nn.SyncBatchNorm):
    """A `BlockNorm` whose statistics are over all processes."""


class _SynchronisedAs(nn.Module):
    """`nn.SyncBatchNorm.convert_sync_batchnorm` drops a norm's own `forward`, and would normalise the wrong axis.

    All that it hands on to the new norm are the old one's `named_children`, so one of those names the class to take.
    It is no submodule of the old norm, so printing or walking a network does not show it.
    """

    def __init__(self, kind: type[nn.SyncBatchNorm]) -> None:
        super().__init__()
        self.kind = kind


def _finish_conversion(parent: nn.Module, name: str, child: nn.Module) -> None:
    if isinstance(child, _SynchronisedAs) and type(parent) is nn.SyncBatchNorm:
        parent.__class__ = child.kind


nn.modules.module.register_module_module_registration_hook(_finish_conversion)


class Statistics(NamedTuple):
    mean: Tensor  # of each channel
    variance: Tensor
    values: int  # how many they are over


def mean_and_scale(norm: _BatchNorm, statistics: Callable[[], Statistics]) -> tuple[Tensor, Tensor]:
    """A stock norm's output is `(x - mean) * scale + norm.bias`. In training its running statistics are kept up."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
    assert norm.momentum is not None
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        mean, variance, count = statistics()
        with torch.no_grad():
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * (count / max(1, count - 1)), norm.momentum)
            norm.num_batches_tracked += 1
    return mean, norm.weight * (variance + norm.eps).rsqrt()
