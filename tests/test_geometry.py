import numpy as np
import pytest
import trimesh
from helpers import require
from scipy import stats
from scipy.spatial import ConvexHull, KDTree

from mpc_bench.builder.shapes import DESIGNS, make_shape
from mpc_bench.geometry.mesh import Mesh, clean, join, to_unit_box
from mpc_bench.geometry.randomness import gaussian
from mpc_bench.geometry.sampling import normalisation, poisson_disk
from mpc_bench.geometry.visibility import partial_rows, visible_points
from mpc_bench.kernels.nearest import nearest_other_rows
from mpc_bench.protocol.cameras import Rig
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.renderers import get_renderer
from mpc_bench.shards.reader import Store

RIG = Recipe().rig()


def as_mesh(solid):
    return Mesh(np.array(solid.vertices), np.array(solid.faces, np.int32))


def cloud_of(mesh):
    points = poisson_disk(mesh, 2048, 8, 0)
    center, radius = normalisation(points)
    return (points - center) / radius


def qhull_visible(points, radius=100):
    rays = points - (0, 0, 3)
    lengths = np.linalg.norm(rays, axis=1, keepdims=True)
    hull = ConvexHull(np.vstack([rays * (2 * radius - lengths) / lengths, np.zeros(3)]))
    return np.isin(np.arange(len(points)), hull.vertices)


def render(mesh, name="raster"):
    return np.stack(list(get_renderer(name)(mesh, RIG, 224)))


def test_gaussians_are_normal():
    values = gaussian(1, 200_000)
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert (values.std(), stats.kurtosis(values)) == pytest.approx((1, 0), abs=0.03)
    assert all(len(gaussian(seed, 3)) == 3 for seed in range(50))


def test_points_lie_on_the_surface_in_proportion_to_area():
    points = poisson_disk(as_mesh(trimesh.creation.box((2, 2, 6))), 2048, 8, 0) / (1, 1, 3)
    np.testing.assert_allclose(np.abs(points).max(axis=1), 1)
    assert np.isclose(np.abs(points[:, 2]), 1).mean() == pytest.approx(8 / 56, abs=0.02)


@pytest.mark.parametrize("category", DESIGNS)
def test_demo_shapes_vary_sample_evenly_and_show_what_qhull_shows(category):
    meshes = [to_unit_box(clean(make_shape(category, number)))[0] for number in range(2)]
    cloud = cloud_of(meshes[0])
    assert KDTree(cloud_of(meshes[1])).query(cloud)[0].max() > 0.04
    gaps = KDTree(cloud).query(cloud, 2)[0][:, 1]
    assert gaps.std() / gaps.mean() <= 0.15
    assert gaps.min() / gaps.mean() >= 0.7
    for rotation, radius in zip(RIG.rotations[::8], (100, 100, 800, 102_400), strict=True):
        assert (
            visible_points(cloud @ rotation.T, 3.0, float(radius)) == qhull_visible(cloud @ rotation.T, radius)
        ).mean() >= 0.999


def test_real_visible_sets_are_qhulls(sample_data):
    store = Store(sample_data)
    for number, object_id in enumerate(store.ids):
        points = store.complete(object_id) @ RIG.rotations[5 + number % 12].T
        assert (visible_points(points, 3.0, 100.0) == qhull_visible(points)).mean() >= 0.999, object_id


def test_degenerate_clouds_end_with_a_valid_partial():
    rng = np.random.default_rng(0)
    grid = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 13)] * 3), -1).reshape(-1, 3)[:2048]
    flat, line = rng.uniform(-0.7, 0.7, (2048, 3)) * (1, 0, 1), rng.uniform(-0.5, 0.5, (2048, 1)) * np.ones(3)
    for cloud in grid, grid * (1, 1, 0), flat, line, np.zeros((2048, 3)), np.resize(grid[::300], (2048, 3)):
        for rotation in RIG.rotations:
            rows = partial_rows(cloud @ rotation.T, Recipe(), visible_points)
            assert 205 <= len(rows) <= 819
            assert (np.diff(rows) > 0).all()
    assert not visible_points(flat, 3.0, 100.0).any()
    assert not visible_points(line, 3.0, 100.0).any()
    nearest = np.argsort(np.linalg.norm(flat - (0, 0, 3), axis=1))[:205]
    assert set(partial_rows(flat, Recipe(), visible_points)) == set(nearest)


def test_repeating_points_does_not_change_what_is_visible():
    cloud = cloud_of(make_shape("chair", 0))[:500].copy()
    thrice = visible_points(np.tile(cloud, (3, 1)), 3.0, 100.0).reshape(3, -1)
    assert (thrice.sum(axis=0) == visible_points(cloud, 3.0, 100.0)).all()


def test_too_many_visible_points_keep_the_nearest():
    sheet = np.random.default_rng(0).uniform(-0.7, 0.7, (2048, 3)) * (1, 1, 0)
    assert set(partial_rows(sheet, Recipe(), visible_points)) == set(np.argsort(np.linalg.norm(sheet, axis=1))[:819])


def test_a_sphere_covers_the_area_that_perspective_gives():
    images = render(as_mesh(trimesh.creation.icosphere(5, 0.5)))
    radius = RIG.focal_length(224) * 0.5 / np.sqrt(9 - 0.25)
    rows, columns = np.nonzero(images[7] < 255)
    assert np.pi * radius**2 < len(rows) < np.pi * (radius + 0.5) ** 2
    assert (rows.mean(), columns.mean()) == pytest.approx((111.5, 111.5), abs=0.05)
    assert images[:, 80:144, 80:144].max() < 240  # no gap between faces, and no white on the object


def test_a_box_shows_its_sides_apart_whatever_the_winding():
    box = as_mesh(trimesh.creation.box())
    images = render(box)
    assert (images == render(Mesh(box.vertices, box.faces[:, ::-1].copy()))).mean() > 0.9999
    for image, rotation in zip(images, RIG.rotations, strict=True):
        greys = np.flatnonzero(np.bincount(image.ravel(), minlength=256)[:255] > 400)
        assert len(greys) >= (np.abs(rotation[2]) > 0.3).sum()
        assert (np.diff(greys) >= 20).all()
        assert len(np.unique(image)) > len(greys) + 1  # anti-aliased


@pytest.mark.parametrize("size", [17, 300])
def test_slivers_cover_the_samples_that_lie_inside_them(size):
    """They face the camera, so all have one grey. Some cross each border, and their rows fill the queue many times."""
    rng, rig = np.random.default_rng(0), Rig(np.eye(3)[None], 3.0, 40.0)
    corners = rng.uniform(-1.5, 1.5, (150, 3, 3)) * (1, 1, 0)
    corners[:, 2, :2] = corners[:, 1, :2] + rng.normal(0, 0.05, (150, 2))
    corners[0, :, :2] = (0.9, -0.9), (2, -0.95), (0.95, -2)  # over the very last sample
    mesh = Mesh(corners.reshape(-1, 3), np.arange(450, dtype=np.int32).reshape(-1, 3))
    (image,) = get_renderer("raster")(mesh, rig, size)

    rows, columns = np.mgrid[: 2 * size, : 2 * size] + 0.5
    covered = np.zeros(rows.shape, bool)
    for triangle in rig.project(mesh.vertices, 2 * size).reshape(-1, 3, 2):
        edges = zip(triangle, np.roll(triangle, 1, axis=0) - triangle, strict=True)
        sides = np.array([dx * (rows - y) > dy * (columns - x) for (x, y), (dx, dy) in edges])
        covered |= sides.all(axis=0) | ~sides.any(axis=0)
    greys = np.where(covered, int(image.min()), 255).reshape(size, 2, size, 2)
    assert (image == (greys.sum(axis=(1, 3)) + 2) // 4).all()


@pytest.mark.parametrize("count", [2, 7, 33, 1000])
def test_gaps_to_neighbours_are_those_of_a_kd_tree(count):
    cloud = np.random.default_rng(count).normal(size=(count, 3)).astype(np.float32)
    for points in cloud, np.concatenate([cloud, cloud[:3]]), cloud * np.float32([1, 0, 0]):
        gaps = np.linalg.norm(points - points[nearest_other_rows(points)], axis=1)
        np.testing.assert_allclose(gaps, KDTree(points).query(points, 2)[0][:, 1], rtol=1e-5)


def test_nearer_faces_hide_farther_ones():
    inner, outer = as_mesh(trimesh.creation.icosphere(2, 0.45)), as_mesh(trimesh.creation.box())
    assert (render(join([inner, outer])) == render(outer)).all()
    assert (render(join([outer, inner])) == render(outer)).all()


def test_a_floor_that_runs_behind_the_camera_is_clipped_at_the_horizon():
    corners = np.array([[-1e4, -1e4, -1], [1e4, -1e4, -1], [0, 1e4, -1]])
    image = render(Mesh(corners, np.array([[0, 1, 2]], np.int32)))[2]
    assert (image[:111] == 255).all()
    assert (image[113:] < 255).all()


def test_silhouettes_agree_with_pyrender():
    require("pyrender")
    for category in "sofa", "car", "bottle", "cup":
        mesh = to_unit_box(clean(make_shape(category, 1)))[0]
        ours, theirs = render(mesh), render(mesh, "pyrender")
        both, either = (
            ((ours < 255) & (theirs < 255)).sum(axis=(1, 2)),
            ((ours < 255) | (theirs < 255)).sum(axis=(1, 2)),
        )
        assert (both / either).min() >= 0.97
        assert np.median(np.abs(ours.astype(int) - theirs)[ours < 255]) <= 1
