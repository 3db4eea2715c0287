"""The networks whose released weights we import: other sizes than the input's, and what follows their authors' code."""

import inspect

import pytest
import torch
from helpers import batch
from torch.nn import functional

from mpc_bench import blocks, ops
from mpc_bench.baselines import network_class
from mpc_bench.baselines.egiinet import instance_norm
from mpc_bench.baselines.grnet import CubicFeatureSampling, Gridding, GriddingReverse

SEVEN = "pointr", "adapointr", "snowflakenet", "seedformer", "grnet", "xmfnet", "egiinet"


def called(function, **offered):
    return function(**{name: offered[name] for name in offered.keys() & inspect.signature(function).parameters})


def network(model, points, partial_points, preset="small", **settings):
    torch.manual_seed(0)
    kind = network_class(model)
    settings = kind.presets.get(preset, {}).get("network", {}) | settings
    return called(kind, points=points, partial_points=partial_points, **settings)


def inputs_of(partial_points, points):
    inputs, complete = batch(2, 4 * max(partial_points, points))
    return {"partial": complete[:, :partial_points], "image": inputs.image, "complete": complete[:, -points:]}


@pytest.mark.parametrize(("partial_points", "points"), [(2048, 16384), (70, 2500), (300, 401), (500, 77)])
@pytest.mark.parametrize("model", SEVEN)
def test_the_input_and_the_output_have_their_own_sizes(model, partial_points, points):
    net, inputs = network(model, points, partial_points), inputs_of(partial_points, points)
    with torch.no_grad():
        terms = called(net.loss, **inputs) if hasattr(net, "loss") else {}
        output = called(net.forward, **inputs)
    assert all(term.isfinite() for term in terms.values())
    assert output.shape == (2, points, 3)
    assert len(output[0].unique(dim=0)) > 0.9 * points


@pytest.mark.parametrize(
    ("points", "queries", "factors", "squared"), [(8192, 96, [1, 4, 4], True), (16384, 224, [1, 4, 8], False)]
)
def test_the_sizes_for_shapenet55_and_pcn_are_those_of_the_authors_configs(points, queries, factors, squared):
    with torch.device("meta"):
        pointr, ada, snowflake, seed, grnet = (network(model, points, 2048, "paper") for model in SEVEN[:5])
    assert (pointr.queries, len(pointr.fold.grid), pointr.is_subsampled) == (queries, 64, False)
    assert (ada.queries, ada.to_offsets[-1].out_features) == (512, 3 * points // 512)
    assert [stage.factor for stage in snowflake.stages] == factors
    assert [stage.split.weigh[-1].out_features // 64 for stage in seed.stages] == factors
    assert (snowflake.parent_count, seed.parent_count) == (512, 512)
    assert (snowflake.squared_loss, seed.squared_loss) == (squared, False)
    assert (grnet.gridding_reverse.points, grnet.to_offsets[-1].out_features) == (points // 8, 24)


@pytest.mark.parametrize("model", ["pointr", "adapointr", "snowflakenet", "seedformer"])
def test_no_loss_samples_more_points_as_the_ground_truth_grows(model, monkeypatch):
    """That would cost the square of its size."""
    counts, fps = [], ops.fps
    monkeypatch.setattr(ops, "fps", lambda points, count: counts.append(count) or fps(points, count))
    with torch.no_grad():
        called(network(model, 10_000, 256).loss, **inputs_of(256, 10_000))
    assert max(counts) <= 2048


@pytest.mark.parametrize("model", sorted(set(SEVEN) - {"grnet"}))
def test_the_authors_sampling_reaches_every_layer(model, monkeypatch):
    net = network(model, 600, 500, sampling="pointnet2_ops")
    monkeypatch.setattr(ops, "fps", None)  # `authors_fps` has its own name for it
    with torch.no_grad():
        assert called(net.eval().forward, **inputs_of(500, 600)).shape == (2, 600, 3)


@pytest.mark.parametrize(
    ("model", "deviations"),
    [
        ("pointr", {"translator.decoder.0.mixer.merge": 0.02, "translator.to_code.3": (2 / (128 + 128)) ** 0.5}),
        ("adapointr", {"scorer.2": 0.02, "translator.to_code.2": 0.02, "to_offsets.0": (3 * 128) ** -0.5}),
        ("grnet", {"unet.middle.0": 0.01, "unet.down.1.0": (2 / (4 * 4**3)) ** 0.5}),
        ("xmfnet", {"decoder.generator.map.2": (3 * 64) ** -0.5, "decoder.generator.weigh.2": 0.02}),
        ("egiinet", {"fusion.attention.key": (2 / (64 + 3 * 64)) ** 0.5}),
    ],
)
def test_the_authors_first_weights(model, deviations):
    net = network(model, 256, 256, first_weights="authors")
    found = {name: float(net.get_submodule(name).weight.detach().std()) for name in deviations}
    assert found == pytest.approx(deviations, rel=0.06)


def test_grnets_grid_has_a_vertex_at_the_origin_and_leaves_out_padding():
    partial = torch.tensor([[[0.25, 0.0, -0.375], [0, 0, 0], [0, 0, 0]]])
    grid = Gridding(8)(partial)[0]
    assert grid[0, 5, 4, 2:4].tolist() == [0.5, 0.5]
    assert grid.sum() == 1
    drawn = GriddingReverse(40)(grid, partial, torch.rand(1, 7**3 + 3))[0]  # of 12 cubes and a point, so it repeats
    assert sorted(set(map(tuple, drawn.tolist()))) == [(0.25, 0, -0.5), (0.25, 0, -0.375), (0.25, 0, -0.25)]


def test_grnet_reads_zeros_beyond_its_grid():
    volume = torch.randn(1, 5, 4, 4, 4)
    ours = CubicFeatureSampling()(volume, torch.tensor([[[-0.7, 0.0, 0.6], [9, 0, 0]]]))  # vertices from -1 to 0.5
    torch.testing.assert_close(ours[0, 0], functional.pad(volume[0, :, 0:2, 2:4, 3:], (0, 1)).movedim(0, 3).flatten())
    assert not ours[0, 1].any()


def test_seedformers_interpolation_has_the_gradient_of_its_distances():
    points, seeds, features = (torch.randn(1, *shape).double() for shape in ((4, 3), (6, 3), (6, 2)))

    def mixed(points, seeds):
        return blocks.interpolated(points, seeds, features, power=2, detach=False).sum()

    step = 1e-7 * torch.randn_like(seeds.requires_grad_())
    change = (torch.autograd.grad(mixed(points, seeds), seeds)[0] * step).sum()
    torch.testing.assert_close(change, mixed(points, seeds + step) - mixed(points, seeds), atol=0, rtol=1e-4)
    assert torch.autograd.grad(mixed(seeds, seeds), seeds)[0].isfinite().all()  # a parent may be a seed


def test_egiinets_norm_keeps_its_digits_where_most_edges_are_alike():
    edges = 0.1 * torch.randn(1, 256, 32, 8) * (torch.rand(1, 256, 1, 1) < 0.3) + torch.randn(8)
    exact = functional.instance_norm(edges.double().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    torch.testing.assert_close(instance_norm(edges).double(), exact, atol=1e-4, rtol=0)
