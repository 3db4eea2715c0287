"""`pointnet2_ops.pointnet2_utils`. Clouds are (B, N, 3), features are (B, C, N), and indices are int32."""

import torch
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.errors import UserError
from mpc_bench.ops.authors_fps import authors_fps

__all__ = [
    "GroupAll",
    "QueryAndGroup",
    "ball_query",
    "furthest_point_sample",
    "gather_operation",
    "grouping_operation",
    "three_interpolate",
    "three_nn",
]


def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """(B, npoint) indices, by the original kernel's rule."""
    return authors_fps(xyz, npoint, "pointnet2_ops").int()


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """(B, C, ...) columns of `features` by (B, ...) indices."""
    if features.ndim != 3 or idx.ndim < 2 or len(idx) != len(features) or idx.is_floating_point():
        raise UserError(
            "Gathering needs (B, C, N) features and (B, ...) integer indices, "
            f"not {tuple(features.shape)} and {tuple(idx.shape)} of {idx.dtype}."
        )
    columns = idx.flatten(1).long()[:, None].expand(-1, features.shape[1], -1)
    return features.gather(2, columns).unflatten(2, idx.shape[1:])


grouping_operation = gather_operation  # with (B, npoint, nsample) indices


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """(B, npoint, nsample) indices of the first points of `xyz` in each ball, filled up with the first, or 0."""
    found = ops.within(new_xyz, xyz, radius, min(nsample, xyz.shape[1])).int()
    return torch.cat([found, found[..., :1].expand(-1, -1, nsample - found.shape[2])], dim=2)


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """(B, N, 3) distances to the three nearest `known` points, without a gradient, and their indices."""
    rows = ops.knn(unknown, known, min(3, known.shape[1]))
    distances = torch.linalg.vector_norm(unknown[:, :, None] - ops.gather(known, rows), dim=3).detach()
    missing = 0, 3 - rows.shape[2]
    return nn.functional.pad(distances, missing, value=torch.inf), nn.functional.pad(rows, missing).int()


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """(B, C, N) sums of three columns each, by (B, N, 3) indices and weights. The weights get no gradient."""
    return (grouping_operation(features, idx) * weight.detach()[:, None]).sum(dim=3)


class QueryAndGroup(nn.Module):
    """Each ball's offsets from its centre, and then its features, as (B, 3 + C, npoint, nsample)."""

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = radius, nsample, use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        if features is None and not self.use_xyz:
            raise UserError("There is nothing to group. Give features, or set use_xyz=True.")
        balls = ball_query(self.radius, self.nsample, xyz, new_xyz)
        offsets = grouping_operation(xyz.mT, balls) - new_xyz.mT[..., None]
        if features is None:
            return offsets
        grouped = grouping_operation(features, balls)
        return torch.cat([offsets, grouped], dim=1) if self.use_xyz else grouped


class GroupAll(nn.Module):
    """The whole cloud as one group, (B, 3 + C, 1, N). It is not centred, and `new_xyz` is ignored."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None) -> Tensor:
        if features is None:
            return xyz.mT[:, :, None]
        return (torch.cat([xyz.mT, features], dim=1) if self.use_xyz else features)[:, :, None]
