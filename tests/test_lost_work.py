"""Stops, small disks and odd terminals lose nothing, and each failure is one clear line."""

import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import assert_same_tensors, finish, own_network, run_cli, start, train

import mpc_bench
from mpc_bench.datasets import batches
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import Stopped
from mpc_bench.files import exclusive
from mpc_bench.loading.weights import load_tensors
from mpc_bench.records.averaging import Scores
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run

pytestmark = pytest.mark.usefixtures("no_curves")
# It counts its calls in a file, and sends itself the signal that the file `stop` names at the fifth sample.
STOPPING = """
import os, pathlib, torch, traceback
SENT = []
def make():
    def model(partial, image):
        if any(frame.name == "_complete" for frame in traceback.extract_stack()):  # and not one of the checks
            with open("calls", "a") as file:
                file.write("x")
        if os.path.exists("stop") and os.path.exists("calls") and os.path.getsize("calls") == 5 and not SENT:
            SENT.append(True)
            os.kill(os.getpid(), int(pathlib.Path("stop").read_text()))
        return SCALE * partial + 0.1 * torch.rand_like(partial) * image.mean(dim=(1, 2, 3))[:, None, None]
    return model
SCALE = 1
"""


def signal_at(last):
    return lambda step, values: step == last and "seconds" in values and os.kill(os.getpid(), signal.SIGTERM)


def test_a_requeued_overwrite_goes_on_and_a_signal_on_the_last_step_counts(data, capsys):
    code = own_network()
    train(code, data, "alone", steps=6)
    train(code, data, steps=2)
    job = {"steps": 6, "overwrite": True, "checkpoint_minutes": 0}
    with pytest.raises(Stopped, match="Stopped at step 3"):
        train(code, data, callback=signal_at(2), **job)
    with pytest.raises(Stopped, match="finished and saved"):
        train(code, data, callback=signal_at(6), **job)
    train(code, data, **job)
    output = capsys.readouterr().err
    assert ("Resuming from step 3" in output, "already finished" in output) == (True, True)
    assert_same_tensors("run/resume.safetensors", "alone/resume.safetensors")


def test_the_trials_of_a_network_do_not_harm_its_training(data):
    code = own_network(
        """    calls = 0
    def loss(self, partial, image, complete, progress):
        self.calls += 1
        self.register_buffer("grid", torch.zeros(1).expand(5), persistent=False)
        quarters = self(partial, image).chunk(4)
        return min(1, self.calls / 9) * (quarters[3] - complete[:1]).square()
"""
    )
    train(code, data, "seldom")
    train(code, data, "often", checkpoint_minutes=0)
    assert_same_tensors("often/resume.safetensors", "seldom/resume.safetensors")
    train(code, data, max_steps=2)
    assert "Resuming" in run_cli(
        "train --model net.py:Net --preset small --set steps=4 --set batch_size=4 --out run --overwrite --data", data
    )


def test_overwrite_keeps_the_old_run_if_the_new_one_cannot_start(run, data):
    shutil.copytree(run, "run")
    run_cli("train --preset small --out run --overwrite --set network.image_weights=no.pt --data", data, fails=True)
    assert_same_tensors("run/weights.safetensors", run / "weights.safetensors")


def test_long_labels_get_folders_of_their_own(data):
    settings = {"network": {"a": "x" * 100}, "overwrite": True, "steps": 1}
    folders = [
        train(own_network(), data, None, **settings | {"network": {"a": "x" * 100, "b": b}}) for b in (1, 2, 1, 2)
    ]
    assert folders[:2] == folders[2:]
    assert [read_run(folder).settings.network["b"] for folder in folders[:2]] == [1, 2]


@pytest.mark.parametrize("every", [2, 100])
def test_max_steps_does_not_change_the_weights_that_a_run_ends_with(data, monkeypatch, every):
    def best_at_step_3(trainer, workers):
        steps = next(iter(trainer.optimiser.state.values()))["step"]
        return Scores(cd_l2=0.1 if steps == 3 else float(steps))

    monkeypatch.setattr("mpc_bench.training.trainer.Trainer.validate", best_at_step_3)
    train(own_network(), data, "alone", validate_every=every)
    assert (
        mpc_bench.evaluate(train(own_network(), data, validate_every=every, max_steps=3), data, limit=1).training_steps
        == 3
    )
    train(own_network(), data, validate_every=every)
    assert_same_tensors("run/weights.safetensors", "alone/weights.safetensors")


def test_any_argument_survives_resuming_and_scoring(data):
    code = own_network(
        "    def __init__(self, tag, clip, odd):\n        super().__init__()\n"
        "        self.layer = torch.nn.Linear(3, 3)\n"
        "        assert tag == '2024-01-05' and clip == float('inf') and odd != odd\n"
        "    def forward(self, partial, image): return self.layer(partial)\n"
    )
    arguments = "--model-arg tag=2024-01-05 --model-arg clip=inf --model-arg odd=nan --set clip=inf"
    command = f"train --model {code} --preset small --out run {arguments} --data", data
    run_cli(*command, "--max-steps 1")
    assert "Resuming from step 1" in run_cli(*command, "--max-steps 2")
    for _ in range(2):
        run_cli(f"evaluate --model run --network {code} --out r.json --data", data)
    assert Result.read(Path("r.json")).training.network["clip"] == np.inf


def test_a_checkpoint_is_not_left_mapped(run):
    tensors = load_tensors(run / "resume.safetensors")
    assert tensors
    assert "resume.safetensors" not in Path("/proc/self/maps").read_text()


def test_batches_take_a_pipe_where_shared_memory_is_small(data, monkeypatch):
    train(own_network(), data, "alone")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(1000, 0, 1000))
    monkeypatch.setattr("torch.multiprocessing.reductions.fd_id", None)  # which any shared tensor would call
    train(own_network(), data, workers=2)
    assert_same_tensors("run/resume.safetensors", "alone/resume.safetensors")


def test_an_error_while_scoring_ends_the_workers(data, monkeypatch):
    monkeypatch.setattr(batches, "_default_workers", lambda device: 2)
    before = set(multiprocessing.active_children())
    with pytest.raises(ZeroDivisionError) as error:
        mpc_bench.evaluate(
            lambda p, i: p if set(multiprocessing.active_children()) <= before else 1 / 0, data, batch_size=1
        )
    assert error.traceback  # which holds every frame
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("options", ["", "--control best-view --metric dcd"])
def test_evaluate_resumes(data, options):
    Path("m.py").write_text(STOPPING)
    command = "evaluate --model m.py:make --batch-size 1 --data", data, options
    run_cli(*command, "--out alone.json")
    calls = Path("calls").stat().st_size
    Path("calls").unlink()
    Path("stop").write_text(str(int(signal.SIGTERM)))
    assert "Stopped, and saved" in run_cli(*command, "--out r.json", fails=True)
    shutil.copytree("r.json.unfinished", "edited.json.unfinished")
    Path("stop").unlink()
    assert "Resuming after 5 samples" in run_cli(*command, "--out r.json")
    assert Path("calls").stat().st_size == calls
    np.testing.assert_equal(Result.read(Path("r.json")).arrays, Result.read(Path("alone.json")).arrays)
    Path("m.py").write_text(STOPPING + "ONLY_FOR_SOME_SAMPLES = 2\n")
    assert "Resuming" not in run_cli(*command, "--out edited.json")
    assert not list(Path().glob("*.unfinished"))


def read_all(path):
    with h5py.File(path) as file:
        return {name: file[name][:] for name in file}


def test_predict_resumes_after_a_kill(data, monkeypatch):
    Path("m.py").write_text(STOPPING + "from mpc_bench.evaluation import drafts\ndrafts.SECONDS_BETWEEN_SAVES = 0\n")
    Path("stop").write_text(str(int(signal.SIGKILL)))
    command = "predict --model m.py:make --batch-size 1 --data", data
    finish(start(*command, "--out p.h5"), -signal.SIGKILL)
    monkeypatch.setattr("mpc_bench.evaluation.drafts.SECONDS_BETWEEN_SAVES", 30)  # which m.py sets
    Path("stop").unlink()
    assert "Resuming after 4 samples" in run_cli(*command, "--out p.h5")
    run_cli(*command, "--out alone.h5")
    np.testing.assert_equal(read_all("p.h5"), read_all("alone.h5"))
    assert sorted(path.name for path in Path().glob("*p.h5*")) == ["p.h5"]


def test_the_inputs_file_resumes(data, monkeypatch):
    command, read = ("predict --inputs-only --task zeroshot --data", data), Samples.read
    run_cli(*command, "--out alone.h5")
    with monkeypatch.context() as patch:
        patch.setattr(Samples, "read", lambda *arguments: os.kill(os.getpid(), signal.SIGTERM) or read(*arguments))
        run_cli(*command, "--out in.h5", fails=True)
    assert "Resuming after 32 samples" in run_cli(*command, "--out in.h5")
    np.testing.assert_equal(read_all("in.h5"), read_all("alone.h5"))


def test_a_full_disk_while_writing_inputs(data):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    output = finish(start("predict --inputs-only --out in.h5 --data", data, preexec_fn=limit), 1)
    assert (len(output.splitlines()), "Free disk space" in output) == (1, True)
    assert not list(Path().glob("*in.h5*"))


def test_nothing_is_replaced_unasked(data):
    with exclusive(Path("p.h5.unfinished"), "test"):
        assert "Another" in run_cli("predict --model mirror --out p.h5 --data", data, fails=True)
        assert Path("p.h5.unfinished").exists()

    run_cli("evaluate --model mirror --out r.json --data", data)
    assert "r.json needs" in run_cli("evaluate --model input --out r --overwrite --data", data, fails=True)
    assert Result.read(Path("r.json")).arrays

    for _ in range(2):
        run_cli("leaderboard site")
    page = Path("site/leaderboard.md")
    for text in "# mpc-bench leaderboard\n\nMy own notes.\n", page.read_text().replace("mirror", "Mirror"):
        page.write_text(text)
        assert "already exists" in run_cli("leaderboard site", fails=True)
        assert page.read_text() == text


def test_an_out_that_cannot_be_written_is_found_first(data):
    Path("m.py").write_text("def make(): return lambda p, i: 1 / 0\n")
    for command in "evaluate --model m.py:make", "predict --model m.py:make", "figure m.py:make":
        for out in "m.py/r.png", "x" * 250 + ".png":
            assert "Cannot write" in run_cli(command, "--out", out, "--data", data, fails=True)


def test_a_latin_1_terminal_or_a_closed_pipe_loses_no_result(data):
    latin = {"env": {"PYTHONIOENCODING": "latin-1"}, "encoding": "latin-1"}
    assert "-----" in finish(start("evaluate --model mirror --name 模型 --out r.json --data", data, **latin))
    assert "\\u6a21" in finish(start("compare r.json", **latin))
    finish(start("inspect", data, **latin))
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "mpc_bench", "evaluate", "--out", "piped.json", "--data", data]
    subprocess.run(words, stdout=writer, stderr=writer)
    os.close(writer)
    assert Result.read(Path("piped.json")).samples == 24


@pytest.mark.parametrize(
    ("failure", "command", "message"),
    [
        (
            "raise torch.cuda.OutOfMemoryError('CUDA out of memory.')",
            "train",
            "GPU memory. Use gradient accumulation, with --set accumulate",
        ),
        ("raise torch.cuda.OutOfMemoryError('CUDA out of memory.')", "evaluate", "GPU memory. Lower --batch-size"),
        ("torch.empty(2**55)", "evaluate", "Out of memory"),
        ("bytearray(2**55)", "train", "Out of memory"),
        ("__import__('pickle').loads(b'')", "evaluate", "net.py, line 13"),
    ],
)
def test_a_failure_is_one_line(data, failure, command, message):
    code = own_network(f"\n    def forward(self, partial, image): {failure}\n")
    (line,) = run_cli(command, "--model", code, "--data", data, fails=True).splitlines()
    assert message in line


def test_huge_and_deep_files_are_refused_at_once(data):
    with Path("huge.json").open("wb") as file:
        file.truncate(5 * 2**30)
    assert "past the limit" in run_cli("compare huge.json", fails=True)
    assert "past the limit" in run_cli("train --config huge.json", fails=True)
    for text in "a = " + "[" * 5000 + "]" * 5000, "network" + ".a" * 200 + " = 1":
        Path("deep.toml").write_text(text)
        assert "nested" in run_cli("train --config deep.toml --data", data, fails=True)
