"""Any ordinary image, made to look like those that a model trained on."""

import re
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from mpc_bench.errors import ContentError, UserError
from mpc_bench.readers.bit_depth import to_eight_bits
from mpc_bench.readers.image_sizes import check_size, check_tiff, is_tiff, pillows_limit
from mpc_bench.records.datasets import ImageFormat

MAX_PIXELS = 500_000_000  # Pillow's own limit is 179 megapixels, and phones take 200
_WORKING_SIDE = 2048  # a larger photo is first shrunk cheaply, to no less than this


def fit_photo(image: Path | Image.Image | np.ndarray, wanted: ImageFormat) -> np.ndarray:
    """(C, H, W) uint8: upright, with white behind any transparency, and padded with white to a square."""
    return _squared(flat_photo(image, wanted), wanted)


def flat_photo(image: Path | Image.Image | np.ndarray, wanted: ImageFormat) -> Image.Image:
    """Upright, on white, and of its own proportions.

    An array is (H, W), (H, W, C) or (C, H, W), and holds integers, or floats from 0 to 1.
    """
    if isinstance(image, Path):
        return _from_file(image, wanted)
    try:
        if isinstance(image, Image.Image):
            check_size(*image.size, MAX_PIXELS)
            return _flatten(image, _orientation(image), wanted)
        return _flatten(_from_array(np.asarray(image)), 1, wanted)
    except ContentError as error:
        raise UserError(f"Cannot use the image: {error}.") from None


def _from_file(path: Path, wanted: ImageFormat) -> Image.Image:
    try:
        with pillows_limit(MAX_PIXELS):
            return _read(path, wanted)
    except ContentError as error:
        raise UserError(f"Cannot use the image {path}: {error}.") from None
    except (IndexError, OSError, RuntimeError, SyntaxError, ValueError) as error:
        if str(error).startswith("out of memory"):  # how Pillow's decoders say it
            raise MemoryError(str(error)) from error
        raise UserError(f"Cannot read the image {path} ({error}). Save it as PNG or JPEG.") from None


def _read(path: Path, wanted: ImageFormat) -> Image.Image:
    try:
        file = Image.open(path)
    except UnidentifiedImageError:
        if not is_tiff(path):
            raise
        return _flatten(_read_deep(path), 1, wanted)  # Pillow has no mode for colour in floats
    with file:
        if file.format == "PPM" and file.mode == "RGB" and file.tile[0][3] == ("RGB", 65535):
            return _flatten(_read_deep_ppm(path, file), 1, wanted)
        if _is_deep(file):
            orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
            return _flatten(_read_deep(path), orientation, wanted)
        side = max(_WORKING_SIDE, wanted.size)
        file.draft(None, (side, side))  # JPEG can be decoded at a fraction of its size
        return _flatten(file, _orientation(file), wanted)


def _is_deep(file: ImageFile.ImageFile) -> bool:
    """Whether it has 16-bit colour. Pillow keeps only the upper 8 bits, where a 12-bit photo is almost black."""
    if isinstance(file, TiffImageFile):
        return max(file.tag_v2.get(ExifTags.Base.BitsPerSample, [1])) >= 16 and file.mode != "CMYK"
    if file.format == "JPEG2000" and file.mode in ("RGB", "RGBA"):  # Pillow does not tell its depth
        return bool(np.asarray(file)[..., :3].max() <= 64)  # as 14 bits or fewer would be
    return file.format == "PNG" and file.tile[0][3] in ("RGB;16B", "RGBA;16B", "LA;16B")


def _read_deep(path: Path) -> Image.Image:
    import imagecodecs

    if is_tiff(path):
        check_tiff(path, MAX_PIXELS)
    content = path.read_bytes()
    if imagecodecs.jpeg2k_check(content):
        return _from_array(imagecodecs.jpeg2k_decode(content))
    decode = imagecodecs.png_decode if imagecodecs.png_check(content) else imagecodecs.tiff_decode
    return _from_array(decode(content))


def _read_deep_ppm(path: Path, file: ImageFile.ImageFile) -> Image.Image:
    """For a PPM whose maximum is 65535, which does not tell the real bit depth. Pillow handles other maxima."""
    content, start, count = path.read_bytes(), file.tile[0][2], 3 * file.width * file.height
    if content.startswith(b"P6"):
        values = np.frombuffer(content, ">u2", count, start)
    else:
        values = np.fromstring(re.sub(rb"#.*", b"", content[start:]), np.uint16, sep=" ")[:count]
    return _from_array(values.reshape(file.height, file.width, 3))


def _orientation(image: Image.Image) -> int:
    image.load()  # which turns a TIFF upright, and removes its tag
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and pixels.shape[2] > 4 and pixels.shape[0] <= 4:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size or pixels.dtype.kind not in "biuf":
        raise ContentError(
            f"it holds {pixels.dtype} in the shape {pixels.shape}, "
            "not numbers as (H, W), (H, W, C) or (C, H, W) with 1 to 4 channels"
        )
    check_size(pixels.shape[1], pixels.shape[0], MAX_PIXELS)
    has_alpha = pixels.shape[2] in (2, 4)
    if has_alpha:  # which often has the full range of its type where the colours do not
        pixels = np.dstack([to_eight_bits(pixels[..., :-1]), to_eight_bits(pixels[..., -1], quiet=True)])
    else:
        pixels = to_eight_bits(pixels)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _flatten(image: Image.Image, orientation: int, wanted: ImageFormat) -> Image.Image:
    flat = _on_white(_shrunk(image, max(_WORKING_SIDE, wanted.size)), "L" if wanted.channels == 1 else "RGB")
    flat.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(flat, in_place=True)
    return flat


def _squared(flat: Image.Image, wanted: ImageFormat) -> np.ndarray:
    side = max(flat.size)
    fitted = flat.resize([max(1, round(wanted.size * length / side)) for length in flat.size], Image.Resampling.LANCZOS)
    square = Image.new(flat.mode, (wanted.size, wanted.size), "white")
    square.paste(fitted, ((wanted.size - fitted.width) // 2, (wanted.size - fitted.height) // 2))
    pixels = np.stack([np.asarray(channel) for channel in square.split()])
    return pixels if wanted.background == 255 else np.where(pixels == 255, np.uint8(wanted.background), pixels)


def _shrunk(image: Image.Image, side: int) -> Image.Image:
    """In 8 bits, and less than twice as long as `side`."""
    if image.mode == "F" or image.mode.startswith("I"):  # which `convert` would clip
        image = _from_array(np.asarray(image))
    elif image.mode not in ("L", "LA", "RGB", "RGBA", "CMYK") or "transparency" in image.info:
        image = image.convert("RGBA")
    factor = max(image.size) // side
    return image.reduce(factor) if factor > 1 else image


def _on_white(image: Image.Image, mode: str) -> Image.Image:
    if image.mode in ("L", "RGB"):
        return image.convert(mode)
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert(mode)
