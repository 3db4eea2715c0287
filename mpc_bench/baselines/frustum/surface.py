"""The second stage: each seed moves onto the surface, and gives a few points of it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.baselines.frustum.grid import PATCH
from mpc_bench.blocks import ExactLinear, max_over_neighbours, nearest_to, start_small
from mpc_bench.blocks.cells import sums_by_row

_NEIGHBOURS = 8
_LLOYD_STEPS = 3
_UNIT = 0.1  # of the offsets that layers read and give


class SurfaceNet(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int, children: int, mirrors: bool) -> None:
        super().__init__()
        self.mirrors, edge_width = mirrors, width // 2
        self.embed, self.place = nn.Linear(inputs, width), nn.Embedding(PATCH**3, width)
        self.from_edge, self.from_seed = nn.Linear(7, edge_width), nn.Linear(width, edge_width, bias=False)
        self.on_edges = nn.Sequential(nn.ReLU(), nn.Linear(edge_width, edge_width))
        self.from_edges = nn.Linear(edge_width, width, bias=False)
        self.mix = feed_forward(width, nn.Linear(2 * width, width))
        self.move = nn.Linear(width, 3)
        self.among_seeds = nn.ModuleList(SeedEdgeConvolution(width, edge_width) for _ in range(depth))
        self.to_children = feed_forward(width, nn.Linear(2 * width, 3 * children))
        start_small(self.place.weight, self.move.weight)

    def forward(self, seeds: Tensor, features: Tensor, places: Tensor, visible: Tensor) -> Tensor:
        """(B, children * S, 3): every seed's first child, then every seed's second, and so on.

        The (B, S, 3) seeds and (B, K, 3) visible points are along the box's axes. Each seed has (B, S, inputs)
        features, and the (B, S) `places` say which cell of its patch it lies in.
        """
        features = self.embed(features)
        features = features + self.place(places).to(features.dtype)
        edges = self.from_edge(self._edges(seeds, visible)) + self.from_seed(features)[:, :, None]
        features = features + self.from_edges(max_over_neighbours(self.on_edges(edges)))
        features = features + self.mix(features)
        moved = seeds + _UNIT * self.move(features).float()
        near = nearest_to(seeds, seeds, _NEIGHBOURS)
        for layer in self.among_seeds:
            features = layer(features, moved, near)
        children = moved[:, :, None] + _UNIT * self.to_children(features).float().unflatten(2, (-1, 3))
        return children.transpose(1, 2).flatten(1, 2)

    def _edges(self, seeds: Tensor, visible: Tensor) -> Tensor:
        """(B, S, k, 7) to the nearest visible points or their mirror images: the offset, its length, and the planes."""
        own = seeds[:, :, None]
        if self.mirrors:  # a kNN search on absolute coordinates covers all eight mirror images
            theirs = ops.gather(visible, nearest_to(seeds.abs(), visible.abs(), _NEIGHBOURS))
            crossed = theirs * own < 0
        else:
            theirs = ops.gather(visible, nearest_to(seeds, visible, _NEIGHBOURS))
            crossed = torch.zeros_like(theirs, dtype=torch.bool)
        offsets = ((torch.where(crossed, -theirs, theirs) - own) / _UNIT).clamp(-3, 3)
        return torch.cat([offsets, torch.linalg.vector_norm(offsets, dim=3, keepdim=True), crossed.float()], dim=3)


class SeedEdgeConvolution(nn.Module):
    """A residual edge convolution on the seeds' kNN graph."""

    def __init__(self, width: int, edge_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.theirs, self.own = nn.Linear(width, edge_width, bias=False), nn.Linear(width, edge_width)
        self.position, self.last = ExactLinear(3, edge_width, bias=False), nn.Linear(edge_width, width)

    def forward(self, features: Tensor, points: Tensor, near: Tensor) -> Tensor:
        normal, position = self.norm(features), self.position(points / _UNIT).to(features.dtype)
        strongest = max_over_neighbours(ops.gather(self.theirs(normal) + position, near))
        return features + self.last((strongest + self.own(normal) - position).relu())


def relaxed(points: Tensor, dense: Tensor) -> Tensor:
    """Lloyd's relaxation: each of (B, N, 3) points moves to the mean of the (B, M, 3) points that are nearest to it."""
    for _ in range(_LLOYD_STEPS):
        owners = ops.knn(dense, points, 1)[..., 0]
        offsets = functional.pad(dense - ops.gather(points, owners), (0, 1), value=1.0)
        sums = sums_by_row(offsets, owners, points.shape[1])
        points = points + sums[..., :3] / sums[..., 3:].clamp(min=1)
    return points


def feed_forward(width: int, last: nn.Linear) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), last)
