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

Sampling = Literal["distinct", KernelName]


def farthest(points: Tensor, most: int, *, in_order: bool = False, sampling: Sampling = "distinct") -> Tensor:
    """Thins a cloud by farthest-point sampling. Unlike `ops.merge`, it also takes a cloud with too few points.

    Args:
        points: (B, N, 3) points.
        most: How many to keep at most.
        in_order: Whether a cloud with no more than `most` points is also put into the order of sampling. Otherwise it
            comes back as it is.
        sampling: The rule of farthest-point sampling.

    Returns:
        (B, min(most, N), 3) points. In the order of sampling, the first n of them are a farthest-point sample too.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.farthest(torch.rand(2, 100, 3), 32).shape, blocks.farthest(torch.rand(2, 20, 3), 32).shape
        (torch.Size([2, 32, 3]), torch.Size([2, 20, 3]))
    """
    if most >= points.shape[1] and not in_order:
        return points
    return ops.gather(points, farthest_rows(points, most, sampling))


def exactly(points: Tensor, count: int, sampling: Sampling = "distinct") -> Tensor:
    """Brings a cloud to a given size, by farthest-point sampling or by repeating it.

    Args:
        points: (B, N, 3) points.
        count: How many points the result has.
        sampling: The rule of farthest-point sampling.

    Returns:
        (B, count, 3) points.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.exactly(torch.rand(2, 20, 3), 32).shape
        torch.Size([2, 32, 3])
    """
    return farthest(points, count, sampling=sampling).repeat(1, math.ceil(count / points.shape[1]), 1)[:, :count]


def farthest_rows(points: Tensor, most: int, sampling: Sampling = "distinct") -> Tensor:
    """The indices of a farthest-point sample. Unlike `ops.fps`, it also takes a cloud with too few points.

    Args:
        points: (B, N, 3) points.
        most: How many to take at most.
        sampling: The rule of farthest-point sampling.

    Returns:
        (B, min(most, N)) indices, in the order in which they were chosen.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.farthest_rows(torch.tensor([[[0.0, 0, 0], [1, 0, 0], [4, 0, 0]]]), 32).tolist()
        [[0, 2, 1]]
    """
    count = min(most, points.shape[1])
    return ops.fps(points, count) if sampling == "distinct" else authors_fps(points, count, sampling)


def nearest_to(queries: Tensor, points: Tensor, k: int) -> Tensor:
    """Finds the k nearest neighbours of each query. Unlike `ops.knn`, it also takes a cloud with too few points.

    Args:
        queries: (B, Q, 3) points.
        points: (B, N, 3) points to search.
        k: How many neighbours at most.

    Returns:
        (B, Q, min(k, N)) indices into `points`, nearest first.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.nearest_to(torch.rand(2, 50, 3), torch.rand(2, 10, 3), 16).shape
        torch.Size([2, 50, 10])
    """
    return ops.knn(queries, points, min(k, points.shape[1]))


def interpolated(points: Tensor, sources: Tensor, features: Tensor, power: int, *, detach: bool = True) -> Tensor:
    """Interpolates features from the 3 nearest sources by inverse distance, as in PointNet++'s feature propagation.

    Args:
        points: (B, N, 3) points that get features.
        sources: (B, S, 3) points that have features.
        features: (B, S, C) features of the sources.
        power: A source's weight is the inverse of this power of its distance.
        detach: Whether the distances carry no gradient.

    Returns:
        (B, N, C) features.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> sources, features = torch.tensor([[[1.0, 0, 0], [-3, 0, 0]]]), torch.tensor([[[8.0], [0]]])
        >>> blocks.interpolated(torch.zeros(1, 1, 3), sources, features, power=1)
        tensor([[[6.]]])
    """
    near = nearest_to(points, sources, 3)
    distances = torch.linalg.vector_norm(ops.gather(sources, near) - points[:, :, None], dim=3, keepdim=True)
    weights = 1 / ((distances.detach() if detach else distances) ** power + 1e-8)
    return (ops.gather(features, near) * (weights / weights.sum(dim=2, keepdim=True))).sum(dim=2)


class SetAbstraction(nn.Module):
    """PointNet++'s set abstraction (Qi et al. 2017), which pools features around fewer centres.

    The centres are a farthest-point sample, and each pools an MLP of its k nearest neighbours by their maximum.

    `layer(points, features)` takes (B, N, 3) points and their (B, N, inputs) features. It gives (B, centers, 3) centres
    and their (B, centers, outputs) features.

    Args:
        inputs: The channels of the input features.
        outputs: The channels of the output features.
        centers: How many centres. A cloud with fewer points keeps them all.
        neighbours: How many points each centre pools.
        norm: Whether the MLP has a batch norm.
        sampling: The rule of farthest-point sampling.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> layer = blocks.SetAbstraction(8, 16, centers=32, neighbours=4)
        >>> centers, features = layer(torch.rand(2, 100, 3), torch.rand(2, 100, 8))
        >>> centers.shape, features.shape
        (torch.Size([2, 32, 3]), torch.Size([2, 32, 16]))
    """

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
    """Finds each point's k nearest neighbours in feature space, as DGCNN does. A point is its own neighbour.

    Args:
        features: (B, N, C) features.
        k: How many neighbours at most.

    Returns:
        (B, N, min(k, N)) indices, nearest first.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.feature_neighbours(torch.tensor([[[0.0], [5], [1]]]), 2).tolist()
        [[[0, 2], [1, 2], [2, 0]]]
    """
    k = min(k, features.shape[1])
    if features.shape[2] == 3:
        return ops.knn(features, features, k)
    with full_precision(features):
        rows = features.float()
        # |b|² - 2 a·b as one product. Adding the first term afterwards would be another pass over all pairs.
        others = torch.cat([-2 * rows, rows.square().sum(dim=2, keepdim=True)], dim=2)
        gaps = functional.pad(rows, (0, 1), value=1) @ others.mT
    return ops.smallest(gaps, k)


class _EdgeLayers(nn.Module):
    """The two halves of a linear layer on the edges from centres i to neighbours j: edge(x_j - x_i) + center(x_i).

    While `edge` is the stock layer, that is a_j + b_i, so the products are taken for each point and not for each edge.
    """

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        # In float32, because a_j - a_i is a small difference of large values.
        self.edge, self.center = ExactLinear(inputs, outputs, bias=False), ExactLinear(inputs, outputs, bias=bias)

    def _has_stock_edge(self) -> bool:
        return is_stock_linear(self.edge, bias=False, kind=ExactLinear)

    def _on_edges(self, centers: Tensor, context: Tensor, near: Tensor) -> Tensor:
        """(B, T, k, outputs), for layers of any kind."""
        return self.edge(ops.gather(context, near) - centers[:, :, None]) + self.center(centers)[:, :, None]


class EdgeLinear(_EdgeLayers):
    """The linear part of DGCNN's edge convolution, on neighbours that you give.

    It is one linear layer on the concatenation of x_j - x_i and x_i, for each centre i and each of its neighbours j.

    `layer(centers, context, near)` takes the (B, T, inputs) features of the centres, the (B, S, inputs) features of a
    context, and the (B, T, k) indices of each centre's neighbours in the context. It gives (B, T, k, outputs).

    Args:
        inputs: The channels of the input features.
        outputs: The channels of each edge.
        bias: Whether the layer has a bias.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> features = torch.rand(2, 50, 8)
        >>> blocks.EdgeLinear(8, 16)(features, features, blocks.feature_neighbours(features, 4)).shape
        torch.Size([2, 50, 4, 16])
    """

    def forward(self, centers: Tensor, context: Tensor, near: Tensor) -> Tensor:
        if not self._has_stock_edge():
            return self._on_edges(centers, context, near)
        return ops.gather(self.edge(context), near) + self._own(centers)[:, :, None]

    def _own(self, centers: Tensor) -> Tensor:
        return self.center(centers) - self.edge(centers)


def max_over_edges(layer: nn.Module, centers: Tensor, context: Tensor, near: Tensor) -> Tensor:
    """The maximum of an `EdgeLinear` over each centre's neighbours, with less work than calling the layer.

    Args:
        layer: An `EdgeLinear`, or any layer that is called like one.
        centers: (B, T, inputs) features of the centres.
        context: (B, S, inputs) features of the context.
        near: (B, T, k) indices of each centre's neighbours in the context.

    Returns:
        (B, T, outputs) features.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> features = torch.rand(2, 50, 8)
        >>> near = blocks.feature_neighbours(features, 4)
        >>> blocks.max_over_edges(blocks.EdgeLinear(8, 16), features, features, near).shape
        torch.Size([2, 50, 16])
    """
    if is_stock(layer, EdgeLinear) and layer._has_stock_edge():
        return max_over_neighbours(ops.gather(layer.edge(context), near)) + layer._own(centers)
    return max_over_neighbours(layer(centers, context, near))


class EdgeConvolution(_EdgeLayers):
    """DGCNN's edge convolution, or EdgeConv (Wang et al. 2019), over the nearest neighbours in feature space.

    It is the maximum over neighbours j of LeakyReLU(norm(edge(x_j - x_i) + center(x_i))), but keeps no tensor of edges
    for the backward pass.

    `layer(features)` takes (B, N, inputs) features or points, and gives (B, N, outputs).

    Args:
        inputs: The channels of the input.
        outputs: The channels of the output.
        neighbours: How many neighbours each point has, itself included.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.EdgeConvolution(3, 16, neighbours=4)(torch.rand(2, 50, 3)).shape
        torch.Size([2, 50, 16])
    """

    def __init__(self, inputs: int, outputs: int, neighbours: int) -> None:
        super().__init__(inputs, outputs, bias=False)
        self.neighbours, self.norm = neighbours, nn.BatchNorm1d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        near = feature_neighbours(features, self.neighbours)
        if not (self._has_stock_edge() and is_stock_norm(self.norm, nn.BatchNorm1d)):
            edges = self._on_edges(features, features, near)
            return functional.leaky_relu(max_over_neighbours(self.norm(edges.flatten(0, 2)).reshape(edges.shape)), 0.2)
        # The norm's statistics follow from sums of a_j and b_i. The norm and LeakyReLU are monotonic, so only the
        # winning edge needs them.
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
