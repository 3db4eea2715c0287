"""A run from before a network's defaults changed keeps its settings. A new run gets the new ones."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import ROOT, run_cli

import mpc_bench
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.records.migrations import NETWORKS_BEFORE_MENDS, RECIPES_BEFORE_MENDS, like_the_stored
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run
from mpc_bench.training.optimisers import learning_rate, make_optimiser
from mpc_bench.workflows.train import config_settings

pytestmark = pytest.mark.usefixtures("no_curves")
# As release 0.2.0 was given them for the stored run.
OPTIONS = (
    "--preset small --data dataset --set batch_size=4 --set steps=2 --set precision=float32 --set network.width=2 "
    "--set network.code_width=16 --set network.latent_width=4"
)


@pytest.fixture
def old_run():
    for name in "dataset", "vrcnet":
        shutil.copytree(ROOT / "tests/stored/format-2" / name, name)
    for name in "vrcnet.json", "vrcnet.samples.npz":
        shutil.copy(ROOT / "tests/stored/format-2" / name, name)
    return Path("vrcnet")


def has_the_fix(run):
    return read_run(Path(run)).settings.network["rectify_feature"]


@pytest.mark.parametrize("model", NETWORKS_BEFORE_MENDS)
def test_a_new_run_records_each_listed_setting(model):
    """Or it would be read as one from before the fix."""
    assert resolve_settings({"model": model}).network.keys() >= NETWORKS_BEFORE_MENDS[model].keys()


@pytest.mark.parametrize("model", RECIPES_BEFORE_MENDS)
def test_a_run_of_an_old_recipe_keeps_its_values(model):
    given = config_settings(f"{model}/recipe")
    today, then = resolve_settings(given), resolve_settings(given, RECIPES_BEFORE_MENDS[model])
    assert today != then
    assert like_the_stored(today, then, given) == then
    assert like_the_stored(today, today, given) == today


def test_the_old_command_keeps_the_old_run_unless_it_asks_for_the_fix(old_run):
    weights = (old_run / "weights.safetensors").read_bytes()
    run_cli("train --model vrcnet --task zeroshot --out vrcnet", OPTIONS)
    refusal = run_cli(
        "train --model vrcnet --task zeroshot --out vrcnet --set network.rectify_feature=true", OPTIONS, fails=True
    )
    assert "network.rectify_feature was False, now True" in refusal
    assert (old_run / "weights.safetensors").read_bytes() == weights

    child = mpc_bench.train(data="dataset", init=old_run, steps=1, batch_size=4)
    assert not has_the_fix(child)
    assert "rectify" not in child.name  # so that a child from before the fix is found in its folder


def test_a_new_run_is_no_seed_of_an_old_one(old_run):
    run_cli("train --model vrcnet --task zeroshot --seed 1 --out new", OPTIONS)
    assert has_the_fix("new")
    run_cli("evaluate --model new --data dataset --out new.json")
    assert "rectify_feature" in run_cli("report vrcnet.json new.json", fails=True)


def test_a_benchmark_takes_up_an_old_run_and_adds_seeds_like_it(old_run):
    run = shutil.copytree(old_run, Path("b/runs/vrcnet-zeroshot-seed0"))
    command = "benchmark --models vrcnet --tasks zeroshot --seeds 0,1 --out b"
    assert "over 2 seeds" in run_cli(command, OPTIONS)
    assert (run / "weights.safetensors").read_bytes() == (old_run / "weights.safetensors").read_bytes()
    assert not has_the_fix("b/runs/vrcnet-zeroshot-seed1")
    scores = [Result.read(Path(path)).mean.cd_l2 for path in ("vrcnet.json", "b/results/vrcnet-zeroshot-seed0.json")]
    assert scores[1] == pytest.approx(scores[0], rel=1e-3)


def test_the_exponential_schedule_is_torchs_and_holds_within_an_epoch():
    recipe = {"model": "pcn", "epochs": 42, "learning_rate": 1.0, "schedule": "exponential", "decay": 0.9**2}
    settings = resolve_settings(recipe)
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.9 ** (1 / 21))
    for epoch in range(42):
        rates = [learning_rate(settings, (epoch + share) / 42) for share in (0, 0.9)]
        assert rates == pytest.approx(schedule.get_last_lr() * 2)
        optimiser.step()
        schedule.step()


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "muon"])
def test_a_gradient_as_small_as_adams_eps_makes_half_a_step(optimizer):
    layer = torch.nn.LayerNorm(1)
    settings = resolve_settings({"model": "pcn", "optimizer": optimizer, "adam_eps": 1e-5})
    optimiser = make_optimiser(layer, settings, torch.device("cpu"))
    optimiser.param_groups[0]["lr"] = 0.1
    (1e-5 * (layer.weight + layer.bias)).sum().backward()
    optimiser.step()
    assert layer.bias.item() == pytest.approx(-0.05, rel=1e-4)
