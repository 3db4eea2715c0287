"""Decoders that bend a flat grid into a piece of surface."""

import math

import torch
from torch import Tensor, nn

from mpc_bench.blocks.pointwise import mlp, on_joined

_COORDINATE_WEIGHT = 2.5  # the largest first weight


def square_grid(count: int, half_side: float) -> Tensor:
    """(count, 2) points on a square about the origin, in a power of two of rows: 32 x 64 for 2,048."""
    rows = 2 ** int(math.log2(count) / 2)
    down, across = (torch.linspace(-half_side, half_side, steps) for steps in (rows, math.ceil(count / rows)))
    return torch.cartesian_prod(down, across)[:count]


def start_large(weight: Tensor) -> None:
    """For the weights of a few coordinates beside a wide global feature, which at torch's scale drowns them."""
    nn.init.uniform_(weight, -_COORDINATE_WEIGHT, _COORDINATE_WEIGHT)


class Fold(nn.Module):
    """FoldingNet's two folds (Yang et al. 2018): (..., width) latent vectors to (..., points, 3)."""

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
