"""A run goes on with the code that trained it, on any machine. Other code is named, and no weights are ever deleted."""

import json
import linecache
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import OWN_NETWORK, assert_same_tensors, finish, own_module, own_network, run_cli, start, tiny, train
from safetensors.torch import load_file, save_file

import mpc_bench
from mpc_bench.records.results import Result
from mpc_bench.records.runs import finished_runs, read_run

pytestmark = pytest.mark.usefixtures("no_curves")
TRAIN = "train --model net.py:Net --preset small --set steps=4 --set batch_size=4 --out run --data"
UNSEEDED = "torch.tensor(__import__('numpy').random.default_rng().normal(0, 0.1, {})).float()"
NOISY = f"""
    def forward(self, partial, image):
        return 1.0 * self.last(self.first(partial)) + {UNSEEDED.format("partial.shape")}
"""
FIRST = "        self.first, self.norm = torch.nn.Linear(3, width), torch.nn.BatchNorm1d(width)\n"
LAST = "        self.last = torch.nn.Linear(width, 3)\n"


def edit(old, new, path="net.py"):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def refused(message, *arguments, **options):
    with pytest.raises(mpc_bench.UserError, match=message):
        mpc_bench.evaluate(*arguments, **options)


def test_a_run_keeps_the_files_that_define_its_network_and_can_be_scored_with_them(data):
    Path("project/parts").mkdir(parents=True)
    Path("project/parts/heads.py").write_text("from mpc_bench import blocks\nfrom .sizes import WIDTH")
    Path("project/parts/sizes.py").write_text("WIDTH = 8")
    Path("project/unused.py").write_text("")
    code = own_network("from parts import heads\nimport json, numpy", "project/net.py")
    score = mpc_bench.evaluate(train(code, data), data).mean
    kept = {path.relative_to("run/source").as_posix() for path in Path("run/source").rglob("*.py")}
    assert {name for name in kept if not name.startswith("mpc_bench/")} == {
        "net.py",
        "parts/heads.py",
        "parts/sizes.py",
    }
    assert "mpc_bench/blocks/pointwise.py" in kept
    shutil.rmtree("project")
    assert mpc_bench.evaluate("run", data, network="run/source/net.py:Net").mean == score


def test_an_edit_is_refused_only_where_it_matters(data):
    code = own_network()
    train(code, data)
    score = mpc_bench.evaluate("run", data, network=code).mean

    own_network("    def spare(self): ...\n")
    assert "changed in net.py, but gives the same output and loss" in run_cli(TRAIN, data)
    assert mpc_bench.evaluate("run", data, network=code).mean == score

    own_network("    def loss(self, partial, image, complete, progress): return self(partial, image).square()\n")
    assert "another loss" in run_cli(TRAIN, data, fails=True)
    assert mpc_bench.evaluate("run", data, network=code).mean == score

    own_network()
    edit(LAST, LAST + "        self.first.requires_grad_(False)\n")
    assert "trains other layers" in run_cli(TRAIN, data, fails=True)

    own_network()
    edit("relu", "tanh")
    for command in TRAIN, f"evaluate --model run --network {code} --data":
        output = run_cli(command, data, fails=True)
        assert all(text in output for text in ("changed in net.py", "run/source", "--accept-code-change"))


def test_another_name_or_other_arguments_in_the_same_file_are_other_code(data):
    own_network("class Other(Net):\n    def forward(self, partial, image): return -super().forward(partial, image)")
    refused("has changed|have changed", train("net.py:Net", data), data, network="net.py:Other")
    network, other = own_module(), own_module()
    other.norm.eps = 1
    refused("arguments", train(network, data, "module"), data, network=other)


def test_an_accepted_change_is_recorded_and_the_run_as_it_was_is_kept(data):
    code = own_network()
    train(code, data, max_steps=2)
    before = mpc_bench.evaluate("run", data, network=code)
    edit("relu", "tanh")
    assert "changed code" in run_cli(
        f"evaluate --model run --network {code} --accept-code-change --out r.json --data", data
    )
    result = Result.read(Path("r.json"))
    assert (result["code_changes"], result.mean != before.mean) == ([{"step": None, "files": ["net.py"]}], True)
    refused("has changed", "run", data, network=code)

    assert "Resuming from step 2" in run_cli(TRAIN, data, "--accept-code-change --overwrite")
    result = mpc_bench.evaluate("run", data, network=code)
    assert (result["code_changes"], result.training_steps) == ([{"step": 2, "files": ["net.py"]}], 4)
    old = mpc_bench.evaluate("run/replaced-1", data, network="run/replaced-1/source/net.py:Net")
    assert old.mean == before.mean


def test_noise_hides_no_edit_and_costs_untouched_code_nothing(data):
    code = own_network(NOISY)
    train(code, data, max_steps=2)
    edit("import torch\n", '"""A docstring."""\nimport torch  # and a comment\n')
    assert mpc_bench.evaluate(train(code, data), data, limit=2).stopped_at is None
    edit("1.0 *", "1.02 *")
    refused("changed in net.py.*random", "run", data, network=code)


def test_a_notebooks_class_is_kept_and_checked_too(data):
    def cell(text, number):
        name, scope = f"<cell {number}>", {"__name__": "__main__"}
        linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
        exec(compile(text, name, "exec"), scope)
        return scope["Net"]()

    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("__main__.__file__", raising=False)
        train(cell(OWN_NETWORK + NOISY, 1), data)
        assert "default_rng" in Path("run/source/notebook/Net.py").read_text()
        assert mpc_bench.evaluate("run", data, network=cell(OWN_NETWORK + NOISY, 2), limit=2).samples == 2
        refused("notebook/Net.py", "run", data, network=cell(OWN_NETWORK + NOISY.replace("1.0 *", "1.02 *"), 3))


def test_swapped_lines_resume_exactly_and_their_seeds_pool(data):
    code = own_network()
    mpc_bench.evaluate(train(code, data, "alone"), data, out="0.json")
    train(code, data, max_steps=2)
    edit(FIRST + LAST, LAST + FIRST)
    train(code, data)
    assert_same_tensors("run/weights.safetensors", "alone/weights.safetensors")
    mpc_bench.evaluate(train(code, data, "second", seed=1), data, out="1.json")
    assert "over 2 seeds" in run_cli("compare 0.json 1.json")


def test_seeds_are_those_of_the_code_that_trained_them(data):
    code = own_network()
    train(code, data, "0")
    own_network("    def loss(self, partial, image, complete, progress): return self(partial, image).square()\n")
    train(code, data, "1", seed=1)
    for run in "01":
        mpc_bench.evaluate(run, data, network=code, out=f"{run}.json")
    assert "not seeds" in run_cli("compare 0.json 1.json", fails=True)


def test_first_weights_that_no_seed_gives_are_no_change(data):
    code = own_network()
    edit(LAST, LAST + f"        self.last.weight.data = {UNSEEDED.format('(3, width)')}\n")
    for seed in 0, 1:
        train(code, data, f"{seed}", seed=seed, max_steps=2)
        edit("        return partial", "        print(end='')\n        return partial")
        mpc_bench.evaluate(train(code, data, f"{seed}", seed=seed), data, out=f"{seed}.json")
    assert "over 2 seeds" in run_cli("compare 0.json 1.json")


def test_a_run_goes_on_with_another_instruction_set(data):
    older = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41", "MKL_CBWR": "COMPATIBLE"}
    command = "train --set steps=4 --set precision=float32 --data", data, *tiny("cdpnet")
    run_cli(*command, "--out 0 --max-steps 2")
    assert "Resuming from step 2" in finish(start(*command, "--out 0", env=older))
    run_cli(*command, "--out 1 --seed 1")
    for run in "01":
        mpc_bench.evaluate(run, data, limit=4, out=f"{run}.json")
    assert "over 2 seeds" in run_cli("compare 0.json 1.json")


def test_the_hash_of_a_file_is_the_same_in_every_python():
    """Pinned, since the suite also runs on the newest Python."""
    from mpc_bench.loading.sources import SourceFiles

    assert SourceFiles(None, {"net.py": OWN_NETWORK.encode()}).record().files == {"net.py": "6f19cc5f02b28916"}


def test_old_results_from_two_pythons_pool(data):
    for seed, python in enumerate(["3.11.7", "3.13.1"]):
        result = mpc_bench.evaluate(train(own_network(), data, f"{seed}", seed=seed), data)
        result.model_copy(update={"design": python, "versions": {"python": python}}).save(f"{seed}.json")
    assert "over 2 seeds" in run_cli("compare 0.json 1.json")


@pytest.mark.parametrize(
    ("extra", "name"),
    [
        (
            "    grid = None\n    def forward(self, partial, image):\n"
            "        if self.grid is None: self.grid = torch.rand(256, 3)\n"
            "        return self.last(self.first(partial + self.grid))",
            "grid",
        ),
        (
            "    gate = 0.0\n    def forward(self, partial, image):\n"
            "        return partial + self.gate * self.last(self.first(partial))\n"
            "    def loss(self, partial, image, complete, progress):\n"
            "        self.gate = progress\n        return (self(partial, image) - complete).square()",
            "gate",
        ),
        (
            "    def forward(self, partial, image):\n"
            "        if not hasattr(self, 'late'): self.register_buffer('late', torch.ones(3))\n"
            "        return self.last(self.first(partial)) * self.late",
            "late",
        ),
    ],
    ids=["cached", "annealed", "registered late"],
)
def test_state_outside_the_weights_is_named_before_the_first_step(data, extra, name):
    code = own_network(extra)
    output = run_cli(TRAIN, data, fails=True)
    assert ("state_dict" in output, f"newly constructed network: {name}." in output, "Training" in output) == (
        True,
        True,
        False,
    )
    if name == "gate":  # the cure
        edit("    gate = 0.0\n", "")
        edit(LAST, LAST + "        self.register_buffer('gate', torch.zeros(()))\n")
        edit("self.gate = progress", "self.gate.fill_(progress)")
        assert mpc_bench.evaluate(train(code, data), data, limit=2).samples == 2


def test_overwrite_moves_each_old_run_aside_where_it_still_scores(data):
    code, scores = own_network(), []
    for steps in 1, 2, 3:
        scores.append(mpc_bench.evaluate(train(code, data, "runs/a", steps=steps, overwrite=True), data).mean)
    kept = [mpc_bench.evaluate(f"runs/a/replaced-{number}", data, network=code).mean for number in (1, 2)]
    assert kept == scores[:2]
    assert [folder for folder, _ in finished_runs()] == [Path("runs/a")]
    assert "to runs/a/replaced-3: steps was 3, now 4" in run_cli(
        TRAIN.replace(" run ", " runs/a "), data, "--overwrite"
    )


@pytest.mark.parametrize("damage", ["no record", "broken record", "broken checkpoint", "no checkpoint"])
def test_overwrite_keeps_weights_that_it_cannot_resume(data, damage):
    train(own_network(), data, max_steps=2)
    weights = Path("run/weights.safetensors").read_bytes()
    path = Path("run/run.json" if "record" in damage else "run/resume.safetensors")
    path.unlink()
    if damage.startswith("broken"):
        path.write_text("{")
    run_cli(TRAIN, data, fails=True)
    run_cli(TRAIN, data, "--overwrite")
    assert Path("run/replaced-1/weights.safetensors").read_bytes() == weights


@pytest.mark.parametrize("newer", ["run.json", "weights.safetensors", "resume.safetensors"])
def test_overwrite_leaves_a_newer_releases_run_alone(data, newer):
    train(own_network(), data, steps=2)
    path = Path("run", newer)
    if newer == "run.json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    else:
        save_file({"new": torch.zeros(1)}, path, {"mpc_bench": json.dumps({"format_version": 99})})
    before = {file: file.read_bytes() for file in Path("run").rglob("*.*") if file.is_file()}
    assert "newer mpc-bench" in run_cli(TRAIN, data, "--overwrite", fails=True)
    assert {file: file.read_bytes() for file in Path("run").rglob("*.*") if file.is_file()} == before


def test_no_other_command_writes_over_weights(run, data):
    shutil.copytree(run, "run")
    for command in "evaluate --model mirror", "predict --model mirror":
        assert "weights" in run_cli(command, "--out run/weights.safetensors --overwrite --data", data, fails=True)
    assert_same_tensors("run/weights.safetensors", run / "weights.safetensors")


HOLDERS = {
    "a part": ("self.inner = mpc_bench.load_model('all')", "self.inner(partial)"),
    "a part of it": ("self.inner = mpc_bench.load_model('all').network.local", "self.inner(partial)[..., :3]"),
    "its values": ("self.first.weight.data = mpc_bench.load_model('all').network.local[0].weight.data[:8]", "partial"),
    "on first use": ("pass", "teacher()(partial)"),
}
HOLDER = """
import functools, mpc_bench
teacher = functools.cache(lambda: mpc_bench.load_model("all"))
class Holder(Net):
    def __init__(self):
        super().__init__()
        {}
    def forward(self, partial, image): return super().forward({}, image)
"""


@pytest.mark.parametrize("how", [*HOLDERS, "in the loss"])
def test_a_network_that_holds_a_run_inherits_what_that_saw(data, how, capsys, monkeypatch):
    train("pcn", data, "all", task="supervised")
    loss = "    def loss(self, p, i, complete, progress): return (self(p, i) - teacher()(p).detach()).square()"
    own_network(HOLDER.format(*HOLDERS[how]) if how in HOLDERS else HOLDER.format("pass", "partial") + loss)
    monkeypatch.setattr("mpc_bench.loading.stored_runs._known", {})  # as in another process
    train("net.py:Holder", data, task="zeroshot")
    assert "cannot be scored" in capsys.readouterr().err
    assert [inner.start.task for inner in read_run(Path("run")).inner_runs] == ["supervised"]
    refused("trained on cup", "run", data, network="net.py:Holder")
    refused("trained on cup", train("net.py:Holder", data, "child", init="run"), data)

    mpc_bench.evaluate("run", data, "supervised", network="net.py:Holder", out="r.json")
    declared = "--name N --author A --artifact https://example.org/w --models one --extra-data none --pretraining none"
    assert "--pretraining" in run_cli("submit r.json", declared, fails=True)


def test_a_held_run_leaks_even_if_the_holder_did_not_record_it(data):
    train("pcn", data, "all", task="supervised")
    own_network(HOLDER.format(*HOLDERS["a part"]))
    train("net.py:Holder", data, task="zeroshot")
    read_run(Path("run")).model_copy(update={"inner_runs": ()}).write(Path("run/run.json"))  # as format version 2
    refused("trained on cup", "run", data, network="net.py:Holder")


@pytest.mark.parametrize("how", ["in the hook", "on import", "in a script"])
def test_a_layer_that_is_copied_from_a_run_leaks(data, how, monkeypatch):
    train(own_network(), data, "all", task="supervised")
    load = "mpc_bench.load_model('all', network='net.py:Net').network"
    Path("copying.py").write_text(
        f"import mpc_bench\nfrom net import Net\nBASE = {load if how == 'on import' else None}\n"
        "class Copying(Net):\n"
        f"    def load_initial_weights(self): self.first.load_state_dict((BASE or {load}).first.state_dict())"
    )
    monkeypatch.delitem(sys.modules, "copying", raising=False)
    model = "copying:Copying"
    if how == "in a script":
        model = own_module()
        model.first.load_state_dict(eval(load).first.state_dict())
    refused("trained on cup", train(model, data, task="zeroshot"), data)


def test_a_layer_that_never_trained_is_no_sign_of_a_run(data):
    code = own_network()
    edit(LAST, LAST + "        self.spare = torch.nn.Linear(3, 3)\n")
    mpc_bench.load_model(train(code, data, "all", task="supervised", freeze="first"))
    assert mpc_bench.evaluate(train(code, data, task="zeroshot"), data, limit=2).started_from == ()


def test_modules_from_one_file_differ_by_their_arguments(data):
    class Net(torch.nn.Linear):
        def __init__(self, scale=1, power=2):
            super().__init__(3, 3)
            self.scale, self.power = scale, power

        def forward(self, partial):
            return self.scale * super().forward(partial)

        def loss(self, partial, complete):
            return (self(partial) - complete).abs() ** self.power

    for seed, network in enumerate([Net(), Net(), Net(scale=2), Net(power=1)]):
        mpc_bench.evaluate(train(network, data, f"{seed}", seed=seed), data, out=f"{seed}.json")
    assert "over 2 seeds" in run_cli("compare 0.json 1.json")
    assert all("not seeds" in run_cli(f"compare 0.json {other}.json", fails=True) for other in (2, 3))
    with pytest.raises(mpc_bench.UserError, match="another loss"):
        train(Net(power=1), data, "0")


def test_a_modules_unsaved_state_is_named(data):
    class Net(torch.nn.Linear):
        def __init__(self, grid):
            super().__init__(3, 3)
            self.grid = grid

        def forward(self, partial):
            self.grid = torch.rand(256, 3) if self.grid is None else self.grid
            return super().forward(partial + self.grid)

    with pytest.raises(mpc_bench.UserError, match="newly constructed network: grid"):
        train(Net(None), data)
    refused("does not hold grid", train(Net(torch.rand(256, 3)), data), data, network=Net(torch.rand(256, 3)))


def test_a_small_term_of_the_loss_is_an_edit_and_accepting_it_leaves_a_whole_run_as_it_is(data):
    code = own_network(
        "    def loss(self, partial, image, complete):\n"
        "        return (self(partial, image) - complete).square() + 0.000 * self.last.weight.square().sum()"
    )
    train(code, data)
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*") if path.suffix in (".py", ".json")}
    edit("0.000", "0.001")
    assert "another loss" in run_cli(TRAIN, data, fails=True)
    assert "already finished" in run_cli(TRAIN, data, "--accept-code-change")
    assert all(path.read_bytes() == content for path, content in before.items())
    assert mpc_bench.evaluate("run", data, network=code, limit=2, accept_code_change=True).code_changes


def test_a_new_run_leaves_the_users_own_logs_alone(data):
    Path("run/tensorboard").mkdir(parents=True)
    Path("run/tensorboard/mine.pt").write_text("mine")
    train(own_network(), data)
    assert Path("run/tensorboard/mine.pt").read_text() == "mine"


def test_a_part_of_a_loaded_run_leaks_from_python_too(data):
    network = own_module(width=32)
    network.first = mpc_bench.load_model(train("pcn", data, "all", task="supervised")).network.local
    refused("trained on cup", network, data, "zeroshot")
    refused("trained on cup", train(network, data, task="zeroshot"), data)


@pytest.mark.parametrize("how", ["self.norm.requires_grad_(False).eval()", "self.norm.eval()"])
def test_statistics_that_the_user_has_fixed_stay_as_they_are(data, how):
    code = own_network()
    edit(LAST, LAST + f"        {how}\n")
    train(code, data, ema=0.9)
    saved = load_file("run/weights.safetensors")
    assert (saved["norm.running_mean"].abs().sum(), saved["norm.num_batches_tracked"]) == (0, 0)


def test_a_frozen_backbone_stays_fixed_when_a_module_is_trained_again(data):
    network = own_module()
    network.first = mpc_bench.blocks.mlp(3, 4, 8).requires_grad_(False).eval()
    train(network, data, max_steps=2)
    train(network, data)
    assert (network.first[1].num_batches_tracked, network.norm.num_batches_tracked) == (0, 4)


@pytest.mark.parametrize("count", [700, 2048, 5000])
def test_pretrained_answers_in_its_inputs_frame_for_any_number_of_points(count):
    sphere = torch.nn.functional.normalize(torch.randn(1, count, 3), dim=2)
    sphere[..., 2].abs_()
    center = torch.tensor([0.3, -0.2, 1.0])
    camera = torch.tensor([[[300.0, 0, -112, 336], [0, -300, -112, 336], [0, 0, -1, 3]]])
    with torch.no_grad():
        whole = mpc_bench.load_model("pretrained")(0.07 * sphere + center, camera=camera)
    assert (whole - center).norm(dim=2).median() == pytest.approx(0.07, rel=0.2)
