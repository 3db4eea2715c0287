"""The simulated sensor against closed forms and trimesh, and a folder of meshes as a dataset."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import trimesh
from helpers import run_cli, turn
from scipy.spatial import KDTree

import mpc_bench
from mpc_bench.builder.shapes import write_shapes
from mpc_bench.builder.shapes.solids import box, lathe
from mpc_bench.datasets.simulated import FORMAT
from mpc_bench.datasets.simulated.artefacts import segmented, sensed
from mpc_bench.datasets.simulated.objects import resting_poses, solid_of
from mpc_bench.datasets.simulated.scans import as_a_sample, simulated_scan
from mpc_bench.datasets.simulated.scenes import PIXELS, random_scene
from mpc_bench.errors import UserError
from mpc_bench.geometry.depth_crops import UNKNOWN
from mpc_bench.geometry.mesh import join
from mpc_bench.scans.depth_images import read_depth_image

BRICK = box(-3, 3, -2, 2, -1, 1)
NETWORK = {"search_width": 8, "side": 24, "width": 16, "point_width": 16, "keep_input": False}


@pytest.fixture(scope="module")
def brick():
    return solid_of(BRICK, 2048)


@pytest.fixture
def folder():
    write_shapes(Path("things"), "chair", train=3, test=1, seed=9)
    write_shapes(Path("things"), "bottle", train=2, test=1, seed=9)
    Path("things/sensor.toml").write_text('furniture = ["chair"]\nscans = 3\n')
    return "things"


def unprojected(depths, camera):
    """The (H, W, 3) points of all pixels."""
    rows, columns = np.indices(depths.shape) + 0.5
    seen = np.stack([columns, rows, np.ones_like(rows)], axis=2) * depths[..., None]
    return (seen - camera[:, 3]) @ np.linalg.inv(camera[:, :3]).T


def off_the_brick(points, brick, pose):
    """Roughly how far each point is from its faces, by the brick's own largest coordinate."""
    own = (points - pose[:3, 3]) @ np.linalg.inv(pose[:3, :3]).T
    low, high = brick.mesh.vertices.min(axis=0), brick.mesh.vertices.max(axis=0)
    return np.abs(np.maximum(low - own, own - high).max(axis=1))


def test_the_ground_truth_is_the_outer_surface_alone():
    solid = solid_of(join([box(-1, 1, -1, 1, -1, 1), box(-0.8, 0.8, -0.8, 0.8, -0.8, 0.8)]), 2048)
    half = solid.mesh.vertices.max()
    assert np.abs(solid.outer).max(axis=1) == pytest.approx(half, abs=0.02)
    assert (np.abs(solid.shape).max(axis=1) < 0.9 * half).mean() == pytest.approx(0.64 / 1.64, abs=0.05)

    cup = solid_of(lathe([(1, 0), (1, 1.5), (0.8, 1.5), (0.8, 0.2)]), 2048)  # whose inside shows from above
    assert KDTree(cup.outer).query(cup.shape)[0].max() < 0.08


def test_resting_poses_are_those_that_trimesh_finds():
    wedge = trimesh.Trimesh(
        [[0, 0, 0], [6, 0, 0], [7, 1, 0], [7, 0.5, 1]], [[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]]
    )
    for mesh in wedge, trimesh.Trimesh(*BRICK):
        transforms, _ = trimesh.poses.compute_stable_poses(mesh)
        downs, chances = resting_poses((mesh.vertices - mesh.center_mass) / mesh.scale * 2)
        cosines = downs @ -transforms[:, 2, :3].T
        assert cosines.max(axis=0) == pytest.approx(1, abs=1e-4)
        assert cosines.max(axis=1) == pytest.approx(1, abs=1e-4)
    by_axis = chances @ np.abs(downs).round()
    assert by_axis[2] > by_axis[1] > by_axis[0]


def test_a_scene_shows_its_object_on_a_table_and_often_hides_part_of_it(brick):
    hidden, resting = [], []
    for seed in range(60):
        scene = random_scene(brick, False, np.random.default_rng(seed))
        points = unprojected(np.minimum(scene.depths, 99), scene.camera.matrix(PIXELS))
        assert np.linalg.norm(scene.outer, axis=1).max() == pytest.approx(1)
        assert off_the_brick(scene.outer, brick, scene.pose).max() < 1e-5
        assert off_the_brick(points[scene.mask], brick, scene.pose).max(initial=0) < 2e-3
        if not scene.is_alone:
            resting.append((np.abs(points[~scene.mask][:, 2] - scene.outer[:, 2].min()) < 0.02).mean() > 0.01)
            columns, rows = mpc_bench.project(scene.outer, scene.camera.matrix(PIXELS)).numpy().clip(0, PIXELS - 1).T
            hidden.append(1 - scene.mask[rows.astype(int), columns.astype(int)].mean())
    assert np.mean(resting) > 0.7
    assert 0.15 < np.mean(np.array(hidden) > 0.25) < 0.6


def test_errors_grow_with_the_severity_and_are_of_every_kind():
    disc = np.hypot(*(np.indices((PIXELS, PIXELS)) - PIXELS / 2)) < 40
    exact = np.where(disc, 9, 10).astype(np.float32)
    clean = sensed(exact, disc, 9, 0, np.random.default_rng(0))
    assert np.abs(clean - exact).max() < 0.05
    assert np.array_equal(segmented(disc, 0, np.random.default_rng(0)), disc)

    images = np.array([sensed(exact, disc, 9, 1, np.random.default_rng(seed)) for seed in range(30)])
    masks = np.array([segmented(disc, 1, np.random.default_rng(seed)) for seed in range(30)])
    kinds = {
        "holes": (images[:, disc] == 0).mean(axis=1) > 0.05,
        "flying pixels": (np.abs(images - 9.5) < 0.3).sum(axis=(1, 2)) > 50,
        "loose masks": masks.sum(axis=(1, 2)) > 1.04 * disc.sum(),
        "tight masks": masks.sum(axis=(1, 2)) < 0.96 * disc.sum(),
    }
    assert all(0.1 <= happened.mean() <= 0.8 for happened in kinds.values()), kinds


def test_a_samples_clouds_camera_and_depth_image_agree(brick):
    gaps, bare = [], 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        (partial, complete, camera, (depths, mask)), pose = as_a_sample(
            simulated_scan(brick, False, random), FORMAT, random
        )
        assert off_the_brick(complete, brick, pose).max() < 1e-4
        assert np.median(off_the_brick(partial, brick, pose)) < 0.08
        if not mask.any():
            bare += 1
            continue
        gaps.append(np.median(KDTree(partial).query(unprojected(depths, camera)[(mask == 1) & (depths > 0)])[0]))
        spread = np.linalg.norm(mpc_bench.project(partial, camera).numpy() - 40, axis=1).max()
        assert 5 < spread < 30  # of the 80 pixels that span four radii
    assert max(gaps) < 0.05
    assert 2 < bare < 20


def test_a_users_depth_image_is_cropped_for_another_camera_at_its_sensor():
    rows, columns = np.indices((60, 90))
    rays = np.stack([(columns - 40) / 100, (rows - 30) / 110, np.ones(rows.shape)], axis=2)
    normal = np.array([0.2, -0.3, 1])
    view = read_depth_image(5 / (rays @ normal), (100, 110, 40, 30)).view(columns < 50)
    camera = np.array([[40, 0, 16], [0, 40, 16], [0, 0, 1]]) @ turn("yz", (15, 10)) @ np.eye(3, 4) / 7
    depths, mask = view.crop(camera, 32)
    points = unprojected(depths, camera)[depths > 0]
    assert points @ normal == pytest.approx(5, rel=0.005)
    assert np.array_equal(depths == 0, mask == UNKNOWN)
    assert np.array_equal(mask[depths > 0] == 1, 100 * points[:, 0] / points[:, 2] + 40 < 49.5)
    assert set(np.unique(mask)) == {0, UNKNOWN, 1}


def test_scored_scans_repeat_and_training_ones_never_do(folder):
    scored, trained = mpc_bench.load(folder), mpc_bench.load(folder, split="train")
    assert (len(scored), len(trained)) == (2 * 3, 4 * 3)
    assert scored[0]["depth_image"].shape == (2, 80, 80)
    assert torch.equal(scored[4]["partial"], mpc_bench.load(folder)[4]["partial"])
    assert not torch.equal(trained[0]["complete"], trained[0]["complete"])


def test_a_network_trains_resumes_scores_and_completes(folder, no_curves):
    settings = {"preset": "small", "steps": 3, "batch_size": 2, "network": NETWORK | {"seed_sets": 2}}
    whole = mpc_bench.train("frustum", folder, out="whole", **settings)
    mpc_bench.train("frustum", folder, out="resumed", max_steps=1, **settings)
    resumed = mpc_bench.train("frustum", folder, out="resumed", **settings)
    result = mpc_bench.evaluate(whole, folder)
    assert mpc_bench.evaluate(resumed, folder).mean == result.mean
    assert "simulated scans" in result.dataset.describe()
    run_cli("figure input whole --data things --out figure.png")
    run_cli("predict --inputs-only --data things --out inputs.h5")
    with h5py.File("inputs.h5") as inputs:
        assert inputs["depth_image"].shape == (6, 2, 80, 80)
    with pytest.raises(UserError, match="not for simulated scans"):
        mpc_bench.train("frustum", folder, out="flipped", augment=["flip"], **settings)


def test_a_model_that_names_the_depth_image_gets_it_unless_the_partial_is_damaged(folder):
    given = []

    def spy(partial, depth_image):
        given.append(depth_image)
        return partial

    mpc_bench.evaluate(spy, folder)
    assert given[-1].shape[1:] == (2, 80, 80)
    mpc_bench.evaluate(spy, folder, noise=0.02)
    assert given[-1] is None


@pytest.mark.parametrize(
    ("settings", "cause"), [('furniture = ["chairs"]', "chair"), ("scan = 2", "scans"), ('up = "x"', "up")]
)
def test_a_mistake_in_the_settings_is_named(folder, settings, cause):
    Path("things/sensor.toml").write_text(settings)
    message = run_cli("evaluate --model input --data things", fails=True)
    assert "sensor.toml" in message
    assert cause in message


def test_a_damaged_or_invisible_mesh_is_named_and_a_flat_one_is_scanned(folder):
    Path("things/bottle/test/sheet.off").write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n")
    assert np.isfinite(mpc_bench.evaluate("input", folder).mean.cd_l2)
    for damaged in "OFF\n3 1 0\n0 0 0\n", "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1e-6 0\n3 0 1 2\n":
        Path("things/bottle/test/sheet.off").write_text(damaged)
        assert "sheet.off" in run_cli("evaluate --model input --data things", fails=True)


def test_a_test_mesh_that_is_a_copy_of_a_training_one_is_counted(folder):
    shutil.copy("things/chair/train/procedural_chair_001.off", "things/chair/test/again.off")
    assert mpc_bench.evaluate("input", folder).copied_objects == 1
