"""AtlasNet's decoder (Groueix et al. 2018): each patch bends a square into a piece of the surface."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from mpc_bench.blocks.folding import square_grid
from mpc_bench.blocks.norms import AdaIN, BlockNorm
from mpc_bench.blocks.parallel import BlockLinear
from mpc_bench.blocks.pointwise import full_precision


class Patches(nn.Module):
    """AtlasNet's decoder (Groueix et al. 2018), in which each patch bends a square into a piece of the surface.

    `layer(feature, style=None)` takes (B, code) global features, and gives (B, patches, points, 3) points from -1 to 1.
    A (B, layer.style_width) `style` has the shifts and scales of an `AdaIN` in each layer, as in CSDN.

    Args:
        patches: The number of patches, each with an MLP of its own.
        points: How many points each patch makes.
        code: The channels of the global feature.
        width: The channels of each MLP's first layer. The next two have a half and a quarter of them.
        random: Whether the square is sampled at random, and not on a grid. Training then draws new samples in each
            call, and eval mode uses one draw that is stored with the weights.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.Patches(patches=4, points=32, code=16, width=16, random=False)(torch.rand(2, 16)).shape
        torch.Size([2, 4, 32, 3])
    """

    fixed_samples: Tensor

    def __init__(self, patches: int, points: int, code: int, width: int, random: bool) -> None:
        super().__init__()
        self.is_random, self.widths = random, (width, width // 2, width // 4)
        self.style_width = 2 * sum(self.widths)
        # A norm follows each, and would cancel a bias.
        self.from_samples = BlockLinear(patches, 2, self.widths[0], bias=False)
        self.from_code = BlockLinear(patches, code, self.widths[0], bias=False)
        self.linears = nn.ModuleList(BlockLinear(patches, *pair, bias=False) for pair in pairwise(self.widths))
        self.norms = nn.ModuleList(BlockNorm(patches * width) for width in self.widths)
        self.adain = AdaIN()
        self.to_points = BlockLinear(patches, self.widths[-1], 3)
        if random:
            samples = torch.rand(patches, 2, 1, points)
        else:
            samples = (square_grid(points, 0.5) + 0.5).T[None, :, None].repeat(patches, 1, 1, 1)
        self.register_buffer("fixed_samples", samples)

    def forward(self, feature: Tensor, style: Tensor | None = None) -> Tensor:
        samples = self.fixed_samples  # here and below, features are (patches, C, B, points)
        if self.training and self.is_random:
            samples = torch.rand(len(samples), 2, len(feature), samples.shape[3], device=feature.device)
        widths = [2 * width for width in self.widths]
        first_style, *other_styles = [None] * len(widths) if style is None else style.T[..., None].split(widths)
        hidden = self._styled(_mapped(self.from_samples, samples), first_style)
        # The global feature is the same for all points of a patch, so it joins after AdaIN, which would erase it.
        hidden = hidden + self.from_code(feature.T)[..., None]
        first_norm, *other_norms = self.norms
        hidden = first_norm(hidden)
        for linear, norm, layer_style in zip(self.linears, other_norms, other_styles, strict=True):
            hidden = norm(self._styled(_mapped(linear, hidden), layer_style))
        with full_precision(hidden):
            return _mapped(self.to_points, hidden.float()).tanh().permute(2, 0, 3, 1)

    def _styled(self, features: Tensor, style: Tensor | None) -> Tensor:
        """`style` is one layer's (2 C, B, 1) shift and scale."""
        if style is None:
            return features
        shift, scale = style.chunk(2)
        return self.adain(features, 1 + scale, shift)  # so that the scale starts near 1


def _mapped(linear: nn.Module, features: Tensor) -> Tensor:
    return linear(features.flatten(2)).unflatten(2, features.shape[2:])
