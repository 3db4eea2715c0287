"""The values of a depth image or a mask, exactly as they are stored. Pillow alone would cut or stretch some."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mpc_bench.errors import UserError
from mpc_bench.readers.cloud_files import map_npy_array
from mpc_bench.readers.image_sizes import TooLargeError, check_size, check_tiff, is_tiff, pillows_limit

MAX_PIXELS = 50_000_000

Pixels = Path | np.ndarray


class StoredPixels(NamedTuple):
    values: np.ndarray  # (H, W, C). For an image with a palette, its colours as RGBA
    indices: np.ndarray | None = None  # (H, W), into that palette


def read_pixels(given: Pixels, what: str) -> StoredPixels:
    """`what` names the image in errors."""
    try:
        with pillows_limit(MAX_PIXELS):
            values, indices = _read(given) if isinstance(given, Path) else (given, None)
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
    return StoredPixels(np.atleast_3d(values), indices)


def _read(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    import imagecodecs

    if path.suffix.lower() == ".npy":
        return map_npy_array(path), None
    if is_tiff(path):
        check_tiff(path, MAX_PIXELS)
        return imagecodecs.tiff_decode(path.read_bytes()), None
    with Image.open(path) as image:
        if image.mode == "P":
            return np.asarray(image.convert("RGBA")), np.asarray(image)
        content = path.read_bytes()
        if image.format == "PNG":
            return imagecodecs.png_decode(content), None
        if content.startswith(b"P5") and image.mode.startswith("I"):
            values = np.frombuffer(content, ">u2", image.width * image.height, image.tile[0][2])
            return values.reshape(image.height, image.width), None
        return np.asarray(image), None
