"""The visible points: a partial cloud without its padding."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks import farthest, nearest_to

_FAR_AWAY = 9.0
_FOR_NORMALS, _NEIGHBOURS = 96, 12


class VisiblePoints(NamedTuple):
    """The distinct points of each sample. Their numbers differ within a batch, so the last rows may be repeats."""

    points: Tensor  # (B, K, 3) in farthest-point order, so that every prefix covers the cloud
    distinct: Tensor  # (B, 1): how many of the first rows are distinct

    def is_distinct(self) -> Tensor:
        """(B, K)"""
        return torch.arange(self.points.shape[1], device=self.points.device) < self.distinct

    def without_repeats(self) -> Tensor:
        """The points, with each repeat moved so far away that no kNN search finds it."""
        return torch.where(self.is_distinct()[..., None], self.points, _FAR_AWAY)

    def mean(self) -> Tensor:
        """(B, 1, 3)"""
        return (self.points * self.is_distinct()[..., None]).sum(dim=1, keepdim=True) / self.distinct[..., None]


def without_zero_rows(partial: Tensor) -> Tensor:
    """Each row of zeros, with which some datasets pad, becomes a repeat of the first real point."""
    is_real = (partial != 0).any(dim=2, keepdim=True)
    return torch.where(is_real, partial, ops.gather(partial, is_real.float().argmax(dim=1)))


def distinct_points(partial: Tensor, most: int) -> VisiblePoints:
    points = farthest(partial, most, in_order=True)
    # All copies of a point have the same nearest point, which is one of them.
    rows = torch.arange(points.shape[1], device=points.device)
    count = (ops.nearest(points, points)[0] == rows).sum(dim=1, keepdim=True)
    return VisiblePoints(points, count.clamp(min=1))


def normal_projections(visible: VisiblePoints) -> Tensor:
    """The (B, n, 3, 3) outer products of the first points' normals with themselves. They have no sign ambiguity."""
    distinct = visible.without_repeats()
    neighbourhoods = ops.gather(distinct, nearest_to(visible.points[:, :_FOR_NORMALS], distinct, _NEIGHBOURS))
    centred = neighbourhoods - neighbourhoods.mean(dim=2, keepdim=True)
    covariance = with_unit_trace(centred.mT @ centred)
    # For a flat patch that is the adjugate of the covariance, so no eigendecomposition is needed.
    return with_unit_trace(torch.linalg.cross(covariance.roll(2, dims=2), covariance.roll(1, dims=2)))


def with_unit_trace(matrices: Tensor) -> Tensor:
    return matrices / matrices.diagonal(dim1=2, dim2=3).sum(dim=2)[..., None, None].clamp(min=1e-6)


def likely_viewpoint(visible: VisiblePoints, normals: Tensor) -> Tensor:
    """The (B, 1, 3) unit direction to the sensor. A partial cloud lies on the sensor's side, and faces it."""
    outward = (normals @ visible.points[:, : normals.shape[1], :, None]).mean(dim=1).mT
    softened = [cue / (torch.linalg.vector_norm(cue, dim=2, keepdim=True) + 0.05) for cue in (visible.mean(), outward)]
    return functional.normalize(softened[0] + softened[1], dim=2)


def filled_up(visible: VisiblePoints, made: Tensor) -> Tensor:
    """As many points as `made` has: the distinct visible ones, and then the first of `made`."""
    rows = torch.arange(made.shape[1], device=made.device)
    rows = torch.where(rows < visible.distinct, rows, rows - visible.distinct + visible.points.shape[1])
    return ops.gather(torch.cat([visible.points, made], dim=1), rows)
