"""Refusing an image that is too large by its header, before any memory is taken for its pixels."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import ExifTags, Image, TiffImagePlugin

from mpc_bench.errors import ContentError

_IMAGE_DEPTH = 32997  # the tag of a TIFF that holds a volume
_BIG_TIFF = 43


class TooLargeError(ContentError):
    def __init__(self, subject: str, most: int) -> None:
        super().__init__(f"{subject} is past the limit of {most // 10**6} megapixels. Shrink it")


def check_size(width: int, height: int, most: int) -> None:
    if width * height > most:
        raise TooLargeError(f"{width:,} x {height:,}", most)


@contextmanager
def pillows_limit(most: int) -> Iterator[None]:
    """Pillow's own check also sees the images within an image, such as an icon's, which it decodes on opening.

    It refuses from twice its setting and warns below that. It also warns of odd metadata.
    """
    theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, most // 2
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            yield
    except Image.DecompressionBombError:
        raise TooLargeError("it", most) from None
    finally:
        Image.MAX_IMAGE_PIXELS = theirs


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TiffImagePlugin.PREFIXES


def check_tiff(path: Path, most: int) -> None:
    """For imagecodecs, which has no limit, and decodes kinds of TIFF that `Image.open` does not know."""
    tags, names = _first_directory(path), ExifTags.Base
    sizes = names.ImageWidth, names.ImageLength, _IMAGE_DEPTH, names.SamplesPerPixel
    width, height, depth, channels = values = [tags.get(tag, 1) for tag in sizes]
    if names.ImageWidth not in tags or not all(isinstance(value, int) for value in values):
        raise OSError("its header gives no size")
    check_size(width, height * depth, most)
    if channels > 4:
        raise ContentError(f"it has {channels:,} channels, and may have 1 to 4")


def _first_directory(path: Path) -> TiffImagePlugin.ImageFileDirectory_v2:
    with path.open("rb") as file:
        header = file.read(16)
        order = "<" if header.startswith(b"II") else ">"
        try:
            is_big = struct.unpack_from(f"{order}H", header, 2)[0] == _BIG_TIFF
            # Pillow knows a BigTIFF only by the little-endian mark, so it is told the byte order apart from that.
            marked = b"II+\0" + header[4:] if is_big else header[:8]
            tags = TiffImagePlugin.ImageFileDirectory_v2(marked, prefix=header[:2])
            file.seek(tags.next)
            tags.load(file)
        except (OverflowError, struct.error) as error:
            raise OSError("its header is damaged") from error
    return tags
