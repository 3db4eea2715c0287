"""Section III-B1: two set-abstraction layers, each followed by a Point Transformer layer."""

import torch
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.baselines.layers import max_over_neighbours, mlp


class SetAbstraction(nn.Module):
    def __init__(self, inputs: int, outputs: int, centers: int, neighbours: int) -> None:
        super().__init__()
        self.centers, self.neighbours = centers, neighbours
        self.mlp = mlp(3 + inputs, outputs // 2, outputs)

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        centers = ops.gather(points, ops.fps(points, min(self.centers, points.shape[1])))
        near = ops.knn(centers, points, min(self.neighbours, points.shape[1]))
        grouped = torch.cat([ops.gather(points, near) - centers[:, :, None], ops.gather(features, near)], dim=-1)
        return centers, max_over_neighbours(self.mlp(grouped))


class PointTransformer(nn.Module):
    """Vector attention over each point's neighbours (Zhao et al. 2021), in a residual bottleneck."""

    def __init__(self, width: int, inner: int, neighbours: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.down, self.up = nn.Linear(width, inner), nn.Linear(inner, width)
        self.query, self.key, self.value = (nn.Linear(inner, inner, bias=False) for _ in range(3))
        self.position = mlp(3, inner, inner)
        self.weigh = mlp(inner, inner, inner, bias=False)

    def forward(self, points: Tensor, features: Tensor) -> Tensor:
        near = ops.knn(points, points, min(self.neighbours, points.shape[1]))
        inner = self.down(features)
        position = self.position(points[:, :, None] - ops.gather(points, near))  # (B, N, k, C)
        weights = self.weigh(self.query(inner)[:, :, None] - ops.gather(self.key(inner), near) + position).softmax(
            dim=2
        )
        return features + self.up((weights * (ops.gather(self.value(inner), near) + position)).sum(dim=2))


class PointEncoder(nn.Module):
    """(B, N, 3) to (B, centers[1], width)."""

    def __init__(self, width: int, centers: tuple[int, int], neighbours: int) -> None:
        super().__init__()
        self.abstraction1 = SetAbstraction(3, width // 2, centers[0], neighbours)
        self.transformer1 = PointTransformer(width // 2, width // 4, neighbours)
        self.abstraction2 = SetAbstraction(width // 2, width, centers[1], neighbours)
        self.transformer2 = PointTransformer(width, width // 4, neighbours)

    def forward(self, points: Tensor) -> Tensor:
        points, features = self.abstraction1(points, points)
        points, features = self.abstraction2(points, self.transformer1(points, features))
        return self.transformer2(points, features)
