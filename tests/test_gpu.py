"""What only a CUDA device does. Tests of what any device does take the `device` fixture."""

import numpy as np
import pytest
import torch
from helpers import own_module, own_network, train

import mpc_bench
from mpc_bench.baselines import NETWORKS
from mpc_bench.datasets.batches import read_batch
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.ops import cuda
from mpc_bench.runtime.world import World
from mpc_bench.training.trainer import Trainer

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("no_curves")]


def trainer_of(data, model, **settings):
    chosen = resolve_settings({"model": model, "preset": "small", "batch_size": 8}, settings)
    return Trainer(chosen, open_dataset(data), World(torch.device("cuda", 0)))


def batch_of(trainer, number):
    return read_batch(trainer.samples, trainer.samples.interleaved()[number : number + 8], trainer.world.device)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        *(pytest.param(model, {"precision": "float32", "accumulate": 2}, id=model) for model in NETWORKS),
        pytest.param("duinnet", {"precision": "bfloat16", "compile": True}, id="compiled in bfloat16"),
    ],
)
def test_a_step_in_a_cuda_graph_is_an_ordinary_one_and_never_waits(data, model, settings, monkeypatch):
    graphed, plain = trainer_of(data, model, **settings), trainer_of(data, model, **settings)
    for trainer, has_room in (graphed, True), (plain, False):
        monkeypatch.setattr("mpc_bench.training.cuda_graph.has_room", lambda device, room=has_room: room)
        trainer.step(batch_of(trainer, 0), 0, 0.0)
        trainer.step(batch_of(trainer, 1), 1, 0.0)
        trainer.validate()
    # Both get the same new weights, far from those of the recording, so a graph that kept the old ones would show.
    graphed.network.load_state_dict(trainer_of(data, model, seed=1).network.state_dict())
    plain.network.load_state_dict(graphed.network.state_dict())
    labelled = batch_of(plain, 9)
    torch.cuda.set_sync_debug_mode("error")
    try:
        ours, theirs = graphed.step(labelled, 2, 0.9), plain.step(labelled, 2, 0.9)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (bool(graphed.graph.recorded), plain.graph, cuda.failures) == (True, None, {})
    assert graphed.is_compiled == ("compile" in settings)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-6)
    ours, theirs = (
        torch.cat([weight.grad.flatten() for weight in trainer.network.parameters() if weight.requires_grad])
        for trainer in (graphed, plain)
    )
    assert (ours - theirs).norm() < 0.02 * theirs.norm()
    torch.testing.assert_close(*(dict(each.network.named_buffers()) for each in (graphed, plain)), rtol=1e-3, atol=1e-4)


def test_training_goes_on_where_a_step_cannot_be_recorded(data, monkeypatch, capsys):
    """AtlasNet draws random numbers, which a failed recording leaves the generator unable to do."""
    trainer = trainer_of(data, "atlasnet")
    loss = trainer.model.loss

    def waiting_loss(*arguments):
        return {name: term + 0 * term.item() for name, term in loss(*arguments).items()}

    monkeypatch.setattr(trainer.model, "loss", waiting_loss)
    terms = [trainer.step(batch_of(trainer, number), number, 0.0) for number in range(4)]
    assert capsys.readouterr().err.count("without a CUDA graph") == 1
    assert all(term.isfinite() for term in terms[-1].values())
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


@pytest.mark.parametrize("asked", [False, True])
def test_a_users_network_gets_the_cuda_graph_only_when_asked(data, asked):
    settings = resolve_settings(
        {"model": own_network(), "preset": "small", "batch_size": 8, "cuda_graph": asked or "auto"}
    )
    trainer = Trainer(settings, open_dataset(data), World(torch.device("cuda", 0)), settings.model)
    for number in range(3):
        trainer.step(batch_of(trainer, number), number, 0.0)
    assert bool(trainer.graph and trainer.graph.recorded) == asked


@pytest.mark.parametrize("model", [*NETWORKS, "own"])
def test_a_run_from_the_gpu_resumes_and_scores_alike_on_the_cpu(data, model):
    network = own_network() if model == "own" else None
    settings = {"device": "cuda", "steps": 40, "validate_every": 20, "workers": 1, "ema": 0.9, "augment": "flip"}
    train(network or model, data, max_steps=20, **settings)
    run = train(network or model, data, **settings)
    first, again, on_cpu = (
        mpc_bench.evaluate(run, data, network=network, device=device, limit=12).mean
        for device in ("cuda", "cuda", "cpu")
    )
    assert first == again
    assert first.cd_l2 == pytest.approx(on_cpu.cd_l2, rel=0.01)


def test_a_function_runs_where_its_module_is(data):
    network = own_module()
    scores = []
    for device in "cpu", "cuda":
        network.to(device)
        scores.append(mpc_bench.evaluate(lambda partial, image: network(partial, image), data).mean.cd_l2)
    assert scores[0] == pytest.approx(scores[1], rel=1e-5)


def test_a_scan_is_completed_as_on_the_cpu(data):
    points = mpc_bench.load(data, "supervised", "test")[0]["partial"].numpy()
    ours, theirs = (mpc_bench.complete(points, device=device) for device in ("cuda", "cpu"))
    assert np.isfinite(ours).all()
    assert mpc_bench.chamfer(ours, theirs) < 1e-4
