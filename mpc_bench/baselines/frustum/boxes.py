"""The box that the grid fills: along the object's axes, and a little larger than the partial."""

from typing import NamedTuple

import torch
from torch import Tensor

from mpc_bench.baselines.frustum.partials import Known

_MARGIN, _PADDING = 1.15, 0.12
_LEAST, _LEAST_WITHOUT_CENTROID = 0.3, 0.5  # half-widths


class Box(NamedTuple):
    axes: Tensor  # (B, 3, 3), a row each
    center: Tensor  # (B, 1, 3)
    half_widths: Tensor  # (B, 1, 3)

    def local(self, points: Tensor) -> Tensor:
        """Along its axes and from its centre, with lengths as they were."""
        return (points - self.center) @ self.axes.mT

    def restored(self, local: Tensor) -> Tensor:
        return local @ self.axes + self.center

    def camera_for_grid(self, camera: Tensor) -> Tensor:
        """The same camera, for points that run from -1 to 1 across the box."""
        linear = camera[..., :3]
        return torch.cat([linear @ self.axes.mT * self.half_widths, linear @ self.center.mT + camera[..., 3:]], dim=2)


def box_around(known: Known, axes: Tensor, centred: bool) -> Box:
    """About the origin if that is the whole object's centroid, and otherwise about the partial's own middle."""
    along = known.points @ axes.mT
    low, high = along.amin(dim=1, keepdim=True), along.amax(dim=1, keepdim=True)
    if centred:  # the object then lies within the unit sphere
        half_widths = (_MARGIN * torch.maximum(high, -low) + _PADDING).clamp(_LEAST, 1)
        return Box(axes, torch.zeros_like(low), half_widths)
    half_widths = (_MARGIN * (high - low) / 2 + _PADDING).clamp(min=_LEAST_WITHOUT_CENTROID)
    return Box(axes, (low + high) / 2 @ axes, half_widths)
