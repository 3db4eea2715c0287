"""Each setting of the recipe, against a loop written with torch's own parts."""

import copy
import math
from pathlib import Path

import pytest
import torch
from helpers import ROOT, assert_same_tensors, own_module, own_network, run_cli, train
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mpc_bench
from mpc_bench.datasets.batches import read_batch
from mpc_bench.errors import Stopped
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.records.runs import read_run
from mpc_bench.records.tensor_files import read_curves
from mpc_bench.runtime.world import World
from mpc_bench.training.budget import Budget, plan_steps
from mpc_bench.training.muon import Muon, orthogonalised

pytestmark = pytest.mark.usefixtures("no_curves")
CPU = torch.device("cpu")
EVERYTHING = {
    "optimizer": "adamw",
    "weight_decay": 0.1,
    "schedule": "cosine",
    "clip": 0.01,
    "ema": 0.3,
    "augment": True,
}


@pytest.mark.parametrize(
    ("name", "optimiser"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW), ("adagrad", torch.optim.Adagrad)]
)
def test_the_recipe_is_what_torch_would_do(data, name, optimiser):
    ours, theirs = own_module(), own_module()
    theirs.load_state_dict(ours.state_dict())
    train(
        ours,
        data,
        **EVERYTHING | {"optimizer": name, "augment": False, "warmup": 0, "steps": 6, "precision": "float32"},
    )

    stepper = optimiser(theirs.parameters(), lr=2e-3, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(stepper, 6)
    average = {key: value.clone() for key, value in theirs.state_dict().items()}
    samples = mpc_bench.load(data, split="train")
    plan = plan_steps(samples, Budget(read_run(Path("run")).settings, len(samples)), 0, World(CPU))
    for step in range(6):
        batch, complete, _, _ = read_batch(samples, next(plan), CPU)
        stepper.zero_grad()
        mpc_bench.chamfer_l1(theirs(batch.partial, batch.image), complete).mean().backward()
        assert torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.01) > 0.01
        stepper.step()
        schedule.step()
        decay = min(0.3, (1 + step) / (10 + step))
        for key, value in theirs.state_dict().items():
            average[key] = decay * average[key] + (1 - decay) * value if value.is_floating_point() else value

    latest = {key.removeprefix("network/"): value for key, value in load_file("run/resume.safetensors").items()}
    for key in "first.weight", "norm.running_var", "last.weight", "last.bias":
        torch.testing.assert_close(latest[key], theirs.state_dict()[key])
        torch.testing.assert_close(load_file("run/weights.safetensors")[key], average[key])
    assert not torch.allclose(average["last.bias"], latest["last.bias"], atol=1e-6)


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("steps", [0.1, 0.55, 1, 1, 1, 1, 0.5, 0.5]),
        ("cosine", [0.1, 0.55, *((1 + math.cos(n * math.pi / 6)) / 2 for n in range(6))]),
    ],
)
def test_warm_up_and_schedule_reach_the_optimiser_and_the_callback(data, schedule, shares):
    logged = []
    settings = {
        "steps": 8,
        "warmup": 0.25,
        "learning_rate": 0.01,
        "decay": 0.5,
        "decay_at": [0.75],
        "validate_every": 3,
    }
    train(
        own_module(),
        data,
        schedule=schedule,
        checkpoint_minutes=0,
        callback=lambda *call: logged.append(call),
        **settings,
    )
    rates = [values["learning_rate"] for _, values in logged if "learning_rate" in values]
    assert rates == pytest.approx([0.01 * share for share in shares])
    assert [step for step, values in logged if "val/cd_l2" in values] == [3, 6, 8]
    board = EventAccumulator("run/tensorboard", {"images": 0}).Reload()
    (tag,) = board.Tags()["images"]
    assert [(image.step, image.width) for image in board.Images(tag)] == [(3, 768), (6, 768), (8, 768)]


def test_the_whole_recipe_survives_a_resume_exactly(data):
    def stop(step, values):
        if step == 6:
            raise Stopped

    settings = EVERYTHING | {"steps": 14, "validate_every": 4, "checkpoint_minutes": 0}
    train(own_network(), data, "alone", **settings)
    with pytest.raises(Stopped):
        train(own_network(), data, "stopped", callback=stop, **settings)
    train(own_network(), data, "stopped", **settings)
    for name in "weights.safetensors", "resume.safetensors":
        assert_same_tensors(f"stopped/{name}", f"alone/{name}")
    assert read_curves(Path("stopped"))["val/cd_l2"] == read_curves(Path("alone"))["val/cd_l2"]
    train(own_network(), data, "plain", **settings | {"augment": False})
    assert read_curves(Path("plain"))["loss/total"] != read_curves(Path("alone"))["loss/total"]


@pytest.mark.parametrize(("precision", "dtype"), [("bfloat16", torch.bfloat16), ("float32", torch.float32)])
def test_precision_reaches_training_and_never_validation(data, precision, dtype):
    network, seen = own_module(), set()
    network.last.register_forward_hook(lambda layer, _, output: seen.add((layer.training, len(output), output.dtype)))
    train(network, data, precision=precision)
    assert {kind for training, size, kind in seen if training and size == 4} == {dtype}
    assert {kind for training, _, kind in seen if not training} == {torch.float32}


def test_settings_nest_and_can_be_switched_off(data):
    own_network(
        "\n    def __init__(self, encoder):\n        super().__init__()\n        self.layer = torch.nn.Linear(3, 3)\n"
        "    def forward(self, partial, image): return self.layer(partial)\n"
    )
    Path("c.toml").write_text("ema = 0.9\naugment = 'flip'\n[network.encoder]\ndepth = 1\nwidth = 2\n")
    options = "--set network.encoder.depth=3 --set ema=0 --set augment=roll,flip --set steps=1 --set name=1.10"
    run_cli("train --model net.py:Net --preset small --config c.toml --out run", options, "--data", data)
    settings = read_run(Path("run")).settings
    assert settings.network == {"encoder": {"depth": 3, "width": 2}}
    assert (settings.ema, settings.augment, settings.name) == (None, ("flip", "roll"), "1.10")
    assert resolve_settings({"name": 2024}).name == "2024"


def test_the_example_trains_from_its_config(data):
    Path("examples").symlink_to(ROOT / "examples")
    run_cli("train --config examples/projecting.toml --set steps=80 --set network.width=16 --out run --data", data)
    settings = read_run(Path("run")).settings
    assert (settings.optimizer, settings.schedule, settings.ema) == ("adamw", "cosine", 0.99)
    score = mpc_bench.evaluate("run", data, network="examples/projecting.py:Projecting").mean.cd_l2
    assert score < mpc_bench.evaluate("mirror", data).mean.cd_l2


@pytest.mark.parametrize("shape", [(2, 20, 70), (1, 48, 16)])
def test_muon_keeps_singular_vectors_and_evens_out_the_values(shape):
    matrices = torch.randn(shape) * torch.logspace(0, -1, shape[2])
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalised(matrices) @ right.mT
    diagonal = values.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(values, diagonal.diag_embed(), atol=1e-3, rtol=0)
    assert 0.65 < diagonal.min() < diagonal.max() < 1.25


def test_muon_gives_all_but_matrices_to_adam():
    ours = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Linear(16, 16))
    theirs, start = copy.deepcopy(ours), ours[1].weight.detach().clone()
    muon, adam = (
        Muon(ours, [{"params": ours.parameters()}], 0, torch.float32),
        torch.optim.Adam(theirs.parameters(), 0.01, (0.9, 0.99)),
    )
    muon.param_groups[0]["lr"] = 0.01
    for _ in range(2):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            one.grad = other.grad = 3 * torch.eye(16) if one.shape == (16, 16) else torch.randn_like(one)
        muon.step()
        adam.step()
    for name in "0.weight", "0.bias", "1.bias":
        torch.testing.assert_close(ours.get_parameter(name), theirs.get_parameter(name))
    torch.testing.assert_close(start - ours[1].weight, 2 * 0.05 * torch.eye(16), rtol=0.35, atol=1e-6)
