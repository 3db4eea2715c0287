"""Layers that pool over each point's nearest neighbours."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks.norms import Statistics, mean_and_scale
from mpc_bench.blocks.pointwise import (
    ExactLinear,
    full_precision,
    lift,
    max_over_neighbours,
    mlp,
    stock_layers,
    strongest_neighbours,
)
from mpc_bench.blocks.stock import is_stock, is_stock_linear, is_stock_norm
from mpc_bench.ops.authors_fps import KernelName, authors_fps

# The rule of farthest-point sampling: that of `ops.fps`, whose rows are distinct, or of a kernel in published code.
Sampling = Literal["distinct", KernelName]


def farthest(points: Tensor, most: int, *, in_order: bool = False, sampling: Sampling = "distinct") -> Tensor:
    """Farthest-point sampling: the cloud's `most` farthest points, of which any first few are the farthest few.

    A cloud that has no more comes back as it is, unless it is wanted `in_order` too.
    """
    if most >= points.shape[1] and not in_order:
        return points
    return ops.gather(points, farthest_rows(points, most, sampling))


def exactly(points: Tensor, count: int, sampling: Sampling = "distinct") -> Tensor:
    """The cloud's `count` farthest points, or a cloud with fewer repeated."""
    return farthest(points, count, sampling=sampling).repeat(1, math.ceil(count / points.shape[1]), 1)[:, :count]


def farthest_rows(points: Tensor, most: int, sampling: Sampling = "distinct") -> Tensor:
    """`ops.fps`, with all the rows of a cloud that has fewer than `most`."""
    count = min(most, points.shape[1])
    return ops.fps(points, count) if sampling == "distinct" else authors_fps(points, count, sampling)


def nearest_to(queries: Tensor, points: Tensor, k: int) -> Tensor:
    """`ops.knn`, with all the points of a cloud that has fewer than k."""
    return ops.knn(queries, points, min(k, points.shape[1]))


def interpolated(points: Tensor, sources: Tensor, features: Tensor, power: int, *, detach: bool = True) -> Tensor:
    """(B, N, C): the mean of the 3 nearest `sources`' features, by the inverse of that power of their distance.

    The distances carry a gradient only without `detach`.
    """
    near = nearest_to(points, sources, 3)
    distances = torch.linalg.vector_norm(ops.gather(sources, near) - points[:, :, None], dim=3, keepdim=True)
    weights = 1 / ((distances.detach() if detach else distances) ** power + 1e-8)
    return (ops.gather(features, near) * (weights / weights.sum(dim=2, keepdim=True))).sum(dim=2)


class SetAbstraction(nn.Module):
    """PointNet++'s (Qi et al. 2017): from points and their features to fewer centres and theirs."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        centers: int,
        neighbours: int,
        norm: bool = True,
        sampling: Sampling = "distinct",
    ) -> None:
        super().__init__()
        self.centers, self.neighbours, self.sampling = centers, neighbours, sampling
        self.mlp = mlp(3 + inputs, outputs // 2, outputs, norm=norm)

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        centers = farthest(points, self.centers, in_order=True, sampling=self.sampling)
        near = nearest_to(centers, points, self.neighbours)
        offsets = ops.gather(points, near) - centers[:, :, None]
        stock = stock_layers(self.mlp)
        if stock is None:
            return centers, max_over_neighbours(self.mlp(torch.cat([offsets, ops.gather(features, near)], dim=-1)))
        first, norm, last = stock
        if features.shape[2] == 3:
            hidden = lift(first, norm, torch.cat([offsets, ops.gather(features, near)], dim=-1))
        else:  # wide features are mapped once for each point, and not for each edge
            mapped = ops.gather(functional.linear(features, first.weight[:, 3:]), near)
            hidden = norm(mapped + functional.linear(offsets, first.weight[:, :3])).relu()
        return centers, max_over_neighbours(functional.linear(hidden, last.weight)) + last.bias


@torch.no_grad()
def feature_neighbours(features: Tensor, k: int) -> Tensor:
    """(B, N, k) indices of each row's nearest rows of (B, N, C) `features`, itself included."""
    k = min(k, features.shape[1])
    if features.shape[2] == 3:
        return ops.knn(features, features, k)
    with full_precision(features):
        rows = features.float()
        # |b|² - 2 a·b as one product. Adding the first term afterwards would be another pass over all pairs.
        others = torch.cat([-2 * rows, rows.square().sum(dim=2, keepdim=True)], dim=2)
        gaps = functional.pad(rows, (0, 1), value=1) @ others.mT
    return ops.smallest(gaps, k)


class EdgeLinear(nn.Module):
    """A linear layer on [x_j - x_i | x_i], for (B, T, C) centres i and their (B, T, k) neighbours j in a context.

    It is a_j + b_i, so the products are taken for each point and not for each edge.
    """

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.edge, self.center = ExactLinear(inputs, outputs, bias=False), ExactLinear(inputs, outputs, bias=bias)

    def forward(self, centers: Tensor, context: Tensor, near: Tensor) -> Tensor:
        """(B, T, k, outputs)."""
        if not is_stock_linear(self.edge, bias=False, kind=ExactLinear):
            return _on_edges(self.edge, self.center, centers, context, near)
        return ops.gather(self.edge(context), near) + self._own(centers)[:, :, None]

    def _own(self, centers: Tensor) -> Tensor:
        return self.center(centers) - self.edge(centers)


def max_over_edges(layer: nn.Module, centers: Tensor, context: Tensor, near: Tensor) -> Tensor:
    """(B, T, outputs): the maximum of an `EdgeLinear` over the neighbours, with b_i added only to the greatest a_j."""
    if is_stock(layer, EdgeLinear) and is_stock_linear(layer.edge, bias=False, kind=ExactLinear):
        return max_over_neighbours(ops.gather(layer.edge(context), near)) + layer._own(centers)
    return max_over_neighbours(layer(centers, context, near))


def _on_edges(edge: nn.Module, center: nn.Module, centers: Tensor, context: Tensor, near: Tensor) -> Tensor:
    """(B, T, k, outputs): edge(x_j - x_i) + center(x_i), for layers of any kind."""
    return edge(ops.gather(context, near) - centers[:, :, None]) + center(centers)[:, :, None]


class EdgeConvolution(nn.Module):
    """DGCNN's (Wang et al. 2019): (B, N, inputs) to (B, N, outputs), over neighbours found among the features.

    It is the maximum over neighbours j of LeakyReLU(norm(edge(x_j - x_i) + center(x_i))), but keeps no tensor of edges.
    The linear part is a_j + b_i, the norm's statistics follow from sums of those, and the rest keeps their order.
    """

    def __init__(self, inputs: int, outputs: int, neighbours: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        # In float32, because a_j - a_i is a small difference of large values.
        self.edge, self.center = ExactLinear(inputs, outputs, bias=False), ExactLinear(inputs, outputs, bias=False)
        self.norm = nn.BatchNorm1d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        near = feature_neighbours(features, self.neighbours)
        if not (is_stock_linear(self.edge, bias=False, kind=ExactLinear) and is_stock_norm(self.norm, nn.BatchNorm1d)):
            edges = _on_edges(self.edge, self.center, features, features, near)
            return functional.leaky_relu(max_over_neighbours(self.norm(edges.flatten(0, 2)).reshape(edges.shape)), 0.2)
        theirs = self.edge(features)
        own = self.center(features) - theirs
        with torch.no_grad():  # where the norm's weight is negative, the least edge comes out greatest
            signs = torch.where(self.norm.weight < 0, -1.0, 1.0)
            winners = near.gather(2, strongest_neighbours(ops.gather(theirs * signs, near)))
        mean, scale = mean_and_scale(self.norm, lambda: _edge_statistics(theirs, own, near))
        return functional.leaky_relu((theirs.gather(1, winners) + own - mean) * scale + self.norm.bias, 0.2)


def _edge_statistics(theirs: Tensor, own: Tensor, near: Tensor) -> Statistics:
    """Of `theirs[j] + own[i]` over all edges: the variance within each point's edges, plus that between points."""
    # About each cloud's own middle, so that the squares below lose few digits when they are subtracted.
    middle = theirs.detach().mean(dim=1, keepdim=True)
    theirs, own = theirs - middle, own + middle
    of_neighbours = ops.gather(theirs, near).mean(dim=2)
    indices = near.flatten(1)
    times_chosen = theirs.new_zeros(theirs.shape[:2]).scatter_add(1, indices, theirs.new_ones(indices.shape))
    mean_square = (times_chosen[..., None] * theirs.square()).mean(dim=(0, 1)) / near.shape[2]
    within = (mean_square - of_neighbours.square().mean(dim=(0, 1))).clamp(min=0)
    of_points = of_neighbours + own
    mean = of_points.mean(dim=(0, 1))
    return Statistics(mean, within + (of_points - mean).square().mean(dim=(0, 1)), near.numel())
