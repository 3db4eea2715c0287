import json
import re
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    SMALL_OPTIONS,
    TINY_NETWORK,
    finish,
    free_port,
    own_network,
    run_cli,
    start,
    tiny,
    train,
    wait_until,
)
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mpc_bench
from mpc_bench.baselines import NETWORKS
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run
from mpc_bench.records.tensor_files import read_curves, read_notes
from mpc_bench.shards.reader import Store
from mpc_bench.training.budget import Budget
from mpc_bench.training.trainer import Trainer

OWN = Path(f"{ROOT}/examples/tiny_network.py:TinyNetwork")
OWN_OPTIONS = "--model", OWN, "--model-arg points=256 --model-arg width=16 --preset small --device cpu"


def weights(folder):
    return load_file(Path(folder, "weights.safetensors"))


def torchrun(*parts, program="mpc_bench"):
    launcher = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()} -m {program}"
    return finish(start(launcher, *parts, module="torch.distributed.run", env={"GLOO_SOCKET_IFNAME": "lo"}))


def test_a_run_holds_what_it_should(run, data):
    record, lists = read_run(run), Store(data).manifest.tasks["zeroshot"]
    assert (list(record.train_ids), list(record.val_ids), record.steps) == (lists.train, lists.val, 4)
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert {"loss/total", "loss/merged", "val/cd_l2"} <= set(
        EventAccumulator(str(run / "tensorboard")).Reload().Tags()["scalars"]
    )


def test_training_reads_no_test_object_and_keeps_the_best_weights(data, monkeypatch):
    read, complete = set(), Store.complete
    monkeypatch.setattr(Store, "complete", lambda store, object_id: read.add(object_id) or complete(store, object_id))
    run_cli("train --task zeroshot --out run --set epochs=30 --set learning_rate=0.01 --data", data, *OWN_OPTIONS)
    assert read == set(Store(data).manifest.tasks["zeroshot"].ids("trainval"))
    curve = read_curves(Path("run"))["val/cd_l2"]
    step, best = min(curve, key=lambda point: point[1])
    assert len(curve) == 30
    assert best < 0.8 * curve[0][1]
    assert read_notes(Path("run/weights.safetensors"))["step"] == step
    assert "--network" in run_cli("evaluate --model run --data", data, fails=True)
    run_cli("evaluate --model run --split val --out val.json --data", data, "--network", OWN)
    assert Result.read(Path("val.json")).mean.cd_l2 == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize(("model", "stop"), [("cdpnet", signal.SIGTERM), ("frustum", signal.SIGKILL)])
def test_a_killed_run_resumes_to_the_same_weights(data, data_copy, model, stop):
    command = "train --set steps=25", *tiny(model)
    run_cli(*command, "--out alone --data", data)
    process = start(*command, "--out killed --checkpoint-minutes 0 --data", data)
    wait_until(lambda: Path("killed/resume.safetensors").exists() or process.poll() is not None)
    process.send_signal(stop)
    assert ("and saved" in finish(process, 1 if stop == signal.SIGTERM else -stop)) == (stop == signal.SIGTERM)
    assert not read_run(Path("killed")).finished
    assert "Resuming" in run_cli(*command, "--out killed --workers 1 --data", data_copy)
    for name in "weights.safetensors", "resume.safetensors":
        torch.testing.assert_close(load_file(f"killed/{name}"), load_file(f"alone/{name}"), rtol=0, atol=0)


@pytest.mark.parametrize("model", NETWORKS)
def test_every_network_resumes_exactly_and_its_scores_repeat(data, model, no_curves):
    command = "train --task denoise --set steps=4 --data", data, *tiny(model)
    run_cli(*command, "--out alone")
    run_cli(*command, "--out stopped --max-steps 2")
    assert "Resuming from step 2" in run_cli(*command, "--out stopped")
    for name in "weights.safetensors", "resume.safetensors":
        torch.testing.assert_close(load_file(f"stopped/{name}"), load_file(f"alone/{name}"), rtol=0, atol=0)
    one, other = (mpc_bench.evaluate("alone", data, limit=6, seed=seed) for seed in (0, 1))
    assert one.mean == other.mean


def test_resuming_with_other_settings_or_data_is_refused(run, data, meshes):
    shutil.copytree(run, "run")
    command = "train --task zeroshot --set steps=4 --out run", *TINY_NETWORK, "--data"
    assert "already finished" in run_cli(*command, data)
    assert "learning_rate was" in run_cli(*command, data, "--set learning_rate=1", fails=True)
    run_cli("build", meshes, "--out other --seed 1", SMALL_OPTIONS)
    assert "other data" in run_cli(*command, "other", fails=True)
    torch.testing.assert_close(weights("run"), weights(run), rtol=0, atol=0)
    run_cli(*command, "other --overwrite")
    assert read_run(Path("run")).fingerprint == Store("other").manifest.fingerprint


def test_max_steps_can_be_raised_and_minutes_are_a_budget(data):
    assert "2 steps" in run_cli("train --out run --max-steps 2 --data", data, *OWN_OPTIONS)
    assert mpc_bench.evaluate("run", data, network=str(OWN), limit=1).model.endswith("at step 2")
    assert "Resuming from step 2" in run_cli("train --out run --max-steps 5 --data", data, *OWN_OPTIONS)
    assert read_run(Path("run")).steps == 5
    run_cli("train --out timed --set minutes=0.005 --data", data, *OWN_OPTIONS)
    assert read_notes(Path("timed/resume.safetensors"))["seconds"] >= 0.3


def test_a_non_finite_loss_leaves_the_last_checkpoint(data):
    Path("bad.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, partial, image): return super().forward(partial)\n"
        "    def loss(self, partial, image, complete, progress):\n"
        "        return self(partial, image).square() * (torch.nan if progress > 0.45 else 1)\n"
        "def make(): return Net(3, 3)\n"
    )
    output = run_cli("train --model bad.py:make --preset small --set steps=10 --out run --data", data, fails=True)
    assert "checkpoint of step 4 is intact" in output
    assert all(tensor.isfinite().all() for tensor in load_file("run/resume.safetensors").values())


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set batchsize=3", "batch_size"),
        ("--set width=3", "network.width"),
        ("--set augment=flip --set augment=roll", "augment is given twice, as flip and as roll"),
        ("--set network={width=32} --set network.width=64", "network.width is given twice"),
        ("--model-arg width=32 --model-arg width=64", "width is given twice"),
        ("--set network.width=7", "width"),
        ("--model duinet", "'duinnet'"),
        ("--device tpu9", "--device cpu"),
    ],
)
def test_mistakes_get_a_short_message(data, option, message):
    output = run_cli("train --data", data, option, fails=True)
    assert message in output
    assert len(output.splitlines()) <= 2


def test_accumulation_and_two_processes_take_the_steps_of_one(data):
    command = "train --set steps=3 --set batch_size=7 --set precision=float32 --data", data, *OWN_OPTIONS
    run_cli(*command, "--out one")
    run_cli(*command, "--out pieces --set accumulate=3")
    run_cli(*command, "--out two --max-steps 1")
    assert "Resuming from step 1" in torchrun(*command, "--out two --set accumulate=2")
    for other in "pieces", "two":
        torch.testing.assert_close(
            *(load_file(f"{name}/resume.safetensors") for name in (other, "one")), atol=1e-5, rtol=1e-3
        )


@pytest.mark.slow
def test_a_built_in_networks_gradients_are_averaged_over_the_processes(data):
    """The norms stand still, since each process has statistics of its own. Adam's first state is the gradient."""
    Path("two.py").write_text(
        "import sys, torch, mpc_bench\n"
        "torch.nn.BatchNorm1d.train = lambda norm, mode=True: torch.nn.Module.train(norm, False)\n"
        "mpc_bench.train('pcn', sys.argv[1], out=sys.argv[2], preset='small', steps=1, precision='float32')"
    )
    finish(start(data, "one", module="two"))
    torchrun(data, "two", program="two")
    one, two = (load_file(f"{run}/resume.safetensors") for run in ("one", "two"))
    gradients = [torch.cat([state[key].flatten() for key in one if key.endswith("exp_avg")]) for state in (one, two)]
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[0].norm()
    assert [read_run(Path(run)).splits[0].processes for run in ("one", "two")] == [1, 2]


@pytest.mark.slow
def test_the_documented_command_for_several_nodes(data):
    (line,) = re.findall(r"(?m)^torchrun (--nnodes.*?) +#", (ROOT / "docs/training.md").read_text().replace("\\\n", ""))
    launcher, _, _ = line.partition(" train ")
    launcher = re.sub(r"\S+:29400", f"127.0.0.1:{free_port()} --local-addr 127.0.0.1", launcher)
    command = launcher.replace("--nproc-per-node 4", "--nproc-per-node 1"), "train --set steps=2 --out run --data", data
    nodes = [
        start(*command, *OWN_OPTIONS, module="torch.distributed.run", env={"GLOO_SOCKET_IFNAME": "lo"})
        for _ in range(2)
    ]
    outputs = [node.communicate(timeout=200)[0] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], outputs
    assert "on 2 x cpu" in "".join(outputs)
    assert read_run(Path("run")).steps == 2


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=pytest.mark.slow)])
def test_a_script_without_a_main_guard_trains_where_workers_are_not_forked(data, method):
    Path("script.py").write_text(
        "import multiprocessing, sys, mpc_bench\n"
        f"multiprocessing.set_start_method('{method}', force=True)\n"
        "print('the script begins')\n"
        "mpc_bench.train('pcn', sys.argv[1], out='run', preset='small', steps=2, batch_size=4, workers=1)"
    )
    assert finish(start(data, module="script")).count("the script begins") == 1
    assert read_run(Path("run")).steps == 2


def test_validation_starts_no_workers_unless_training_may(data, monkeypatch, no_curves):
    monkeypatch.setattr("mpc_bench.datasets.batches._default_workers", lambda device: 1 / 0)
    monkeypatch.setattr("mpc_bench.evaluation.predictor._FEWEST_BATCHES_FOR_WORKERS", 2)
    assert read_run(train(own_network(), data, workers=0)).steps == 4


def test_a_budget_in_minutes_does_not_pay_for_compiling(data, monkeypatch, no_curves):
    clock, rates, step = [0.0], [], Trainer.step

    def timed_step(trainer, labelled, number, progress):
        clock[0] += 100 if number < 2 else 1  # to compile, and to record the CUDA graph
        terms = step(trainer, labelled, number, progress)
        rates.append(trainer.optimiser.param_groups[0]["lr"])
        return terms

    monkeypatch.setattr(Trainer, "step", timed_step)
    monkeypatch.setattr("mpc_bench.training.trainer.time", SimpleNamespace(monotonic=lambda: clock[0]))
    train(own_network(), data, minutes=20 / 60, warmup=0.2, learning_rate=0.01)
    assert len(rates) == 22
    assert rates[2:7] == pytest.approx([0.001, 0.00325, 0.0055, 0.00775, 0.01])


def test_only_a_long_run_repays_compiling():
    budgets = [{"steps": 2500}, {"minutes": 1}, {"epochs": 120}, {"minutes": 60}]
    settings = [resolve_settings({"model": "pcn", "preset": "small"}, budget) for budget in budgets]
    assert [Budget(each, 20_000).repays_compiling() for each in settings] == [False, False, True, True]


def test_two_processes_train_a_reference_network_and_score_like_one(data):
    torchrun("train --out run --task zeroshot --set steps=3 --data", data, *TINY_NETWORK)
    command = "evaluate --model run --batch-size 3 --limit 37 --device cpu --data", data
    torchrun(*command, "--out two.json")
    run_cli(*command, "--out one.json")
    one, two = Result.read(Path("one.json")), Result.read(Path("two.json"))
    assert (two.samples, two.mean, two.categories) == (37, one.mean, one.categories)
    np.testing.assert_equal(two.arrays, one.arrays)


@pytest.mark.parametrize("task", ["supervised", "denoise", "zeroshot"])
@pytest.mark.slow
def test_each_task_trains_and_scores_on_the_real_sample(sample_data, task):
    run_cli(f"train --task {task} --preset small --max-steps 2 --data", sample_data)
    limit = "" if task == "zeroshot" else "--limit 50"
    assert "newest finished run" in run_cli(f"evaluate --task {task} {limit} --out result.json --data", sample_data)
    result = json.loads(Path("result.json").read_text())
    assert result["samples"] == (43 * 32 if task == "zeroshot" else 50)
    again = mpc_bench.evaluate(next(Path("runs").glob("duinnet*")), sample_data, task, limit=32)
    assert (again.arrays["cd_l2"] == Result.read(Path("result.json")).arrays["cd_l2"][:32]).all()


RANDOM_NETWORK = """
import os, random, torch
class Net(torch.nn.Linear):
    def __init__(self, points=256):
        super().__init__(3, 3)
        self.points = points
    def forward(self, partial, image):
        if os.path.exists("fail") and os.path.exists("stopped/resume.safetensors"):
            raise KeyboardInterrupt
        return super().forward(partial[:, : self.points]) + random.random() / 10
"""


def test_a_run_stopped_while_validating_loses_no_step_and_a_random_network_verifies(data):
    Path("net.py").write_text(RANDOM_NETWORK)
    command = "train --model net.py:Net --preset small --seed 1 --set steps=2 --data", data
    assert "(1, 9, 3)" in run_cli(*command, "--model-arg points=9", fails=True)
    run_cli(*command, "--out alone")
    Path("fail").touch()
    run_cli(*command, "--out stopped", fails=True)
    Path("fail").unlink()
    assert "Resuming from step 2" in run_cli(*command, "--out stopped")
    torch.testing.assert_close(weights("stopped"), weights("alone"), rtol=0, atol=0)
    mpc_bench.evaluate("alone", data, network="net.py:Net", seed=7, batch_size=2).save("r.json")
    run_cli("submit r.json --name N --author A --artifact hf:a/b --extra-data none --pretraining none --models one")
    (entry,) = Path("leaderboard/entries").rglob("*.json")
    run_cli("leaderboard verify", entry, "--file alone/weights.safetensors --network net.py:Net --data", data)
