"""DGCNN (Wang et al. 2019): edge convolutions on a graph that each layer finds anew among its input features."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.baselines.layers import PointNorm, full_precision, max_over_neighbours


@torch.no_grad()
def _feature_neighbours(features: Tensor, k: int) -> Tensor:
    """(B, N, k) indices of each row's nearest rows of (B, N, C) `features`, itself included."""
    k = min(k, features.shape[1])
    if features.shape[2] == 3:
        return ops.knn(features, features, k)
    with full_precision(features):
        rows = features.float()
        gaps = torch.baddbmm(rows.square().sum(dim=2)[:, None], rows, rows.transpose(1, 2), alpha=-2)
    return gaps.topk(k, dim=2, largest=False, sorted=False).indices


class EdgeConvolution(nn.Module):
    """A linear map of (x_j - x_i, x_i) is one of x_j plus one of x_i, so it is applied to points, not to edges."""

    def __init__(self, inputs: int, outputs: int, neighbours: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.edge, self.center = nn.Linear(inputs, outputs, bias=False), nn.Linear(inputs, outputs, bias=False)
        self.norm = PointNorm(outputs)

    def forward(self, features: Tensor) -> Tensor:
        mapped = self.edge(features)
        edges = ops.gather(mapped, _feature_neighbours(features, self.neighbours))
        edges = self.norm(edges + (self.center(features) - mapped)[:, :, None])
        return functional.leaky_relu(max_over_neighbours(edges), 0.2)  # the two commute


class DGCNN(nn.Module):
    """(B, N, 3) to (B, N, 4 * width)."""

    def __init__(self, width: int, neighbours: int) -> None:
        super().__init__()
        widths = 3, width // 4, width // 4, width // 2, width
        self.layers = nn.ModuleList(EdgeConvolution(*pair, neighbours) for pair in pairwise(widths))
        self.join = nn.Sequential(
            nn.Linear(2 * width, 4 * width, bias=False), PointNorm(4 * width), nn.LeakyReLU(0.2, True)
        )

    def forward(self, points: Tensor) -> Tensor:
        levels = [points]
        for layer in self.layers:
            levels.append(layer(levels[-1]))
        return self.join(torch.cat(levels[1:], dim=2))
