"""An image past the limit is refused by its header. These files have no pixels, so decoding would fail otherwise."""

import io
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from mpc_bench.errors import UserError
from mpc_bench.readers.photos import fit_photo
from mpc_bench.records.datasets import ImageFormat
from mpc_bench.scans.depth_images import read_depth_image
from mpc_bench.scans.masks import read_mask

SIDE = 30_000
LENS = 20, 20, 8, 8
READERS = {
    "photo": lambda path: fit_photo(path, ImageFormat()),
    "depth": lambda path: read_depth_image(path, LENS).view(),
    "mask": lambda path: read_mask(path, (16, 16)),
}


def tiff(shape, dtype, tags=None, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, np.ones(shape, dtype), compression="zlib", **options)
    file.seek(0)
    with tifffile.TiffFile(file) as opened:
        for name, value in (tags or {"ImageWidth": SIDE, "ImageLength": SIDE}).items():
            opened.pages[0].tags[name].overwrite(value)
    return file.getvalue()


def png():
    chunks = b"IHDR" + struct.pack(">IIBBBBB", SIDE, SIDE, 16, 0, 0, 0, 0), b"IDAT", b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


VAST = {
    "grey.tif": lambda: tiff((16, 16), "u2"),
    "floats.tif": lambda: tiff((16, 16, 3), "f4", photometric="rgb"),
    "big.tif": lambda: tiff((16, 16), "f8", bigtiff=True),
    "big-endian.tif": lambda: tiff((16, 16), "f8", bigtiff=True, byteorder=">"),
    "volume.tif": lambda: tiff((2, 16, 16), "u2", {"ImageDepth": 4_000_000}, volumetric=True, tile=(1, 16, 16)),
    "a.png": png,
    "icon.png": lambda: struct.pack("<3H4B2H2I", 0, 1, 1, 16, 16, 0, 0, 1, 32, len(png()), 22) + png(),
    "a.pgm": lambda: b"P5 30000 30000 65535\n",
    "a.pfm": lambda: b"Pf\n30000 30000\n-1.0\n",
}


def assert_refused_cheaply(reader, path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=cause):
            READERS[reader](path)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", VAST)
@pytest.mark.parametrize("reader", READERS)
def test_900_megapixels_are_refused_by_the_header(reader, name):
    Path(name).write_bytes(VAST[name]())
    limit = Image.MAX_IMAGE_PIXELS
    assert_refused_cheaply(reader, Path(name), f"past the limit of {500 if reader == 'photo' else 50} megapixels")
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("reader", READERS)
def test_so_are_thousands_of_channels(reader):
    tags = {"ImageWidth": 1000, "ImageLength": 1000, "SamplesPerPixel": 1000}
    Path("a.tif").write_bytes(tiff((16, 16), "u2", tags))
    assert_refused_cheaply(reader, Path("a.tif"), "1,000 channels")


@pytest.mark.parametrize("reader", ["depth", "mask"])
def test_a_large_file_is_not_read_first(reader):
    np.lib.format.open_memmap("a.npy", "w+", np.uint16, (8000, 8000))
    tifffile.imwrite("a.tif", shape=(8000, 8000), dtype="u2")
    for name in "a.npy", "a.tif":
        assert_refused_cheaply(reader, Path(name), "8,000 x 8,000 is past the limit")


def test_a_photo_that_the_caller_has_opened_is_refused_too(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert_refused_cheaply("photo", Image.open(io.BytesIO(png())), "past the limit")


@pytest.mark.parametrize("bigtiff", [False, True])
@pytest.mark.parametrize("byteorder", "<>")
def test_every_kind_of_tiff_header_is_read(bigtiff, byteorder):
    tifffile.imwrite("a.tif", np.full((16, 20), 2.5), bigtiff=bigtiff, byteorder=byteorder)
    assert READERS["depth"](Path("a.tif")).points[:, 2].tolist() == 320 * [2.5]
