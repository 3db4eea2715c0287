import json
import re
import shlex
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from helpers import ROOT, run_cli, train, true_scores

import mpc_bench
from mpc_bench.baselines import NETWORKS
from mpc_bench.documents import read_assignments
from mpc_bench.leaderboard.entries import read_entry
from mpc_bench.leaderboard.profiles import profile_of
from mpc_bench.leaderboard.reading import read_leaderboard
from mpc_bench.leaderboard.submission import write_entry
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.keys import full_key, full_lists
from mpc_bench.records.averaging import CountedScores, combine
from mpc_bench.reports.commands import command, set_options

DECLARED = "--author 'A lab' --extra-data none --pretraining none --models one"


def only_entry():
    (path,) = Path("leaderboard/entries").rglob("*.json")
    return path


def edit(path, change):
    entry = json.loads(path.read_text())
    change(entry)
    path.write_text(json.dumps(entry))


@pytest.fixture
def entry(data):
    run_cli("predict --task zeroshot --model mirror --out p.h5 --data", data)
    run_cli("evaluate --task zeroshot --predictions p.h5 --out r.json --data", data)
    output = run_cli("submit r.json --name Mine --artifact https://example.org/p.h5", DECLARED)
    assert "Add it to a clone" in output
    return only_entry()


def test_the_projects_own_entries_are_sound_and_say_what_they_are():
    leaderboard = read_leaderboard(ROOT / "leaderboard")
    assert not leaderboard.problems
    assert {entry.dataset.benchmark_key for entry in leaderboard.entries} - {full_key()} <= leaderboard.labels.keys()


def test_verification_is_separate_and_void_once_the_entry_changes(entry, data):
    verify = "leaderboard verify", entry, "--data", data
    assert "No --file has the SHA-256" in run_cli(*verify, "--file r.json", fails=True)
    assert "0 verified" in run_cli("leaderboard check")
    run_cli(*verify, "--file p.h5")
    assert "1 verified" in run_cli("leaderboard check")
    edit(entry, lambda values: values.update(authors=["Another lab"]))
    assert "no longer counts as verified" in run_cli("leaderboard check")


def test_consistent_but_false_scores_fail_verification(entry, data):
    def halve(values):
        for key, value in values.items():
            if key == "cd_l2" and isinstance(value, float):
                values[key] /= 2
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, dict):
                    halve(child)

    edit(entry, halve)
    assert "scores by object do not add up" in run_cli("leaderboard check", fails=True)
    edit(entry, lambda values: values.update(objects=None))
    run_cli("leaderboard check")
    assert "Not verified" in run_cli("leaderboard verify", entry, "--file p.h5 --data", data, fails=True)
    assert not Path("leaderboard/verified").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e: e.update(verified=True), "verified: extra inputs"),
        (lambda e: e.update(control="blank-image"), "control"),
        (lambda e: e.update(name="Two\nlines"), "one line"),
        (lambda e: e.update(name="Other"), "belongs at"),
        (lambda e: e["mean"].update(cd_l2=0.001), "do not follow from its runs"),
        (lambda e: e["mean"].update(cd_l2=float("nan")), "finite"),
        (lambda e: e["runs"][0]["categories"]["cup"].update(fscore=1), "do not follow from its categories"),
        (lambda e: e["runs"][0]["categories"].pop("cup"), "part of the test set"),
        (lambda e: e["runs"][0]["artifacts"][0].update(kind="builtin", link="evil.py:make"), "no built-in"),
        (lambda e: e["dataset"].update(benchmark_key=full_key()), "full dataset's key"),
        (lambda e: e["dataset"].update(origin="authors", objects=12311), "authors' own data"),
    ],
)
def test_check_rejects(entry, change, message):
    edit(entry, change)
    assert message in run_cli("leaderboard check", fails=True)
    run_cli("leaderboard site", fails=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"limit": 5}, "part of the test set"), ({"noise": 0.1}, "is a control"), ({"split": "val"}, "val set")],
)
def test_submit_refuses(data, options, message):
    mpc_bench.evaluate("mirror", data, **options).save("r.json")
    assert message in run_cli("submit r.json --name Mine", DECLARED, fails=True)


def test_different_models_are_not_seeds(data):
    for seed, model in enumerate(["input", "mirror"]):
        mpc_bench.evaluate(model, data, seed=seed).save(f"{seed}.json")
    assert "not seeds of one model" in run_cli("submit 0.json 1.json --name Mine", DECLARED, fails=True)


def test_seeds_become_a_mean_and_a_spread(data):
    Path("m.py").write_text("def make(): return lambda p, i: p + 0.05 * p.clone().normal_()\n")
    scores = []
    for seed in 1, 2:
        run_cli(f"predict --model m.py:make --seed {seed} --out {seed}.h5 --data", data)
        run_cli(f"evaluate --model m.py:make --seed {seed} --out {seed}.json --data", data)
        scores.append(json.loads(Path(f"{seed}.json").read_text())["mean"]["cd_l2"])
    submit = (
        "submit 1.json 2.json --name Mine --artifact https://example.org/a --artifact https://example.org/b",
        DECLARED,
    )
    assert "--artifact-file" in run_cli(*submit, fails=True)
    run_cli(*submit, "--artifact-file 1.h5 --artifact-file 2.h5")
    entry = json.loads(only_entry().read_text())
    assert (entry["mean"]["cd_l2"], entry["spread"]["cd_l2"]) == pytest.approx(
        (sum(scores) / 2, abs(scores[0] - scores[1]) / 2**0.5)
    )
    run_cli("leaderboard verify", only_entry(), "--file 2.h5 --file 1.h5 --data", data)


def test_models_for_each_category_join_into_one_entry(data, run):
    mpc_bench.evaluate(run, data, "zeroshot", categories=["chair", "cup"]).save("a.json")
    mpc_bench.evaluate(run, data, "zeroshot", categories=["table"]).save("b.json")
    submit = (
        "submit a.json b.json --name Mine --artifact https://example.org/a --artifact https://example.org/b",
        DECLARED,
    )
    assert "declares one model" in run_cli(*submit, fails=True)
    run_cli(*submit, "--models per-category")
    whole = mpc_bench.evaluate(run, data, "zeroshot").mean.cd_l2
    assert json.loads(only_entry().read_text())["mean"]["cd_l2"] == pytest.approx(whole, rel=1e-3)
    verify = "leaderboard verify", only_entry(), "--data", data, "--file", run / "weights.safetensors"
    assert "Verified" in run_cli(*verify)

    Path("evil.py").write_text("open('ran', 'w')\n")
    edit(only_entry(), lambda entry: entry["runs"][0]["artifacts"][0]["training"].update(model="evil.py:make"))
    assert "never choose code" in run_cli(*verify, fails=True)
    assert not Path("ran").exists()
    profile = profile_of(read_entry(only_entry()), "data")
    assert "evil.py" not in " ".join([*profile.reproduce.commands, *profile.verify.commands])


def test_settings_survive_the_way_through_a_shell_command():
    values = {"text": "a b'\"$(c)\n\x1b", "like": "true", "digits": "007", "rate": 1e-05, "most": float("inf")}
    values |= {"network": {"on": False, "inner": {"sizes": [1, [2, "x"], {"a b": 3}]}}}
    line = command(*set_options(values))
    assert line.isprintable()
    assert read_assignments(shlex.split(line)[2::2]) == values


@pytest.mark.parametrize("model", NETWORKS)
def test_the_command_that_reproduces_an_entry_has_its_settings(model):
    entry = read_entry(ROOT / "leaderboard/entries/baf4e7a117cf/zeroshot/pcn-small.json")
    settings = resolve_settings({"model": model, "task": "zeroshot", "preset": "small", "minutes": 5})
    artifact = entry.artifacts[0].model_copy(update={"training": settings})
    entry = entry.model_copy(update={"runs": [entry.runs[0].model_copy(update={"artifacts": [artifact]})]})
    words = shlex.split(profile_of(entry, "data").reproduce.commands[0])
    given = read_assignments(value for option, value in pairwise(words) if option == "--set")
    on_another_preset = resolve_settings(given, {"model": model, "task": "zeroshot", "preset": "paper"})
    assert not on_another_preset.changes_from(settings, ignored=("preset",))


def test_the_page_opens_on_the_furniture_until_the_full_dataset_has_entries():
    def opening():
        run_cli("leaderboard site")
        return re.search(r'id="boards".* data-default="(\w+)"', Path("site/index.html").read_text())[1]

    sample = "leaderboard/entries/baf4e7a117cf"
    shutil.copytree(ROOT / sample, sample)
    shutil.copy(ROOT / "leaderboard/boards.toml", "leaderboard")
    furniture, label = next(iter(read_leaderboard(Path("leaderboard")).labels.items()))
    assert all(line in (ROOT / "docs/furniture.md").read_text() for line in (furniture[:12], *label.commands))
    entry = read_entry(Path(sample, "zeroshot/mirror.json"))
    for key, expected in ("0" * 64, "baf4e7a117cf"), (furniture, furniture[:12]):
        dataset = entry.dataset.model_copy(update={"benchmark_key": key})
        write_entry(entry.model_copy(update={"dataset": dataset}), Path("leaderboard"), overwrite=False)
        assert opening() == expected

    test_set = Counter(map(category_of, full_lists()["denoise"].test * 32))
    categories = {name: CountedScores(**dict(entry.mean), samples=count) for name, count in test_set.items()}
    run = entry.runs[0].model_copy(update=dict(combine(categories, None, "samples")))
    dataset = entry.dataset.model_copy(update={"benchmark_key": full_key(), "origin": "modelnet40"})
    changes = {"task": "denoise", "dataset": dataset, "test_set": dict(test_set), "runs": [run]}
    write_entry(entry.model_copy(update=changes), Path("leaderboard"), overwrite=False)
    assert opening() == full_key()[:12]


def test_submit_names_the_repository_only_when_it_is_known(data, monkeypatch):
    mpc_bench.evaluate("mirror", data, out="r.json")
    submit = "submit r.json --name Mine", DECLARED
    assert run_cli(*submit).endswith("open a pull request.\n")
    monkeypatch.setenv("MPC_BENCH_REPOSITORY", "https://example.org/lab/bench.git")
    assert run_cli(*submit).endswith("open a pull request at https://example.org/lab/bench\n")
    for address in "javascript:alert(1)", "https://me:secret@example.org/bench":
        output = run_cli("leaderboard site --repository", address, fails=True)
        assert "web address" in output
        assert "secret" not in output


@pytest.mark.usefixtures("no_curves")
def test_an_entry_has_the_cost_inputs_and_metrics_of_its_run_and_each_is_verified(data):
    run = train("pcn", data, task="zeroshot", network={"width": 8})
    result = mpc_bench.evaluate(run, data, metrics=["hausdorff"], out="r.json")
    Path("leaderboard").mkdir()
    Path("leaderboard/boards.toml").write_text(
        f'[{result.benchmark_key}]\ntitle = "T"\ndescription = "D"\ncredits = {{"{result.arrays["id"][1]}" = "C"}}'
    )
    assert "takes a whole address" in run_cli("submit r.json --name A --artifact URL", DECLARED, fails=True)
    run_cli("submit r.json --name Mine --artifact hf:lab/mine", DECLARED)
    entry, verify = read_entry(only_entry()), ("leaderboard verify", only_entry(), "--file run/weights.safetensors")
    assert entry.artifacts[0].link == "https://huggingface.co/lab/mine/resolve/main/weights.safetensors"
    assert entry.inputs == ("partial",)
    assert entry.flops > 2 * entry.parameters - 2000  # each weight of a matrix is used at least once
    assert entry.runs[0].extra["hausdorff"]["groups/unseen"] == result.extra["hausdorff"].means["groups/unseen"]
    (shown,) = entry.completions
    assert true_scores(shown.prediction.array(), result.arrays["first-1/prediction"])[1] < shown.prediction.step
    run_cli(*verify, "--data", data)

    sound = only_entry().read_text()
    for change, message in [
        (lambda e: e.update(flops=1000), "FLOPs"),
        (lambda e: e["runs"][0]["extra"]["hausdorff"].update(mean=0.001), "hausdorff"),
        (lambda e: e["completions"][0].update(prediction=e["completions"][0]["ground_truth"]), "completion of"),
    ]:
        only_entry().write_text(sound)
        edit(only_entry(), change)
        assert message in run_cli(*verify, "--data", data, fails=True)
