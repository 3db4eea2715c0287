"""Estimates the object's own axes, by scoring those of an upright object at each elevation and azimuth.

Man-made objects have flat faces at right angles, a tight bounding box and a plane of symmetry. Nothing is learned.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mpc_bench.baselines.frustum.pictures import Picture, sample, through

LEVEL_BONUS = 0.02  # breaks ties among frames, in favour of a level camera
_STEP = 9  # degrees between candidates
_FOR_BOXES, _FOR_MIRRORS = 128, 48  # how many points each test uses
_FACES, _BOX, _MIRROR = 2.0, 1.0, 1.3  # their weights


def candidate_frames() -> Tensor:
    """(F, 3, 3) in a camera's frame, each with the rows sideways, up and sideways. The camera has no roll."""
    degrees = torch.cartesian_prod(torch.arange(-90.0, 90, _STEP), torch.arange(0.0, 90, _STEP))
    elevation, azimuth = degrees.deg2rad()[..., None].unbind(dim=1)
    x, y, z = torch.eye(3)
    up, level = elevation.cos() * y + elevation.sin() * z, elevation.cos() * z - elevation.sin() * y
    return torch.stack(
        [azimuth.cos() * x + azimuth.sin() * level, up, azimuth.cos() * level - azimuth.sin() * x], dim=1
    )


def frame_scores(frames: Tensor, points: Tensor, normals: Tensor, picture: Picture, centred: bool) -> Tensor:
    """Scores (B, F, 3, 3) frames, where higher is better. `centred` says that the origin is the object's centroid."""
    axes = frames.flatten(1, 2)  # (B, 3 F, 3)
    along = axes @ points[:, :_FOR_BOXES].mT  # (B, 3 F, n)
    low, high = along.amin(dim=2), along.amax(dim=2)
    size = (high - low + 0.1).log()
    if centred:
        size = 0.7 * size + 0.3 * (torch.maximum(high, -low) + 0.05).log()
    else:
        along = along - (low + high)[..., None] / 2
    by_axis = (_FACES * share_of_faces(axes, normals) - _BOX * size).unflatten(1, (-1, 3))

    sideways = frames[:, :, ::2].flatten(1, 2)
    heights = along.unflatten(1, (-1, 3))[:, :, ::2, :_FOR_MIRRORS].flatten(1, 2)
    spill = spill_of_mirror_images(points[:, :_FOR_MIRRORS], sideways, heights, picture).unflatten(1, (-1, 2))
    asymmetry = spill.amin(dim=2) + 0.2 * spill.amax(dim=2)  # most things have one plane of symmetry, and some two
    return by_axis.sum(dim=2) - _MIRROR * asymmetry


def facing_the_partial(axes: Tensor, direction: Tensor) -> Tensor:
    """Of the eight ways to name the sideways axes, the one in which (B, 1, 3) `direction` has 0 <= x <= z."""
    along = direction @ axes.mT
    signs = torch.where(along < 0, -1.0, 1.0).mT
    x, y, z = (axes[:, :1] * signs[:, :1], axes[:, 1:2], axes[:, 2:] * signs[:, 2:])
    swapped = along[..., :1].abs() > along[..., 2:].abs()
    return torch.cat([torch.where(swapped, z, x), y, torch.where(swapped, x, z)], dim=1)


def share_of_faces(axes: Tensor, normals: Tensor) -> Tensor:
    """(B, A): about the share of the surface whose normal lies along each axis."""
    squared_cosines = normals.flatten(2) @ (axes[..., None] * axes[:, :, None]).flatten(2).mT
    return squared_cosines.clamp_(0.3, 1).square_().square_().square_().square_().mean(dim=1)


def spill_of_mirror_images(points: Tensor, normals: Tensor, heights: Tensor, picture: Picture) -> Tensor:
    """(B, A): how far outside the silhouette the points land when mirrored. `heights` are above each plane."""
    inside = (picture.maps[:, :1] > 0).to(points.dtype)
    nearby = (1 - 3 * functional.avg_pool2d(inside, 3, 1, 1)).clamp(min=0)
    outside = 1 - inside + 2 * nearby + 3 * (1 - 5 * picture.maps[:, 1:2]).clamp(min=0)
    moves = (picture.camera[..., :3] @ normals.mT)[..., None] * heights[:, None]
    mirrored = through(picture.camera, points)[:, :, None] - 2 * moves
    return (sample(outside, mirrored.flatten(2)).view(heights.shape).mean(dim=2) + 0.01).sqrt()
