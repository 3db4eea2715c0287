"""Features from a sensor's whole depth image: free space, occluders, holes and the supporting table."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mpc_bench.baselines.frustum.pictures import NOTHING, across_the_maps, camera_at, drawn_heights, sample

CHANNELS = 3  # that `look_up` gives
_DEPTH_RANGE = 3.0  # depths are clamped to this distance in front of and behind the origin
_NEAR = 0.15  # a cell this far from the measured surface has half the value of one that is far from it
# The camera for a bare cloud, whose image reaches two radii from the origin.
_DISTANCE, _FOCAL, _SIZE = 3.5, 1.75, 80
_NORMALS = 20  # along the image's side
_SAME_PLANE = math.cos(math.radians(14))
_AZIMUTHS = 24  # that are tried about the table's normal


class DepthPicture(NamedTuple):
    maps: Tensor  # (B, 3, S, S): the mask, whether a depth was measured, and that depth less the origin's, or 0
    camera: Tensor  # (B, 3, 4) to (x w, y w, w), where x and y run from -1 to 1 across the maps

    def look_up(self, seen: Tensor) -> Tensor:
        """(B, 3, N) for (B, 3, N) points that have been through the camera.

        They are the mask, how far a point is in front of the measured surface, and whether its pixel is a hole.
        """
        mask, measured, depth = sample(self.maps, seen).unbind(dim=1)
        ahead = depth + measured * (self.camera[:, 2, 3:] - seen[:, 2])
        return torch.stack([mask, ahead / (ahead.abs() + _NEAR * measured + 0.01), 1 - measured], dim=1)


def depth_picture(
    depth_image: Tensor | None, camera: Tensor | None, points: Tensor, back: Tensor, up: Tensor
) -> DepthPicture:
    """A sample whose depth image is missing or zero gets one rendered from its points, from the direction `back`."""
    if depth_image is None or camera is None:
        return _drawn(points, back, up, _SIZE)
    size = depth_image.shape[3]
    # Every sample is rendered. Asking which ones need it would wait for the GPU, and prevent a CUDA graph.
    drawn, camera = _drawn(points, back, up, size), across_the_maps(camera, size, size)
    depths, mask = depth_image.unbind(dim=1)
    measured = (depths > 0).to(depths.dtype)
    relative_depths = (depths - camera[:, 2:, 3:]).clamp(-_DEPTH_RANGE, _DEPTH_RANGE)
    maps = torch.stack([mask, measured, measured * relative_depths], dim=1)
    is_given = mask.amax(dim=(1, 2), keepdim=True) > 0
    return DepthPicture(torch.where(is_given[..., None], maps, drawn.maps), torch.where(is_given, camera, drawn.camera))


def table_frames(depth_image: Tensor, camera: Tensor, camera_axes: Tensor) -> tuple[Tensor, Tensor]:
    """(B, F, 3, 3) frames whose up is the table's normal, and the (B, 1) confidence that there is a table.

    The table is the direction that most of the surfaces around the object face, among those that could be up.
    """
    size = depth_image.shape[3]
    stride = size // _NORMALS
    depths, mask = depth_image[:, :, stride // 2 :: stride, stride // 2 :: stride].unbind(dim=1)
    ticks = torch.arange(stride // 2, size, stride, device=depths.device) + 0.5
    seen = torch.stack([ticks * depths, ticks[:, None] * depths, depths], dim=3) - camera[:, None, None, :, 3]
    points = seen @ _inverse(camera[..., :3]).mT[:, None]
    is_near = (depths > 0) & (mask == 0) & (torch.linalg.vector_norm(points, dim=3) < 4)

    corner, across, down = points[:, :-1, :-1], points[:, :-1, 1:], points[:, 1:, :-1]
    normals = functional.normalize(torch.linalg.cross(down - corner, across - corner).flatten(1, 2), dim=2)
    right, up, back = (normals @ camera_axes.mT).unbind(dim=2)
    sign = torch.where(back < 0, -1.0, 1.0)  # a mirrored sample has the other winding
    could_be_up = sign * up > 0.15 + 1.2 * right.abs()
    counts = ((is_near[:, :-1, :-1] & is_near[:, :-1, 1:] & is_near[:, 1:, :-1]).flatten(1) & could_be_up).to(up.dtype)
    normals = normals * (sign * counts)[..., None]

    votes = (normals @ normals.mT - _SAME_PLANE).clamp(min=0) / (1 - _SAME_PLANE)
    support = votes.sum(dim=2)
    shares = (support - support.amax(dim=1, keepdim=True)).div(2).softmax(dim=1)
    table = functional.normalize(shares[:, None] @ votes @ normals + 1e-3 * camera_axes[:, 1:2], dim=2)

    level = functional.normalize(torch.linalg.cross(camera_axes[:, :1], table), dim=2)
    sideways = torch.linalg.cross(table, level)
    azimuths = torch.arange(_AZIMUTHS, device=table.device)[:, None] * (math.pi / 2 / _AZIMUTHS)
    x, z = azimuths.cos() * sideways + azimuths.sin() * level, azimuths.cos() * level - azimuths.sin() * sideways
    confidence = ((support.amax(dim=1, keepdim=True) - 5) / 10).clamp(0, 1)
    return torch.stack([x, table.expand_as(x), z], dim=2), confidence


def _inverse(matrices: Tensor) -> Tensor:
    """The inverses of (B, 3, 3) matrices, by cofactors. `torch.linalg.inv` would wait for the GPU."""
    cofactors = torch.linalg.cross(matrices.roll(2, dims=1), matrices.roll(1, dims=1))
    return cofactors.mT / (cofactors[:, :1] * matrices[:, :1]).sum(dim=2, keepdim=True)


def _drawn(points: Tensor, back: Tensor, up: Tensor, size: int) -> DepthPicture:
    camera = camera_at(back, up, _DISTANCE, _FOCAL)
    _, heights = drawn_heights(points, camera, size)
    covered = (heights > NOTHING).to(points.dtype)
    return DepthPicture(torch.cat([covered, covered, -heights * covered], dim=1), camera)
