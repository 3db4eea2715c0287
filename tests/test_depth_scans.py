"""`complete` as it is installed, on depth views of a box that are worked out here in closed form."""

import shutil
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import pytest
import tifffile
import trimesh
from helpers import finish, run_cli, start, true_scores, turn
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

import mpc_bench
from mpc_bench.builder.shapes import write_shapes
from mpc_bench.errors import UserError
from mpc_bench.protocol.cameras import rotation_at
from mpc_bench.protocol.catalogue import name_of
from mpc_bench.protocol.splits import catalogue_split
from mpc_bench.records.runs import read_run
from mpc_bench.scans import viewpoints
from mpc_bench.scans.capture import Capture
from mpc_bench.scans.outliers import without_outliers
from mpc_bench.shipped import PRETRAINED_RUN

HALF = np.array([0.7, 0.45, 0.5])
LENS = (210.0, 200.0, 150.0, 125.0)
INTRINSICS = "--intrinsics {} {} {} {}".format(*LENS)
TRUTH = trimesh.sample.sample_surface_even(trimesh.creation.box(2 * HALF), 2048, seed=0)[0]


class View(NamedTuple):
    depths: np.ndarray  # 0 beside the box
    points: np.ndarray  # in the opencv frame
    axes: np.ndarray
    position: np.ndarray

    def world(self, points):
        return points @ self.axes + self.position


def view_of_the_box(azimuth=35, elevation=25, roll=0, pan=0):
    aimed = rotation_at(azimuth, elevation)
    axes, position = np.diag([1, -1, -1]) @ turn("yz", (pan, roll)) @ aimed, 3.2 * aimed[2]
    fx, fy, cx, cy = LENS
    columns, rows = np.meshgrid(np.arange(320), np.arange(240))
    rays = np.stack([(columns - cx) / fx, (rows - cy) / fy, np.ones(rows.shape)], axis=2)
    with np.errstate(divide="ignore"):
        crossings = np.stack([(side * HALF - position) / (rays @ axes) for side in (-1, 1)])
    enters, leaves = crossings.min(axis=0).max(axis=2), crossings.max(axis=0).min(axis=2)
    depths = np.where(enters < leaves, enters, 0)
    return View(depths, (rays * depths[..., None])[depths > 0], axes, position)


@pytest.fixture(scope="module")
def view():
    return view_of_the_box()


@pytest.fixture(scope="module")
def model():
    return mpc_bench.load_model("pretrained")


def assert_is_the_box(whole, scan):
    (ours, _, our_fscore), (own, _, own_fscore) = true_scores(whole, TRUTH), true_scores(scan, TRUTH)
    assert ours < own / 5
    assert our_fscore > 0.7 * own_fscore


def test_a_cloud_completes_with_nothing_else_given(view):
    trimesh.PointCloud(view.world(view.points) * 40 + 900).export("scan.ply")
    assert "seems to be taken from" in run_cli("complete scan.ply --out whole.ply")
    assert_is_the_box((trimesh.load("whole.ply").vertices - 900) / 40, view.world(view.points))
    picture = np.asarray(Image.open("whole.ply.png")).astype(int)
    rows, columns = np.nonzero(picture[..., 2] > picture[..., 0] + 40)  # the blue of the completion
    assert np.ptp(rows) > 200
    assert np.ptp(columns) > 800


def test_every_way_to_say_how_a_scan_lies(view, model):
    scan, y_up = view.world(view.points), turn("x", -90)
    opencv = mpc_bench.complete(view.points, model=model, frame="opencv")
    assert_is_the_box(view.world(opencv), scan)
    opengl = mpc_bench.complete(view.points * (1, -1, -1), model=model, frame="opengl") * (1, -1, -1)
    depth = mpc_bench.complete(view.depths, model=model, intrinsics=[[210, 0, 150], [0, 200, 125], [0, 0, 1]])
    assert true_scores(opengl, opencv)[1] < 1e-3
    assert_is_the_box(view.world(depth), scan)
    assert_is_the_box(mpc_bench.complete(scan @ y_up.T, model=model, up="y", camera=(35, 25)) @ y_up, scan)


@pytest.mark.parametrize(("azimuth", "elevation", "roll", "pan"), [(35, 25, 0, 0), (150, 40, 14, 0), (300, 18, -8, 15)])
def test_up_is_found_from_a_tilted_sensor_and_the_sensor_from_up(azimuth, elevation, roll, pan):
    view = view_of_the_box(azimuth, elevation, roll, pan)
    up = viewpoints.of_a_sensor(view.points, "opencv").upright[2] @ view.axes
    assert up[2] > np.cos(np.radians(7))
    guess = viewpoints.guessed(view.world(view.points), "z")
    assert guess.rotation()[2] @ rotation_at(azimuth, elevation)[2] > np.cos(np.radians(35))


def test_flying_pixels_change_nothing_and_keep_scan_leaves_them_out(view, model):
    random = np.random.default_rng(0)
    flying = view.points[random.choice(len(view.points), 12)] * random.uniform(1.9, 3, (12, 1))
    wall = view.points[:400] * 4  # where a mask spills over
    both = np.concatenate([view.points, flying, wall, [[0, 0, 2.0]]])
    clean = mpc_bench.complete(view.points, model=model, frame="opencv")
    assert true_scores(mpc_bench.complete(both, model=model, frame="opencv"), clean)[1] < 1e-3

    kept = mpc_bench.complete(both, model=model, frame="opencv", keep_scan=True)
    assert np.array_equal(kept[: len(view.points)], view.points)
    assert 600 < len(kept) - len(view.points) < 1300
    assert KDTree(view.points).query(kept[len(view.points) :])[0].min() > 0.02

    dense = np.concatenate([view.points + random.normal(0, 0.002, view.points.shape) for _ in range(5)])
    assert len(dense) > 20_000  # of which only a sample is searched for outliers
    kept = mpc_bench.complete(np.concatenate([flying, wall, dense]), model=model, frame="opencv", keep_scan=True)
    assert np.array_equal(kept[: len(dense)], dense)


def can_on_a_table():
    """The depths of a can of radius 0.5 and height 1.2 about the origin, its mask, and the view's frame."""
    view = view_of_the_box(elevation=30)
    position = 1.6 * view.position
    fx, fy, cx, cy = LENS
    columns, rows = np.meshgrid(np.arange(320), np.arange(240))
    rays = np.stack([(columns - cx) / fx, (rows - cy) / fy, np.ones(rows.shape)], axis=2) @ view.axes
    a, b = np.square(rays[..., :2]).sum(axis=2), rays[..., :2] @ position[:2]
    with np.errstate(invalid="ignore", divide="ignore"):
        root = np.sqrt(b * b - a * (position[:2] @ position[:2] - 0.25))
        lid, table = ((height - position[2]) / rays[..., 2] for height in (0.6, -0.6))
    enters, leaves = np.maximum((-b - root) / a, lid), np.minimum((-b + root) / a, table)
    mask = (enters < leaves) & (table > 0)
    depths = np.where(mask, enters, np.where((table > 0) & (table < 12), table, 0))
    return depths, mask, view._replace(position=position)


def off_the_can(points):
    return np.abs(np.maximum(np.hypot(points[:, 0], points[:, 1]) - 0.5, np.abs(points[:, 2]) - 0.6))


def test_a_can_gets_a_round_thin_back_and_the_table_in_a_loose_mask_is_left_out(model):
    depths, mask, view = can_on_a_table()
    loose = ndimage.binary_dilation(mask, iterations=2)
    bottom = np.flatnonzero(mask.any(axis=1))[-1]
    loose[bottom : bottom + 9, 144:156] = True  # a blot of the table
    whole = view.world(mpc_bench.complete(depths, model=model, intrinsics=LENS, mask=loose))
    back = whole[(whole @ view.position < 0) & (np.abs(whole[:, 2]) < 0.45)]
    assert len(back) > 300  # of the 540 that an even cloud has there
    assert np.quantile(off_the_can(back), 0.9) < 0.05
    kept = view.world(mpc_bench.complete(depths, model=model, intrinsics=LENS, mask=loose, keep_scan=True))
    measured = view.world(Capture(intrinsics=LENS, mask=loose).read(depths).measured)
    assert (off_the_can(kept) > 0.12).sum() < (off_the_can(measured) > 0.12).sum() / 4


def test_what_another_object_hides_is_restored_from_the_whole_depth_image(model):
    depths, mask, view = can_on_a_table()
    depths[:, 150:200], mask[:, 150:200] = 3.5, False  # a board before its right half

    def hidden_share(points):
        world = view.world(points)
        return np.mean((world @ view.axes[0] > 0.1) & (off_the_can(world) < 0.12))

    assert hidden_share(mpc_bench.complete(depths, model=model, intrinsics=LENS, mask=mask)) > 0.2


def test_thin_parts_are_no_strays():
    random = np.random.default_rng(0)
    base, pole = random.uniform(-1, 1, (9000, 3)) * (1, 1, 0), np.linspace((0, 0, 0), (0, 0, 4), 150)
    assert len(without_outliers(np.concatenate([base, pole]))) > 9000 + 140


def test_a_sparse_part_beside_a_close_up_is_no_stray():
    close_up = np.random.default_rng(0).uniform(-0.1, 0.1, (2500, 3)) * (1, 1, 0) + (0, 0, 0.5)
    assert len(without_outliers(np.concatenate([TRUTH, close_up]))) == len(TRUTH) + 2500


def test_the_command_waits_for_no_kernel_to_compile(view):
    save("depth.npy", view.depths)
    finish(start("complete depth.npy", INTRINSICS, "--out whole.ply", env={"NUMBA_CACHE_DIR": "cache"}))
    assert not list(Path("cache").rglob("*.nbc"))


def save(path, array):
    if path.endswith(".npy"):
        np.save(path, array)
    elif path.endswith(".tif"):
        tifffile.imwrite(path, array)
    else:
        Image.fromarray(array).save(path)
    return Path(path)


def test_depths_and_masks_as_people_save_them(view):
    inside = view.depths > 0
    millimetres = np.where(inside, (1000 * view.depths).round(), 6000).astype(np.uint16)
    metres, white = millimetres / 1000, inside.astype(np.uint8) * 255
    Path("deep.png").write_bytes(imagecodecs.png_encode(np.dstack(3 * [millimetres])))
    Path("twelve-bits.pgm").write_bytes(b"P5 320 240 8191 " + millimetres.astype(">u2").tobytes())
    Image.fromarray(white).convert("RGB").quantize(2).save("palette.png")
    cases = [
        (save("a.png", millimetres), 1000, save("m.png", white)),
        (save("b.pgm", millimetres.astype(np.int32)), 0.001, save("one-bit.png", inside)),
        (save("c.tif", metres), 1, save("ones.png", inside.astype(np.uint8))),
        (save("d.npy", metres.astype(np.float32)[..., None]), 1, save("m.jpg", white)),
        (
            save("e.tif", np.dstack(3 * [millimetres])),
            1000,
            save("red.png", np.dstack([white // 2, 0 * white, 0 * white])),
        ),
        (metres[None], 1, save("cut-out.png", np.dstack([*3 * [255 - white], white]))),
        (Path("deep.png"), 1000, Path("palette.png")),
        (Path("twelve-bits.pgm"), 1000, save("loose.png", ndimage.binary_dilation(inside, iterations=2))),
        (np.where(inside, metres, 1e10)[None, None], 1, None),
        (metres, 1, save("m.npy", inside * 0.97)),
        (np.where(inside, metres, np.nan), 1, None),
        (np.where(inside, millimetres, 65535).astype(np.uint16), 1000, None),
    ]
    for depth, scale, mask in cases:
        points = Capture(intrinsics=LENS, depth_scale=scale, mask=mask).read(depth).measured
        np.testing.assert_allclose(points, view.points, atol=1e-3)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("depth.png", "--intrinsics"),
        ("depth.npy", "--intrinsics"),
        (f"grey.png {INTRINSICS}", "8 bits"),
        (f"cut.png {INTRINSICS}", "Cannot read"),
        (f"cut.tif {INTRINSICS}", "Cannot read"),
        (f"depth.png {INTRINSICS} --mask small.png", "20 x 10"),
        (f"depth.png {INTRINSICS} --mask labels.png", "several objects"),
        (f"depth.png {INTRINSICS} --mask empty.png", "inside the mask"),
        (f"depth.png {INTRINSICS} --depth-scale 0", "above 0"),
        (f"depth.png {INTRINSICS} --frame opengl", "opencv frame"),
        ("depth.png --intrinsics 0 1 2 3", "focal"),
        (f"cloud.npy {INTRINSICS}", "give --frame"),
        (f"depth.png {INTRINSICS} --image small.png", "other proportions"),
        ("cloud.npy --mask grey.png", "--intrinsics"),
        ("cloud.npy --frame opengl", "--frame opencv"),
        ("world.npy --frame opencv", "--up"),
        ("cloud.npy --frame opencv --up y", "needs neither"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(view, words, cause):
    inside = (view.depths > 0).astype(np.uint8)
    arrays = {"depth.npy": view.depths, "cloud.npy": view.points, "world.npy": view.world(view.points)}
    arrays |= {"depth.png": (1000 * view.depths).astype(np.uint16), "grey.png": 200 * inside, "empty.png": 0 * inside}
    arrays |= {"small.png": inside[:10, :20], "labels.png": inside + (view.depths > 3).astype(np.uint8)}
    for name, array in (arrays | {"depth.tif": view.depths}).items():
        save(name, array)
    for kind in "png", "tif":
        Path(f"cut.{kind}").write_bytes(Path(f"depth.{kind}").read_bytes()[:300])
    assert cause in run_cli("complete", words, "--out whole.ply", fails=True)
    assert not list(Path().glob("whole*"))


def test_a_registered_photo_and_its_camera_agree():
    view, seen = view_of_the_box(roll=10, pan=15), {}
    inside = view.depths > 0
    photo = np.where(inside, 90, 170).astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1)

    def spy(partial, image, camera):
        seen.update(pixels=mpc_bench.project(partial, camera)[0].numpy(), image=image[0, 0].numpy())
        return partial

    mpc_bench.complete(np.where(inside, view.depths, 9), photo, model=spy, intrinsics=LENS, mask=inside)
    rows, columns = np.nonzero(seen["image"] < 0.7)
    assert seen["image"][0, 0] == 1
    assert seen["pixels"].min(axis=0) == pytest.approx([columns.min(), rows.min()], abs=3)
    assert seen["pixels"].max(axis=0) == pytest.approx([columns.max() + 1, rows.max() + 1], abs=3)

    save("depth.npy", view.depths), save("photo.png", photo)
    run_cli("complete depth.npy --image photo.png --out whole.ply", INTRINSICS)
    assert Image.open("whole.ply.png").width > 1200


def test_the_weights_are_small_and_saw_no_modelnet():
    run = read_run(PRETRAINED_RUN)
    assert (PRETRAINED_RUN / "weights.safetensors").stat().st_size <= 10e6
    assert sum(path.stat().st_size for path in PRETRAINED_RUN.glob("*.*")) < 16e6
    assert len(run.train_ids) > 500
    assert not {name_of(name) for name in run.train_ids | run.val_ids} & catalogue_split().keys()


def test_pretrained_is_checked_for_leaks_and_passes_that_on(no_curves, run):
    write_shapes(Path("seen"), "car", train=2, test=0)
    Path("meshes/things").mkdir(parents=True)
    shutil.move("seen/car/train", "meshes/things/test")
    write_shapes(Path("meshes"), "bottle", train=3, test=1, seed=5)
    for number, path in enumerate(sorted(Path("meshes").rglob("*.off"))):
        path.rename(path.with_stem(f"mine-{number}"))
    run_cli("build meshes --views 2 --image-size 16 --out data")
    assert "trained or validated on 2" in run_cli("evaluate --model pretrained --data data", fails=True)
    result = mpc_bench.evaluate("pretrained", "data", categories=["bottle"])
    assert result.model == "pretrained"
    assert result.outside_objects > 500

    child = mpc_bench.train(data="data", init="pretrained", steps=1, batch_size=2)
    assert read_run(child).ancestors[0].folder == "pretrained"
    with pytest.raises(UserError, match="trained or validated on 2"):
        mpc_bench.evaluate(child, "data")

    shutil.copytree(run, "pretrained")  # a user's own run of that name is still theirs, but is never the default
    assert mpc_bench.load_model("pretrained").run.record.settings.model == "duinnet"
    assert len(mpc_bench.complete(TRUTH[:500])) == 2048
