"""Batch normalisation from statistics that a layer has worked out more cheaply than by a pass over its output."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Statistics(NamedTuple):
    mean: Tensor  # of each channel
    variance: Tensor
    values: int  # how many they are over


def mean_and_scale(
    norm: nn.modules.batchnorm._BatchNorm, statistics: Callable[[], Statistics]
) -> tuple[Tensor, Tensor]:
    """The norm's output is `(x - mean) * scale + norm.bias`. In training its running statistics are kept up."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        mean, variance, count = statistics()
        with torch.no_grad():
            norm.running_mean.lerp_(mean, norm.momentum or 0)
            norm.running_var.lerp_(variance * (count / max(1, count - 1)), norm.momentum or 0)
            norm.num_batches_tracked += 1
    return mean, norm.weight * (variance + norm.eps).rsqrt()


def rectify(normal: Tensor) -> Tensor:
    """ReLU on a norm's output. Compiled, it is a clamp, whose gradient follows from the norm's input with no mask."""
    return normal.clamp(min=0) if torch.compiler.is_compiling() else normal.relu_()
