import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from helpers import ROOT, SMALL_OPTIONS, TINY_NETWORK, run_cli, true_scores

import mpc_bench
from mpc_bench.baselines.training_free import Retrieval
from mpc_bench.datasets.dataset import Choice
from mpc_bench.evaluation.metrics import score_clouds
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.protocol.extra_metrics import extra_metric
from mpc_bench.records.averaging import ObjectTotals
from mpc_bench.records.results import Result


def identity(partial, image):
    return partial


def recorded(data, **options):
    calls = []
    result = mpc_bench.evaluate(
        lambda partial, image: calls.append((partial, image)) or partial, data, device="cpu", **options
    )
    return result, *(torch.cat(inputs)[-result.samples :] for inputs in zip(*calls[:-2], strict=True))  # between checks


def test_a_result_is_the_mean_of_every_sample_scored_once(data):
    samples = list(mpc_bench.load(data, "zeroshot"))
    scores = np.array([true_scores(sample["partial"], sample["complete"]) for sample in samples])
    cups = np.array([sample["category"] == "cup" for sample in samples])
    table = run_cli("evaluate --task zeroshot --model input --out r.json --batch-size 7 --data", data)
    result = json.loads(Path("r.json").read_text())
    assert (result["task"], result["model"], result["samples"], result["whole_test_set"]) == (
        "zeroshot",
        "input",
        40,
        True,
    )
    np.testing.assert_allclose(list(result["mean"].values()), scores.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(list(result["groups"]["unseen"].values()), [*scores[cups].mean(axis=0), 24], rtol=1e-6)
    assert result["category_mean"]["cd_l2"] == pytest.approx(
        np.mean([row["cd_l2"] for row in result["categories"].values()])
    )
    names = [line.split("  ")[0] for line in table.splitlines() if line.startswith(("c", "t", "M"))]
    assert names == ["chair", "table", "Mean (seen)", "cup", "Mean (unseen)", "Mean"]
    assert f"{1000 * scores[:, 0].mean():.3f}" in table
    assert mpc_bench.evaluate(identity, data, "zeroshot")["mean"] == result["mean"]


def test_objects_are_interleaved_and_never_share_a_batch(data):
    sizes = []
    result = mpc_bench.evaluate(lambda partial, image: sizes.append(len(partial)) or partial, data, limit=14)
    assert sizes[-5:-2] == [6, 6, 2]  # between the checks
    assert len(set(result.arrays["id"][:6])) == 6
    assert not result.whole_test_set
    assert list(mpc_bench.evaluate(identity, data, categories=["cup"]).categories) == ["cup"]


def test_a_module_runs_in_eval_mode_and_gets_its_modes_back(data):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.frozen = torch.nn.Linear(3, 3).eval()

        def forward(self, partial, image):
            assert not self.training
            assert not torch.is_grad_enabled()
            return partial + 0.01 * torch.randn_like(partial) + np.random.rand() / 100

    model = Model()
    first, second = (mpc_bench.evaluate(model, data) for _ in range(2))
    assert (model.training, model.frozen.training, first.parameters) == (True, False, 12)
    assert first.mean == second.mean != mpc_bench.evaluate(model, data, seed=1).mean


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda p, i: p[:, :100], r"procedural_\w+/\d.*\(2, 100, 3\), not \(2, 256, 3\)"),
        (lambda p, i: p.mT, "shape"),
        (lambda p, i: (p, p), "tuple"),
        (lambda p, i: p.index_fill(0, torch.tensor([1], device=p.device), torch.nan), "NaN"),
    ],
)
def test_a_bad_prediction_names_its_sample(data, model, message):
    with pytest.raises(mpc_bench.UserError, match=message) as error:
        mpc_bench.evaluate(model, data)
    assert str(mpc_bench.load(data).interleaved()[1 if message == "NaN" else 0]) in str(error.value)


def test_a_run_that_saw_unseen_categories_or_test_objects_is_refused(data, meshes, run):
    run_cli("train --task supervised --max-steps 1 --out all --data", data, *TINY_NETWORK)
    for command in "evaluate", "predict --out p.h5":
        assert "trained on cup" in run_cli(command, "--task zeroshot --model all --data", data, fails=True)
    run_cli("build", meshes, "--out resplit --split hash", SMALL_OPTIONS)
    with pytest.raises(mpc_bench.UserError, match="of these test objects"):
        mpc_bench.evaluate(run, "resplit", "supervised")
    shutil.copytree(meshes / "chair/train", "renamed/seats/test")
    run_cli("build renamed --out renamed-data", SMALL_OPTIONS)
    assert "seats/" in run_cli("evaluate --task supervised --data renamed-data --model", run, fails=True)
    assert mpc_bench.evaluate(run, data, "denoise").samples == 24


def test_the_default_model_is_the_newest_run_or_retrieval(data, run):
    shutil.copytree(run, "runs/mine")
    assert "Using runs/mine" in run_cli("evaluate --task zeroshot --data", data)
    output = run_cli("evaluate --task denoise --data", data)
    assert "Using retrieval" in output
    assert "mpc-bench train --task denoise" in output
    assert len(list(Path("runs/results").glob("*.json"))) == 2


def test_a_result_replaces_only_itself(data):
    for _ in range(2):
        run_cli("evaluate --model mirror --out r.json --data", data)
    assert "already holds" in run_cli("evaluate --model input --out r.json --data", data, fails=True)
    assert Result.read(Path("r.json")).model == "mirror"
    run_cli("evaluate --model input --out r.json --overwrite --data", data)


def test_scores_are_not_lost_when_their_file_turns_out_to_be_taken(data):
    Path("m.py").write_text("def make(): return lambda p, i: p\n")
    run_cli("evaluate --model m.py:make --out r.json --data", data)
    Path("m.py").write_text("def make(): return lambda p, i: 2 * p\n")
    assert "The new result is at" in run_cli("evaluate --model m.py:make --out r.json --data", data, fails=True)
    (spare,) = Path("runs/results").glob("*.json")
    assert Result.read(spare).mean != Result.read(Path("r.json")).mean


def test_retrieval_finds_a_training_image_and_never_a_held_out_one(data):
    training = mpc_bench.load(data, "supervised", "train")
    sample = training[9]
    found = Retrieval(training, 256)(sample["partial"][None], sample["image"][None])[0]
    assert true_scores(found, sample["complete"])[0] == 0
    assert mpc_bench.evaluate("retrieval", data, split="val").arrays["cd_l2"].min() > 0


def test_baselines_on_the_real_sample_have_the_protocols_scale(sample_data):
    plain, mirror = (mpc_bench.evaluate(name, sample_data, limit=400).mean for name in ("input", "mirror"))
    assert (plain.cd_l2, plain.fscore, mirror.cd_l2) == pytest.approx((0.060, 0.46, 0.020), rel=0.25)


def test_own_models_by_file_and_by_module(data):
    Path("pkg").mkdir()
    Path("pkg/neighbour.py").write_text("SIGN = 1\n")
    Path("pkg/mine.py").write_text(
        "import neighbour\ndef make(scale=2): return lambda p, i: p * scale * neighbour.SIGN\n"
    )
    expected = mpc_bench.evaluate(identity, data).mean
    for number, spec in enumerate(["pkg/mine.py:make", "pkg.mine:make"]):
        run_cli(f"evaluate --model {spec} --model-arg scale=1 --out {number}.json --data", data)
        assert Result.read(Path(f"{number}.json")).mean == expected
    for spec, message in (
        ("pkg/mine.py:mak", "'make'"),
        ("pkg/no.py:make", "not exist"),
        ("nope:make", "no module"),
        ("pcn", "trained first"),
    ):
        assert message in run_cli(f"evaluate --model {spec} --data", data, fails=True)
    assert "scal" in run_cli("evaluate --model pkg/mine.py:make --model-arg scal=1 --data", data, fails=True)
    symmetry = mpc_bench.evaluate(f"{ROOT}/examples/symmetry.py:make", data)
    assert symmetry.mean.cd_l2 < expected.cd_l2


def test_a_predictions_file_gives_the_models_own_scores(data, run):
    run_cli("predict --out p.h5 --data", data, "--model", run)
    with h5py.File("p.h5", "r+") as file:  # in any order
        file["sample"][:], file["points"][:] = file["sample"][:][::-1], file["points"][:][::-1]
    run_cli("evaluate --predictions p.h5 --out r.json --data", data)
    ours, own = Result.read(Path("r.json")), mpc_bench.evaluate(run, data)
    assert (ours.categories, ours.model, ours.weights_sha256) == (own.categories, own.model, own.weights_sha256)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda keys, points: (keys, points), None),
        (lambda keys, points: (keys[1:], points[1:]), "missing 1 of the 24"),
        (lambda keys, points: (keys[[0, *range(24)]], points[[0, *range(24)]]), "twice"),
        (lambda keys, points: (np.append(keys[1:], b"x"), points), "not in this dataset"),
        (lambda keys, points: (keys, points[:, :9]), "not (256, 3)"),
        (lambda keys, points: (keys, points * np.nan), "NaN"),
    ],
)
def test_inputs_hide_the_truth_and_predictions_are_checked(data, change, message):
    run_cli("predict --inputs-only --out in.h5 --data", data)
    with h5py.File("in.h5") as inputs, h5py.File("p.h5", "w") as out:
        assert {name: inputs[name].shape for name in inputs} == {
            "camera": (24, 3, 4),
            "image": (24, 32, 32, 1),
            "partial": (24, 256, 3),
            "sample": (24,),
        }
        out["sample"], out["points"] = change(inputs["sample"][:], inputs["partial"][:])
    assert b"chair" not in Path("in.h5").read_bytes()
    output = run_cli("evaluate --predictions p.h5 --data", data, fails=bool(message))
    assert (message or f"{1000 * mpc_bench.evaluate(identity, data).mean.cd_l2:.3f}") in output
    if not message:
        assert "not in this dataset" in run_cli("evaluate --task denoise --predictions p.h5 --data", data, fails=True)


def test_intervals_resample_objects_not_views():
    means = np.random.default_rng(0).normal(10, 2, 400)
    ids = np.repeat([f"a/{n}" for n in range(400)], 32)
    low, high = ObjectTotals(ids, np.repeat(means, 32)[:, None]).headline(ScoringRules())[1][0]
    assert 1 < (high - low) / (2 * 1.96 * means.std() / 400**0.5) < 1.2  # a little wider than for normal scores
    assert ObjectTotals(ids[:32], np.ones((32, 1))).headline(ScoringRules())[1] == {}


def test_totals_do_not_depend_on_the_order_of_samples():
    rng = np.random.default_rng(0)
    ids = np.repeat([f"{category}/{n}" for category in "ba" for n in range(60)], rng.integers(1, 5, 120))
    values, order = rng.uniform(size=(len(ids), 3)), rng.permutation(len(ids))
    grouped, shuffled = ObjectTotals(ids, values), ObjectTotals(ids[order], values[order])
    np.testing.assert_allclose(shuffled.mean(["a"]), values[np.char.startswith(ids, "a")].mean(axis=0))
    one, other = (totals.headline(ScoringRules(average="categories"))[1] for totals in (shuffled, grouped))
    np.testing.assert_allclose(one[0], other[0])


def test_optional_metrics_match_closed_forms(data):
    truth = torch.tensor([[[0.0, 0, 0], [1, 0, 0]]])
    prediction = torch.tensor([[[0.0, 0, 0], [0.02, 0, 0]]])
    extras = [extra_metric(name) for name in ("dcd", "emd", "fscore-radius=0.01", "fscore-squared=0.01")]
    dcd = ((1 - 1 / 2 + 1 - np.exp(-0.4) / 2) / 2 + (0 + 1) / 2) / 2
    assert score_clouds(prediction, truth, ScoringRules(), extras, [0])[0, -4:] == pytest.approx(
        [dcd, 0.49, 0.5, 2 / 3]
    )
    result = mpc_bench.evaluate("mirror", data, metrics=["emd=5", "fscore-squared=0.001"])
    assert (result.extra["emd=5"].samples, np.isfinite(result.arrays["emd=5"]).sum()) == (5, 5)
    assert result.extra["fscore-squared=0.001"].mean == pytest.approx(result.mean.fscore)


def test_controls_change_only_what_they_say(data):
    plain, partials, images = recorded(data)
    blank, same, white = recorded(data, control="blank-image")
    assert (plain.control, blank.control, torch.equal(same, partials), white.min()) == (None, "blank-image", True, 1)
    _, same, strangers = recorded(data, control="other-image")
    assert torch.equal(same, partials)
    assert (strangers != images).flatten(1).any(dim=1).all()
    noisy, shaken, _ = recorded(data, noise=0.05)
    assert (noisy.control, float((shaken - partials)[:, :26].std())) == ("noise=0.05", pytest.approx(0.05, rel=0.1))
    fewer, thinned, _ = recorded(data, input_points=10)
    assert (fewer.control, {len(cloud.unique(dim=0)) for cloud in thinned}) == ("points=10", {10})


def test_the_view_study_takes_each_samples_best_and_worst_image(data):
    def model(partial, image):
        return partial * image.mean(dim=(1, 2, 3))[:, None, None]

    best, random, worst = (
        mpc_bench.evaluate(model, data, control=f"{name}-view").arrays for name in ("best", "random", "worst")
    )
    assert (best["cd_l2"] <= random["cd_l2"]).all()
    assert (random["cd_l2"] <= worst["cd_l2"]).all()
    scores = []
    for view in range(4):
        partial, pixels, truth, *_ = mpc_bench.load(data).read(Choice(best["id"][0], best["view"][0], view))
        scores.append(true_scores(partial * pixels.mean() / 255, truth)[0])
    assert (best["cd_l2"][0], worst["cd_l2"][0]) == pytest.approx((min(scores), max(scores)), rel=1e-4)
    assert best["image_view"][0] == np.argmin(scores)
