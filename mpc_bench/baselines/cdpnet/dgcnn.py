"""DGCNN (Wang et al. 2019): edge convolutions on a graph that each layer finds anew among its input features."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from mpc_bench.blocks import EdgeConvolution, hidden_layer
from mpc_bench.blocks.pointwise import leaky


class DGCNN(nn.Module):
    """(B, N, 3) to (B, N, 4 * width)."""

    def __init__(self, width: int, neighbours: int) -> None:
        super().__init__()
        widths = 3, width // 4, width // 4, width // 2, width
        self.layers = nn.ModuleList(EdgeConvolution(*pair, neighbours) for pair in pairwise(widths))
        self.join = nn.Sequential(*hidden_layer(2 * width, 4 * width, activation=leaky))

    def forward(self, points: Tensor) -> Tensor:
        levels = [points]
        for layer in self.layers:
            levels.append(layer(levels[-1]))
        return self.join(torch.cat(levels[1:], dim=2))
