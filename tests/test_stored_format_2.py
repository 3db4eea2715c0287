"""Files that release 0.2.0 wrote must still open, whole. Never rewrite them: add a folder."""

import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from helpers import ROOT, run_cli
from safetensors.torch import load_file

import mpc_bench
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run

pytestmark = pytest.mark.usefixtures("no_curves")
# `pcn` and `module` were stopped by max_steps, and `own` by a signal. `child` is fine-tuned from `pcn`.
RUNS = "cdpnet", "frustum", "grnet", "vipc", "vrcnet", "pcn", "child", "own", "module"
BENCHMARK = (
    "benchmark --models mirror,own.py:Net --tasks zeroshot --preset small --set steps=2 --set batch_size=4 "
    "--set precision=float32 --data dataset --out benchmark"
)


@pytest.fixture(autouse=True)
def _stored():
    shutil.copytree(ROOT / "tests/stored/format-2", ".", dirs_exist_ok=True)


def resume(run, model=None):
    settings = read_run(Path(run)).settings.model_dump(exclude_none=True)
    model = model or settings["model"]
    del settings["model"]
    return read_run(mpc_bench.train(model, "dataset", out=run, **settings))


@pytest.mark.parametrize("run", RUNS)
def test_the_dataset_and_run_give_the_stored_result(run):
    assert "is whole" in run_cli("verify dataset")
    network = "own.py:Net" if run in ("own", "module") else None
    stored, again = Result.read(Path(f"{run}.json")), mpc_bench.evaluate(run, "dataset", network=network)
    assert (again.identity(), again.stopped_at) == (stored.identity(), stored.stopped_at)
    assert again.arrays["cd_l2"] == pytest.approx(stored.arrays["cd_l2"], rel=1e-3)


def test_half_done_runs_resume_to_where_the_release_went(monkeypatch):
    assert (resume("own").steps, resume("pcn").steps) == (6, 4)
    torch.testing.assert_close(load_file("own/resume.safetensors"), load_file("own-unbroken.safetensors"))
    ours, theirs = load_file("pcn/weights.safetensors"), load_file("pcn-unbroken.safetensors")
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3)  # a step of Adam on a gradient near 0 is noise

    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "own", raising=False)
    assert resume("module", __import__("own").Net()).steps == 4


def test_a_network_that_holds_a_run_and_has_points_of_its_own_scores_and_resumes():
    """Its `points` is not the dataset's, and the names of the held run's weights were those of 0.2.0's wrappers."""
    stored = Result.read(Path("holder.json"))
    again = mpc_bench.evaluate("holder", "dataset", network="holder.py:Holder")
    assert again.arrays["cd_l2"] == pytest.approx(stored.arrays["cd_l2"], rel=1e-3)
    assert resume("holder").steps == 4
    unbroken, again = (
        Result.read(Path("holder-unbroken.json")),
        mpc_bench.evaluate("holder", "dataset", network="holder.py:Holder"),
    )
    assert again.mean.cd_l2 == pytest.approx(unbroken.mean.cd_l2, rel=1e-3)
    assert read_run(mpc_bench.train("holder.py:Holder", "dataset", init="holder", out="next", steps=1)).steps == 1


def test_a_benchmark_goes_on_without_training_again_and_takes_a_new_seed():
    weights = {path: path.read_bytes() for path in Path("benchmark").rglob("*.safetensors")}
    before = Result.read(Path("benchmark/results/own.py-net-zeroshot-seed1.json"))
    before.save("before.json")
    assert "over 3 seeds" in run_cli(BENCHMARK, "--seeds 0,1,2")
    assert all(path.read_bytes() == content for path, content in weights.items())
    after = Result.read(Path("benchmark/results/own.py-net-zeroshot-seed1.json"))
    assert after.mean.cd_l2 == pytest.approx(before.mean.cd_l2, rel=1e-5)
    assert "over 2 seeds" in run_cli("compare before.json benchmark/results/own.py-net-zeroshot-seed2.json")


def test_a_new_seed_in_an_old_benchmark_keeps_its_networks_own_points():
    shutil.copytree("holder", "b/runs/holder.py-holder-zeroshot-seed0")
    options = {"preset": "small", "batch_size": 4, "precision": "float32", "steps": 4, "ema": 0.9}
    old, new = mpc_bench.benchmark("holder.py:Holder", "dataset", "zeroshot", seeds=(0, 1), out="b", **options)
    assert old.parameters == new.parameters


def test_inputs_predictions_and_entries():
    run_cli("predict --inputs-only --task zeroshot --data dataset --out again.h5")
    with h5py.File("inputs.h5") as stored, h5py.File("again.h5") as again:
        np.testing.assert_equal({name: again[name][:] for name in stored}, {name: stored[name][:] for name in stored})
    run_cli("evaluate --predictions pcn.h5 --data dataset --out again.json")
    stored, again = Result.read(Path("pcn.json")), Result.read(Path("again.json"))
    assert (again.model, again.stopped_at, again.mean) == (stored.model, 2, stored.mean)
    assert "1 valid, of which 1 verified" in run_cli("leaderboard check")
    (entry,) = Path("leaderboard/entries").rglob("*.json")
    run_cli("leaderboard verify", entry, "--file pcn/weights.safetensors --data dataset")
    run_cli("report control.json", *(f"{run}.json" for run in RUNS))
