"""Layers that pool over each point's nearest neighbours."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks.pointwise import ExactLinear, full_precision, max_over_neighbours, mlp, strongest_neighbours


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
        near = _feature_neighbours(features, self.neighbours)
        theirs = self.edge(features)
        own = self.center(features) - theirs
        with torch.no_grad():  # where the norm's weight is negative, the least edge comes out greatest
            signs = torch.where(self.norm.weight < 0, -1.0, 1.0)
            winners = near.gather(2, strongest_neighbours(ops.gather(theirs * signs, near)))
        mean, variance = self._statistics(theirs, own, near)
        scale = self.norm.weight * (variance + self.norm.eps).rsqrt()
        return functional.leaky_relu((theirs.gather(1, winners) + own - mean) * scale + self.norm.bias, 0.2)

    def _statistics(self, theirs: Tensor, own: Tensor, near: Tensor) -> tuple[Tensor, Tensor]:
        """Each channel's mean and variance over all edges, or the running ones outside training."""
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
        if not self.training:
            return norm.running_mean, norm.running_var
        # About each cloud's own middle, so that the squares below lose few digits when they are subtracted.
        middle = theirs.detach().mean(dim=1, keepdim=True)
        theirs, own = theirs - middle, own + middle
        of_neighbours = ops.gather(theirs, near).mean(dim=2)
        indices = near.flatten(1)
        times_chosen = theirs.new_zeros(theirs.shape[:2]).scatter_add(1, indices, theirs.new_ones(indices.shape))
        mean_square = (times_chosen[..., None] * theirs.square()).mean(dim=(0, 1)) / near.shape[2]
        within_points = (mean_square - of_neighbours.square().mean(dim=(0, 1))).clamp(min=0)
        of_points = of_neighbours + own
        mean = of_points.mean(dim=(0, 1))
        variance = within_points + (of_points - mean).square().mean(dim=(0, 1))
        with torch.no_grad():
            norm.running_mean.lerp_(mean, norm.momentum or 0)
            norm.running_var.lerp_(variance * (near.numel() / max(1, near.numel() - 1)), norm.momentum or 0)
            norm.num_batches_tracked += 1
        return mean, variance
