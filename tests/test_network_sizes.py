"""Every built-in network, where its input, its output and the ground truth each have their own number of points."""

import pytest
import torch
from helpers import batch

from mpc_bench import blocks, ops
from mpc_bench.baselines import MSN, NETWORKS, CDPNet, ViPC
from mpc_bench.datasets.batches import Labelled
from mpc_bench.loading.networks import make_model
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.records.datasets import SampleFormat


def sized(model, partial_points, points, preset="small"):
    settings = resolve_settings({"model": model, "task": "zeroshot", "preset": preset})
    return make_model(settings, SampleFormat(partial_points, points), device=torch.empty(0).device)


def labelled(partial_points, true_points, device="cpu"):
    inputs, complete = batch(2, 4 * max(partial_points, true_points), device)
    return Labelled(inputs._replace(partial=inputs.partial[:, :partial_points]), complete[:, :true_points])


@pytest.mark.parametrize(
    ("partial_points", "points", "true_points"),
    [(130, 1001, 700), (400, 150, 333), pytest.param(2048, 8192, 16384, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("model", NETWORKS)
def test_any_counts_train_every_part_and_give_distinct_points(model, partial_points, points, true_points):
    network, samples = sized(model, partial_points, points), labelled(partial_points, true_points)
    sum(network.loss(samples, 0.5).values()).backward()
    untrained = {
        name.partition(".")[0]
        for name, weight in network.network.named_parameters()
        if weight.grad is None or not weight.grad.isfinite().all()
    }
    assert untrained == ({"scorer"} if model == "adapointr" else set())
    with torch.no_grad():
        output = network(samples.batch)  # untrained, the norms' running statistics would flatten it
    assert output.shape == (2, points, 3)
    assert len(output[0].unique(dim=0)) > 0.9 * points


@pytest.mark.parametrize("preset", ["small", "paper"])
@pytest.mark.parametrize("model", NETWORKS)
def test_both_presets_make_pcns_points_without_asking_for_a_value(model, preset):
    """On meta tensors, which have shapes and cost nothing."""
    with torch.device("meta"):
        network = sized(model, 2048, 16384, preset)
    samples = labelled(2048, 16384, "meta")
    assert all(term.shape == () for term in network.loss(samples, 0.5).values())
    assert network.eval()(samples.batch).shape == (2, 16384, 3)


@pytest.mark.parametrize("model", ["msn", "cdpnet", "vipc"])
def test_a_dense_outputs_auctions_are_no_larger_than_the_benchmarks(model, monkeypatch):
    sizes, match = [], ops.registered.match
    monkeypatch.setattr(ops.registered, "match", lambda a, *more: sizes.append(a.shape[1]) or match(a, *more))
    with torch.device("meta"):
        network = sized(model, 2048, 16383)
    network.loss(labelled(2048, 16384, "meta"), 0.5)
    assert max(sizes) == 2048
    assert sum(sizes) >= 16383


@pytest.mark.parametrize("true_points", [400, 3000])
def test_emd_in_parts_finds_how_far_a_square_has_moved(true_points):
    flat = torch.tensor([1.0, 1, 0])
    moved, complete = torch.rand(2, 1001, 3) * flat + 0.3 * (1 - flat), torch.rand(2, true_points, 3) * flat
    with torch.device("meta"):
        msn, cdpnet, vipc = MSN(1001, part_points=300), CDPNet(1001), ViPC(1001)
    found = [
        msn.emd(moved, blocks.exactly(complete, 1001)),
        cdpnet.emd(moved, complete, parts=4),
        (moved - vipc.emd_matches(moved, complete, parts=4)).norm(dim=2).mean(),
    ]
    assert found == pytest.approx(3 * [0.31], abs=0.015)
