"""Depth images as sensors and datasets give them: scenes, label masks, camera files, organised clouds and folders."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import trimesh
from helpers import require, run_cli
from matplotlib.image import imsave
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

import mpc_bench
from mpc_bench.errors import UserError
from mpc_bench.scans.capture import Capture
from mpc_bench.scans.intrinsics import read_intrinsics
from mpc_bench.scans.masks import read_mask
from mpc_bench.workflows.complete import ScanJob

WIDTH, HEIGHT = 160, 120
LENS = (130.0, 125.0, 81.0, 58.5)
INTRINSICS = "--intrinsics {} {} {} {}".format(*LENS)
MATRIX = np.array([[130, 0, 81], [0, 125, 58.5], [0, 0, 1]])
COLUMNS, ROWS = np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT))
RAYS = np.stack([COLUMNS, ROWS, np.ones_like(ROWS)], axis=2) @ np.linalg.inv(MATRIX).T
BALLS = {3: ((-0.4, 0.1, 1.5), 0.3), 7: ((0.5, 0, 2), 0.2)}  # each label's centre and radius


def depths_of_a_ball(center, radius):
    along, lengths = RAYS @ center, (RAYS**2).sum(axis=2)
    inside = along**2 - lengths * (np.dot(center, center) - radius**2)
    return np.where(inside > 0, (along - np.sqrt(np.abs(inside))) / lengths, 0)


BALL, SMALL_BALL = (depths_of_a_ball(*ball) for ball in BALLS.values())
LABELS = (3 * (BALL > 0) + 7 * (SMALL_BALL > 0)).astype(np.uint8)
SCENE = np.where(LABELS > 0, BALL + SMALL_BALL, 3)
POINTS = (RAYS * BALL[..., None])[BALL > 0]


def millimetres(depths):
    return (1000 * depths).round().astype(np.uint16)


def save(path, array):
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(array).save(path)
    return Path(path)


def with_palette(path, indices, colours, **options):
    image = Image.fromarray(indices)
    image.putpalette(np.array([colours.get(index, (0, 0, 0)) for index in range(256)], np.uint8).tobytes())
    image.save(path, **options)
    return Path(path)


def coloured(*colours):
    return np.array(colours, np.uint8)[np.searchsorted([0, 3, 7], LABELS)]


def assert_lies_on(points, label):
    center, radius = BALLS[label]
    np.testing.assert_allclose(np.linalg.norm(points - center, axis=1), radius, atol=2e-3)


@pytest.mark.parametrize(
    ("depths", "mask", "fault"),
    [
        (SCENE, None, "border"),
        (np.pad(SCENE[8:-3, 8:-8], ((8, 3), (8, 8))), None, "border"),
        (np.where(ROWS > 65, 0.4 / RAYS[..., 1].clip(0.1), BALL), None, "border"),  # on a floor, with no wall
        (SCENE, LABELS == 0, "border"),
        (np.where(BALL > 0, 1000 * BALL, 65535), None, "65535"),
        (np.where(COLUMNS % 20 < 7, 65535, 1000 * BALL), BALL > 0, "layers"),
        (np.where(COLUMNS % 10 > 0, 65535, 1000 * BALL), BALL > 0, "to 65535"),
        (millimetres(BALL).byteswap(), None, "bytes swapped"),
    ],
)
def test_pixels_of_no_one_object_are_refused(depths, mask, fault):
    with pytest.raises(UserError, match=f"(?s)one object's surface.*{fault}"):
        Capture(intrinsics=LENS, mask=mask).read(depths)


def test_thin_holed_hidden_and_cut_off_objects_pass(capsys):
    random = np.random.default_rng(0)
    rod = np.where((ROWS == 60) & (abs(COLUMNS - 80) < 20), 1.5 + (COLUMNS - 60) / 40, 0)  # it points away
    rail = np.where((abs(ROWS - 60) < 2) & (abs(COLUMNS - 80) > 40), 1.5, 0)  # with its middle hidden
    wires = BALL * ((ROWS % 6 == 0) | (COLUMNS % 6 == 0))
    holed = BALL * (random.random(BALL.shape) < 0.3) * random.normal(1, 0.004, BALL.shape)
    for depths in rod, wires, holed, depths_of_a_ball((0, 0.4, 1), 0.4), rail:
        assert len(Capture(intrinsics=LENS).read(depths).measured) == np.count_nonzero(depths)
    assert "separate pieces" in capsys.readouterr().err


def test_real_objects_pass_and_real_scenes_do_not(reference_files):
    archive = reference_files / "real-scans.zip"
    if not archive.exists():
        pytest.skip("needs real-scans.zip")
    with zipfile.ZipFile(archive) as opened:
        opened.extractall()
    count = 0
    for listing in Path().rglob("objects.json"):
        depth, camera, labels = (listing.with_name(name) for name in ("depth.png", "camera.json", "labels.png"))
        for entry in json.loads(listing.read_text()):
            scan = Capture(intrinsics=camera, mask=labels, label=entry["label"]).read(depth)
            truth = trimesh.load(listing.with_name(f"truth-{entry['label']}.ply")).vertices
            assert np.quantile(KDTree(truth).query(scan.surface[::20])[0], 0.25) < 0.02  # metres
            count += 1
        if "redwood" not in listing.parent.name:  # which have no background
            with pytest.raises(UserError, match="one object's surface"):
                Capture(intrinsics=camera).read(depth)
    assert count == 23


def test_depths_along_the_ray():
    np.save("rays.npy", BALL * np.linalg.norm(RAYS, axis=2))
    run_cli("complete rays.npy", INTRINSICS, "--ray-depth --model input --out out.npy")
    assert_lies_on(np.load("out.npy"), 3)
    assert_lies_on(mpc_bench.complete("rays.npy", model="input", intrinsics=LENS, ray_depth=True), 3)


def test_label_masks_of_every_kind():
    red_and_green = {3: (128, 0, 0), 7: (0, 128, 0)}
    imsave("viridis.png", LABELS)
    cases = [
        (LABELS, (3, 7)),
        (LABELS.astype(np.float32), (3, 7)),
        (np.where(LABELS > 0, LABELS.astype(int) - 3, -1), (0, 4)),
        (save("grey.png", coloured(0, 255, 128)), (255, 128)),
        (save("close.png", coloured(0, 254, 255)), (254, 255)),
        (save("deep.png", (LABELS > 0) * np.uint16(26000) + LABELS), (26003, 26007)),
        (save("three-greys.png", np.dstack(3 * [LABELS])), (3, 7)),
        (with_palette("palette.png", LABELS, red_and_green), (3, 7)),
        (with_palette("clear.png", LABELS, red_and_green, transparency=0), (3, 7)),
        (with_palette("all-black.png", LABELS, {}), (3, 7)),
        (save("colours.png", coloured((0, 0, 0), (255, 0, 0), (0, 255, 0))), (1, 2)),
        (save("on-white.png", coloured((255, 255, 255), (255, 0, 0), (0, 0, 255))), (2, 1)),
        (save("on-nothing.png", coloured((0, 0, 0, 0), (255, 0, 0, 255), (0, 255, 0, 255))), (1, 2)),
        (Path("viridis.png"), (1, 2)),
    ]
    for given, labels in cases:
        mask = read_mask(given, LABELS.shape)
        assert mask.objects() == sorted(labels)
        assert np.array_equal(mask.of(labels[0]), BALL > 0)
        assert np.array_equal(mask.of(labels[1]), SMALL_BALL > 0)
        with pytest.raises(UserError, match=f"several objects, with the labels {min(labels)}.*, {max(labels)}"):
            mask.of(None)
    for blurred in save("labels.jpg", coloured((0, 0, 0), (255, 0, 0), (0, 255, 0))), millimetres(SCENE * ROWS / 20):
        with pytest.raises(UserError, match="several objects"):
            read_mask(blurred, LABELS.shape).of(None)


def test_masks_of_one_object_of_every_kind():
    inside = BALL > 0
    soft = ndimage.gaussian_filter(inside.astype(float), 1.5)
    for name, values in {"viridis.png": inside, "viridis.jpg": inside, "soft.png": soft}.items():
        imsave(name, values)
    imsave("grey.png", inside, cmap="gray")
    photo = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    two_faces = np.where(COLUMNS[..., None] > 45, (200, 90, 0), (100, 45, 0)).astype(np.uint8)
    cut_outs = [np.dstack([colours, inside * np.uint8(255)]) for colours in (photo, two_faces)]
    files = map(Path, ("viridis.png", "viridis.jpg", "soft.png", "grey.png"))
    for given in *files, soft, (255 * soft).astype(np.uint8), 20 * (soft - 0.02), *cut_outs:
        found = read_mask(given, inside.shape).of(None)
        assert found[ndimage.binary_erosion(inside)].all()
        assert not found[~ndimage.binary_dilation(inside)].any()


def test_one_label_or_all_of_them(capsys):
    speck = np.where((ROWS < 2) & (COLUMNS < 2), np.uint8(9), LABELS)
    given = {"model": "input", "intrinsics": LENS, "mask": speck}
    assert_lies_on(mpc_bench.complete(SCENE, label=np.int64(7), **given), 7)
    objects = mpc_bench.complete(SCENE, label="all", **given)
    assert list(objects) == [3, 7]
    assert "Left out label 9" in capsys.readouterr().err

    save("depth.png", millimetres(SCENE)), save("labels.png", speck), save("photo.png", 30 * LABELS)
    words = f"complete depth.png {INTRINSICS} --depth-scale 1000 --model input --mask labels.png --out out/a.npy"
    assert "It has 3, 7, 9" in run_cli(words, "--label 4", fails=True)
    assert "whole number or all" in run_cli(words, "--label cup", fails=True)
    assert "could not be completed: 9" in run_cli(words, "--label all --image photo.png", fails=True)
    assert sorted(path.name for path in Path("out").iterdir()) == ["a-3.npy", "a-7.npy", "a.npy", "a.npy.png"]
    for label in BALLS:
        assert_lies_on(objects[label], label)
        assert_lies_on(np.load(f"out/a-{label}.npy"), label)
    assert np.array_equal(np.load("out/a.npy"), np.concatenate([np.load(f"out/a-{label}.npy") for label in BALLS]))
    red, _, blue = np.asarray(Image.open("out/a.npy.png")).astype(int).transpose(2, 0, 1)
    assert min(np.count_nonzero(blue > red + 40), np.count_nonzero(red > blue + 40)) > 5000
    Path("out/a.npy").unlink(), Path("out/a.npy.png").unlink()
    assert "a-3.npy already exists" in run_cli(words, "--label all", fails=True)


SIZE = {"width": WIDTH, "height": HEIGHT}
BOP = {"cam_K": MATRIX.ravel().tolist(), "depth_scale": 0.1}
OPEN3D = SIZE | {"intrinsic_matrix": MATRIX.T.ravel().tolist()}
REALSENSE = SIZE | dict(zip(("fx", "fy", "ppx", "ppy"), LENS, strict=True))
OTHER = {"fx": 9, "fy": 9, "ppx": 960, "ppy": 540, "width": 1920, "height": 1080}


@pytest.mark.parametrize(
    ("fields", "metres"),
    [
        (BOP, 1e-4),
        ({"0": {"cam_K": (2 * MATRIX).ravel().tolist()}, "12": BOP}, 1e-4),
        (SIZE | dict(zip(("fx", "fy", "cx", "cy"), LENS, strict=True)) | {"depth_scale": 1.0}, 1e-3),
        (OPEN3D, 1),
        ({"class_name": "PinholeCameraParameters", "intrinsic": OPEN3D}, 1),
        (OPEN3D | {"depth_scale": 4000.0}, 2.5e-4),
        (REALSENSE | {"depth_scale": 0.001}, 1e-3),
        ({f"rectified.{n}.{key}": str(row[key]) for n, row in enumerate((OTHER, REALSENSE)) for key in row}, 1),
    ],
)
def test_intrinsics_from_json(fields, metres):
    Path("camera.json").write_text(json.dumps(fields))
    np.save("000012.npy", BALL / metres)
    np.testing.assert_allclose(Capture(intrinsics=Path("camera.json")).read(Path("000012.npy")).measured, POINTS)
    given = Capture(intrinsics=fields, depth_scale=1).read(Path("000012.npy"))
    np.testing.assert_allclose(given.measured, POINTS / metres)


def test_the_file_that_open3d_writes():
    require("open3d")
    import open3d

    open3d.io.write_pinhole_camera_intrinsic("a.json", open3d.camera.PinholeCameraIntrinsic(WIDTH, HEIGHT, *LENS))
    lens = read_intrinsics(Path("a.json"), (WIDTH, HEIGHT))
    assert (lens.fx, lens.fy, lens.cx, lens.cy) == LENS


@pytest.mark.parametrize(
    ("intrinsics", "cause"),
    [
        (2 * np.array(LENS), "principal point"),
        (np.array(LENS) / 2, "principal point"),
        (2 * MATRIX, "rows FX 0 CX"),
        (OTHER, "for 1920 x 1080"),
        ({"1": BOP, "2": BOP | {"depth_scale": 1}}, "differ among the images 1, 2"),
        ({"fx": 130}, "fy is missing"),
        ({"focal": 130}, "no cam_K"),
        (Path(__file__), "not JSON"),
    ],
)
def test_wrong_intrinsics_are_refused(intrinsics, cause):
    with pytest.raises(UserError, match=cause):
        Capture(intrinsics=intrinsics).read(BALL)


def test_a_transposed_matrix_and_a_cropped_image():
    np.testing.assert_allclose(Capture(intrinsics=MATRIX.T).read(BALL).measured, POINTS)
    cropped = REALSENSE | {"width": 90}
    np.testing.assert_allclose(Capture(intrinsics=cropped).read(BALL[:, :90]).measured, POINTS)


def write_organised(path, depths, turn=(1, 1, 1), offset=0):
    points = np.where(depths[..., None] > 0, RAYS * depths[..., None] * turn + offset, np.nan)
    fields = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1"
    header = f"VERSION 0.7\n{fields}\nWIDTH {WIDTH}\nHEIGHT {HEIGHT}\nPOINTS {depths.size}\nDATA binary\n"
    Path(path).write_bytes(header.encode() + points.astype("<f4").tobytes())
    return Path(path)


def test_an_organised_cloud_is_in_its_sensors_frame():
    path = write_organised("a.pcd", BALL)
    assert np.array_equal(mpc_bench.complete(path), mpc_bench.complete(path, frame="opencv"))
    assert Capture().read(write_organised("gl.pcd", BALL, (1, -1, -1))).frame == "opengl"
    assert Capture().read(write_organised("moved.pcd", BALL, offset=(3, 0, 2))).frame is None
    assert Capture(up="z").read(path).frame is None
    with pytest.raises(UserError, match="whole scene"):
        Capture().read(write_organised("scene.pcd", SCENE))


def test_a_folder_loads_the_model_once_and_outlives_a_bad_file(monkeypatch):
    loads, load = [], ScanJob.completer
    monkeypatch.setattr(ScanJob, "completer", lambda *given: loads.append(1) or load(*given))
    for name, label in ("a", 3), ("b", 3), ("c.1", 7), ("d", 7):
        save(f"depth/{name}.png", millimetres(SCENE)), save(f"masks/{name}.png", label == LABELS)
    Path("depth/b.png").write_bytes(b"broken"), Path("masks/d.png").unlink(), Path("depth/notes.md").touch()
    Path("camera.json").write_text(json.dumps(BOP | {"depth_scale": 1}))
    words = "complete --intrinsics camera.json depth --mask masks --model input --format npy --out done"
    assert "2 of 4 scans failed: depth/b.png, depth/d.png" in run_cli(words, fails=True)
    assert len(loads) == 1
    assert sorted(path.name for path in Path("done").iterdir()) == ["a.npy", "a.npy.png", "c.1.npy", "c.1.npy.png"]
    assert_lies_on(np.load("done/a.npy"), 3)
    assert_lies_on(np.load("done/c.1.npy"), 7)


def test_no_result_replaces_a_scan_or_another_result():
    for folder in "left", "right":
        Path(folder).mkdir()
        np.save(f"{folder}/a.npy", POINTS[::9])
    np.savetxt("left/a.xyz", POINTS[::9])
    run_cli("complete left right/a.npy --model input --out done")
    assert sorted(map(str, Path("done").rglob("*.ply"))) == [
        "done/left/a.npy.ply",
        "done/left/a.xyz.ply",
        "done/right/a.ply",
    ]
    assert "one of the scans" in run_cli(
        "complete right --model input --format npy --out right --overwrite", fails=True
    )
    assert np.array_equal(np.load("right/a.npy"), POINTS[::9])
    assert "need a folder" in run_cli("complete left --out whole.ply", fails=True)
