from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from mpc_bench.errors import UserError
from mpc_bench.readers.photos import fit_photo
from mpc_bench.records.datasets import ImageFormat

SMALL = ImageFormat(size=32, channels=3)
COLOURS = np.ones((32, 32, 3))  # from 0 to 1
COLOURS[8:20, 4:24] = 0.2, 0.4, 0.8
GREYS = COLOURS[..., 1]


def write_image(name, array):
    write = tifffile.imwrite if name.endswith(".tif") else imagecodecs.imwrite
    write(name, array)


def assert_shows(pixels, truth):
    assert (pixels.shape, pixels.dtype) == ((3, 32, 32), np.uint8)
    assert np.abs(pixels.transpose(1, 2, 0) - 255 * np.atleast_3d(truth)).max() <= 1


def test_any_ordinary_image():
    grey = np.full((100, 200), 255, np.uint8)
    grey[20:60, 30:90] = 80
    Image.fromarray(grey).save("plain.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(np.dstack([grey * (grey < 255)] * 3 + [(grey < 255) * np.uint8(255)])).save("clear.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey)).convert("CMYK").save("phone.jpg", exif=exif, quality=98)
    expected = fit_photo(Path("plain.png"), ImageFormat())
    assert (expected.shape, expected[0, 100, 60], expected[0, 10, 60]) == ((1, 224, 224), 80, 255)
    for name in "deep.png", "clear.png", "phone.jpg":
        assert np.abs(fit_photo(Path(name), ImageFormat()).astype(int) - expected).mean() < 1


@pytest.mark.parametrize("truth", [GREYS, COLOURS], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_any_depth_in_16_bits_keeps_its_brightness(truth, bits, suffix, capsys):
    write_image(f"deep{suffix}", np.rint(truth * (2**bits - 1)).astype(np.uint16))
    assert_shows(fit_photo(Path(f"deep{suffix}"), SMALL), truth)
    assert (f"{2**bits - 1:,} is taken to be white" in capsys.readouterr().err) == (8 < bits < 16)


@pytest.mark.parametrize("truth", [GREYS, COLOURS], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("dtype", "white"), [("f2", 1), ("f4", 1), ("f8", 1), ("f4", 255), ("f4", 65535), ("i4", 255), ("u4", 2**32 - 1)]
)
def test_floats_and_wide_integers_keep_their_brightness(truth, dtype, white):
    photometric = "rgb" if truth.ndim == 3 else "minisblack"
    tifffile.imwrite("wide.tif", (truth * white).astype(dtype), photometric=photometric)
    assert_shows(fit_photo(Path("wide.tif"), SMALL), truth)


def test_colours_that_a_tiff_keeps_in_planes():
    planes = np.rint(COLOURS * 4095).astype(np.uint16).transpose(2, 0, 1)
    tifffile.imwrite("planes.tif", planes, photometric="rgb", planarconfig="separate")
    assert_shows(fit_photo(Path("planes.tif"), SMALL), COLOURS)


def test_a_dark_picture_stays_dark():
    Image.fromarray(np.rint(GREYS * 40).astype(np.uint16) * 257).save("dark.png")
    assert_shows(fit_photo(Path("dark.png"), SMALL), GREYS * 40 / 255)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_photo_is_turned_upright_once(suffix, dtype):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(np.rint(GREYS * np.iinfo(dtype).max).astype(dtype))).save(f"a{suffix}", exif=exif)
    assert_shows(fit_photo(Path(f"a{suffix}"), SMALL), GREYS)
    with Image.open(f"a{suffix}") as image:
        assert_shows(fit_photo(image, SMALL), GREYS)


def test_arrays_of_every_layout():
    bytes_ = np.rint(COLOURS * 255).astype(np.uint8)
    covered = (GREYS < 1)[..., None]
    on_clear_black = np.dstack([COLOURS * covered, covered])
    masked, glaring = np.where(covered, COLOURS, np.nan), np.where(covered, COLOURS, 3.0)
    for image in COLOURS, COLOURS.transpose(2, 0, 1), bytes_, bytes_.astype(int), on_clear_black, masked, glaring:
        assert_shows(fit_photo(image, SMALL), COLOURS)
    for image in GREYS, GREYS[None], GREYS[..., None]:
        assert_shows(fit_photo(image, SMALL), GREYS)


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.ones((2, 3, 32, 32)), "shape"), (np.ones((0, 9)), "shape"), (COLOURS * 2 - 1, "from 0 to 1")],
)
def test_an_array_that_is_no_picture_is_refused(array, cause):
    with pytest.raises(UserError, match=cause):
        fit_photo(array, SMALL)


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_read():
    photo = Image.new("L", (16320, 12240), 200)
    photo.paste(60, (0, 0, 8160, 12240))
    photo.save("phone.jpg")
    limit = Image.MAX_IMAGE_PIXELS
    pixels = fit_photo(Path("phone.jpg"), ImageFormat())
    assert pixels[0, [10, 112, 112], [50, 50, 170]].tolist() == [255, 60, 200]
    assert limit == Image.MAX_IMAGE_PIXELS


def test_a_photo_past_the_limit_is_refused_before_it_is_decoded():
    Path("vast.pgm").write_bytes(b"P5 30000 30000 255\n")
    with pytest.raises(UserError, match="past the limit of 500 megapixels"):
        fit_photo(Path("vast.pgm"), SMALL)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cut_photo_is_refused(name, share):
    write_image(name, np.random.default_rng(0).integers(0, 2**16, (32, 32, 3), np.uint16))
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(UserError, match="Cannot read"):
        fit_photo(Path(name), SMALL)


@pytest.mark.parametrize(("white", "declared"), [(1023, 65535), (4095, 65535), (65535, 65535), (4095, 4095)])
@pytest.mark.parametrize("kind", ["P6", "P3"])
def test_a_deep_ppm_keeps_its_brightness(kind, white, declared, capsys):
    pixels = np.rint(COLOURS * white).astype(">u2")
    body = pixels.tobytes() if kind == "P6" else " ".join(map(str, pixels.ravel())).encode()
    content = f"{kind}\n# a camera\n32 32\n{declared}\n".encode() + body
    Path("a.ppm").write_bytes(content)
    assert_shows(fit_photo(Path("a.ppm"), SMALL), COLOURS)
    assert ("taken to be white" in capsys.readouterr().err) == (white < declared)
    Path("a.ppm").write_bytes(content[:-100])
    with pytest.raises(UserError, match="Cannot read"):
        fit_photo(Path("a.ppm"), SMALL)


@pytest.mark.parametrize(("dtype", "white", "shown"), [("u2", 4095, 1), ("u2", 16383, 1), ("u1", 51, 0.2)])
def test_jpeg_2000_keeps_its_brightness(dtype, white, shown):
    Path("a.jp2").write_bytes(imagecodecs.jpeg2k_encode(np.rint(COLOURS * white).astype(dtype), reversible=True))
    assert_shows(fit_photo(Path("a.jp2"), SMALL), COLOURS * shown)
