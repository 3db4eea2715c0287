"""A photo that lines up with a depth image, pixel for pixel, framed anew as another camera at the sensor sees it."""

import numpy as np
from PIL import Image

from mpc_bench.errors import UserError
from mpc_bench.scans.depth_images import DepthView


def reframed(photo: Image.Image, view: DepthView, camera: np.ndarray, size: int, masked: bool) -> Image.Image:
    """With `masked`, all but the object is white."""
    height, width = view.pixels.shape
    if abs(photo.width * height / (photo.height * width) - 1) > 0.02:
        raise UserError(
            f"The photo has other proportions than the {width} x {height} depth image, so they do not line up.\n"
            "Align it to the depth image with your sensor's software, or leave it out."
        )
    pixels = np.asarray(photo.convert("RGB").resize((width, height), Image.Resampling.LANCZOS))
    if masked and view.mask is not None:
        pixels = np.where(view.mask[..., None], np.minimum(pixels, 250), np.uint8(255))  # white is no object
    # Both cameras are at the origin, so one plane map takes the pixels of one to those of the other.
    backwards = view.sensor() @ np.linalg.inv(camera[:, :3]) @ np.diag([0.5, 0.5, 1])
    coefficients = (backwards / backwards[2, 2]).ravel()[:8].tolist()
    larger = Image.fromarray(pixels).transform(
        (2 * size, 2 * size), Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BILINEAR, fillcolor="white"
    )
    return larger.reduce(2)


def whole_image_camera(view: DepthView, size: int) -> np.ndarray:
    """(3, 4): the sensor's own camera, with its image in the middle of a square."""
    height, width = view.pixels.shape
    zoom = size / max(width, height)
    fitting = np.array([[zoom, 0, (size - zoom * width) / 2], [0, zoom, (size - zoom * height) / 2], [0, 0, 1]])
    return fitting @ view.sensor() @ np.eye(3, 4)
