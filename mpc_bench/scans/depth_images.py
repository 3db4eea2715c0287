"""Depth images and their masks, from files or arrays, as clouds in the sensor's frame."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mpc_bench.errors import UserError
from mpc_bench.progress import say
from mpc_bench.readers.cloud_files import map_npy_array
from mpc_bench.readers.image_sizes import TooLargeError, check_size, check_tiff, is_tiff, pillows_limit

IMAGE_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".pfm")
MAX_PIXELS = 50_000_000
_MOST_LABELS = 16
_EDGE = 3  # pixels by which a mask may be too wide
_NOTHING = 1e9  # renderers write such depths where a ray hits nothing
_WIDEST_CLOUD = 9  # columns
_FOR_CLOUDS = "For a cloud in its sensor's frame, give --frame instead."

Pixels = Path | np.ndarray


@dataclass(frozen=True)
class Intrinsics:
    """In pixels, with the centre of the first at (0, 0), as in OpenCV."""

    fx: float
    fy: float
    cx: float
    cy: float

    @classmethod
    def of(cls, given: object) -> "Intrinsics":
        """From the four numbers, or the 3 x 3 matrix."""
        try:
            values = np.asarray(given, np.float64)
        except (TypeError, ValueError):
            values = np.zeros(0)
        if values.shape == (3, 3):
            values = values[[0, 1, 0, 1], [0, 1, 2, 2]]
        if values.shape != (4,) or not np.isfinite(values).all() or not (values[:2] > 0).all():
            raise UserError("The intrinsics are FX FY CX CY in pixels, with focal lengths above 0.")
        return cls(*values.tolist())


@dataclass(frozen=True)
class DepthView:
    points: np.ndarray  # (N, 3): x right, y down and z forward
    mask: np.ndarray | None  # (H, W) bool
    shape: tuple[int, ...]
    intrinsics: Intrinsics


def read_depth_view(depth: Pixels, intrinsics: Intrinsics, scale: float, mask: Pixels | None) -> DepthView:
    """A `scale` of 1000 and one of 0.001 both take millimetres to metres, since libraries state either."""
    if not 0 < scale < np.inf:
        raise UserError("The depth scale must be above 0, such as 1000 to turn millimetres into metres.")
    if isinstance(depth, Path) and depth.suffix.lower() not in (*IMAGE_SUFFIXES, ".npy"):
        raise UserError(f"With --intrinsics, {depth} must be a depth image: PNG, TIFF, PGM, PFM or NPY. {_FOR_CLOUDS}")
    values = _depths(_pixels(depth, "depth image"))
    height, width = values.shape
    if min(height, width) <= _WIDEST_CLOUD:
        raise UserError(f"{height:,} x {width:,} numbers are too narrow for a depth image. {_FOR_CLOUDS}")
    if not (0 <= intrinsics.cx <= width and 0 <= intrinsics.cy <= height):
        say(f"The principal point lies outside the {width} x {height} depth image. Are these its intrinsics?")
    largest = np.finfo(values.dtype).max if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    values = values.astype(np.float64)
    measured = (values > 0) & (values < min(_NOTHING, float(largest)))
    inside = None
    if mask is not None:
        inside = _inside(_pixels(mask, "mask"), values.shape)
        inside &= ~_spilt(values, inside & measured, intrinsics.fx)
        measured &= inside
    rows, columns = np.nonzero(measured)
    if not len(rows):
        raise UserError(f"The depth image has no depth above 0{'' if inside is None else ' inside the mask'}.")
    z = values[rows, columns] * min(scale, 1 / scale)
    x, y = (columns - intrinsics.cx) / intrinsics.fx * z, (rows - intrinsics.cy) / intrinsics.fy * z
    return DepthView(np.stack([x, y, z], axis=1), inside, values.shape, intrinsics)


def _pixels(given: Pixels, what: str) -> np.ndarray:
    """(H, W, C)"""
    try:
        with pillows_limit(MAX_PIXELS):
            values = _read(given) if isinstance(given, Path) else given
        while values.ndim > 2 and len(values) == 1:
            values = values[0]
        is_image = values.ndim in (2, 3) and values.dtype.kind in "biuf" and np.atleast_3d(values).shape[2] <= 4
        if is_image:
            check_size(values.shape[1], values.shape[0], MAX_PIXELS)
    except TooLargeError as error:
        raise UserError(f"Cannot use the {what}: {error}.") from None
    except (IndexError, OSError, RuntimeError, SyntaxError, ValueError) as error:
        raise UserError(f"Cannot read the {what} {given} ({error}). Save it as PNG, TIFF or NPY.") from None
    if not is_image:
        raise UserError(f"The {what} holds {values.dtype} in the shape {values.shape}, not numbers as (H, W).")
    return np.atleast_3d(values)


def _read(path: Path) -> np.ndarray:
    """With the values as they are stored. Pillow alone would cut or stretch some."""
    import imagecodecs

    if path.suffix.lower() == ".npy":
        return map_npy_array(path)
    if is_tiff(path):
        check_tiff(path, MAX_PIXELS)
        return imagecodecs.tiff_decode(path.read_bytes())
    with Image.open(path) as image:
        if image.mode == "P":
            return np.asarray(image.convert("RGBA"))
        content = path.read_bytes()
        if image.format == "PNG":
            return imagecodecs.png_decode(content)
        if content.startswith(b"P5") and image.mode.startswith("I"):
            values = np.frombuffer(content, ">u2", image.width * image.height, image.tile[0][2])
            return values.reshape(image.height, image.width)
        return np.asarray(image)


def _depths(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.itemsize == 1:
        raise UserError(
            "The depth image has 8 bits a channel, so it is a picture of depths and not the depths themselves.\n"
            "Save the sensor's own values, as a 16-bit PNG, a TIFF or NPY."
        )
    if not all(np.array_equal(pixels[..., 0], other, equal_nan=True) for other in pixels[..., 1:3].transpose(2, 0, 1)):
        raise UserError("The depth image has channels that differ. Give one depth for each pixel.")
    return pixels[..., 0]


def _inside(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if pixels.shape[:2] != shape:
        raise UserError(
            f"The mask is {pixels.shape[1]} x {pixels.shape[0]} pixels, and the depth image {shape[1]} x {shape[0]}."
        )
    has_alpha = pixels.shape[2] in (2, 4)
    if has_alpha and pixels[..., -1].min() < pixels[..., -1].max():  # a cut-out
        values = pixels[..., -1]
    else:
        values = (pixels[..., :-1] if has_alpha else pixels).max(axis=2)
    values = np.nan_to_num(values.astype(np.float32))
    if _has_labels(values[values > 0]):
        raise UserError("The mask has several values, as if it marked several objects. Give one that marks just one.")
    return values > values.max() / 2


def _has_labels(marks: np.ndarray) -> bool:
    """Rather than one value with a soft edge."""
    levels, counts = np.unique(marks, return_counts=True)
    if len(levels) < 2:
        return False
    if len(levels) <= _MOST_LABELS:
        return 1 < levels[-1] < 128 or counts[:-1].max() > 0.15 * len(marks)
    shares = marks[marks > 0.1 * levels[-1]] / levels[-1]
    return np.mean(shares < 0.9) > 0.5


def _spilt(depths: np.ndarray, inside: np.ndarray, focal: float) -> np.ndarray:
    """The pixels at a mask's edge that lie far behind all that is just within it, and so show the background."""
    from scipy import ndimage

    core = ndimage.binary_erosion(inside, iterations=_EDGE)
    if not core.any():
        return core
    width = np.sqrt(np.count_nonzero(inside)) * np.median(depths[core]) / focal
    farthest = ndimage.maximum_filter(np.where(core, depths, 0), 2 * _EDGE + 3)
    return (farthest > 0) & (depths > farthest + 0.3 * width)
