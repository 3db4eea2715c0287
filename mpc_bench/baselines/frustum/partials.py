"""A partial cloud without its padding."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks import farthest_rows, nearest_to

_FAR_AWAY = 9.0
_FOR_NORMALS, _NEIGHBOURS = 96, 12


class Known(NamedTuple):
    """Samples differ in how many distinct points they have, and tensors cannot, so the last rows may be repeats."""

    points: Tensor  # (B, K, 3) in farthest-point order, so that any first few cover the cloud
    distinct: Tensor  # (B, 1): how many of the first rows are distinct

    def is_distinct(self) -> Tensor:
        """(B, K)"""
        return torch.arange(self.points.shape[1], device=self.points.device) < self.distinct

    def once(self) -> Tensor:
        """The points, with each repeat moved to where it is nobody's neighbour."""
        return torch.where(self.is_distinct()[..., None], self.points, _FAR_AWAY)

    def mean(self) -> Tensor:
        """(B, 1, 3)"""
        return (self.points * self.is_distinct()[..., None]).sum(dim=1, keepdim=True) / self.distinct[..., None]


def distinct_points(partial: Tensor, most: int) -> Known:
    points = ops.gather(partial, farthest_rows(partial, most))
    # All copies of a point have the same nearest point, which is one of them.
    rows = torch.arange(points.shape[1], device=points.device)
    count = (ops.nearest(points, points)[0] == rows).sum(dim=1, keepdim=True)
    return Known(points, count.clamp(min=1))


def normal_projections(known: Known) -> Tensor:
    """(B, n, 3, 3): the matrix n n' of the normal n at each of the first points. It has no sign to get wrong."""
    once = known.once()
    near = ops.gather(once, nearest_to(known.points[:, :_FOR_NORMALS], once, _NEIGHBOURS))
    near = near - near.mean(dim=2, keepdim=True)
    spread = _with_unit_trace(near.mT @ near)
    # That is the adjugate of a flat patch's covariance, so there are no eigenvectors to solve for.
    return _with_unit_trace(torch.linalg.cross(spread.roll(2, dims=2), spread.roll(1, dims=2)))


def _with_unit_trace(matrices: Tensor) -> Tensor:
    return matrices / matrices.diagonal(dim1=2, dim2=3).sum(dim=2)[..., None, None].clamp(min=1e-6)


def likely_viewpoint(known: Known, normals: Tensor) -> Tensor:
    """(B, 1, 3) of length 1. A partial lies on the side that it was seen from, and faces that way."""
    outward = (normals @ known.points[:, : normals.shape[1], :, None]).mean(dim=1).mT
    softened = [cue / (torch.linalg.vector_norm(cue, dim=2, keepdim=True) + 0.05) for cue in (known.mean(), outward)]
    return functional.normalize(softened[0] + softened[1], dim=2)


def filled_up(known: Known, made: Tensor) -> Tensor:
    """As many points as `made` has: the distinct known ones, and then the first of `made`."""
    rows = torch.arange(made.shape[1], device=made.device)
    rows = torch.where(rows < known.distinct, rows, rows - known.distinct + known.points.shape[1])
    return ops.gather(torch.cat([known.points, made], dim=1), rows)
