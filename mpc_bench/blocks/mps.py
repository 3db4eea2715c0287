"""Ops that torch 2.5 lacks on Apple's GPUs (MPS), and that therefore run on the CPU there."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn import functional


def with_cpu_fallback(op: Callable[..., Tensor], first: Tensor, *others: Any) -> Tensor:
    """`op(first, *others)`, by way of the CPU if `first` is on MPS. Gradients pass through."""
    return _on_the_cpu(op, first, *others) if _is_mps(first) else op(first, *others)


def _is_mps(tensor: Tensor) -> bool:
    return tensor.device.type == "mps"


def _on_the_cpu(op: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return op(*(each.cpu() if isinstance(each, Tensor) else each for each in arguments)).to(arguments[0].device)


def sample_bilinear(maps: Tensor, places: Tensor) -> Tensor:
    """`grid_sample` with border padding."""
    return with_cpu_fallback(functional.grid_sample, maps, places, "bilinear", "border", False)


class ConvTranspose3d(nn.ConvTranspose3d):
    def forward(self, volume: Tensor) -> Tensor:  # type: ignore[override]
        options = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return with_cpu_fallback(functional.conv_transpose3d, volume, self.weight, self.bias, *options)
