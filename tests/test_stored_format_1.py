"""Files that earlier releases wrote must still open, whole. Never rewrite them: add a folder."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import ROOT, run_cli
from safetensors.torch import load_file

import mpc_bench
from mpc_bench.baselines import pcn
from mpc_bench.loading.presets import SCHEDULES, label_of, resolve_settings
from mpc_bench.records.migrations import label_in_version_1
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run
from mpc_bench.shards.manifest import read_manifest

# Each run's result. The DuInNet was stopped by --max-steps and the user's network by a signal; both normalise.
# None merges its input, since among so few points a last digit would change what farthest-point sampling picks.
RESULTS = {"run": "result.json", "duinnet": "duinnet.json", "cdpnet": "cdpnet.json", "own": "own.json"}
PCN = "train --model pcn --preset small --set network.width=1 --set network.code_width=2 --data dataset --out run"


@pytest.fixture(autouse=True)
def _stored():
    shutil.copytree(ROOT / "tests/stored/format-1", ".", dirs_exist_ok=True)


@pytest.mark.parametrize(("run", "result"), RESULTS.items())
def test_the_dataset_and_run_give_the_stored_result(run, result):
    assert "is whole" in run_cli("verify dataset")
    network = "own.py:Net" if run == "own" else None
    stored, again = Result.read(Path(result)), mpc_bench.evaluate(run, "dataset", network=network, device="cpu")
    assert (again.identity(), again.stopped_at) == (stored.identity(), stored.stopped_at)
    assert again.arrays["cd_l2"] == pytest.approx(stored.arrays["cd_l2"], rel=1e-4)


def test_a_new_setting_or_an_edited_preset_neither_renames_a_run_nor_stops_it(monkeypatch):
    class Later(pcn.PCN):
        @mpc_bench.blocks.checked
        def __init__(self, points: int = 2048, width: int = 128, code_width: int = 1024, dropout: float = 0.0):
            super().__init__(points, width, code_width)

    label = Result.read(Path("result.json")).model.removesuffix(" at step 2")
    monkeypatch.setattr(pcn, "PCN", Later)
    assert "Resuming from step 2" in run_cli(PCN, "--max-steps 3")
    shutil.copytree(ROOT / "tests/stored/format-1/run", "untouched")
    monkeypatch.setitem(SCHEDULES["small"], "steps", 99)
    assert mpc_bench.evaluate("run", "dataset").model == f"{label} at step 3"
    assert mpc_bench.evaluate("untouched", "dataset").model == f"{label} at step 2"


def test_labels_of_version_1_are_worked_out_from_its_presets():
    """Once a preset is edited, pin its old label here in place of today's."""
    for model in "pcn", "duinnet", "cdpnet", "own.py:Net":
        for preset in "paper", "small":
            for task in "supervised", "denoise", "zeroshot":
                settings = resolve_settings({"model": model, "preset": preset, "task": task, "warmup": 0.5})
                assert label_in_version_1(settings) == label_of(settings) == f"{model}-{preset} (warmup=0.5)"


def test_half_done_runs_resume_to_where_the_release_went():
    run_cli(
        "train --model own.py:Net --model-arg width=4 --preset small --data dataset --out own",
        "--set steps=6 --set normalise=partial",
    )
    released = {
        key.replace("network/network.", "network/", 1): value
        for key, value in load_file("own-unbroken.safetensors").items()
    }
    torch.testing.assert_close(load_file("own/resume.safetensors"), released)
    assert mpc_bench.evaluate("own", "dataset", network="own.py:Net").stopped_at is None

    settings = read_run(Path("duinnet")).settings.model_dump(exclude={"epochs", "minutes"})
    assert read_run(mpc_bench.train(data="dataset", out="duinnet", **settings)).steps == 4


def test_a_stored_run_can_be_fine_tuned():
    child = read_run(mpc_bench.train(data="dataset", init="duinnet", out="child", steps=1))
    assert (child.settings.normalise, child.ancestors[0].train_ids) == ("partial", child.train_ids)


def test_predictions_entries_and_exports():
    run_cli("evaluate --predictions duinnet.h5 --data dataset --out again.json")
    stored, again = Result.read(Path("duinnet.json")), Result.read(Path("again.json"))
    assert (again.model, again.stopped_at, again.mean) == (stored.model, 2, stored.mean)
    assert "1 valid, of which 1 verified" in run_cli("leaderboard check")
    (entry,) = Path("leaderboard/entries").rglob("*.json")
    run_cli("leaderboard verify", entry, "--file duinnet/weights.safetensors --data dataset")
    run_cli("report", *RESULTS.values())
    run_cli("import export.zip --out back")
    assert read_manifest(Path("back")).fingerprint == stored.fingerprint
