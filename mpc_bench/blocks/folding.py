"""Decoders that bend a flat grid into a piece of surface."""

import math

import torch
from torch import Tensor, nn

from mpc_bench.blocks.pointwise import mlp, on_joined

_COORDINATE_WEIGHT = 2.5  # the largest initial weight


def square_grid(count: int, half_side: float) -> Tensor:
    """(count, 2) points on a square about the origin, in a power of two of rows: 32 x 64 for 2,048."""
    rows = 2 ** int(math.log2(count) / 2)
    down, across = (torch.linspace(-half_side, half_side, steps) for steps in (rows, math.ceil(count / rows)))
    return torch.cartesian_prod(down, across)[:count]


def start_large(weight: Tensor) -> None:
    """Initialises weights uniformly from -2.5 to 2.5, in place.

    It is for the weights of a few coordinates beside a wide global feature. At torch's usual scale, the coordinates
    would have almost no effect on the layer's output.

    Args:
        weight: A layer's weight, or a slice of it.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> layer = torch.nn.Linear(3 + 512, 64)
        >>> blocks.start_large(layer.weight[:, :3])
        >>> bool(layer.weight[:, :3].abs().max() > 1)
        True
    """
    nn.init.uniform_(weight, -_COORDINATE_WEIGHT, _COORDINATE_WEIGHT)


class Fold(nn.Module):
    """FoldingNet's decoder (Yang et al. 2018), which folds a flat grid twice into a piece of surface.

    `layer(latents)` takes (..., width) latent vectors, and gives (..., points, 3).

    Args:
        width: The channels of a latent vector.
        hidden: The channels of the two hidden layers in each fold.
        points: How many points each latent vector gives.
        half_side: The grid goes from minus this to plus this on both axes.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.Fold(32, hidden=(16, 16), points=64, half_side=0.5)(torch.rand(2, 32)).shape
        torch.Size([2, 64, 3])
    """

    grid: Tensor

    def __init__(self, width: int, hidden: tuple[int, int], points: int, half_side: float) -> None:
        super().__init__()
        self.first = mlp(2 + width, *hidden, 3, bias=False, exact=True)  # the second's norm would cancel a bias
        self.second = mlp(3 + width, *hidden, 3, exact=True)
        for layers, inputs in (self.first, 2), (self.second, 3):
            start_large(layers.get_parameter("0.weight")[:, :inputs])
        self.register_buffer("grid", square_grid(points, half_side), persistent=False)

    def forward(self, latents: Tensor) -> Tensor:
        latents = latents[..., None, :]
        return on_joined(self.second, on_joined(self.first, self.grid, latents), latents)
