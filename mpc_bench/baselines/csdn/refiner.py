"""CSDN's second stage: each coarse point moves by what its neighbours and its pixel say."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks import PointNorm, Residual, max_over_neighbours, mlp, nearest_to
from mpc_bench.blocks.pointwise import leaky


class Refiner(nn.Module):
    def __init__(self, width: int, image_channels: int, neighbours: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        narrow, middle = max(8, width // 16), max(8, width // 4)
        self.local = nn.Sequential(*mlp(6, narrow, middle, width, bias=False, activation=leaky), PointNorm(width))
        self.pictured = Residual(3 + image_channels, 2 * width, width, norm=True)
        self.to_offsets = mlp(width, width // 2, middle, narrow, 3, exact=True)

    def forward(self, coarse: Tensor, partial: Tensor, of_pixels: Tensor) -> Tensor:
        around = [ops.gather(cloud, nearest_to(coarse, cloud, self.neighbours)) for cloud in (partial, coarse)]
        offsets = torch.cat(around, dim=2) - coarse[:, :, None]
        edges = torch.cat([coarse[:, :, None].expand_as(offsets), offsets], dim=3)
        local = functional.leaky_relu(max_over_neighbours(self.local(edges)), 0.2)
        return coarse + self.to_offsets(local + self.pictured(coarse, of_pixels)).tanh()
