"""Ordinary steps that would give a wrong or unfair score."""

import copy
import functools
import random
import shutil
from pathlib import Path
from types import ModuleType

import h5py
import numpy as np
import pytest
import torch
import trimesh
from helpers import ROOT, SMALL_OPTIONS, own_module, own_network, run_cli, train, turn
from layouts import write_authors_lists, write_authors_tree
from safetensors.torch import load_file, save_file
from torch.nn import functional

import mpc_bench
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.records.averaging import ObjectTotals
from mpc_bench.records.intervals import FEWEST_OBJECTS
from mpc_bench.records.results import Result

pytestmark = pytest.mark.usefixtures("no_curves")
DECLARED = "--name N --author A --extra-data none --pretraining none --models one"


def refused(message, *arguments, **options):
    with pytest.raises(mpc_bench.UserError, match=message):
        mpc_bench.evaluate(*arguments, **options)


class Dropping(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = own_module()

    def generate(self, partial, image):
        return self.inner(functional.dropout(partial, training=self.training), image)

    def forward(self, partial, image):
        return None, self.generate(partial, image)


def test_every_module_that_runs_does_so_in_eval_mode(data):
    network = Dropping()
    network.inner.last.eval()
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    holder = {"nets": [network]}
    library = ModuleType("library")
    library.net = network
    models = [
        lambda p, i: network(p, i)[1],
        lambda p, i: holder["nets"][0].generate(p, i),
        lambda p, i: torch.nn.Dropout()(network.forward(p, i)[1]),
        network.generate,
        lambda p, i: torch.cat([library.net.generate(p[[row]], i[[row]]) for row in range(len(p))]),
    ]
    scores = [mpc_bench.evaluate(model, data, batch_size=2 + number).mean.cd_l2 for number, model in enumerate(models)]
    assert (network.training, network.inner.norm.training, network.inner.last.training) == (True, True, False)
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert scores == pytest.approx(5 * [mpc_bench.evaluate(network.inner, data).mean.cd_l2], rel=1e-6)


def test_a_module_with_no_parts_runs_in_eval_mode_through_its_method(data):
    dropout, expected = torch.nn.Dropout(), mpc_bench.evaluate("input", data).mean
    assert mpc_bench.evaluate(lambda p, i: dropout.forward(p), data).mean == expected
    assert dropout.training


def remembering(update):
    memory = []

    def model(partial, image):
        memory.append(partial.mean(dim=(0, 1)))
        return partial + update(memory)

    return model


def recalling():
    """It merges each partial with the most similar one that it has seen."""
    bank = []

    def model(partial, image):
        nearest = [
            min(bank or [cloud], key=lambda old, cloud=cloud: mpc_bench.chamfer(old, cloud)) for cloud in partial
        ]
        bank.extend(partial)
        return mpc_bench.ops.merge(partial, torch.stack(nearest), count=256)

    return model


OWN_GENERATOR = np.random.default_rng(0)


def own_noise(partial, scale=0.02):
    return torch.from_numpy(OWN_GENERATOR.normal(0, scale, partial.shape))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (remembering(lambda seen: seen[-2:][0]), "keeps state"),
        (remembering(lambda seen: torch.stack(seen).mean(dim=0)), "keeps state"),
        (remembering(lambda seen: torch.stack(seen).amax(dim=0)), "keeps state"),
        (remembering(lambda seen: seen[-2:][0] + 0.01 * torch.randn(3)), "keeps state"),
        (remembering(lambda seen: seen[-2] if len(seen) > 25 else 0), "keeps state"),
        (recalling(), "keeps state"),
        (lambda p, i: -p if p[:, 0, 0].max() > 0.5 else p, "mixes"),
        (lambda p, i: p - p.mean(dim=(0, 1)), "mixes"),
        (lambda p, i: p / p.abs().max(), "mixes"),
        (lambda p, i: torch.cat([p[:, :128], p.roll(1, 0)[:, :128]], dim=1) + 0.05 * torch.randn_like(p), "mixes"),
        (lambda p, i: p - p.mean(dim=(0, 1)) + own_noise(p, 0.002), "mixes"),
    ],
)
def test_a_model_that_does_not_complete_each_sample_alone_is_refused(data, model, message):
    refused(message, model, data)
    if message == "mixes":
        assert mpc_bench.evaluate(model, data, batch_size=1, limit=2).samples == 2


@pytest.mark.parametrize("rows", [(4, 5), (0, 31), (30, 7)])
def test_mixing_is_found_between_any_two_rows_of_the_batches_that_are_scored(many_objects, rows):
    def model(partial, image):
        if len(partial) > max(rows):
            partial[rows[0], :32] = partial[rows[1], :32]
        return partial

    refused("mixes", model, many_objects)
    assert mpc_bench.evaluate(model, many_objects, batch_size=4, limit=8).samples == 8


def test_mixing_is_found_where_any_company_has_the_same_effect(many_objects):
    refused("mixes", lambda p, i: p * (1 + (p != p[:1]).any()), many_objects)


@pytest.mark.parametrize("turns", [2, 5, 60])
@pytest.mark.parametrize("rarely", [False, True])
def test_random_test_time_augmentation_is_never_refused(data, turns, rarely):
    for seed in range(12):
        generator = random.Random(seed)  # which `evaluate` cannot seed

        def model(partial, image, generator=generator):
            angle = 0 if rarely and generator.random() < 0.95 else 360 * generator.randrange(turns) / turns
            return partial @ torch.tensor(turn("z", angle)).float()

        assert mpc_bench.evaluate(model, data, limit=4).samples == 4


def shuffling(partial, image):
    """How many numbers it draws depends on each sample."""
    orders = [torch.randperm(len(cloud.unique(dim=0))) for cloud in partial]
    kept = torch.stack([cloud[order[:20].repeat(13)[:256]] for cloud, order in zip(partial, orders, strict=True)])
    return kept + 0.05 * torch.randn_like(kept)


@pytest.mark.parametrize(
    "model",
    [
        lambda p, i: p + 0.1 * torch.randn_like(p) + np.random.rand() + random.random(),
        lambda p, i: p + own_noise(p),
        lambda p, i: p * float(OWN_GENERATOR.choice([1, -1])),
        lambda p, i: p.mul_(0.9),
        shuffling,
    ],
)
def test_a_model_that_is_merely_random_passes(data, model):
    assert all(mpc_bench.evaluate(model, data, limit=8, seed=seed).samples == 8 for seed in range(4))


def test_unusual_but_sound_modules_are_scored(data):
    network, example = own_module().eval(), (torch.rand(2, 256, 3), torch.rand(2, 3, 32, 32))
    expected = mpc_bench.evaluate(network, data).mean.cd_l2
    frozen = network
    if hasattr(torch.jit, "freeze"):  # torch 2.16 has no TorchScript
        frozen = torch.jit.freeze(torch.jit.trace(network, example))
    exported = torch.export.export(network, example, dynamic_shapes=2 * [{0: torch.export.Dim.AUTO}]).module()
    odd = copy.deepcopy(network)
    odd.head = torch.nn.LazyLinear(3)
    odd.register_buffer("graph", torch.eye(3).to_sparse())
    odd.first = torch.nn.utils.weight_norm(odd.first)
    for module in frozen, exported, odd, torch.compile(network, backend="eager"):
        for model in module, lambda p, i, module=module: module(p, i):
            assert mpc_bench.evaluate(model, data).mean.cd_l2 == pytest.approx(expected, rel=1e-5)

    load = functools.cache(own_module)
    assert mpc_bench.evaluate(lambda p, i: load()(p[:, torch.randperm(256)] + torch.rand(3), i), data).samples == 24


def test_a_random_constant_outside_the_weights_is_made_again(data):
    code = own_network(
        "    def __init__(self):\n        super().__init__()\n"
        "        self.layer, self.grid = torch.nn.Linear(3, 3), torch.rand(256, 3)\n"
        "    def forward(self, partial, image): return self.layer(partial) + self.grid\n"
    )
    assert mpc_bench.evaluate(train(code, data, seed=3), data, limit=2).seed == 3


def test_a_module_with_a_runs_weights_and_other_code_is_not_that_run(data):
    network = own_module()
    run = mpc_bench.evaluate(train(network, data), data)
    forward = type(network).forward
    type(network).forward = lambda self, p, i: torch.cat([-3 * p[:, :8], forward(self, p, i)[:, 8:]], dim=1)
    edited = mpc_bench.evaluate(network, data)
    assert (edited.model, edited.training, edited.trained_task) == ("Net", None, "supervised")
    assert edited.design != run.design

    type(network).forward = forward

    def loss(self, partial, image, complete, progress):
        return self(partial, image).square()

    type(network).loss = loss
    with pytest.raises(mpc_bench.UserError, match="another loss"):
        train(network, data)


def not_seeds(message, *files):
    assert message in run_cli("compare", *files, fails=True)


def test_only_seeds_are_averaged(data):
    code = own_network()
    train(code, data, "full", seed=0)
    train(code, data, "short", seed=1, max_steps=1)
    train(code, data, "second", seed=1)
    for run in "full", "short", "second":
        mpc_bench.evaluate(run, data, network=code, name="Mine", out=f"{run}.json")
        run_cli(f"predict --model {run} --network {code} --out {run}.h5 --data", data)
        run_cli(f"evaluate --predictions {run}.h5 --name Mine --out {run}-file.json --data", data)
    assert "over 2 seeds" in run_cli("compare full.json second-file.json")
    not_seeds("stopped at step 1", "full.json short.json")
    not_seeds("stopped at step 1", "full-file.json short-file.json")
    mpc_bench.evaluate("full", data, network=code, name="Mine", seed=5, out="again.json")
    not_seeds("one checkpoint", "full.json again.json")

    network = own_module()
    for seed in 0, 1:
        mpc_bench.evaluate(lambda p, i: network(p, i) + torch.rand(3), data, seed=seed, out=f"module-{seed}.json")
        mpc_bench.evaluate("mirror", data, seed=seed, out=f"mirror-{seed}.json")
        mpc_bench.evaluate(own_module(width=4 + seed), data, training_seed=seed, out=f"width-{seed}.json")
    assert "over 2 scoring seeds of one model" in run_cli("compare module-0.json module-1.json")
    not_seeds("changed nothing", "mirror-0.json mirror-1.json")
    not_seeds("layers differ", "width-0.json width-1.json")

    nets = [own_module(), own_module()]
    for seed, model in enumerate([lambda p, i: nets[0](p, i), lambda p, i: nets[1](p, i)]):
        mpc_bench.evaluate(model, data, training_seed=seed, out=f"own-{seed}.json")
    assert "over 2 seeds" in run_cli("compare own-0.json own-1.json")
    for run in "full", "short":
        loaded = mpc_bench.load_model(run, network=code)
        mpc_bench.evaluate(lambda p, i, loaded=loaded: loaded(p, i), data, "denoise", out=f"wrapped-{run}.json")
    not_seeds(
        "[trained for supervised] are not seeds of one model: one was stopped", "wrapped-full.json wrapped-short.json"
    )
    Path("net.py").write_text(Path("net.py").read_text().replace("partial + ", "partial - "))
    mpc_bench.evaluate(train(code, data, "edited", seed=2), data, name="Mine", out="edited.json")
    not_seeds("code, arguments or layers differ", "full.json edited.json")

    def scaled(factor):
        return lambda p, i: p * factor + torch.rand(3)

    for number, pair in enumerate([(lambda p, i: p.sin(), lambda p, i: p.tanh()), (scaled(1), scaled(2))]):
        for seed, model in enumerate(pair):
            mpc_bench.evaluate(model, data, seed=seed, out=f"{number}-{seed}.json")
        assert "not seeds" in run_cli(f"submit {number}-0.json {number}-1.json", DECLARED, fails=True)


def test_a_run_on_another_task_says_so_everywhere(data):
    run = train("pcn", data)
    run_cli("predict --task denoise --model run --out p.h5 --data", data)
    assert "Mine [trained for supervised]: denoise" in run_cli(
        "evaluate --predictions p.h5 --name Mine --out r.json --data", data
    )
    assert "[trained for supervised]" in run_cli("compare r.json")
    run_cli("submit r.json --artifact https://example.org/p", DECLARED)
    run_cli("leaderboard site")
    assert "N [trained for supervised]" in Path("site/index.html").read_text()
    assert "trained for" not in mpc_bench.evaluate(run, data).title()


def test_a_run_is_refused_on_data_in_another_frame(meshes):
    write_authors_tree(Path("tree"))
    write_authors_lists(Path("lists"))
    run_cli("import tree --split-lists lists --out imported --workers 1")
    built = mpc_bench.build(meshes, "built", views=2, categories=["table"], workers=1)
    refused("another frame", train(own_network(), built), "imported")


def test_predictions_are_never_filed_under_a_guessed_task(data):
    run_cli("predict --task denoise --inputs-only --out in.h5 --data", data)
    with h5py.File("in.h5") as inputs, h5py.File("keys.h5", "w") as keys, h5py.File("ids.h5", "w") as ids:
        keys["sample"], keys["points"] = inputs["sample"][:], inputs["partial"][:]
        ids["sample"], ids["points"] = list(map(str, mpc_bench.load(data).interleaved())), inputs["partial"][:]
    assert "keys: denoise" in run_cli("evaluate --predictions keys.h5 --data", data)
    assert "Give --task" in run_cli("evaluate --predictions ids.h5 --data", data, fails=True)
    assert "ids: denoise" in run_cli("evaluate --predictions ids.h5 --task denoise --data", data)


def test_submit_takes_only_the_models_own_file(data):
    symmetry = f"{ROOT}/examples/symmetry.py:make"
    mpc_bench.evaluate(symmetry, data, out="r.json")
    run_cli("predict --model mirror --out other.h5 --data", data)
    run_cli("predict --limit 5 --out part.h5 --model", Path(symmetry), "--data", data)
    network = own_module()
    mpc_bench.evaluate(network, data, out="net.json")
    save_file(network.state_dict(), "own.safetensors")
    save_file(own_module().state_dict(), "other.safetensors")
    for result, file, message in [
        ("r.json", "other.h5", "does not hold the predictions"),
        ("r.json", "part.h5", "has no supervised prediction"),
        ("r.json", "own.safetensors", "cannot be matched"),
        ("net.json", "other.safetensors", "does not hold the weights"),
    ]:
        assert message in run_cli(
            f"submit {result} --artifact https://example.org/u --artifact-file {file}", DECLARED, fails=True
        )
    run_cli("submit net.json --artifact https://example.org/u --artifact-file own.safetensors", DECLARED)


def test_a_runs_weights_leak_however_they_are_passed(data, monkeypatch):
    train(own_network(), data, task="supervised")
    loaded = mpc_bench.load_model("run", network="net.py:Net")
    refused("trained on cup", loaded, data, "zeroshot")
    refused("trained on cup", lambda p, i: loaded(p, i), data, "zeroshot")

    monkeypatch.setattr("mpc_bench.loading.stored_runs._known", {})  # as in another process
    monkeypatch.setattr("mpc_bench.loading.stored_runs._matrices", {})
    network = own_module()
    network.load_state_dict(load_file("run/weights.safetensors"))
    mpc_bench.evaluate(network, data, "zeroshot", out="r.json")
    assert "trained on cup" in run_cli(
        "submit r.json --artifact https://example.org/u --artifact-file run/weights.safetensors", DECLARED, fails=True
    )


def test_submit_refuses_an_entry_that_check_would_find_too_large(data):
    result = mpc_bench.evaluate("mirror", data)
    names = [f"category-{number:05d}" for number in range(10_000)]
    many = {"categories": dict.fromkeys(names, result.categories["cup"]), "test_set": dict.fromkeys(names, 8)}
    result.model_copy(update=many).write(Path("r.json"))
    assert "past the limit of 1024 KiB" in run_cli("submit r.json", DECLARED, fails=True)
    assert not Path("leaderboard").exists()


def test_copies_of_training_meshes_are_counted_in_every_result(meshes):
    shutil.copytree(meshes, "meshes")
    shutil.copy("meshes/chair/train/procedural_chair_001.off", "meshes/chair/test/again.off")
    run_cli("build meshes --out data --workers 1", SMALL_OPTIONS)
    assert "of the 7 supervised test objects (1 byte-for-byte)" in run_cli(
        "evaluate --model mirror --out r.json --data data"
    )
    assert Result.read(Path("r.json")).copied_objects == 1
    assert "byte-for-byte" in run_cli("compare r.json")


def convert(source, folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    trimesh.load(source, process=False).apply_scale(25.4).apply_translation((9, -4, 100)).export(folder / f"{name}.ply")


@pytest.mark.parametrize("up", ["z", "y"])
def test_a_run_knows_its_meshes_in_another_format_and_place(run, meshes, up):
    convert(meshes / "chair/train/procedural_chair_002.off", Path("moved/seats/test"), "mine")
    convert(meshes / "chair/test/procedural_chair_005.off", Path("moved/seats/test"), "new")
    run_cli(f"build moved --out data --workers 1 --up {up}", SMALL_OPTIONS)
    refused("1 of these test objects: seats/mine", run, "data", "supervised")


def test_training_on_other_objects_must_be_declared(run, meshes):
    for side, number in ("train", 1), ("test", 5):
        convert(meshes / f"chair/{side}/procedural_chair_00{number}.off", Path("moved/seats", side), number)
    run_cli("build moved --out data --workers 1", SMALL_OPTIONS)
    assert mpc_bench.evaluate(run, "data", "supervised", out="r.json").outside_objects == 7
    assert "Say so with --extra-data" in run_cli("submit r.json --artifact https://example.org/w", DECLARED, fails=True)


def test_validation_objects_that_a_run_trained_on_are_refused(run, meshes, data):
    run_cli("build", meshes, "--out wider --set validation_share=0.5 --workers 1", SMALL_OPTIONS)
    refused("trained on 3 of these val objects", run, "wider", split="val")
    assert mpc_bench.evaluate(run, data, split="val").samples == 4


def test_zeroshot_needs_something_unseen(meshes):
    run_cli("build", meshes, "--out data --categories chair --workers 1", SMALL_OPTIONS)
    for command in "evaluate --model mirror", "train --preset small":
        assert "unseen categories" in run_cli(command, "--task zeroshot --data data", fails=True)


@pytest.mark.parametrize("objects", [FEWEST_OBJECTS, 300])
@pytest.mark.parametrize(("sigma", "failing"), [(1, 0), (2, 0), (0.5, 0.05)])
def test_intervals_cover_the_true_mean_of_skewed_scores(sigma, failing, objects):
    generator, trials = np.random.default_rng(0), 1000
    ids = np.repeat([f"a/{number}" for number in range(objects)], 4)
    scores = generator.lognormal(0, sigma, (objects, 1, trials)) * generator.uniform(0.5, 1.5, (objects, 4, trials))
    scores *= np.where(generator.random((objects, 1, trials)) < failing, 20, 1)
    _, intervals = ObjectTotals(ids, scores.reshape(-1, trials)).headline(ScoringRules())
    low, high = np.array(list(intervals.values())).T
    truth = np.exp(sigma**2 / 2) * (1 + 19 * failing)
    assert ((low < truth) & (truth < high)).mean() >= 0.9


def test_too_few_objects_get_no_interval_even_in_an_old_result(many_objects):
    result = mpc_bench.evaluate("mirror", many_objects, out="r.json")
    assert set(result.intervals) == {"mean", "categories/table"}
    narrow = {"categories/chair": {"cd_l2": (0.111111, 0.2)}}
    result.model_copy(update={"intervals": narrow, "interval_method": "percentile"}).write(Path("r.json"))
    run_cli("report r.json")
    page = Path("report.html").read_text()
    assert "111.111" not in page
    assert "fewer than 50 objects" in page
    assert f"{1000 * result.intervals['mean']['cd_l2'][1]:.3f}" in page


def test_the_callers_arithmetic_neither_reaches_scoring_nor_is_lost(data):
    def model(partial, image):
        seen.append((torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision))
        return partial @ torch.eye(3) / 3

    if not hasattr(torch.backends, "fp32_precision"):
        pytest.skip("needs torch 2.9")
    seen = []
    expected = mpc_bench.evaluate(model, data).mean
    torch.set_float32_matmul_precision("medium")
    torch.backends.cudnn.rnn.fp32_precision = "ieee"  # after which torch's older switch raises when it is read
    try:
        with torch.autocast("cpu", torch.bfloat16):
            assert mpc_bench.evaluate(model, data).mean == expected
        train(own_module(), data)
        assert (set(seen), torch.get_float32_matmul_precision()) == ({("ieee", "ieee")}, "medium")
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.rnn.fp32_precision = "tf32"
