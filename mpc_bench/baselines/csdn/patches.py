"""CSDN's coarse stage: patches that fold by the cloud's code, in a style that the image gives."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench.blocks import BlockLinear, full_precision
from mpc_bench.blocks.parallel import BlockNorm


class StyledPatches(nn.Module):
    """A (B, code) code and a (B, style_width) style to (B, patches * points, 3). Inside, features are (G, C, B, n)."""

    fixed_samples: Tensor

    def __init__(self, patches: int, points: int, code: int) -> None:
        super().__init__()
        self.widths = code + 2, (code + 2) // 2, (code + 2) // 4
        self.style_width = 2 * sum(self.widths)
        # An instance norm or a batch norm follows each, and would cancel a bias.
        self.from_samples = BlockLinear(patches, 2, self.widths[0], bias=False)
        self.from_code = BlockLinear(patches, code, self.widths[0], bias=False)
        self.linears = nn.ModuleList(BlockLinear(patches, *pair, bias=False) for pair in pairwise(self.widths))
        self.norms = nn.ModuleList(BlockNorm(patches * width) for width in self.widths)
        self.to_points = BlockLinear(patches, self.widths[-1], 3)
        self.register_buffer("fixed_samples", torch.rand(patches, 2, 1, points))  # so that scoring repeats

    def forward(self, code: Tensor, style: Tensor) -> Tensor:
        samples = self.fixed_samples
        if self.training:
            samples = torch.rand(len(samples), 2, len(code), samples.shape[3], device=code.device)
        first_style, *other_styles = style.T[..., None].split([2 * width for width in self.widths])
        # The code is the same for all points of a patch, so it joins after the instance norm, which would erase it.
        hidden = _styled(_mapped(self.from_samples, samples), first_style) + self.from_code(code.T)[..., None]
        first_norm, *other_norms = self.norms
        hidden = first_norm(hidden)
        for linear, norm, layer_style in zip(self.linears, other_norms, other_styles, strict=True):
            hidden = norm(_styled(_mapped(linear, hidden), layer_style))
        with full_precision(hidden):
            return _mapped(self.to_points, hidden.float()).tanh().permute(2, 0, 3, 1).flatten(1, 2)


def _mapped(linear: nn.Module, features: Tensor) -> Tensor:
    return linear(features.flatten(2)).unflatten(2, features.shape[2:])


def _styled(features: Tensor, style: Tensor) -> Tensor:
    """An instance norm over each patch's points, with a (2 C, B, 1) shift and scale. The scale starts near 1."""
    shift, scale = style.chunk(2)
    return torch.addcmul(shift, 1 + scale, functional.layer_norm(features, features.shape[-1:]))
