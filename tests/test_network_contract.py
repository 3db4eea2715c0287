"""Built-in networks and users' own have one contract, so a copy or a subclass of ours is a network like any other."""

import ast
import inspect
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, assert_same_tensors, own_module, own_network, require, run_cli, tiny, train
from layouts import write_authors_lists, write_authors_tree, write_vipc_tree
from safetensors.torch import load_file

import mpc_bench
from mpc_bench import baselines, blocks
from mpc_bench.baselines import NETWORKS, network_class
from mpc_bench.datasets import vipc
from mpc_bench.datasets.batches import read_batch
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.datasets.vipc_files import object_folder
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run
from mpc_bench.runtime.world import World
from mpc_bench.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("no_curves")
PUBLISHED = [name for name in NETWORKS if name != "frustum"]
DECLARED = "--name N --author A --artifact https://example.org/w --extra-data none --pretraining none --models one"


@pytest.mark.parametrize("name", NETWORKS)
def test_a_copy_trains_to_the_built_in_networks_weights(data, name):
    code = re.search(r"--model (\S+)", run_cli("models --copy", name, "--out mine.py"))[1]
    command = "train --task zeroshot --set steps=2 --data", data, *tiny(name)[2:]
    run_cli(*command, "--out ours --model", name)
    run_cli(*command, "--out copy --model", code)
    for file in "weights.safetensors", "resume.safetensors":
        assert_same_tensors(f"copy/{file}", f"ours/{file}")
    ours, copy = (read_run(Path(run)).settings.model_dump(exclude={"model"}) for run in ("ours", "copy"))
    assert copy == ours


def test_copying_replaces_no_edit():
    run_cli("models --copy pcn --out mine.py")
    assert "already exists" in run_cli("models --copy topnet --out mine.py", fails=True)
    assert "Did you mean 'pcn'" in run_cli("models --copy pcnn --out other.py", fails=True)
    assert "must end in .py" in run_cli("models --copy pcn --out other", fails=True)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_papers_file_stands_alone_and_documents_its_settings(name):
    kind = network_class(name)
    assert (getattr(baselines, kind.__name__), kind.__bases__) == (kind, (torch.nn.Module,))
    public = {"mpc_bench": mpc_bench.__all__, "mpc_bench.blocks": blocks.__all__}
    for node in ast.walk(ast.parse(Path(inspect.getfile(kind)).read_text())):
        if isinstance(node, ast.ImportFrom) and node.module in public:
            assert {alias.name for alias in node.names} <= set(public[node.module])
        elif isinstance(node, ast.Import | ast.ImportFrom):
            module = node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
            assert module.partition(".")[0] in {"torch", *sys.stdlib_module_names}
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "blocks":
            assert node.attr in blocks.__all__
        elif isinstance(node, ast.ClassDef):
            assert not node.name.startswith("_")
    arguments = kind.__doc__.partition("Args:")[2].partition("Parts:")[0]
    assert [key for key in inspect.signature(kind).parameters if not re.search(rf"\b{key}\b[\w, ]*:", arguments)] == []


def test_a_built_in_network_works_in_any_torch_code_and_trains_from_python(data):
    network = baselines.SnowflakeNet(points=256, width=8, centers=[32, 16])
    assert network(torch.rand(2, 300, 3)).shape == (2, 256, 3)
    result = mpc_bench.evaluate(train(network, data, steps=1), data, limit=2)
    assert (result.training.network, result.parameters) == ({}, sum(p.numel() for p in network.parameters()))
    for settings, message in (
        ({"width": 7}, "multiple of 4"),
        ({"widht": 8}, "Did you mean 'width'"),
        ({"seeds": 0}, "seeds"),
    ):
        with pytest.raises(mpc_bench.UserError, match=message):
            baselines.SnowflakeNet(**settings)


def test_the_quickstarts_subclass_keeps_the_presets_and_loss_and_stands_beside_its_parent(data, monkeypatch):
    (source,) = re.findall(r"```python\n(# mine.py\n.*?)```", (ROOT / "docs/quickstart.md").read_text(), re.DOTALL)
    assert len(source.splitlines()) <= 15
    Path("mine.py").write_text(source)
    monkeypatch.setattr("mpc_bench.workflows.benchmark.tables.Tabulator._draw", lambda *_: None)
    monkeypatch.setattr("mpc_bench.workflows.benchmark.tables.report_page", lambda *_: "")
    options = {"preset": "small", "steps": 2, "batch_size": 4, "limit": 4}
    parent, mine = mpc_bench.benchmark(["snowflakenet", "mine.py:Mine"], data, "zeroshot", out="b", **options)
    assert mine.training.network.items() < parent.training.network.items() and mine.training.network["width"] == 32
    assert re.search(r"SnowflakeNet.*\n.*Mine", Path("b/table.md").read_text())
    folders = [Path("b/runs", f"{name}-zeroshot-seed0") for name in ("snowflakenet", "mine.py-mine")]
    one, other = (mpc_bench.records.tensor_files.read_curves(folder).keys() for folder in folders)
    assert one == other >= {"loss/seeds", "loss/input"}
    one, other = (load_file(folder / "weights.safetensors").keys() for folder in folders)
    assert {name.partition(".")[0] for name in one ^ other} == {"encoder"}
    assert "Did you mean 'neighbours'" in run_cli(
        "train --model mine.py:Mine --model-arg neighbors=4 --data", data, fails=True
    )


SIZED = """
import torch
class Net(torch.nn.Module):
    {presets}
    def __init__(self, points=2048, width=1):
        super().__init__()
        self.cloud, self.unused = torch.nn.Parameter(torch.rand(points, 3)), torch.nn.Linear(width, 1)
    def forward(self, partial): return self.cloud + 0 * partial
"""


def test_a_users_network_has_presets_and_is_told_the_points(data):
    Path("net.py").write_text(
        SIZED.format(presets="presets = {'small': {'steps': 3, 'network': {'width': 5}}, 'big': {}}")
    )
    run = read_run(mpc_bench.train("net.py:Net", data, preset="small", out="run"))
    assert (run.steps, run.settings.batch_size, run.label) == (3, 16, "net.py:Net-small")
    weights = load_file("run/weights.safetensors")
    assert (weights["cloud"].shape, weights["unused.weight"].shape) == ((256, 3), (1, 5))
    assert resolve_settings({"model": "net.py:Net", "preset": "big"}).epochs == 120
    assert "reads no image" in run_cli(
        "evaluate --model run --network net.py:Net --control best-view --data", data, fails=True
    )

    by_task = "@staticmethod\n    def presets(task): return {'small': {'network': {'width': len(task)}}}"
    Path("net.py").write_text(SIZED.format(presets=by_task))
    assert resolve_settings({"model": "net.py:Net", "preset": "small", "task": "denoise"}).network == {"width": 7}


@pytest.mark.parametrize(
    "model",
    [
        lambda partial: partial,
        lambda cloud: cloud,
        lambda image, partial: partial * (image.ndim == 4),
        lambda partial, camera: partial * (camera.shape[1:] == (3, 4)),
        lambda cloud, picture, *, camera: cloud * (picture.ndim == 4 and camera.ndim == 3),
        lambda cloud, camera, picture: cloud * (picture.ndim == 4 and camera.ndim == 3),
        lambda partial, picture=None: partial * (picture is not None),
        lambda partial, image, complete=None, category=None: partial * (complete is None and category is None),
        lambda *inputs: inputs[0] * (len(inputs) == 2),
    ],
)
def test_a_model_gets_what_it_names_or_else_its_inputs_by_position(data, model):
    assert mpc_bench.evaluate(model, data, limit=2).mean == mpc_bench.evaluate("input", data, limit=2).mean


def test_a_loss_of_another_kind_stops_training_but_not_scoring(data):
    code = own_network("    def loss(self, predicted, target): ...")
    assert mpc_bench.evaluate(code, data, limit=2).samples == 2
    with pytest.raises(mpc_bench.UserError, match=r"called with \(partial, image, complete, progress\)"):
        train(code, data)


@pytest.mark.parametrize("settings", [{}, {"augment": True, "accumulate": 2}, {"normalise": "partial", "workers": 1}])
def test_a_loss_can_bring_its_own_targets_by_id_and_transform(data, settings):
    dataset, gaps = open_dataset(data), []

    def loss(self, partial, image, complete, id, category, transform):
        stored = torch.tensor(np.stack([dataset.shape(name) for name in id]))
        if torch.is_grad_enabled():
            assert category == [name.partition("/")[0] for name in id]
            with blocks.full_precision(stored):
                moved = torch.nn.functional.pad(stored, (0, 1), value=1) @ transform.mT
            gaps.append(float((moved[..., :3] - complete).abs().max()))
        return self(partial, image).square()

    network = own_module()
    type(network).loss = loss
    train(network, data, **settings)
    assert len(gaps) == 4 * settings.get("accumulate", 1)
    assert max(gaps) < 1e-5
    with pytest.raises(mpc_bench.UserError, match="CUDA graph cannot read"):
        train(network, data, "graph", cuda_graph=True)


def test_the_transform_holds_on_imported_data_and_shapenet_vipc():
    write_authors_tree(Path("tree"))
    write_authors_lists(Path("lists"))
    run_cli("import tree --split-lists lists --out imported --workers 1")
    samples = mpc_bench.load("imported", split="train")
    _, complete, (name,), transform = read_batch(samples, samples.interleaved(1), torch.device("cpu"), transforms=True)
    stored = torch.tensor(samples.dataset.store.train_truth(name))
    assert (
        torch.cdist(complete[0].double(), (stored @ transform[0, :3, :3].T + transform[0, :3, 3]).double())
        .amin(1)
        .max()
        < 1e-4
    )

    write_vipc_tree(Path("vipc"))
    samples = mpc_bench.load("vipc", split="train")
    cloud = np.random.default_rng(0).normal(0.1, (0.3, 0.1, 0.2), (2048, 3))
    for view in 0, 5:  # one object, as each view's file holds it
        turn = vipc._turn_to(*samples.dataset._metadata(samples.ids[0])[view, :2])
        (Path("vipc") / object_folder("GT", samples.ids[0]) / f"{view:02d}.dat").write_bytes(
            pickle.dumps(cloud @ turn.T, 3)
        )
    choices = [samples.choose(0)._replace(image_view=view) for view in (0, 5)]
    _, complete, _, transform = read_batch(samples, choices, torch.device("cpu"), transforms=True)
    one, other = (torch.nn.functional.pad(complete, (0, 1), value=1) @ transform.inverse().mT)[..., :3]
    assert max(mpc_bench.chamfer_l1(found, cloud) for found in (one, other)) < 1e-5


def test_freeze_and_lr_scale_go_by_path(data):
    code, still = own_network(), {"steps": 1, "warmup": 0, "learning_rate": 0.01, "precision": "float32"}
    first = load_file(train(code, data, "first", **still | {"learning_rate": 1e-30}) / "weights.safetensors")
    command = "train --model net.py:Net --preset small --set steps=1 --set warmup=0 --set learning_rate=0.01 --out run"
    output = run_cli(
        command,
        """--set 'freeze=["norm"]' --set 'lr_scale={last=0.1, "last.bias"=2}' --set lr_scale.first.weight=1 --data""",
        data,
    )
    assert "(16 frozen)" in output
    steps = {name: (value - first[name]).abs().max() for name, value in load_file("run/weights.safetensors").items()}
    # Adam's first step is as long as its rate.
    expected = {"first.weight": 0.01, "last.weight": 0.001, "last.bias": 0.02, "norm.weight": 0, "norm.bias": 0}
    assert {name: steps[name] for name in expected} == pytest.approx(expected, rel=0.01)
    assert load_file("run/weights.safetensors")["norm.num_batches_tracked"] == 0
    assert "freeze=norm, lr_scale.last=0.1" in read_run(Path("run")).label


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_a_run_with_frozen_and_scaled_parts_resumes_exactly(data, optimizer):
    settings = {"freeze": ["local"], "lr_scale": {"coarse.2": 0.1}, "optimizer": optimizer, "ema": 0.9}
    train("pcn", data, "alone", **settings)
    train("pcn", data, max_steps=2, **settings)
    train("pcn", data, **settings)
    assert_same_tensors("run/resume.safetensors", "alone/resume.safetensors")


def test_a_path_that_matches_nothing_is_an_error_and_a_module_is_thawed_again(data):
    for settings, message in [
        ({"freeze": ["firs"]}, "Did you mean 'first'"),
        ({"lr_scale": {"last.wieght": 2}}, "lr_scale.*Did you mean 'last.weight'"),
        ({"freeze": ["first", "norm", "last"]}, "nothing to train"),
    ]:
        with pytest.raises(mpc_bench.UserError, match=message):
            train(own_network(), data, **settings)
    network = own_module()
    train(network, data, freeze="first")
    assert all(weight.requires_grad for weight in network.parameters())


def test_a_part_that_the_inherited_loss_never_reaches_is_named(data, capsys):
    class Refined(baselines.PCN):
        def __init__(self):
            super().__init__(points=256, width=4, code_width=8)
            self.refiner = blocks.mlp(3, 8, 3)

        def forward(self, partial):
            return self.refiner(super().forward(partial))

    train(Refined(), data)
    assert "gives no gradient to refiner." in capsys.readouterr().err


SUBCLASSES = """
from mpc_bench import blocks
from mpc_bench.baselines import PCN, SnowflakeNet
class Tuned(PCN):
    presets = {"small": {"learning_rate": 0.01, "network": {"width": 8}}}
class Unannotated(PCN):
    def loss(self, partial, complete, progress): return super().loss(partial, complete, progress)
class Passing(PCN):
    def forward(self, *inputs, **more): return super().forward(*inputs, **more)
    def loss(self, partial, **more): return super().loss(partial, **more)
class Closed(PCN):
    def __init__(self, hidden=8): super().__init__()
class Halved(PCN):
    def forward(self, partial): return super().forward(partial) / 2
class Mine(SnowflakeNet):
    def __init__(self, hidden=8, **settings):
        super().__init__(**settings)
        self.encoder = blocks.PointNet(hidden, self.feature_width)
"""


def test_subclasses_as_people_write_them(data):
    Path("sub.py").write_text(SUBCLASSES)
    tuned = resolve_settings({"model": "sub.py:Tuned", "preset": "small"})
    assert (tuned.learning_rate, tuned.network) == (0.01, {"width": 8, "code_width": 256})
    train("pcn", data, "pcn")
    for name in "Unannotated", "Passing":
        assert_same_tensors(train(f"sub.py:{name}", data, name) / "weights.safetensors", "pcn/weights.safetensors")
        assert mpc_bench.load_model(name, network=f"sub.py:{name}").model.needs.progress_as_tensor
    assert "`**settings`" in run_cli("train --model sub.py:Closed --preset small --data", data, fails=True)
    assert "Did you mean 'hidden'" in run_cli("train --model sub.py:Mine --model-arg hiden=4 --data", data, fails=True)
    assert "something else" in run_cli("evaluate --model pcn/ --network sub.py:Halved --data", data, fails=True)


def test_a_subclass_starts_from_its_parents_run_with_a_new_encoder(data, capsys):
    Path("sub.py").write_text(SUBCLASSES)
    parent = load_file(train("snowflakenet", data, "parent", steps=1) / "weights.safetensors")
    child = load_file(train("sub.py:Mine", data, init="parent", freeze=["stages"], steps=1) / "weights.safetensors")
    assert "start from their initial weights: encoder." in capsys.readouterr().err
    assert all(torch.equal(child[name], parent[name]) for name in parent if name.startswith("stages"))


def test_a_copy_may_gain_a_setting_or_lose_its_checks_and_has_a_row_of_its_own(data, monkeypatch):
    monkeypatch.setattr("mpc_bench.workflows.benchmark.tables.Tabulator._draw", lambda *_: None)
    monkeypatch.setattr("mpc_bench.workflows.benchmark.tables.report_page", lambda *_: "")
    run_cli("models --copy pcn --out mine.py")
    command = "benchmark --models pcn,mine.py:PCN --tasks supervised --preset small --set steps=1 --out b --data", data
    run_cli(*command)
    source = Path("mine.py").read_text()
    Path("mine.py").write_text(source.replace("Count = 1024", "Count = 1024, spare: float = 0.5"))
    assert re.search(r"\nPCN +\S+ ± .*\nPCN \(mine.py\) +\S+ ± ", run_cli(*command, "--seeds 0,1"))
    Path("mine.py").write_text(Path("mine.py").read_text().replace("@blocks.checked", ""))
    assert "1 to rescore" in run_cli(*command, "--dry-run")
    assert "in `freeze`: 'encoder'" in run_cli(*command, "--set freeze=encoder --dry-run", fails=True)


def test_only_the_cuda_graph_tells_a_copy_from_the_built_in_network(data):
    run_cli("models --copy pcn --out mine.py")
    static = []
    for model, asked in ("pcn", "auto"), ("mine.py:PCN", "auto"), ("mine.py:PCN", True), ("pcn", False):
        settings = resolve_settings({"model": model, "preset": "small", "cuda_graph": asked})
        trainer = Trainer(settings, open_dataset(data), World(torch.device("cpu")), model)
        static.append(mpc_bench.training.cuda_graph.is_wanted(settings, trainer.model))
    assert static == [True, False, True, False]


SAMPLER = """
import torch
class Net(torch.nn.Module):
    def __init__(self, steps=2, width=3):
        super().__init__()
        self.steps, self.layer = steps, torch.nn.Linear(3, width)
    def forward(self, partial):
        cloud = partial + 0.1 * torch.randn_like(partial)
        for _ in range(self.steps):
            cloud = cloud + 0.1 * self.layer(cloud)
        return cloud
"""


def test_a_samplers_steps_change_for_scoring_and_its_entry_verifies(data):
    Path("net.py").write_text(SAMPLER)
    run = train("net.py:Net", data)
    command = "evaluate --model run --network net.py:Net --data", data
    run_cli(*command, "--out plain.json")
    assert "[steps=16]" in run_cli(*command, "--model-arg steps=16 --out r.json")
    result = Result.read(Path("r.json"))
    assert (result.model_arguments, result.training.network) == ({"steps": 16}, {})

    network = mpc_bench.load_model(run).network
    network.steps = 16
    assert result.mean == mpc_bench.evaluate(lambda partial: network(partial), data).mean
    assert result.mean == mpc_bench.evaluate(run, data, model_args={"steps": 16}).mean
    assert mpc_bench.evaluate(mpc_bench.load_model(run, model_args={"steps": 16}), data).model == result.model
    assert re.search(r"Net .*\nNet \[steps=16\]", run_cli("compare plain.json r.json"))
    assert "does not fit" in run_cli(*command, "--model-arg width=4", fails=True)
    assert "Did you mean 'steps'" in run_cli(*command, "--model-arg step=4", fails=True)

    run_cli("submit r.json", DECLARED)
    (entry,) = Path("leaderboard/entries").rglob("*.json")
    run_cli("leaderboard verify", entry, "--file run/weights.safetensors --network net.py:Net --data", data)
    run_cli("leaderboard site")
    assert "--model-arg steps=16" in re.sub("<[^>]*>", "", Path("site/index.html").read_text())


def test_a_built_in_runs_setting_changes_for_scoring(run, data):
    plain, unmerged = (mpc_bench.evaluate(run, data, limit=4, model_args=args) for args in ({}, {"merge_input": False}))
    assert unmerged.mean.cd_l2 > plain.mean.cd_l2
    assert unmerged.model == f"{plain.model} [merge_input=False]"


def test_scoring_seeds_give_a_mean_and_a_spread_that_are_marked_as_that(data):
    Path("net.py").write_text(SAMPLER)
    run, other = train("net.py:Net", data), train("net.py:Net", data, "other", seed=1)
    scores = [1000 * mpc_bench.evaluate(run, data, seed=seed, out=f"{seed}.json").mean.cd_l2 for seed in range(3)]
    table = run_cli("compare 0.json 1.json 2.json")
    assert f"{np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}" in table
    assert "over 3 scoring seeds of one model" in table
    run_cli("report 0.json 1.json 2.json")
    assert "3 scoring seeds of one model" in Path("report.html").read_text()
    assert "spread is over trainings" in run_cli(
        "submit 0.json 1.json", DECLARED, "--artifact https://example.org/w", fails=True
    )
    mpc_bench.evaluate(other, data, out="other.json")
    assert "one checkpoint" in run_cli("compare 0.json 1.json other.json", fails=True)


@pytest.mark.slow
def test_the_dinov2_example_freezes_and_scales_a_backbone(data, monkeypatch):
    """With a small DINOv2 of random weights, which needs no download."""
    require("transformers")
    from transformers import Dinov2Config, Dinov2Model

    backbone = Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2))
    backbone.save_pretrained("dino")
    Path("examples").symlink_to(ROOT / "examples")
    run = train(None, data, config="examples/dinov2.toml", network={"image_weights": "dino"}, task="zeroshot")
    trained = mpc_bench.load_model(run).network.image_encoder.backbone.state_dict()
    moved = {name for name, first in backbone.state_dict().items() if not torch.equal(first, trained[name])}
    assert {name.split(".")[2] for name in moved if name.startswith("encoder")} == {"1"}
    assert not any(name.startswith("embeddings") for name in moved)
    assert mpc_bench.evaluate(run, data, limit=2).pretrained == "dino"
