"""Any ordinary image, made to look like those that a model trained on."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mpc_bench.errors import UserError
from mpc_bench.records.datasets import ImageFormat


def read_photo(path: Path, wanted: ImageFormat) -> np.ndarray:
    """(C, H, W) uint8: upright, with white behind any transparency, and padded with white to a square."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGBA")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {path} ({error}). Save it as PNG or JPEG.") from None
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert(
        "L" if wanted.channels == 1 else "RGB"
    )
    side = max(flat.size)
    fitted = flat.resize([max(1, round(wanted.size * length / side)) for length in flat.size], Image.Resampling.LANCZOS)
    square = Image.new(flat.mode, (wanted.size, wanted.size), "white")
    square.paste(fitted, ((wanted.size - fitted.width) // 2, (wanted.size - fitted.height) // 2))
    pixels = np.atleast_3d(np.asarray(square)).transpose(2, 0, 1)
    return np.where(pixels == 255, np.uint8(wanted.background), pixels)
