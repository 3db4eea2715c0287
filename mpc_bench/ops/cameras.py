"""Cameras as (B, 3, 4) matrices, which take a point (x, y, z, 1) to (column w, row w, w), with w the depth."""

import torch
from torch import Tensor

from mpc_bench.errors import UserError
from mpc_bench.ops.distances import Clouds, as_tensor


def project(points: Clouds, camera: Clouds) -> Tensor:
    """Projects points into their images. It is differentiable, and never rounds to half precision.

    Args:
        points: (B, N, 3) points or one (N, 3) cloud, as a tensor or an array.
        camera: (B, 3, 4) cameras or one (3, 4) camera, such as a sample's. A camera takes a point (x, y, z, 1) to
            (column w, row w, w), where w is the depth.

    Returns:
        (B, N, 2) or (N, 2) columns and rows, in pixels. The centre of the first pixel is at (0.5, 0.5).

    Example:
        >>> import torch
        >>> import mpc_bench
        >>> camera = torch.tensor([[100.0, 0, 112, 0], [0, 100, 112, 0], [0, 0, 1, 0]])
        >>> mpc_bench.project(torch.tensor([[0.0, 0, 2], [1, 0, 2]]), camera).tolist()
        [[112.0, 112.0], [162.0, 112.0]]
    """
    if camera is None:
        raise UserError("There is no camera to project with: this dataset's is unknown.")
    points, camera = as_tensor(points), as_tensor(camera)
    if points.ndim < 2 or points.shape[-1] != 3 or camera.shape[-2:] != (3, 4):
        raise UserError(
            f"Give (B, N, 3) points and (B, 3, 4) cameras, not {tuple(points.shape)} and {tuple(camera.shape)}."
        )
    rows = camera[..., None, :, :]
    seen = (points[..., None, :] * rows[..., :3]).sum(dim=-1) + rows[..., 3]
    return seen[..., :2] / seen[..., 2:]


def moved_camera(camera: Tensor, center: Tensor, radius: Tensor) -> Tensor:
    """The camera for the clouds `(points - center) / radius`, from a (B, 1, 3) center and a (B, 1, 1) radius."""
    linear, offset = camera[..., :3], camera[..., 3:]
    return torch.cat([linear, ((linear * center).sum(dim=2, keepdim=True) + offset) / radius], dim=2)
