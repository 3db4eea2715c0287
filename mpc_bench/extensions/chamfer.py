"""`chamfer`, the extension that GRNet's and PoinTr's `extensions.chamfer_dist` calls."""

import torch
from torch import Tensor

from mpc_bench import ops

__all__ = ["backward", "forward"]


def forward(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each point's squared distance to the other cloud, as (B, N) and (B, M), and then the int32 indices of both."""
    idx1, idx2 = ops.nearest(xyz1, xyz2)
    dist1, dist2 = offsets(xyz1, xyz2, idx1).square().sum(dim=2), offsets(xyz2, xyz1, idx2).square().sum(dim=2)
    return dist1, dist2, idx1.int(), idx2.int()


def backward(
    xyz1: Tensor, xyz2: Tensor, idx1: Tensor, idx2: Tensor, grad_dist1: Tensor, grad_dist2: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of both clouds. A distance pulls on its own point, and the opposite way on the nearest one."""
    pull1 = 2 * grad_dist1[..., None] * offsets(xyz1, xyz2, idx1)
    pull2 = 2 * grad_dist2[..., None] * offsets(xyz2, xyz1, idx2)
    return (
        pull1.scatter_add(1, idx2.long()[..., None].expand_as(pull2), -pull2),
        pull2.scatter_add(1, idx1.long()[..., None].expand_as(pull1), -pull1),
    )


def offsets(points: Tensor, others: Tensor, rows: Tensor) -> Tensor:
    """From the `rows` of `others` to `points`, never in half precision."""
    return points.to(torch.promote_types(points.dtype, torch.float32)) - ops.gather(others, rows)
