"""`complete --count` and meshes, against shapes whose surface is known. The models here are given the answer."""

from pathlib import Path

import numpy as np
import pytest
import trimesh
from helpers import require, run_cli
from PIL import Image
from scipy.spatial import KDTree
from test_scenes import BALLS, INTRINSICS, LABELS, SCENE

import mpc_bench
from mpc_bench.errors import UserError
from mpc_bench.scans import solids
from mpc_bench.scans.surfaces import points_on, surfels

FAR = np.array([4e6, -7e5, 300])


@pytest.fixture(autouse=True)
def coarse_grid(monkeypatch):
    monkeypatch.setattr(solids, "_CELLS", 90)  # which takes a third of the time


def ball(count):
    """Evenly on the unit sphere."""
    heights, turns = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    return np.stack([np.sqrt(1 - heights**2) * np.cos(turns), np.sqrt(1 - heights**2) * np.sin(turns), heights], 1)


def sampled(shape, count):
    return trimesh.sample.sample_surface(shape, count, seed=0)[0]


def meshed(points):
    """Of a scan that has one side of them, and a model that gives them all."""
    require("skimage")
    mesh = trimesh.Trimesh(*solids.closed_mesh(points[points[:, 0] > np.median(points[:, 0])], points[::3]))
    mesh.apply_translation(-points.mean(axis=0))  # trimesh's own sums lose digits far from the origin
    assert mesh.is_volume  # watertight, wound alike and facing outwards
    return mesh


@pytest.mark.parametrize("count", [1, 2, 500, 16384])
def test_points_lie_evenly_on_the_outer_surface(count):
    scan = ball(16000)[:6000] * np.random.default_rng(0).normal(1, 0.005, (6000, 1))
    made = np.concatenate([ball(2000), 0.5 * ball(200), [[0, 0, -3]]])  # with an inner surface and an outlier
    points = points_on(surfels(scan + FAR, made + FAR), count) - FAR
    errors = np.abs(np.linalg.norm(points, axis=1) - 1)
    assert points.shape == (count, 3)
    assert errors.max() < 0.02
    if count >= 500:
        spacing = np.sqrt(4 * np.pi / count)
        assert KDTree(points).query(points, 2)[0][:, 1].min() > 0.5 * spacing
        assert KDTree(points).query(ball(5000))[0].max() < 1.5 * spacing
        assert np.mean(points[:, 2] > 0.25) == pytest.approx(0.375, abs=0.04)  # the scan's share of the area
        assert errors[points[:, 2] > 0.3].mean() < 0.003  # the scan's own is 0.004


def test_a_model_that_makes_tight_clumps_still_gives_a_surface():
    made = np.repeat(ball(256), 8, axis=0) + np.random.default_rng(0).normal(0, 1e-4, (2048, 3))
    points = points_on(surfels(ball(2000)[:800], made), 5000)
    assert KDTree(points).query(ball(1000))[0].max() < 0.08


def test_detail_that_only_the_scan_has_is_kept():
    def ripples(x):
        return 0.01 * np.sin(40 * x)

    x, y = np.random.default_rng(0).random((2, 8000))
    scan = np.stack([x, y, ripples(x)], axis=1)
    points = points_on(surfels(scan, scan[:300]), 10000)
    assert np.abs(points[:, 2] - ripples(points[:, 0])).mean() < 0.001


@pytest.mark.parametrize("made", [np.zeros((2048, 3)), ball(3), np.outer(np.arange(50), [0.1, 0, 0])])
@pytest.mark.parametrize("scan", [ball(16), np.outer(np.arange(16) % 2, [1.0, 1, 0])])
def test_any_output_of_a_model_gives_distinct_points(scan, made):
    points = points_on(surfels(scan, made), 300)
    assert np.isfinite(points).all()
    assert len(np.unique(points, axis=0)) == 300


def test_a_can_with_a_hole_is_solid_far_from_the_origin():
    points = sampled(trimesh.creation.cylinder(0.033, 0.12), 9000)
    mesh = meshed(points[np.linalg.norm(points - (-0.033, 0, 0), axis=1) > 0.018] + FAR)
    assert mesh.volume == pytest.approx(np.pi * 0.033**2 * 0.12, rel=0.05)
    np.testing.assert_allclose(mesh.extents, (0.066, 0.066, 0.12), atol=0.004)
    assert mesh.euler_number == 2


def test_a_cup_stays_open():
    points = sampled(trimesh.creation.cylinder(1, 2), 9000)
    mesh = meshed(points[points[:, 2] < 0.99])
    assert mesh.volume < 0.35 * 2 * np.pi
    assert mesh.area > 1.8 * 5 * np.pi  # both sides of its wall and its bottom


def test_a_stool_keeps_its_legs_and_the_space_between_them():
    corners = np.array([(-0.3, -0.3), (-0.3, 0.3), (0.3, 0.3), (0.3, -0.3)])
    bars = [[(*corner, 0), (*corner, 1.2)] for corner in corners]
    bars += [[(*a, 0.5), (*b, 0.5)] for a, b in zip(corners, np.roll(corners, 1, axis=0), strict=True)]
    parts = [trimesh.creation.cylinder(0.015, segment=bar) for bar in bars]
    seat = trimesh.creation.box(bounds=[(-0.35, -0.35, 1.2), (0.35, 0.35, 1.21)])
    points = sampled(trimesh.util.concatenate([seat, *parts]), 9000)
    mesh, points = meshed(points), points - points.mean(axis=0)
    assert mesh.body_count == 1
    assert KDTree(mesh.vertices).query(points)[0].max() < 0.06  # 3 cells, since joints are filled
    assert KDTree(points).query(mesh.vertices)[0].max() < 0.08


def test_each_label_gets_its_count_and_its_mesh():
    require("skimage")
    np.save("depth.npy", SCENE)
    Image.fromarray(LABELS).save("labels.png")
    scene = f"complete depth.npy {INTRINSICS} --mask labels.png --label all"
    run_cli(scene, "--count 3000 --out scene.npy")
    assert [len(np.load(f"scene{part}.npy")) for part in ("-3", "-7", "")] == [3000, 3000, 6000]
    assert "triangles" in run_cli(scene, "--format obj --out meshes")
    meshes = {label: trimesh.load(f"meshes/depth-{label}.obj") for label in BALLS}
    for label, (center, radius) in BALLS.items():
        assert meshes[label].is_volume
        for points in meshes[label].vertices, np.load(f"scene-{label}.npy"):
            assert np.median(np.linalg.norm(points - center, axis=1)) == pytest.approx(radius, rel=0.1)
    assert trimesh.load("meshes/depth.obj").volume == pytest.approx(sum(mesh.volume for mesh in meshes.values()))
    assert Path("meshes/depth.obj.png").exists()


def test_the_file_has_the_mesh_that_python_gives():
    require("skimage")
    np.save("scan.npy", ball(2000)[:900] * (1, 0.3, 0.3) + FAR)
    run_cli("complete scan.npy --model mirror --out whole.OBJ")
    written = trimesh.load("whole.OBJ", process=False)
    vertices, faces = mpc_bench.complete("scan.npy", model="mirror", mesh=True)
    assert np.array_equal(written.vertices, vertices)
    assert np.array_equal(written.faces, faces)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"count": count}, "from 1 to 1,000,000") for count in (0, -5, 1_000_001, 2.5, True, "9")),
        ({"count": 9, "keep_scan": True}, "only one"),
        ({"count": 9, "mesh": True}, "for a cloud"),
        ({"keep_scan": True, "mesh": True}, "for a cloud"),
    ],
)
def test_bad_requests_are_refused_before_any_work(options, message):
    with pytest.raises(UserError, match=message):
        mpc_bench.complete("missing.ply", model="missing", **options)


def test_a_missing_extra_is_named_before_any_work(monkeypatch):
    monkeypatch.setattr(solids, "find_spec", lambda name: None)
    assert '".[mesh]"' in run_cli("complete missing.ply --model missing --out whole.obj", fails=True)
