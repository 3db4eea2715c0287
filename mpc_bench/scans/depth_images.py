"""Depth images and their masks, from files or arrays, as clouds in the sensor's frame."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mpc_bench.errors import ContentError, UserError
from mpc_bench.progress import say
from mpc_bench.scans.cloud_files import read_npy_array

IMAGE_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".pfm")
MAX_PIXELS = 50_000_000
_MOST_EDGE = 0.5  # the share of a soft mask that may be neither in nor out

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
        values = np.asarray(given, np.float64)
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
    values = _depths(_pixels(depth, "depth image"))
    height, width = values.shape
    if not (0 <= intrinsics.cx <= width and 0 <= intrinsics.cy <= height):
        say(f"The principal point lies outside the {width} x {height} depth image. Are these its intrinsics?")
    measured = np.isfinite(values) & (values > 0)
    if values.dtype.kind in "iu":
        measured &= values < np.iinfo(values.dtype).max  # some sensors mark empty pixels so
    inside = None if mask is None else _inside(_pixels(mask, "mask"), values.shape)
    rows, columns = np.nonzero(measured if inside is None else measured & inside)
    if not len(rows):
        raise UserError(f"The depth image has no depth above 0{'' if inside is None else ' inside the mask'}.")
    z = values[rows, columns].astype(np.float64) * min(scale, 1 / scale)
    x, y = (columns - intrinsics.cx) / intrinsics.fx * z, (rows - intrinsics.cy) / intrinsics.fy * z
    return DepthView(np.stack([x, y, z], axis=1), inside, values.shape, intrinsics)


def _pixels(given: Pixels, what: str) -> np.ndarray:
    """(H, W, C)"""
    try:
        values = _read(given) if isinstance(given, Path) else given
    except (ContentError, OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the {what} {given} ({error}). Save it as PNG, TIFF or NPY.") from None
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.ndim not in (2, 3) or values.dtype.kind not in "biuf" or np.atleast_3d(values).shape[2] > 4:
        raise UserError(f"The {what} holds {values.dtype} in the shape {values.shape}, not numbers as (H, W).")
    _check_size(values.shape[0] * values.shape[1])
    return np.atleast_3d(values)


def _read(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        return read_npy_array(path.read_bytes())
    if path.suffix.lower() in (".tif", ".tiff"):
        import imagecodecs  # Pillow has no mode for 64-bit floats

        try:
            return imagecodecs.tiff_decode(path.read_bytes())
        except (imagecodecs.TiffError, IndexError) as error:
            raise ContentError(str(error)) from None
    with Image.open(path) as image:
        _check_size(image.width * image.height)
        return np.asarray(image)


def _check_size(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise UserError(f"A depth image or mask may have {MAX_PIXELS // 10**6} megapixels at most. Shrink it.")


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
    shares = values / (values.max() or 1)
    marked = shares > 0.1
    between = np.count_nonzero(marked & (shares < 0.9))
    is_labelled = pixels.dtype.kind != "f" and 1 < values.max() < 128 and len(np.unique(values[values > 0])) > 1
    if is_labelled or between > _MOST_EDGE * np.count_nonzero(marked):
        raise UserError("The mask has several values, as if it marked several objects. Give one that marks just one.")
    return shares > 0.5
