from pathlib import Path

import numpy as np
import pytest
import trimesh
from helpers import require
from PIL import Image

import mpc_bench
from mpc_bench.records.datasets import ImageFormat
from mpc_bench.scans.cloud_files import SUFFIXES, encode_cloud, read_cloud
from mpc_bench.scans.photos import read_photo

POINTS = np.random.default_rng(0).uniform(-9, 9, (40, 3)).round(3)


def rows(form):
    return "".join(form.format(x=x, y=y, z=z, n=n) + "\n" for n, (x, y, z) in enumerate(POINTS))


TABLES = {
    "extra columns": rows("{x} {y}  {z} 255 0 0"),
    "count first": "40\n" + rows("{x}\t{y}\t{z}"),
    "cloudcompare": "//X,Y,Z,R\n40\n" + rows("{x},{y},{z},1"),
    "excel": "\ufeffScan 7;;\r\n;;\r\nX (mm);Y (mm);Z (mm)\r\n" + rows("{x};{y};{z}\r").replace(".", ",") + ";;\r\n",
    "reordered": "id,nx,z,y,x\n" + rows("{n},0,{z},{y},{x}"),
    "pandas": ",0,1,2\n" + rows("{n},{x},{y},{z}"),
    "quoted": '"x","y","z"\n' + rows('"{x}","{y}","{z}"'),
    "decimal commas": rows("{x} {y} {z}").replace(".", ","),
    "format comment": "# Format: X Y Z R G B\n# made by a good old scanner\n" + rows("{x} {y} {z} 1 2 3"),
    "units apart": "I [1] X [m] Y [m] Z [m]\n# units: m\n" + rows("{n} {x} {y} {z}"),
    "holes": "# made by a scanner\n" + rows("{x}, {y}, {z},") + "\nnan,nan,nan,\n",
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_tables_as_they_are_really_saved(text):
    Path("scan.CSV").write_bytes(text.encode())
    assert (read_cloud(Path("scan.CSV")) == POINTS).all()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,a,b,c\n" + rows("{n},{x},{y},{z}"), "Name every column"),
        ("a.csv", rows("{x},{y},{z}").replace(".", ","), "header"),
        ("a.xyz", rows("{x} {y} {z}") + "1 2", "line 41"),
        ("a.csv", "x,y,z\nn/a,1.5,2\n" + rows("{x},{y},{z}"), "line 2"),
        ("a.xyz", "", "no row"),
        ("a.pcd", encode_cloud(POINTS, ".pcd")[:-200], "cut short"),
        ("a.ply", encode_cloud(POINTS, ".ply")[:-20], "cut short"),
        ("a.npy", encode_cloud(POINTS, ".npy")[:-20], "cut short"),
        ("a.las", "", "must end in"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_scan_is_named_with_its_cause(name, content, message):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(mpc_bench.UserError, match=message):
        read_cloud(Path(name))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_written_clouds_keep_every_digit(suffix):
    path = Path(f"far{suffix}")
    path.write_bytes(encode_cloud(POINTS / 7 + 5e6, suffix))
    assert (read_cloud(path) == POINTS / 7 + 5e6).all()


def test_a_binary_ply_is_read_whatever_follows_its_points():
    others = b"element face 0\nelement camera 1\nproperty float view_px\nend_header"
    Path("pcl.ply").write_bytes(encode_cloud(POINTS, ".ply").replace(b"end_header", others) + b"\0\0\0\0\n")
    assert (read_cloud(Path("pcl.ply")) == POINTS).all()


def test_files_from_other_libraries():
    np.save("wide.npy", np.c_[POINTS, POINTS].astype(np.float32))
    np.save("turned.npy", POINTS.T)
    trimesh.PointCloud(POINTS, colors=np.full((40, 4), 9, np.uint8)).export("colours.ply")
    for name in "wide.npy", "turned.npy", "colours.ply":
        np.testing.assert_allclose(read_cloud(Path(name)), POINTS, atol=1e-6)


@pytest.mark.parametrize("options", [{"write_ascii": True}, {}, {"compressed": True}], ids=str)
def test_pcd_both_ways_with_open3d(options):
    require("open3d")
    import open3d

    points = np.tile(POINTS, (30, 1))
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)).paint_uniform_color((1, 0, 0))
    open3d.io.write_point_cloud("theirs.pcd", cloud, **options)
    np.testing.assert_allclose(read_cloud(Path("theirs.pcd")), points, atol=1e-6)
    Path("ours.pcd").write_bytes(encode_cloud(POINTS, ".pcd"))
    np.testing.assert_allclose(open3d.io.read_point_cloud("ours.pcd").points, POINTS, atol=1e-6)


def test_any_ordinary_image():
    grey = np.full((100, 200), 255, np.uint8)
    grey[20:60, 30:90] = 80
    Image.fromarray(grey).save("plain.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(np.dstack([grey * (grey < 255)] * 3 + [(grey < 255) * np.uint8(255)])).save("clear.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey)).convert("CMYK").save("phone.jpg", exif=exif, quality=98)
    expected = read_photo(Path("plain.png"), ImageFormat())
    assert (expected.shape, expected[0, 100, 60], expected[0, 10, 60]) == ((1, 224, 224), 80, 255)
    for name in "deep.png", "clear.png", "phone.jpg":
        assert np.abs(read_photo(Path(name), ImageFormat()).astype(int) - expected).mean() < 1
