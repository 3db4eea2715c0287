"""Depth images, from files or arrays, as clouds in the sensor's frame."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from mpc_bench.errors import UserError
from mpc_bench.geometry.depth_crops import UNKNOWN, depth_crop
from mpc_bench.progress import say
from mpc_bench.readers.stored_pixels import Pixels, read_pixels
from mpc_bench.scans.intrinsics import Intrinsics, read_intrinsics

IMAGE_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".pfm")
DEPTH_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")
_EDGE = 3  # pixels by which a mask may be too wide
_NOTHING = 1e9  # renderers write such depths where a ray hits nothing
_WIDEST_CLOUD = 9  # columns
_FOR_CLOUDS = "For a cloud in its sensor's frame, give --frame instead."


@dataclass(frozen=True)
class DepthView:
    """The part of a depth image that shows one object."""

    points: np.ndarray  # (N, 3): x right, y down and z forward
    pixels: np.ndarray  # (H, W) bool: those that gave the points, row by row
    mask: np.ndarray | None  # (H, W) bool
    intrinsics: Intrinsics
    depths: np.ndarray  # (H, W): the whole image

    def sensor(self) -> np.ndarray:
        """(3, 3): takes a point to (column w, row w, w), with pixel centres at +0.5."""
        lens = self.intrinsics
        return np.array([[lens.fx, 0, lens.cx + 0.5], [0, lens.fy, lens.cy + 0.5], [0, 0, 1]])

    def crop(self, camera: np.ndarray, size: int) -> np.ndarray:
        """(2, size, size): the depths and the mask, as a (3, 4) camera at the sensor sees them."""
        mask = self.pixels if self.mask is None else self.mask
        framed = np.pad(self.depths, 1), np.pad(mask.astype(np.float32), 1, constant_values=UNKNOWN)
        return depth_crop(*framed, np.array([[1, 0, 1], [0, 1, 1], [0, 0, 1]]) @ self.sensor(), camera, size)


@dataclass(frozen=True)
class DepthImage:
    depths: np.ndarray  # (H, W) float64: along the sensor's axis, and 0 where nothing was measured
    intrinsics: Intrinsics

    def view(self, mask: np.ndarray | None = None) -> DepthView:
        pixels = self.depths > 0
        if mask is not None:
            mask, window = mask.copy(), window_about(mask)
            mask[window] &= ~_background_at_edge(self.depths[window], mask[window] & pixels[window], self.intrinsics.fx)
            pixels &= mask
        if not pixels.any():
            raise UserError(f"The depth image has no depth above 0{'' if mask is None else ' inside the mask'}.")
        points = self.intrinsics.rays(*np.nonzero(pixels)) * self.depths[pixels, None]
        return DepthView(points, pixels, mask, self.intrinsics, self.depths)


def read_depth_image(
    given: Pixels, intrinsics: object, scale: float | None = None, along_rays: bool = False
) -> DepthImage:
    """A `scale` of 1000 and one of 0.001 both take millimetres to metres, since libraries state either."""
    if isinstance(given, Path) and given.suffix.lower() not in DEPTH_SUFFIXES:
        raise UserError(f"With --intrinsics, {given} must be a depth image: PNG, TIFF, PGM, PFM or NPY. {_FOR_CLOUDS}")
    values = _depths(read_pixels(given, "depth image").values)
    height, width = values.shape
    if min(height, width) <= _WIDEST_CLOUD:
        raise UserError(f"{height:,} x {width:,} numbers are too narrow for a depth image. {_FOR_CLOUDS}")
    lens = read_intrinsics(intrinsics, (width, height), given.stem if isinstance(given, Path) else "")
    lens.require_size(width, height)

    largest = np.finfo(values.dtype).max if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    depths = values.astype(np.float64)
    measured = (depths > 0) & (depths < min(_NOTHING, float(largest)))
    depths[~measured] = 0
    if along_rays:
        depths[measured] /= np.linalg.norm(lens.rays(*np.nonzero(measured)), axis=1)
    return DepthImage(depths * _unit(scale, lens), lens)


def _unit(given: float | None, lens: Intrinsics) -> float:
    """What the image's values are multiplied by."""
    scale = lens.depth_scale if given is None else given
    if scale is None:
        return 1
    if not 0 < scale < np.inf:
        raise UserError("The depth scale must be above 0, such as 1000 to turn millimetres into metres.")
    unit = min(scale, 1 / scale)
    if given is None:
        say(f"According to depth_scale in the intrinsics, a depth of 1 is {1000 * unit:g} mm. The result is in metres.")
    return unit


def _depths(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.itemsize == 1:
        raise UserError(
            "The depth image has 8 bits a channel, so it is a picture of depths and not the depths themselves.\n"
            "Save the sensor's own values, as a 16-bit PNG, a TIFF or NPY."
        )
    if not all(np.array_equal(pixels[..., 0], other, equal_nan=True) for other in pixels[..., 1:3].transpose(2, 0, 1)):
        raise UserError("The depth image has channels that differ. Give one depth for each pixel.")
    return pixels[..., 0]


def window_about(pixels: np.ndarray) -> tuple[slice, ...]:
    """The least part of an (H, W) image that holds all of its true pixels."""
    used = [np.flatnonzero(pixels.any(axis=axis)) for axis in (1, 0)]
    return tuple(slice(places[0], places[-1] + 1) if len(places) else slice(None) for places in used)


def _background_at_edge(depths: np.ndarray, inside: np.ndarray, focal: float) -> np.ndarray:
    """The pixels at a mask's edge that lie far behind all that is just within it, and so show the background."""
    core = ndimage.binary_erosion(inside, iterations=_EDGE)
    if not core.any():
        return core
    width = np.sqrt(np.count_nonzero(inside)) * np.median(depths[core]) / focal
    farthest = ndimage.maximum_filter(np.where(core, depths, 0), 2 * _EDGE + 3)
    return (farthest > 0) & (depths > farthest + 0.3 * width)
