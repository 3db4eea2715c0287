"""The voxel grid's bounding box. It lies along the object's axes, and is a little larger than the input."""

from typing import NamedTuple

import torch
from torch import Tensor

from mpc_bench.baselines.frustum.partials import VisiblePoints

_MARGIN, _PADDING = 1.15, 0.12
_MIN_CENTRED, _MIN_UNCENTRED, _MIN_PREDICTED = 0.3, 0.5, 0.25  # half-widths
_SEARCHED, _SEARCHED_BEND = 2.3, 1.7  # a half-width in radii of the input, since most of an object may be hidden
_TAIL = 0.02  # the probability that a predicted box leaves out on each side
_STRETCH, _BEND = 0.12, 0.4  # the logarithms of the largest distortions


class Box(NamedTuple):
    axes: Tensor  # (B, 3, 3), a row each
    center: Tensor  # (B, 1, 3)
    half_widths: Tensor  # (B, 1, 3)
    bend: Tensor  # (B, 1, 3): how much finer than usual the grid is at the centre

    def local(self, points: Tensor) -> Tensor:
        """The points in the box's own frame, without scaling. `restored` is the inverse."""
        return (points - self.center) @ self.axes.mT

    def restored(self, local: Tensor) -> Tensor:
        return local @ self.axes + self.center

    def to_grid(self, points: Tensor) -> Tensor:
        """Coordinates from -1 to 1 across the box. Points outside it are clamped."""
        straight = (self.local(points) / self.half_widths).clamp(-1, 1)
        return straight * self.bend / (1 + (self.bend - 1) * straight.abs())

    def local_from_grid(self, in_grid: Tensor) -> Tensor:
        return self.half_widths * in_grid / (self.bend - (self.bend - 1) * in_grid.abs())

    def cells_through(self, camera: Tensor, ticks: Tensor) -> Tensor:
        """(B, 3, cells): what `pictures.through` gives for the cells, whose centres lie at `ticks` on each axis."""
        linear = camera[..., :3]
        lengths = self.local_from_grid(ticks[:, None]).mT  # (B, axis, tick)
        x, y, z = ((linear @ self.axes.mT)[..., None] * lengths[:, None]).unbind(dim=2)
        x = x + linear @ self.center.mT + camera[..., 3:]
        return ((x[..., None] + y[:, :, None])[..., None] + z[:, :, None, None]).flatten(2)

    def distorted(self) -> "Box":
        """The box with a random stretch and bend, as data augmentation."""
        stretch, bend = (2 * torch.rand(2, *self.bend.shape, device=self.bend.device) - 1).unbind()
        return Box(self.axes, self.center, self.half_widths * (_STRETCH * stretch).exp(), (_BEND * bend).exp())


def box_around(visible: VisiblePoints, axes: Tensor, centred: bool) -> Box:
    """A box around the input. Its centre is the origin if that is the whole object's centroid."""
    along = visible.points @ axes.mT
    low, high = along.amin(dim=1, keepdim=True), along.amax(dim=1, keepdim=True)
    if centred:  # the object then lies within the unit sphere
        half_widths = (_MARGIN * torch.maximum(high, -low) + _PADDING).clamp(_MIN_CENTRED, 1)
        return Box(axes, torch.zeros_like(low), half_widths, torch.ones_like(low))
    half_widths = (_MARGIN * (high - low) / 2 + _PADDING).clamp(min=_MIN_UNCENTRED)
    return Box(axes, (low + high) / 2 @ axes, half_widths, torch.ones_like(low))


def box_to_search(visible: VisiblePoints, axes: Tensor, centred: bool) -> Box:
    """A box that is large enough for any hidden part. Its voxels are smallest where the input is."""
    middle = box_around(visible, axes, centred).center
    if centred:
        return Box(axes, middle, torch.ones_like(middle), torch.ones_like(middle))
    return Box(axes, middle, torch.full_like(middle, _SEARCHED), torch.full_like(middle, _SEARCHED_BEND))


def likely_box(searched: Box, probabilities: Tensor) -> Box:
    """A box along the same axes that holds nearly all of the (B, side, side, side) voxel probabilities."""
    by_axis = torch.stack([probabilities.sum(dim=others) for others in ((2, 3), (1, 3), (1, 2))], dim=2)
    side = by_axis.shape[1]
    before = torch.ones(side, side, device=by_axis.device).tril(-1) @ by_axis  # a deterministic cumulative sum
    low, high = (
        searched.local_from_grid(2 * ((share - before) / (by_axis + 1e-9)).clamp(0, 1).mean(dim=1, keepdim=True) - 1)
        for share in (_TAIL, 1 - _TAIL)
    )
    half_widths = (_MARGIN * (high - low) / 2).clamp(min=_MIN_PREDICTED)
    return Box(searched.axes, searched.restored((low + high) / 2), half_widths, torch.ones_like(low))
