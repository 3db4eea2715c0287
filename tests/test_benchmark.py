import csv
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import OWN_NETWORK, ROOT, assert_same_tensors, finish, own_network, run_cli, start, train, wait_until
from PIL import Image

import mpc_bench
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run
from mpc_bench.reports.drawing import png_bytes
from mpc_bench.reports.pages import Picture
from mpc_bench.workflows.benchmark.worker import Worker

pytestmark = pytest.mark.usefixtures("no_curves")
QUICK = "--preset small --set steps=4 --set batch_size=4 --device cpu --out b"
# It says which process trains it, and waits in its third step for as long as there is a file named `hold`.
WAITING = """
    def loss(self, partial, image, complete, progress):
        import os, pathlib, time
        if torch.is_grad_enabled() and progress == 0.5:
            pathlib.Path(f"training-{os.getpid()}-{time.monotonic_ns()}").touch()
            while os.path.exists("hold"):
                time.sleep(0.01)
        return (self(partial, image) - complete).square()
"""


@pytest.fixture
def no_pictures(monkeypatch):
    blank = Picture("Blank", png_bytes(Image.new("RGB", (8, 8))))
    monkeypatch.setattr("mpc_bench.workflows.benchmark.tables.Tabulator._draw", lambda *_: blank)
    monkeypatch.setattr("mpc_bench.workflows.benchmark.tables.Tabulator._draw_curves", lambda *_: [])


def table():
    return {row["Model"]: row for row in csv.DictReader(Path("b/table.csv").read_text().splitlines())}


def stamps():
    return {path: path.stat().st_mtime_ns for path in [*Path("b").glob("runs/*/*.*s"), *Path("b").glob("results/*")]}


def test_every_kind_of_model_ends_in_one_table(data):
    Path("wide.toml").write_text(f'model = "{own_network()}"\nname = "Wide"\nnetwork.width = 16\n')
    models = f"mirror,pcn,net.py:Net,wide.toml,{ROOT}/examples/symmetry.py:make"
    command = "benchmark --tasks zeroshot,denoise --seeds 0,1", QUICK, "--data", data, "--models", Path(models)
    plan = run_cli(*command, "--dry-run")
    assert "16 jobs: 12 to train, 4 to score." in plan
    assert not Path("b").exists()

    output = run_cli(*command)
    assert output.startswith(plan)
    rows = table()
    assert list(rows) == ["mirror", "PCN", "Net", "Wide", "symmetry"]
    alone = [mpc_bench.evaluate(train("pcn", data, f"{seed}", task="denoise", seed=seed), data) for seed in (0, 1)]
    assert float(rows["PCN"]["denoise CD"]) == pytest.approx(1000 * np.mean([result.mean.cd_l2 for result in alone]))
    assert float(rows["Wide"]["Parameters (M)"]) == (3 * 16 + 16 + 2 * 16 + 16 * 3 + 3) / 1e6
    assert float(rows["Net"]["GFLOPs"]) == 2 * 256 * 2 * 3 * 8 / 1e9
    assert (float(rows["PCN"]["Latency (ms)"]) > 0, rows["mirror"]["Latency (ms)"]) == (True, "")
    assert "the small preset, steps=4, batch\\_size=4" in Path("b/table.md").read_text()
    assert r"\label{tab:scores-efficiency}" in Path("b/table.tex").read_text()
    assert len(list(Path("b/results").glob("*.json"))) == 16
    assert "zeroshot" in Path("b/report.html").read_text()
    assert "denoise" in Path("b/report-denoise.html").read_text()
    assert Image.open("b/figure.png").width > 8 * 200  # the image, the input, five models and the truth


def test_again_it_does_only_what_is_missing(data, no_pictures):
    command = f"benchmark --tasks supervised --models mirror,pcn,{own_network()}", QUICK, "--data", data
    run_cli(*command)
    before = stamps()
    assert "3 jobs: 3 done." in run_cli(*command, "--rename net=Ours --no-differences")
    assert stamps() == before
    assert list(table()) == ["mirror", "PCN", "Ours"]
    assert "supervised CD difference" not in table()["PCN"]

    shutil.rmtree("b/runs/pcn-supervised-seed0")  # to save space
    Path("b/results/net.py-net-supervised-seed0.json").unlink()
    assert "5 jobs: 2 to train, 1 to score, 2 done." in run_cli(*command, "--seeds 0,1")
    assert not Path("b/runs/pcn-supervised-seed0").exists()
    assert float(table()["PCN"]["supervised CD sd"]) > 0
    shutil.rmtree("b/runs/net.py-net-supervised-seed0")
    assert "3 jobs: 3 done." in run_cli(*command, "--dry-run")
    own_network("    spare = 1")
    assert "net.py changed since, and its run is gone" in run_cli(*command, fails=True)
    assert "3 jobs: 3 done." in run_cli(*command, "--dry-run --accept-code-change")
    assert "2 done, 1 to retrain." in run_cli(*command, "--dry-run --overwrite")


def test_other_work_is_never_taken_for_done(data, no_pictures):
    Path("f.py").write_text("def make():\n    return lambda partial, image: partial * 0.9\n")
    command = f"benchmark --tasks supervised --models f.py:make,{own_network()}", QUICK, "--data", data
    run_cli(*command)
    first, before = table(), stamps()
    assert "steps was 4, now 5" in run_cli(command[0], QUICK.replace("steps=4", "steps=5"), *command[2:], fails=True)
    assert "other samples" in run_cli(*command, "--limit 3", fails=True)
    assert stamps() == before

    Path("f.py").write_text("def make():\n    return lambda partial, image: partial * 0.5\n")
    Path("net.py").write_text(Path("net.py").read_text().replace("partial + self", "partial - self"))
    assert "code has changed in net.py" in run_cli(*command, fails=True)
    assert stamps() == before
    assert "1 to retrain, 1 to rescore." in run_cli(*command, "--overwrite")
    assert table()["f"]["supervised CD"] != first["f"]["supervised CD"]
    assert Path("b/runs/net.py-net-supervised-seed0/replaced-1/weights.safetensors").exists()
    assert table()["Net"]["supervised CD"] != first["Net"]["supervised CD"]

    weights = Path("b/runs/net.py-net-supervised-seed0/weights.safetensors")
    trained_at = weights.stat().st_mtime_ns
    assert "2 to rescore" in run_cli(*command, "--overwrite --limit 3")
    assert Result.read(Path("b/results/net.py-net-supervised-seed0.json")).samples == 3
    assert weights.stat().st_mtime_ns == trained_at


def test_an_edit_that_few_steps_would_show_is_no_seed_of_the_old_code(data, no_pictures):
    loss = "    def loss(self, p, i, c, progress): return (self(p, i) - (progress == 0.25) * {} - c).square()"
    own_network(loss.format(0))
    command = "benchmark --tasks supervised --models mirror,net.py:Net", QUICK, "--data", data
    run_cli(*command)
    first = table()["Net"]["supervised CD"]
    own_network(loss.format(9))
    assert "has another loss" in run_cli(*command, fails=True)
    run_cli(*command, "--overwrite")
    assert table()["Net"]["supervised CD"] != first


def test_a_print_costs_a_new_score_and_never_the_run(data, no_pictures):
    command = f"benchmark --tasks supervised --overwrite --models {own_network()}", QUICK, "--data", data
    run_cli(*command)
    first, weights = table(), {path: path.read_bytes() for path in Path("b").rglob("*.safetensors")}
    Path("net.py").write_text(
        OWN_NETWORK.replace("        return partial", "        print(end='')\n        return partial")
    )
    plan = run_cli(*command, "--dry-run")
    assert "1 to rescore." in plan
    assert run_cli(*command).startswith(plan)
    assert {path: path.read_bytes() for path in Path("b").rglob("*.safetensors")} == weights
    assert table()["Net"]["supervised CD"] == first["Net"]["supervised CD"]
    assert "1 done." in run_cli(*command, "--dry-run")


@pytest.mark.parametrize("model", ["f.py:make", "net.py:Net"])
def test_an_edit_to_a_helpers_constants_leaves_no_stale_score(data, no_pictures, model):
    Path("constants.py").write_text("SCALES = {'output': 1.0}")
    Path("f.py").write_text("from constants import SCALES\ndef make(): return lambda p, i: p * SCALES['output']")
    own_network(
        "    def forward(self, partial, image):\n        import constants\n"
        "        return constants.SCALES['output'] * self.last(self.first(partial))"
    )
    command = f"benchmark --tasks supervised --models {model}", QUICK, "--data", data
    run_cli(*command)
    (first,) = table().values()
    # The length changes too, since Python's bytecode cache misses an edit of equal length within one second.
    Path("constants.py").write_text("SCALES = {'output': 0.25}")
    if model == "net.py:Net":
        assert "has changed in constants.py" in run_cli(*command, fails=True)
    assert "1 to rescore" in run_cli(*command, "--accept-code-change")
    (second,) = table().values()
    assert second["supervised CD"] != first["supervised CD"]
    assert "1 done" in run_cli(*command, "--dry-run")


def test_an_edit_to_a_built_in_network_leaves_no_stale_score(data):
    shutil.copytree(ROOT / "mpc_bench", "checkout/mpc_bench", ignore=shutil.ignore_patterns("pretrained"))
    command = "benchmark --tasks supervised --models pcn,mirror --dry-run --overwrite", QUICK, "--data", data
    run_cli(command[0].removesuffix("--dry-run --overwrite"), *command[1:])
    for name, old, new in (
        ("pcn", "coarse[:, :, None] + ", "coarse[:, :, None] - "),
        ("training_free", ", -partial", ", partial"),
    ):
        path = Path(f"checkout/mpc_bench/baselines/{name}.py")
        path.write_text(path.read_text().replace(old, new))
    assert "1 to retrain, 1 to rescore." in finish(start(*command, env={"PYTHONPATH": "checkout"}))


def test_other_weights_or_another_file_of_data_leave_no_stale_score(data, no_pictures):
    Path("f.py").write_text("def make():\n    scale = float(open('scale').read())\n    return lambda p, i: p * scale")
    Path("scale").write_text("1")
    command = f"benchmark --tasks supervised --models f.py:make,{own_network()}", QUICK, "--data", data
    run_cli(*command)
    assert "2 done" in run_cli(*command, "--dry-run")
    Path("scale").write_text("0.5")
    train("net.py:Net", data, "b/runs/net.py-net-supervised-seed0", init=train("net.py:Net", data), overwrite=True)
    assert "2 to rescore" in run_cli(*command, "--dry-run")


def test_two_projects_each_get_their_own_helper(data, no_pictures):
    for name, scale in ("one", 1), ("two", 0.5):
        Path(name).mkdir()
        Path(name, "helper.py").write_text(f"SCALE = {scale}")
        Path(name, f"{name}.py").write_text("import helper\ndef make(): return lambda p, i: p * helper.SCALE")
    results = mpc_bench.benchmark(["one/one.py:make", "two/two.py:make"], data, "supervised", out="b")
    expected = [mpc_bench.evaluate(lambda p, i, scale=scale: p * scale, data).mean for scale in (1, 0.5)]
    assert [result.mean for result in results] == expected


def test_a_job_that_fails_costs_no_table(data, no_pictures):
    Path("f.py").write_text("def make(): return lambda p, i: p")
    command = "benchmark --tasks supervised", QUICK, "--data", data, "--models"
    run_cli(*command, "mirror,f.py:make")
    earlier = Path("b/table.tex").read_text()
    Path("f.py").write_text("def make(): return lambda p, i: 1 / 0")
    assert "no table was written" in run_cli(*command, "f.py:make", fails=True)
    assert Path("b/table.tex").read_text() == earlier
    assert "earlier tables are now in b/replaced-1" in run_cli(*command, "mirror,f.py:make", fails=True)
    assert (list(table()), Path("b/replaced-1/table.tex").read_text()) == (["mirror"], earlier)


@pytest.mark.slow
def test_a_job_that_kills_its_process_blocks_neither_the_rest_nor_their_table(data):
    own_network(
        "    def loss(self, partial, image, complete, progress):\n        import os\n"
        "        if os.path.exists('kill'): os.kill(os.getpid(), 9)\n        return self(partial, image).square()"
    )
    Path("kill").touch()
    command = "benchmark --tasks supervised --models net.py:Net,mirror", QUICK, "--data", data
    finish(start(*command), -signal.SIGKILL)
    assert "died in net.py:Net" in finish(start(*command), -signal.SIGKILL)
    assert list(table()) == ["mirror"]
    Path("kill").unlink()
    run_cli(*command)
    assert list(table()) == ["Net", "mirror"]


def test_a_row_follows_its_config_and_spans_its_tasks(data, no_pictures):
    Path("f.py").write_text("def make(scale):\n    return lambda partial, image: partial * scale\n")
    Path("f.toml").write_text('model = "f.py:make"\nname = "Half"\nnetwork.scale = 0.5')
    Path("a.toml").write_text(f'model = "{own_network()}"\nname = "Old"')
    Path("d.toml").write_text("[network]\nmerge_input = false\nwidth = 16\nimage_size = 32")  # as denoise has anyway
    command = "benchmark --models a.toml,d.toml,f.toml", QUICK, "--data", data
    run_cli(*command, "--tasks supervised,denoise")
    assert list(table()) == ["Old", "DuInNet (merge_input=False, width=16, image_size=32)", "Half"]
    before = stamps()
    Path("a.toml").write_text('model = "net.py:Net"\nname = "New"')
    run_cli(*command, "--tasks denoise --rename Half=Shrunk")
    assert (next(iter(table())), stamps()) == ("New", before)
    assert "Shrunk" in Path("b/report.html").read_text()
    assert not Path("b/report-denoise.html").exists()


def test_results_that_are_no_seeds_cost_only_their_own_row(data, no_pictures):
    train("pcn", data, "same")
    assert "have one seed" in run_cli(
        "benchmark --tasks supervised --models mirror,pcn,same", QUICK, "--data", data, fails=True
    )
    assert list(table()) == ["mirror"]


def test_a_stored_run_skips_a_leak_only_on_tasks_that_nobody_named(data, run, no_pictures):
    command = "benchmark", QUICK, "--data", data, "--models", train("pcn", data, "all-seen", task="supervised")
    assert "is not scored on zeroshot. It trained on cup" in run_cli(*command)
    assert sorted(Result.read(path).task for path in Path("b/results").glob("*.json")) == ["denoise", "supervised"]
    assert not Path("b/failures").exists()
    assert "which zeroshot keeps unseen" in run_cli(*command, "--tasks supervised,zeroshot", fails=True)
    assert "3 jobs: 3 to score" in run_cli(*command[:-1], run, "--dry-run")  # a zeroshot run leaks on no task


def test_a_stored_runs_leak_on_its_own_task_is_an_error(data, no_pictures):
    train("pcn", data, "leaky", task="supervised")
    record, tested = read_run(Path("leaky")), mpc_bench.load(data, "supervised").ids[0]
    record.model_copy(update={"train_ids": record.train_ids | {tested: ""}}).write(Path("leaky/run.json"))
    output = run_cli("benchmark --models leaky", QUICK, "--data", data, fails=True)
    assert "leaky on supervised: leaky trained or validated on 1 of these test objects" in output


def test_a_job_that_a_later_copy_mends_is_in_the_table(data, no_pictures, monkeypatch):
    Path("flaky.py").write_text("import os\nassert os.path.exists('mended')\nfrom net import Net")
    options = {"data": data, "tasks": "supervised", "out": "b", "preset": "small", "steps": 2}
    run_job = Worker._train_and_score

    def with_a_later_copy(worker, item, heading):
        if item.entry == "mirror" and not Path("mended").exists():
            Path("mended").touch()
            assert len(mpc_bench.benchmark(["flaky.py:Net", "mirror"], **options)) == 1
        run_job(worker, item, heading)

    own_network()
    monkeypatch.setattr(Worker, "_train_and_score", with_a_later_copy)
    mpc_bench.benchmark(["flaky.py:Net", "mirror"], **options)
    assert list(table()) == ["Net", "mirror"]


def test_a_failure_is_named_and_the_rest_go_on(data, no_pictures):
    own_network("    def loss(self, partial, image, complete, progress): return self(partial, image) / 0", "nan.py")
    Path("broken.py").write_text("import os\nassert os.path.exists('mended'), 'not yet'\nfrom net import Net as Broken")
    models = f"nan.py:Net,broken.py:Broken,{own_network()}"
    command = f"benchmark --tasks supervised --rename Broken=B --models {models}", QUICK, "--data", data
    output = run_cli(*command, fails=True)
    assert all(text in output for text in ("2 jobs failed", "stopped being finite", "AssertionError: not yet"))
    assert list(table()) == ["Net"]
    assert "These failed" in Path("b/table.md").read_text()
    assert 'broken.py", line 2' in Path("b/failures/broken.py-broken-supervised-seed0.txt").read_text()
    Path("mended").touch()
    assert "One job failed" in run_cli(*command, fails=True)
    assert (list(table()), len(list(Path("b/failures").iterdir()))) == (["B", "Net"], 1)


def test_a_signal_stops_all_of_it_and_it_resumes(data, no_pictures):
    command = f"benchmark --tasks supervised --seeds 0,1 --models {own_network(WAITING)}", QUICK, "--data", data
    Path("hold").touch()
    process = start(*command)
    wait_until(lambda: any(Path().glob("training-*")) or process.poll() is not None)
    process.send_signal(signal.SIGTERM)
    Path("hold").unlink()
    assert "Stopped at step 3, and saved" in finish(process, 1)
    assert [path.name for path in Path("b/runs").iterdir()] == ["net.py-net-supervised-seed0"]
    assert not Path("b/failures").exists()
    output = run_cli(*command)
    assert all(text in output for text in ("resume, train", "Resuming from step 3"))
    train("net.py:Net", data, "alone")
    assert_same_tensors("alone/weights.safetensors", "b/runs/net.py-net-supervised-seed0/weights.safetensors")


def test_two_copies_share_the_jobs(data):
    command = f"benchmark --tasks supervised --seeds 0,1,2,3 --models {own_network(WAITING)}", QUICK, "--data", data
    Path("hold").touch()
    copies = [start(*command) for _ in range(2)]
    wait_until(lambda: len(list(Path().glob("training-*"))) == 2 or any(copy.poll() is not None for copy in copies))
    Path("hold").unlink()
    outputs = [finish(copy) for copy in copies]
    trained_by = [int(path.name.split("-")[1]) for path in Path().glob("training-*")]
    assert (len(trained_by), set(trained_by)) == (4, {copy.pid for copy in copies})
    assert any("Wrote to b" in output for output in outputs)
    assert "over 4 seeds" in Path("b/table.md").read_text()


def test_mistakes_are_refused_before_any_work(data):
    own_network(path="net.py")
    Path("other").mkdir()
    own_network(path="other/net.py")
    for words, message in {
        "--models pcn,duinet": "Did you mean 'duinnet'",
        "--models duinnet/Z": "Unknown config",
        "--models net.py": "as net.py:Net",
        "--models net.py:Nat": "Did you mean 'Net'",
        "--models net.py:Net,other/net.py:Net": "would have one name",
        "--models pcn --tasks zero": "zeroshot",
        "--models duinnet,pcn --set network.heads=2": "pcn: Unknown setting 'heads'",
        "--models pcn --set seed=3": "Use --seeds",
        "--models pcn --columns cdd": "Did you mean 'cd'",
        "--models pcn --tasks denoise --columns zeroshot": "none of the benchmark's tasks",
        "--models pcn --categories sofa": "sofa",
    }.items():
        assert message in run_cli("benchmark", words, QUICK, "--data", data, fails=True)
    assert not Path("b").exists()
    Path("b").mkdir()
    Path("b/table.tex").write_text("mine")
    assert "which no benchmark wrote" in run_cli("benchmark --models mirror", QUICK, "--data", data, fails=True)
    assert Path("b/table.tex").read_text() == "mine"


def test_from_python_with_ablations_and_a_finished_run(data, run, no_pictures):
    sizes = {"preset": "small", "steps": 1, "batch_size": 2, "network": {"width": 16, "image_size": 32}}
    results = mpc_bench.benchmark(["duinnet/A", "duinnet/B", run], data, "zeroshot", out="b", split="val", **sizes)
    assert [(result.model, result.split) for result in results[:2]] == [("DuInNet A", "val"), ("DuInNet B", "val")]
    assert read_run(Path("b/runs/duinnet-a-zeroshot-seed0")).settings.network["inputs"] == "image"
    assert results[2].mean == mpc_bench.evaluate(run, data, split="val").mean
    with pytest.raises(mpc_bench.UserError, match="name its class"):
        mpc_bench.benchmark([mpc_bench.load_model(run)], data)
