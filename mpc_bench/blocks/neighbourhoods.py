"""Layers that pool over each point's nearest neighbours."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks.pointwise import PointNorm, full_precision, max_over_neighbours, mlp


class SetAbstraction(nn.Module):
    """PointNet++'s (Qi et al. 2017): from points and their features to fewer centres and theirs."""

    def __init__(self, inputs: int, outputs: int, centers: int, neighbours: int) -> None:
        super().__init__()
        self.centers, self.neighbours = centers, neighbours
        self.mlp = mlp(3 + inputs, outputs // 2, outputs)

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        centers = ops.gather(points, ops.fps(points, min(self.centers, points.shape[1])))
        near = ops.knn(centers, points, min(self.neighbours, points.shape[1]))
        grouped = torch.cat([ops.gather(points, near) - centers[:, :, None], ops.gather(features, near)], dim=-1)
        return centers, max_over_neighbours(self.mlp(grouped))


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
    """DGCNN's (Wang et al. 2019): (B, N, inputs) to (B, N, outputs), over neighbours found among the features.

    A linear map of (x_j - x_i, x_i) is one of x_j plus one of x_i, so it is applied to points, not to edges.
    """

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
