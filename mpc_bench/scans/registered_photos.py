"""A photo that lines up with a depth image, pixel for pixel, framed anew as another camera at the sensor sees it."""

import numpy as np
from PIL import Image

from mpc_bench.scans.depth_images import DepthView


def reframed(square: np.ndarray, view: DepthView, camera: np.ndarray, size: int, masked: bool) -> Image.Image:
    """`square` is the (3, S, S) photo, padded to the depth image's longer side. With `masked`, on white."""
    height, width = view.shape
    top, left = (square.shape[1] - height) // 2, (square.shape[2] - width) // 2
    pixels = square.transpose(1, 2, 0)[top : top + height, left : left + width]
    if masked and view.mask is not None:
        pixels = np.where(view.mask[..., None], np.minimum(pixels, 250), np.uint8(255))  # white is no object
    lens = view.intrinsics
    sensor = np.array([[lens.fx, 0, lens.cx + 0.5], [0, lens.fy, lens.cy + 0.5], [0, 0, 1]])
    # Both cameras are at the origin, so one plane map takes the pixels of one to those of the other.
    backwards = sensor @ np.linalg.inv(camera[:, :3]) @ np.diag([0.5, 0.5, 1])
    coefficients = (backwards / backwards[2, 2]).ravel()[:8].tolist()
    larger = Image.fromarray(pixels).transform(
        (2 * size, 2 * size), Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BILINEAR, fillcolor="white"
    )
    return larger.reduce(2)
