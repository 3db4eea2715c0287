"""Small maps of the image, such as its silhouette, which can be sampled at the projection of any 3D point."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mpc_bench.blocks.mps import sample_bilinear, with_cpu_fallback

IMAGE_CHANNELS, DEPTH_CHANNELS = 3, 2  # that `look_up` gives
NOTHING = -2.0  # the height of a pixel that has no point
_MIN_CONTRAST = 0.01  # between the object and the background
# The camera that is assumed for a depth picture. It just holds the unit sphere.
_DISTANCE, _FOCAL = 3.0, 2.7


class Picture(NamedTuple):
    maps: Tensor  # (B, 3, S, S): the silhouette, the same blurred, and the shading or the depth
    camera: Tensor  # (B, 3, 4) to (x w, y w, w), where x and y run from -1 to 1 across the maps
    has_depth: bool

    def look_up(self, seen: Tensor) -> Tensor:
        """(B, channels, N) values, for (B, 3, N) points that have been through the camera."""
        values = sample(self.maps, seen)
        if not self.has_depth:
            return values
        ahead = (values[:, 2:] + _DISTANCE - seen[:, 2:]) * 4  # of the measured surface, where space is empty
        return torch.cat([values[:, :1], ahead.clamp(-1, 1)], dim=1)


def sample(maps: Tensor, seen: Tensor) -> Tensor:
    places = (seen[:, :2] / seen[:, 2:].clamp(min=1e-3)).mT
    return sample_bilinear(maps, places[:, None])[:, :, 0]


def through(camera: Tensor, points: Tensor) -> Tensor:
    """(B, N, 3) points to (B, 3, N)."""
    return torch.baddbmm(camera[..., 3:], camera[..., :3], points.mT)


def camera_axes(camera: Tensor) -> Tensor:
    """(B, 3, 3), with the rows right, up and back."""
    back = functional.normalize(-camera[:, 2, :3], dim=1)
    up = functional.normalize(torch.linalg.cross(back, camera[:, 0, :3]), dim=1)
    return torch.stack([torch.linalg.cross(up, back), up, back], dim=1)


def from_image(image: Tensor, camera: Tensor, size: int) -> Picture:
    """The background is whatever grey the top left corner has."""
    grey = image.mean(dim=1, keepdim=True)
    contrast = (grey - grey[..., :1, :1]).abs()
    covered = with_cpu_fallback(functional.adaptive_avg_pool2d, (contrast > _MIN_CONTRAST).to(image.dtype), size)
    shading = 2 * with_cpu_fallback(functional.adaptive_avg_pool2d, contrast, size)
    return Picture(stacked_maps(covered, shading), across_the_maps(camera, *image.shape[2:]), has_depth=False)


def across_the_maps(camera: Tensor, height: int, width: int) -> Tensor:
    """From a camera that gives pixels to one that gives -1 to 1."""
    across, down, depth = camera.unbind(dim=1)
    return torch.stack([across * (2 / width) - depth, down * (2 / height) - depth, depth], dim=1)


def from_depths(points: Tensor, back: Tensor, upwards: Tensor) -> Picture:
    """Renders the points as a depth camera in the direction `back` would see them. Both vectors are (B, 3)."""
    camera = camera_at(back, upwards, _DISTANCE, _FOCAL)
    grown, closed = drawn_heights(points, camera, round(1.1 * math.sqrt(points.shape[1])))
    return Picture(stacked_maps((closed > NOTHING).to(points.dtype), -grown), camera, has_depth=True)


def camera_at(back: Tensor, upwards: Tensor, distance: float, focal: float) -> Tensor:
    """(B, 3, 4) for maps, looking at the origin from the direction `back`."""
    right = functional.normalize(torch.linalg.cross(upwards, back), dim=1)
    up = torch.linalg.cross(back, right)
    rows = [functional.pad(focal * right, (0, 1)), functional.pad(-focal * up, (0, 1))]
    return torch.stack([*rows, functional.pad(-back, (0, 1), value=distance)], dim=1)


def drawn_heights(points: Tensor, camera: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """(B, 1, size, size) z-buffers of how much nearer than the origin the points are: dilated, and then eroded."""
    seen = through(camera, points)
    columns, lines = ((seen[:, :2] / seen[:, 2:] + 1) * (size / 2)).long().clamp(0, size - 1).unbind(dim=1)
    nothing = points.new_full((len(points), size * size), NOTHING)
    pixels, heights = lines * size + columns, camera[:, 2, 3:] - seen[:, 2]
    nearness = with_cpu_fallback(torch.scatter_reduce, nothing, 1, pixels, heights, "amax").view(-1, 1, size, size)
    # A morphological closing fills the gaps between the points.
    grown = functional.max_pool2d(nearness, 3, 1, 1)
    return grown, -functional.max_pool2d(-grown, 3, 1, 1)


def stacked_maps(covered: Tensor, third: Tensor) -> Tensor:
    blurred = functional.avg_pool2d(covered, 7, 1, 3)
    return torch.cat([(2 * covered).clamp(max=1), blurred, third], dim=1)
