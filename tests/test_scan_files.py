import io
import struct
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import trimesh
from helpers import require

import mpc_bench
from mpc_bench.readers.cloud_files import SUFFIXES, encode_cloud, read_cloud, usable_points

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
    "windows nan": "1.#QNAN 1.#QNAN 1.#QNAN\n" + rows("{x} {y} {z}") + "-nan(ind) -1.#IND00 1.#INF\n",
    "windows nan with commas": (rows("{x} {y} {z} wall") + "1 2 -1.#IND\n").replace(".", ","),
    "spaces before commas": rows("{x} ,{y} ,{z}"),
    "colmap": "#   POINT3D_ID, X, Y, Z, R, G, B, ERROR, TRACK[] as (IMAGE_ID, POINT2D_IDX)\n# Number of points: 40\n"
    + "".join(f"{7 * n % 41} {x} {y} {z} 9 9 9 0.5{' 3 14' * (n % 5)}\n" for n, (x, y, z) in enumerate(POINTS)),
    "header typed by hand": "# id, x, y, z\n" + rows("{n} {x} {y} {z}"),
    "three rows": "".join(" ".join(map(str, axis)) + "\n" for axis in POINTS.T),
    "three named rows": "".join(f"{'xyz'[axis]},{','.join(map(str, POINTS[:, axis]))}\n" for axis in (2, 0, 1)),
    "titles with numbers": "Scan number 7\nChair - 2\n" + rows("{x} {y} {z}"),
    "a word for each column": "Scan of a chair\n" + rows("{x},{y},{z},1"),
    "row of dashes": "x,y,z\n-,-,-\n" + rows("{x},{y},{z}"),
    "row of units": "x,y,z\nmm,mm,mm\n" + rows("{x},{y},{z}"),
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
        (
            "a.npy",
            encode_cloud(POINTS, ".npy").replace(b"(40, 3), }" + b" " * 12, b"(40" + b"0" * 12 + b", 3), }"),
            "cut short",
        ),
        ("a.ply", encode_cloud(POINTS, ".ply").replace(b"vertex 40", b"vertex 40" + b"0" * 12), "cut short"),
        ("a.txt", rows("{n} {x} {y} {z}"), "looks like an id"),
        ("a.txt", rows("7 {n} {x} {y} {z} 255"), "looks like an id"),
        ("a.txt", "1 2 3 4 5\n1 2 3 4 5\n1 2 3 4\n", "cut short"),
        ("a.pts", "41\n" + rows("{x} {y} {z}"), "cut short: 41 points promised, 40 found"),
        ("a.pts", "39\n" + rows("{x} {y} {z}"), "39 points promised, 40 found"),
        ("a.pts", "40\n" + rows("{x} {y} {z}") + "2\n1 2 3\n", "2 points promised, 1 found"),
        ("a.e57", "", "must end in"),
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


def saved(name, text):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return Path(name)


def outcome(path):
    try:
        return read_cloud(path).tolist()
    except mpc_bench.UserError as error:
        return str(error).partition("(")[2]  # without the line's number


@pytest.mark.parametrize("header", ["", "x,y,z,label\n", "Scan 7\nx,y,z,label\n"])
@pytest.mark.parametrize(
    "bad",
    ["n/a,1.5,2.5,a", "n/a,n/a,n/a,a", "#N/A,#N/A,2.5,a", "1.5,oops,2.5,a", ",1.5,2.5,a", "1.5,2.5", "1,5,2.5,3.5,a"],
)
def test_a_bad_first_row_is_treated_like_any_other(header, bad, capsys):
    first, rest = rows("{x},{y},{z},a").split("\n", 1)
    as_second = outcome(saved("b.csv", f"{header}{first}\n{bad}\n{rest}")), capsys.readouterr().err
    as_first = outcome(saved("a.csv", f"{header}{bad}\n{first}\n{rest}")), capsys.readouterr().err
    assert as_first == as_second
    assert as_first != (POINTS.tolist(), "")


def test_a_first_row_with_one_good_cell_is_no_title():
    with pytest.raises(mpc_bench.UserError, match="line 1 "):
        read_cloud(saved("a.csv", "(1.5),(2.5),3.5\n" + rows("{x},{y},{z}")))


def test_a_pts_file_may_hold_several_scans():
    scan = "40\n" + rows("{x} {y} {z} -1200 9 9 9")
    assert read_cloud(saved("two.pts", scan + scan)).tolist() == 2 * POINTS.tolist()
    assert (read_cloud(saved("uncounted.pts", rows("{x} {y} {z}"))) == POINTS).all()


@pytest.mark.parametrize("shape", [(18, 24), (48, 32), (480, 640), (6, 40)])
def test_an_image_is_not_taken_for_points(shape):
    depth = np.random.default_rng(0).integers(800, 900, shape)
    np.save("depth.npy", depth)
    np.savetxt("metres.txt", depth / 1000)
    np.savetxt("millimetres.csv", depth, "%d", ",")
    np.savetxt("pandas.csv", depth, "%d", ",", header=",".join(map(str, range(shape[1]))), comments="")
    for name in "depth.npy", "metres.txt", "millimetres.csv":
        with pytest.raises(mpc_bench.UserError, match=f"{shape[0]} x {shape[1]} numbers look like a depth image"):
            read_cloud(Path(name))
    with pytest.raises(mpc_bench.UserError, match="depth image"):
        read_cloud(Path("pandas.csv"))


def text_ply(count):
    return (
        f"ply\nformat ascii 1.0\nelement vertex {count}\n"
        + "".join(f"property float {axis}\n" for axis in "xyz")
        + "end_header\n"
    )


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize(
    ("name", "header"),
    [("a.ply", text_ply(42)), ("a.pcd", "FIELDS x y z\nPOINTS 42\nDATA ascii\n")],
    ids=["ply", "pcd"],
)
def test_text_from_windows(name, header, mark, capsys):
    body = "1.5 2.5 1.#QNAN\n-nan(ind) 0 0\n" + rows("{x} {y} {z}")
    assert (read_cloud(saved(name, (header + body.replace(".", mark)).replace("\n", "\r\n"))) == POINTS).all()
    assert "2 of 42" in capsys.readouterr().err


def test_a_binary_ply_with_a_list_for_each_point():
    header = text_ply(40).replace("ascii", "binary_big_endian").replace("end_", "property list uchar int view\nend_")
    body = b"".join(struct.pack(f">3fB{n % 4}i", *point, n % 4, *range(n % 4)) for n, point in enumerate(POINTS))
    assert (read_cloud(saved("a.ply", header.encode() + body)) == POINTS.astype(np.float32)).all()


def test_a_text_ply_needs_at_most_six_times_its_size():
    read_cloud(saved("small.ply", text_ply(40) + rows("{x} {y} {z}")))  # compiling takes memory too
    path = saved("large.ply", text_ply(410_000) + (rows("{x} {y} {z}") + "0 0 0\n") * 10_000)
    tracemalloc.start()
    points = read_cloud(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (points == np.tile(POINTS, (10_000, 1))).all()
    assert peak < 6 * path.stat().st_size


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("empty", [1, 12])
def test_a_depth_camera_s_empty_pixels_are_left_out(suffix, empty, capsys):
    seen = POINTS / 200 + (0, 0, 0.8)
    pixels = np.insert(seen, range(empty), (0, -0.0, 0), axis=0)
    assert (read_cloud(saved(f"a{suffix}", encode_cloud(pixels, suffix))) == seen).all()
    assert f"Left out {empty} of {40 + empty} points at (0, 0, 0)" in capsys.readouterr().err


def test_an_object_may_have_a_corner_at_the_origin(capsys):
    grid = np.argwhere(np.ones((3, 3, 3)))
    assert (usable_points(grid) == grid).all()
    assert not capsys.readouterr().err


def test_arrays_are_cleaned_like_files():
    holes = np.r_[POINTS, [[np.nan, 1, 1], [0, 0, 0], [0, 0, 0]]]
    named = np.rec.fromarrays([np.arange(40), *POINTS.T], names="id,X,Y,Z")
    for array in holes, holes.T, holes[None], np.c_[holes, holes], POINTS.tolist(), named:
        points = usable_points(array)
        assert points.dtype == np.float64
        assert (points == POINTS).all()


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.ones((2, 40, 3)), "batch"),
        (np.ones((40, 2)), "x, y and z"),
        (np.ones(40), "shape"),
        ([[1, 2, 3], [1, 2]], "shape"),
        (np.c_[np.arange(40), POINTS], "id"),
    ],
)
def test_an_array_that_is_no_cloud_is_refused(array, cause):
    with pytest.raises(mpc_bench.UserError, match=cause):
        usable_points(array)


def las_file(points, compressed):
    require("laspy", "lazrs")
    import laspy

    cloud = laspy.create(point_format=3)
    cloud.header.offsets, cloud.header.scales = points.min(axis=0).round(), [0.001] * 3
    cloud.x, cloud.y, cloud.z = points.T
    buffer = io.BytesIO()
    cloud.write(buffer, do_compress=compressed)
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_las_keeps_its_place_on_the_map(suffix):
    surveyed = POINTS + np.array([5e5, 4e6, 200])
    content = las_file(surveyed, suffix == ".laz")
    np.testing.assert_allclose(read_cloud(saved(f"a{suffix}", content)), surveyed, rtol=0, atol=1e-6)
    for length in 0, 100, 300, len(content) - 34:  # a point has 34 bytes
        with pytest.raises(mpc_bench.UserError, match="cut short"):
            read_cloud(saved(f"cut{suffix}", content[:length]))


def test_las_without_laspy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "laspy", None)
    with pytest.raises(mpc_bench.UserError, match=r"\.\[las\]"):
        read_cloud(saved("a.laz", "LASF"))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_running_out_of_memory_is_not_the_file_s_fault(suffix, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    path = saved(f"a{suffix}", encode_cloud(POINTS, suffix))
    for name in "frombuffer", "fromiter":
        monkeypatch.setattr(np, name, exhausted)
    with pytest.raises(MemoryError):
        read_cloud(path)


RANDOM = np.random.default_rng(1)
METRES = RANDOM.uniform(1, 2, (300, 3)).round(4) + np.arange(3)
MILLIMETRES = np.rint(METRES * 1000)
RGB = RANDOM.integers(0, 256, (300, 3))
SHINE = RANDOM.random(300).round(3)
STEPS = np.arange(300)


def in_every_form(table):
    np.save("a.npy", table)
    np.savetxt("a.txt", table, "%.15g")
    np.savetxt("a.csv", table, "%.15g", ",")
    return map(Path, ["a.npy", "a.txt", "a.csv"])


def by_x(table):
    return table[np.argsort(table[:, 0])]


TIMES_AND_IDS = {
    "seconds since 1970": np.c_[1.7e9 + 0.013 * STEPS, METRES],
    "the same, unsorted": np.c_[1.7e9 + SHINE, MILLIMETRES, RGB],
    "seconds of the week": np.c_[3e5 + np.sort(SHINE), METRES, SHINE],
    "seconds from 0, with jitter": np.c_[0.013 * STEPS + SHINE / 1000, METRES],
    "every third id": np.c_[1 + 3 * STEPS, MILLIMETRES],
    "ids with any gaps": np.c_[RANDOM.integers(1, 9, 300).cumsum(), MILLIMETRES, RGB],
    "shuffled ids": np.c_[RANDOM.permutation(900)[:300], MILLIMETRES],
}


@pytest.mark.parametrize("table", TIMES_AND_IDS.values(), ids=TIMES_AND_IDS)
def test_a_time_or_an_id_is_not_taken_for_x(table):
    for path in in_every_form(table):
        with pytest.raises(mpc_bench.UserError, match="an id or a time"):
            read_cloud(path)


GRID = np.argwhere(np.ones((15, 20))) + 1
LONG_LINES = np.argwhere(np.ones((2, 2500)))[:, ::-1] * 0.013 + 0.5
ORDINARY = {
    "sorted": by_x(np.c_[METRES, SHINE]),
    "sorted millimetres": by_x(np.c_[MILLIMETRES, RGB[:, 0]]),
    "few sorted millimetres": by_x(np.c_[MILLIMETRES, RGB[:, 0]][:20]),
    "sorted on a map": by_x(np.c_[METRES + np.array([5e5, 4e6, 0]), SHINE]),
    "millimetres on a map": by_x(np.c_[MILLIMETRES + np.array([5e8, 4e9, 0]), RGB]),
    "grid": np.c_[GRID * 0.013, METRES[:, 2], SHINE],
    "whole grid": np.c_[3 * GRID[:, ::-1], MILLIMETRES[:, 2], RGB],
    "lines longer than the sample": np.c_[LONG_LINES, RANDOM.random((5000, 2)).round(3)],
    "coloured spiral": np.c_[STEPS / 8, np.sin(STEPS).round(3), np.cos(STEPS).round(3), RGB],
    "whole with colour": np.c_[MILLIMETRES, RGB],
    "whole and white": np.c_[MILLIMETRES, np.full((300, 4), 255)],
    "whole and signed": np.c_[MILLIMETRES - 2500, RGB][:16],
    "voxels": np.c_[GRID, GRID[:, 0], np.tile([255, 0, 0], (300, 1))],
    "features": RANDOM.random((300, 32)).round(3),
    "spectra": np.c_[METRES, 900 + RANDOM.integers(0, 9, (300, 29))],
    "one-hot labels": np.c_[METRES, np.eye(20)[STEPS % 20]],
}


@pytest.mark.parametrize("table", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_unnamed_columns_are_read(table):
    for path in in_every_form(table):
        np.testing.assert_allclose(read_cloud(path), table[:, :3], rtol=1e-14)


@pytest.mark.parametrize("shape", [(160, 32), (320, 64), (8, 8), (90, 12)])
@pytest.mark.parametrize(("unit", "background"), [(1, 0), (1, 2500), (1000, np.nan)])
def test_a_narrow_depth_image_is_not_taken_for_points(shape, unit, background):
    depth = np.random.default_rng(0).integers(700, 900, shape) / unit
    depth[: shape[0] // 3] = depth[:, : shape[1] // 6] = background
    for path in in_every_form(depth):
        with pytest.raises(mpc_bench.UserError, match="depth image"):
            read_cloud(path)


@pytest.mark.parametrize("form", ["%.1f", "%.3f", "%g", "%.3e", ["%.6f", "%.6f", "%.1f"]], ids=str)
@pytest.mark.parametrize("points", [POINTS, METRES * 30, METRES / 9 + 0.3], ids=["signed", "large", "small"])
def test_decimal_commas_between_commas_are_still_refused(points, form):
    np.savetxt("a.csv", points, form, ",")
    with pytest.raises(mpc_bench.UserError, match="decimal ones"):
        read_cloud(saved("a.csv", Path("a.csv").read_text().replace(".", ",")))


FROM_R = {
    "write.table": '"x" "y" "z"\n' + rows('"{n}" {x} {y} {z}'),
    "named rows": '"the label" "z" "y" "x"\n' + rows('"point {n}" "a b" {z} {y} {x}'),
    "tabs": '"x"\t"y"\t"z"\n' + rows('"{n}"\t{x}\t{y}\t{z}'),
    "commas": '"x","y","z"\n' + rows('"{n}",{x},{y},{z}'),
    "no row names": '"x" "y" "z"\n' + rows("{x} {y} {z}"),
    "no quotes": "x y z\n" + "".join(f"{n} {x} {y} {z}\n" for n, (x, y, z) in enumerate(POINTS, 1)),
    "a matrix": '"V1" "V2" "V3"\n' + rows('"{n}" {x} {y} {z}'),
    "write.csv": '"","V1","V2","V3"\n' + rows('"{n}",{x},{y},{z}'),
}


@pytest.mark.parametrize("text", FROM_R.values(), ids=FROM_R)
def test_tables_from_r(text):
    assert (read_cloud(saved("a.txt", text)) == POINTS).all()


@pytest.mark.parametrize("row", ["{x} {y} {z} 9", '"{x}" "{y}" "{z}" "9"'])
def test_a_short_header_alone_does_not_mean_row_names(row):
    with pytest.raises(mpc_bench.UserError, match="Name every column"):
        read_cloud(saved("a.txt", '"x" "y" "z"\n' + rows(row)))
