"""The parts of our own network, against closed forms. test_networks.py has what every network must pass."""

import numpy as np
import pytest
import torch
import trimesh
from helpers import batch, format_of, run_cli, turn
from torch.utils._python_dispatch import TorchDispatchMode

import mpc_bench
from mpc_bench.baselines.frustum import Frustum, pictures
from mpc_bench.baselines.frustum.boxes import Box, likely_box
from mpc_bench.baselines.frustum.depth_images import depth_picture, table_frames
from mpc_bench.baselines.frustum.frames import candidate_frames, facing_the_partial, frame_scores
from mpc_bench.baselines.frustum.grid import Grid
from mpc_bench.baselines.frustum.partials import distinct_points, likely_viewpoint, normal_projections
from mpc_bench.baselines.frustum.surface import relaxed
from mpc_bench.blocks import mps
from mpc_bench.blocks.cells import splat
from mpc_bench.datasets.batches import Batch, Labelled, read_batch
from mpc_bench.errors import UserError
from mpc_bench.loading.networks import make_model
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.protocol.cameras import camera_matrix, rotation_at

CPU = torch.device("cpu")


def network_for(points, **network):
    return make_model(
        resolve_settings({"model": "frustum", "preset": "small", "network": network}), format_of(points)
    ).eval()


def three_faces_of_a_box(rotation):
    """Those that face the camera, and all of the box."""
    box = trimesh.creation.box((1.4, 0.9, 0.6))
    points, faces = trimesh.sample.sample_surface(box, 2000, seed=0)
    facing = box.face_normals[faces] @ rotation[2] > 0
    return (torch.tensor(cloud @ rotation.T).float()[None] for cloud in (points[facing], points))


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("azimuth", "elevation"), [(27, 18), (200, 40), (125, -33)])
def test_a_boxs_axes_and_viewpoint_are_found(azimuth, elevation, centred):
    rotation = rotation_at(azimuth, elevation)
    partial, _ = three_faces_of_a_box(rotation)
    known, (_, up, back) = distinct_points(partial, 800), torch.eye(3)[:, None]
    normals, frames = normal_projections(known), candidate_frames()
    scores = frame_scores(frames[None], known.points, normals, pictures.from_depths(known.points, back, up), centred)
    axes = facing_the_partial(frames[scores.argmax(dim=1)], back[None])[0]
    cosines = np.abs(axes.numpy() @ rotation)
    assert cosines[1, 2] > np.cos(np.radians(7))  # up is up
    assert cosines.max(axis=1).min() > np.cos(np.radians(7))
    assert 0 <= axes[0, 2] <= axes[2, 2]
    assert likely_viewpoint(known, normals)[0, 0, 2] > np.cos(np.radians(35))


def test_padding_is_told_from_points():
    points = torch.rand(2, 50, 3)
    padded = torch.stack([points[0, :7].repeat(20, 1)[:100], points[1].repeat_interleave(2, dim=0)])
    known = distinct_points(padded, 40)
    assert known.distinct.flatten().tolist() == [7, 40]
    torch.testing.assert_close(known.mean()[0, 0], points[0, :7].mean(dim=0))


def test_splatting_keeps_mass_and_centroid():
    grid, points, weights = Grid(16, 4), 1.8 * torch.rand(2, 30, 3) - 0.9, torch.rand(2, 30)
    volume = splat(points, weights, grid.side)
    torch.testing.assert_close(volume.sum(dim=1), weights.sum(dim=1))
    torch.testing.assert_close(volume @ grid.centers, (points * weights[..., None]).sum(dim=1))
    assert splat(torch.full((1, 1, 3), 50.0), torch.ones(1, 1), grid.side)[0, -1] > 0.99


def test_seeds_follow_the_density_in_any_prefix():
    grid, density = Grid(8, 200), torch.zeros(1, 512)
    density[0, [3, 77, 400]] = torch.tensor([1.0, 3, 6])
    cells, points = grid.spread(density)
    assert cells.unique(return_counts=True)[1].tolist() == [20, 60, 120]
    assert cells[0, :50].unique(return_counts=True)[1].tolist() == pytest.approx([5, 15, 30], abs=1)
    assert (points - grid.centers[cells]).abs().max() < 1 / 8
    assert len(points[0].unique(dim=0)) == 200
    for shift in -0.375, 0.375:
        assert grid.spread(density, shift)[0].unique(return_counts=True)[1].tolist() == [20, 60, 120]


def test_patches_and_neighbourhoods_hold_the_cells_that_they_should():
    grid, volume, cells = Grid(8, 4), torch.rand(1, 512), torch.tensor([[0, 83, 511]])
    patches = grid.to_patches(volume[:, None])
    assert torch.equal(grid.from_patches(patches), volume)
    assert torch.equal(patches[0, 1], volume.view(8, 8, 8)[:4, :4, 4:].flatten())
    assert torch.equal(patches[0][grid.patches_of(cells)], volume[0, cells])
    around = grid.neighbourhoods(volume, cells, beyond=-1)[0]
    assert torch.equal(around[1], volume.view(8, 8, 8)[0:3, 1:4, 2:5].flatten())
    assert (around[0] == -1).sum() == 27 - 8


@pytest.mark.parametrize("background", [1.0, 0.0])
def test_the_ground_truth_lies_in_the_silhouette_and_the_corners_of_space_do_not(data, background):
    samples = mpc_bench.load(data)
    batch, complete, _, _ = read_batch(samples, samples.interleaved(4), CPU)
    picture = pictures.from_image(torch.where(batch.image == 1, background, batch.image), batch.camera, 32)
    assert (picture.look_up(pictures.through(picture.camera, complete))[:, 0] > 0.1).float().mean() > 0.97
    corners = torch.tensor([[0.95, 0.95, 0], [-0.95, 0.95, 0]]).expand(4, -1, -1)
    assert not picture.look_up(pictures.through(picture.camera, corners))[:, 0].any()


def test_a_depth_picture_tells_empty_space_from_hidden_space():
    wall = torch.cartesian_prod(*2 * [torch.linspace(-0.5, 0.5, 28)], torch.tensor([0.2]))[None]
    _, up, back = torch.eye(3)[:, None]
    picture = pictures.from_depths(wall, back, up)
    places = torch.tensor([[[0, 0, 0.8], [0, 0, 0.2], [0, 0, -0.5], [0.9, 0, -0.5]]])
    covered, ahead = picture.look_up(pictures.through(picture.camera, places))[0]
    assert covered.tolist() == [1, 1, 1, 0]
    assert ahead.tolist() == pytest.approx([1, 0, -1, 1], abs=1e-4)


@pytest.mark.parametrize("image", [True, False])
def test_turning_the_clouds_with_their_camera_turns_the_completion(data, image):
    samples, network = mpc_bench.load(data), network_for(256, image=image)
    batch, _, _, _ = read_batch(samples, samples.interleaved(2), CPU)
    rotation = torch.tensor(turn("xyz", (40, 75, -20))).float()
    camera = torch.cat([batch.camera[..., :3] @ rotation.T, batch.camera[..., 3:]], dim=2)
    with torch.no_grad():
        plain, turned = network(batch), network(Batch(batch.partial @ rotation.T, batch.image, camera))
    assert mpc_bench.chamfer_l1(plain @ rotation.T, turned).max() < 2e-3


@pytest.mark.parametrize(("points", "distinct", "size"), [(32, 1, 16), (333, 100, 50), (4096, 4096, 300)])
def test_any_sizes_give_distinct_points_that_hold_the_input(points, distinct, size):
    given = torch.rand(distinct, 3) - 0.5
    camera = torch.tensor(camera_matrix(size, 3, 40)).float()[None]
    batch = Batch(given[torch.arange(points) % distinct][None], torch.rand(1, 3, size, size), camera)
    with torch.no_grad():
        whole = network_for(points)(batch)[0]
    assert len(whole.unique(dim=0)) == points
    assert (whole[:, None] == given).all(dim=2).sum() == min(distinct, int(np.ceil(0.4 * points)))


@pytest.mark.parametrize("setting", ["image", "keep_input", "own_frame", "mirrors"])
def test_every_ablation_trains(data, setting, no_curves):
    sizes = f"--set network.side=24 --set network.width=16 --set network.{setting}=false"
    assert "1 steps" in run_cli("train --model frustum --preset small --max-steps 1 --data", data, sizes)


class OpsThatMpsLacks(TorchDispatchMode):
    """Records the ops that torch 2.5 lacks on MPS, wholly or for the arguments that frustum gives them."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        name, result = op.overloadpacket.__name__, op(*arguments, **options or {})
        if (
            name in ("grid_sampler_2d", "_adaptive_avg_pool2d", "scatter_reduce", "__lshift__", "__rshift__")
            or (name == "convolution" and arguments[0].ndim == 5 and arguments[6])  # transposed
            or (name in ("scatter_add", "cumsum") and arguments[0].dtype == torch.int64)
            or getattr(result, "dtype", None) == torch.float64
        ):
            self.seen.append(name)
        return result


FOR_SENSORS = {"depth_image": True, "search_width": 8, "keep_input": False, "relative_loss": True, "seed_sets": 2}


def with_depth_images():
    """One sample has a table, and the other is a bare cloud."""
    (inputs, complete), (depth_image, camera) = batch(2, 256), plane_before_a_camera(torch.tensor([0, 0.8, 0.6]))
    depth_images = torch.cat([depth_image, 0 * depth_image])
    return inputs._replace(camera=camera.repeat(2, 1, 1), is_scan=True, depth_image=depth_images), complete


@pytest.mark.parametrize("settings", [{}, {"image": False}, FOR_SENSORS])
def test_what_apples_gpus_lack_goes_by_the_cpu(settings, monkeypatch):
    inputs = with_depth_images() if settings is FOR_SENSORS else batch(2, 256)
    network, record = network_for(256, **settings), OpsThatMpsLacks()
    assert all(tensor.dtype != torch.float64 for tensor in network.buffers())
    with record:
        expected = network.loss(Labelled(*inputs), 0.5)
    assert {"grid_sampler_2d", "convolution", "scatter_add", "cumsum"} < set(record.seen)
    record.seen.clear()

    def unrecorded(*arguments, on_the_cpu=mps._on_the_cpu):
        before = len(record.seen)
        result = on_the_cpu(*arguments)
        del record.seen[before:]
        return result

    monkeypatch.setattr(mps, "_is_mps", lambda tensor: True)
    monkeypatch.setattr(mps, "_on_the_cpu", unrecorded)
    with record:
        terms = network.loss(Labelled(*inputs), 0.5)
        sum(terms.values()).backward()
    assert (record.seen, terms) == ([], expected)
    assert network.network.volume.up.weight.grad.any()


def without_a_camera(points):
    return Frustum(points, **Frustum.presets["small"]["network"], has_camera=False)


def test_without_a_camera_it_reads_the_partial_alone_however_that_is_padded():
    network, given = without_a_camera(1000).eval(), torch.rand(1, 100, 3) - 0.5
    assert not network.uses_image and not network.uses_camera
    zeros = torch.zeros(1, 78, 3)
    with torch.no_grad():
        repeated, padded = (
            network(torch.cat(parts, dim=1)) for parts in ([given, given, given[:, :56]], [zeros, given, zeros])
        )
    assert torch.equal(repeated, padded)
    assert len(padded[0].unique(dim=0)) == 1000
    assert (padded[0, :, None] == given).all(dim=2).sum() == 100
    assert network(zeros).isfinite().all()
    with pytest.raises(UserError, match="needs a camera"):
        Frustum(side=24)(given)


def test_without_a_camera_it_learns_the_half_of_a_box_that_it_is_not_shown():
    complete = torch.tensor(trimesh.sample.sample_surface(trimesh.creation.box(), 512, seed=0)[0]).float()
    complete = complete * (0.4 + 0.5 * torch.rand(4, 1, 3))
    partial = complete[:, complete[0, :, 0] > 0][:, :128]
    network = Frustum(512, side=24, width=16, depth=1, point_width=16, point_depth=1, has_camera=False)
    optimiser = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(25):
        optimiser.zero_grad()
        sum(network.loss(partial, complete=complete).values()).backward()
        optimiser.step()
    assert all(weight.grad.any() for weight in network.parameters())
    assert mpc_bench.chamfer(network(partial), complete).mean() < 0.2 * mpc_bench.chamfer(partial, complete).mean()


def test_for_sensors_its_loss_is_one_graph_that_reaches_every_weight():
    network, labelled = network_for(256, **FOR_SENSORS, distort=False).train(), Labelled(*with_depth_images())
    terms = torch.compile(network.loss, backend="eager", fullgraph=True)(labelled, 0.5)
    torch.testing.assert_close(terms, network.loss(labelled, 0.5))
    sum(terms.values()).backward()
    assert all(weight.grad.any() for weight in network.parameters())


def test_without_a_camera_its_loss_is_one_graph():
    network, (inputs, complete) = without_a_camera(256), batch(2, 256)
    losses = []
    for loss in network.loss, torch.compile(network.loss, backend="eager", fullgraph=True):
        torch.manual_seed(0)
        losses.append(loss(inputs.partial[:, :64], complete=complete))
    torch.testing.assert_close(*losses)


def plane_before_a_camera(normal):
    """The depth image of a plane 0.5 below the origin, with the object in the middle pixels, and its camera."""
    camera = torch.tensor(camera_matrix(80, 6, 36)).float()
    rows, columns = torch.meshgrid(*2 * [torch.arange(80) + 0.5], indexing="ij")
    rays = torch.stack([columns, rows, torch.ones_like(rows)], dim=2) @ camera[:, :3].inverse().T
    depths = ((-0.5 - 6 * normal[2]) / (rays @ normal)).clamp(min=0)
    mask = ((rows - 40).abs() < 10) & ((columns - 40).abs() < 10)
    return torch.stack([torch.where(mask, 6, depths), mask.float()])[None], camera[None]


@pytest.mark.parametrize(("elevation", "roll"), [(12, 0), (35, 20), (70, -10)])
def test_the_table_gives_up_and_a_wall_does_not(elevation, roll):
    normal = torch.tensor(turn("xz", (elevation, roll))[:, 1]).float()
    frames, confidence = table_frames(*plane_before_a_camera(normal), torch.eye(3)[None])
    assert confidence == 1
    assert (frames[0, :, 1] @ normal > np.cos(np.radians(0.5))).all()
    torch.testing.assert_close(frames @ frames.mT, torch.eye(3).expand_as(frames))
    wall = torch.tensor(turn("x", 90 + elevation / 2)[:, 1]).float()
    assert table_frames(*plane_before_a_camera(wall), torch.eye(3)[None])[1] == 0


def test_a_depth_image_tells_free_hidden_and_unmeasured_space():
    depth_image, camera = plane_before_a_camera(torch.tensor([0, 0.0, 1]))
    depth_image[0, 0, :, :15] = 0
    _, up, back = torch.eye(3)[:, None]
    picture = depth_picture(depth_image, camera, torch.zeros(1, 4, 3), back, up)
    places = torch.tensor([[[0, 0, 1], [0, 0, 0], [0, 0, -1], [1, 0, 0.5], [1, 0, -1.5], [-1.7, 0, 0]]])
    mask, ahead, hole = picture.look_up(pictures.through(picture.camera, places))[0]
    assert mask.tolist() == [1, 1, 1, 0, 0, 0]
    assert ahead.tolist() == pytest.approx([0.86, 0, -0.86, 0.86, -0.86, 0], abs=0.01)
    assert hole.tolist() == [0, 0, 0, 0, 0, 1]


def test_the_likely_box_holds_the_probable_cells_and_ignores_a_few_others():
    searched = Box(torch.eye(3)[None], torch.ones(1, 1, 3), torch.full((1, 1, 3), 2.0), torch.ones(1, 1, 3))
    probabilities = torch.zeros(1, 20, 20, 20)
    probabilities[0, 10:20, 5:15, 2:6] = 1 / 400
    probabilities[0, 0, 0, 19] = 0.002
    box = likely_box(searched, probabilities / probabilities.sum())
    assert box.center.flatten().tolist() == pytest.approx([2, 1, -0.2], abs=0.01)
    assert box.half_widths.flatten().tolist() == pytest.approx([1.1, 1.1, 0.44], abs=0.01)


def test_relaxation_spaces_points_evenly_and_more_seed_sets_keep_the_input():
    line = torch.linspace(0, 1, 4000)[None, :, None] * torch.tensor([1.0, 0, 0])
    points = torch.tensor([0.3, 0.4])[None, :, None] * torch.tensor([1.0, 0, 0])
    assert relaxed(points, line)[0, :, 0].tolist() == pytest.approx([0.25, 0.75], abs=0.02)

    given, _ = batch(2, 256)
    with torch.no_grad():
        once, often = (seeded_network(seed_sets=sets)(given) for sets in (1, 3))
    assert torch.equal(once[:, :64], often[:, :64])
    assert not torch.equal(once[:, 64:], often[:, 64:])


def seeded_network(**network):
    torch.manual_seed(0)
    return network_for(256, **network)
