"""A table says what flatters a score: duplicates of training shapes, turned clouds, and settings that differ."""

import csv
import json
import os
import re
import shutil
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from helpers import ROOT, SMALL, finish, free_port, run_cli, start, train, true_scores
from layouts import write_pictured_authors_tree, write_vipc_tree

import mpc_bench
from mpc_bench.baselines import NETWORKS
from mpc_bench.builder.build import build
from mpc_bench.builder.shapes import write_shapes
from mpc_bench.datasets.controls import Control, TurnedSamples
from mpc_bench.datasets.dataset import Choice
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.records.averaging import average_without
from mpc_bench.records.methods import row_names, unshown_settings
from mpc_bench.records.results import Result
from mpc_bench.records.shapes import find_duplicates
from mpc_bench.shards.reader import Store

DUPLICATES = {"chair/same_file": "chair/procedural_chair_001", "table/moved": "table/procedural_table_002"}
NEW_FIELDS = "duplicate_objects", "duplicates", "without_duplicates", "turning_alone"


def rewrite(source, target):
    """The same surface in another place and unit, with other faces."""
    trimesh.load(source, process=False).subdivide().apply_scale(25.4).apply_translation((9, -4, 100)).export(target)


@pytest.fixture(scope="module")
def repeating(meshes, tmp_path_factory):
    root = shutil.copytree(meshes, tmp_path_factory.mktemp("repeating") / "meshes")
    shutil.copy(root / "chair/train/procedural_chair_001.off", root / "chair/test/same_file.off")
    rewrite(root / "table/train/procedural_table_002.off", root / "table/test/moved.off")
    build(root, root.parent / "data", Recipe(views=2, image_size=16), workers=1)
    return root.parent / "data"


def sheet(*words):
    return {row["Model"]: row for row in csv.DictReader(run_cli("compare --format csv", *words).splitlines())}


def as_version_2(path):
    values = {key: value for key, value in json.loads(Path(path).read_text()).items() if key not in NEW_FIELDS}
    Path(path).write_text(json.dumps(values | {"format_version": 2}))


def jitter(partial, image):
    return partial + 0.05 * partial.clone().normal_()


def test_duplicates_are_counted_by_shape_and_left_out_of_a_second_score(repeating):
    before = {path: path.stat().st_mtime_ns for path in repeating.iterdir()}
    output = run_cli("evaluate --model input --task zeroshot --out r.json --data", repeating)
    assert before == {path: path.stat().st_mtime_ns for path in repeating.iterdir()}
    result = Result.read(Path("r.json"))
    assert (result.copied_objects, result.duplicate_objects, result.duplicates) == (1, 2, DUPLICATES)

    samples = [sample for sample in mpc_bench.load(repeating, "zeroshot") if sample["id"] not in DUPLICATES]
    scores = np.array([true_scores(sample["partial"], sample["complete"]) for sample in samples])
    seen = scores[[sample["category"] != "cup" for sample in samples]]
    assert result.without_duplicates.mean.array()[:3] == pytest.approx(scores.mean(axis=0), rel=1e-4)
    assert result.without_duplicates.groups["seen"].array()[:3] == pytest.approx(seen.mean(axis=0), rel=1e-4)
    assert re.search(
        rf"Mean \(seen\) without duplicates +8 +{1000 * result.without_duplicates.groups['seen'].cd_l2:.3f}", output
    )
    assert "(unseen) without" not in output
    assert "2 of the 12 zeroshot test objects (1 byte-for-byte)" in output
    assert all(f"{test} = {train}" in run_cli("inspect", repeating) for test, train in DUPLICATES.items())


def test_only_scored_test_objects_count(repeating):
    assert mpc_bench.evaluate("input", repeating, categories=["table"]).duplicates.keys() == {"table/moved"}
    assert mpc_bench.evaluate("input", repeating, split="val").duplicate_objects is None
    clean = mpc_bench.evaluate("input", repeating, "zeroshot", categories=["cup"], out="r.json")
    assert (clean.duplicate_objects, clean.without_duplicates) == (0, None)
    run_cli("report r.json")
    assert "duplicate" not in run_cli("compare r.json") + Path("report.html").read_text()


def test_tables_and_reports_pool_the_seeds_without_duplicates(repeating):
    seeds = [mpc_bench.evaluate(jitter, repeating, "zeroshot", seed=seed, out=f"{seed}.json") for seed in (0, 1)]
    scores = [1000 * seed.arrays["cd_l2"][~np.isin(seed.arrays["id"], list(DUPLICATES))].mean() for seed in seeds]
    row = sheet("0.json 1.json")["jitter"]
    assert float(row["zeroshot without duplicates CD"]) == pytest.approx(np.mean(scores))
    assert float(row["zeroshot without duplicates CD sd"]) == pytest.approx(np.std(scores, ddof=1))
    assert "zeroshot seen without duplicates CD" in row
    assert "zeroshot unseen without duplicates CD" not in row
    text = f"{np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}"
    assert re.search(rf"Mean without duplicates +{text}", run_cli("compare 0.json 1.json --by-category"))
    run_cli("report 0.json 1.json")
    assert f"Without duplicates, it scores a CD of {text}" in Path("report.html").read_text()


def test_the_mean_without_duplicates_is_of_the_datasets_kind():
    ids = np.array(["a/1", "a/2", "a/3", "b/1", "c/1"])
    values = np.array([0.1, 0.3, 0.9, 0.8, 0.9])[:, None].repeat(3, axis=1)
    means = [average_without(["a/3", "c/1"], ids, values, None, kind).mean.cd_l2 for kind in ("samples", "categories")]
    assert means == pytest.approx([0.4, 0.5])


def test_when_every_scored_object_is_a_duplicate(meshes):
    shutil.copytree(meshes / "chair/train", "meshes/chair/train")
    Path("meshes/chair/test").mkdir()
    shutil.copy("meshes/chair/train/procedural_chair_001.off", "meshes/chair/test/again.off")
    build(Path("meshes"), Path("data"), SMALL, workers=1)
    assert "no score without duplicates" in run_cli("evaluate --model mirror --data data --out r.json")
    assert "no score without duplicates" in run_cli("compare r.json")
    run_cli("report r.json")
    assert "Every scored object duplicates" in Path("report.html").read_text()


def test_an_old_result_learns_of_the_duplicates_from_a_new_one(repeating):
    old = mpc_bench.evaluate("mirror", repeating, out="old.json")
    mpc_bench.evaluate("input", repeating, out="new.json")
    as_version_2("old.json")
    column = "supervised without duplicates CD"
    assert float(sheet("old.json new.json")["mirror"][column]) == pytest.approx(
        1000 * old.without_duplicates.mean.cd_l2
    )
    run_cli("report old.json new.json")
    assert "Without duplicates, it scores" in Path("report.html").read_text()
    Path("old.samples.npz").unlink()
    assert sheet("old.json new.json --no-differences")["mirror"][column] == ""
    assert "earlier release" in run_cli("compare old.json new.json --no-differences")


@pytest.mark.parametrize("stored", ["format-1/result.json", "format-2/control.json"])
def test_an_old_result_saved_again_says_which_format_it_now_has(stored):
    old = Result.read(ROOT / "tests/stored" / stored)
    old.save("again.json")
    values = json.loads(Path("again.json").read_text())
    assert (values["format_version"], values["duplicate_objects"]) == (3, None)
    assert Result.read(Path("again.json")).model_dump() == old.model_dump()


def test_shapes_that_are_only_similar_are_no_duplicates():
    """Each of these has its own random proportions, and some lie within a point's spacing of another."""
    write_shapes(Path("meshes"), "car", train=30, test=10)
    build(Path("meshes"), Path("data"), Recipe(views=1, image_size=16), workers=1)
    assert mpc_bench.evaluate("input", "data").duplicates == {}


def test_a_damaged_shard_is_named_by_the_search(data_copy):
    store = Store(data_copy)
    shard = data_copy / "shard-00000.h5"
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(mpc_bench.UserError, match="is altered"):
        store.unchecked_complete(store.ids[0])


def test_real_meshes_are_found_again_and_never_taken_for_each_other(reference_files):
    with zipfile.ZipFile(reference_files / "modelnet40-sample.zip") as archive:
        archive.extractall("meshes")
    for number, path in enumerate(sorted(Path("meshes").rglob("*.off"))):
        for side in "train", "test":  # an object's id seeds its sampling, so these two get other points
            Path("twice/thing", side).mkdir(parents=True, exist_ok=True)
            os.link(path, f"twice/thing/{side}/{side}-{number}.off")
    build(Path("twice"), Path("data"), Recipe(views=1, image_size=16), workers=1)
    store = Store("data")
    training, tests = ([name for name in store.ids if side in name] for side in ("train", "test"))
    found = find_duplicates(training, tests, store.unchecked_complete)
    assert len(found) >= 0.95 * len(tests)
    for name in tests:
        others = [other for other in training if other != name.replace("test", "train")]
        assert not find_duplicates(others, [name], store.unchecked_complete)


@pytest.mark.parametrize("control", ["best-view", "worst-view"])
def test_the_view_study_refuses_a_model_that_reads_no_image(data, control, no_curves):
    for model in "mirror", "input", train("pcn", data, steps=1):
        with pytest.raises(mpc_bench.UserError, match=f"reads no image, so {control}"):
            mpc_bench.evaluate(model, data, control=control)


def flatten(partial, image):
    """It ignores the image, and its score depends on how the clouds are turned."""
    return partial * torch.tensor([1.0, 1.0, 0.0])


def by_pixel(partial, image, camera):
    """It scales each point by its place in the image, and by the image. So it turns as the clouds do."""
    projected = torch.nn.functional.pad(partial, (0, 1), value=1) @ camera.mT
    return partial * (
        projected[..., :1] / projected[..., 2:] / image.shape[-1] + image.mean(dim=(1, 2, 3))[:, None, None]
    )


@pytest.mark.parametrize(("control", "choose"), [("best-view", min), ("worst-view", max)])
def test_turning_alone_is_all_of_the_effect_on_a_model_that_ignores_the_image(data, control, choose):
    result = mpc_bench.evaluate(flatten, data, control=control)
    assert result.turning_alone.mean == result.mean != mpc_bench.evaluate(flatten, data).mean
    first = [Choice(result.arrays["id"][0], result.arrays["view"][0], view) for view in range(4)]
    clouds = map(mpc_bench.load(data).read, first)
    scores = [true_scores(cloud.partial * (1, 1, 0), cloud.complete)[0] for cloud in clouds]
    assert result.arrays["turning_alone/cd_l2"][0] == pytest.approx(choose(scores), rel=1e-4)


def test_turning_alone_is_none_of_the_effect_on_a_model_that_turns_with_the_clouds(data):
    plain, best = mpc_bench.evaluate(by_pixel, data), mpc_bench.evaluate(by_pixel, data, control="best-view")
    assert best.arrays["turning_alone/cd_l2"] == pytest.approx(plain.arrays["cd_l2"], rel=1e-4)
    assert best.mean.cd_l2 < 0.95 * plain.mean.cd_l2


@pytest.mark.parametrize("layout", ["authors", "vipc"])
def test_turned_clouds_land_on_the_same_pixels_in_other_datasets(layout):
    def pixels_of(arrays):
        projected = np.c_[arrays.partial, np.ones(len(arrays.partial))] @ arrays.camera.T
        return projected[:, :2] / projected[:, 2:]

    if layout == "vipc":
        write_vipc_tree(Path("data"))
    else:
        write_pictured_authors_tree(Path("tree"))
        run_cli("import tree --split-lists tree --out data --workers 1")
    plain = mpc_bench.load("data")
    usual = plain.read(plain.choose(0))
    choice = plain.choose(0)._replace(image_view=(plain.choose(0).image_view + 7) % 24)
    turned = TurnedSamples(plain, Control(control="best-view")).read(choice)
    np.testing.assert_array_equal(turned.pixels, usual.pixels)
    np.testing.assert_array_equal(turned.partial, plain.read(choice).partial)
    assert true_scores(pixels_of(turned), pixels_of(usual))[1] < 0.01
    result = mpc_bench.evaluate(flatten, "data", control="worst-view", limit=2)
    assert result.turning_alone.mean == result.mean
    assert result.duplicate_objects == (None if layout == "vipc" else 0)


def test_turning_alone_stands_wherever_the_controls_score_does(repeating):
    plain = mpc_bench.evaluate(by_pixel, repeating, out="plain.json")
    best = mpc_bench.evaluate(by_pixel, repeating, control="best-view", out="best.json")
    row = sheet("best.json plain.json")["by_pixel [best-view], turning alone"]
    assert float(row["supervised CD"]) == pytest.approx(1000 * plain.mean.cd_l2, rel=1e-4)
    assert float(row["supervised CD difference"]) == pytest.approx(
        1000 * (plain.mean.cd_l2 - best.mean.cd_l2), rel=1e-3
    )
    without = 1000 * plain.without_duplicates.mean.cd_l2
    assert float(row["supervised without duplicates CD"]) == pytest.approx(without, rel=1e-4)
    assert "[best-view], turning alone" in run_cli("compare best.json --by-category")
    run_cli("report best.json")
    turned = f"{1000 * best.turning_alone.mean.cd_l2:.3f}"
    assert f"with no other image, gives {turned}" in Path("report.html").read_text()
    as_version_2("best.json")
    assert "Evaluate it again to see what the turning alone gives" in run_cli("compare best.json plain.json")


STOPPING = """
import os, pathlib

def make():
    def model(partial, image):
        with open("calls", "ab") as calls:
            calls.write(b".")
            if pathlib.Path("stop").exists() and calls.tell() == int(pathlib.Path("stop").read_text()):
                os.kill(os.getpid(), {signal})
        return partial * image.mean(dim=(2, 3))[:, None] + partial[..., :1]
    return model
"""


def test_the_turning_pass_resumes_and_is_shared_among_processes(data):
    Path("m.py").write_text(STOPPING.format(signal=int(signal.SIGTERM)))
    command = "evaluate --model m.py:make --batch-size 1 --limit 6 --control worst-view --device cpu --data", data
    assert "Turning alone CD" in run_cli(*command, "--out alone.json")
    Path("stop").write_text(str(2 * Path("calls").stat().st_size - 10))
    assert "Stopped, and saved" in run_cli(*command, "--out resumed.json", fails=True)
    assert int(re.search(r"Resuming after (\d+)", run_cli(*command, "--out resumed.json"))[1]) > 6 * 4
    launch = f"--nproc-per-node 2 --master-port {free_port()} -m mpc_bench"
    finish(start(launch, *command, "--out shared.json", module="torch.distributed.run"))
    for name in "resumed.json", "shared.json":
        np.testing.assert_equal(Result.read(Path(name)).arrays, Result.read(Path("alone.json")).arrays)


def trained(model="duinnet", task="zeroshot", preset="small", **more):
    """A result as far as a table's note looks at it."""
    chosen = {"model": model, "task": task, "preset": preset}
    settings = resolve_settings(chosen | more)
    known = {"model": settings.label(resolve_settings(chosen)), "training": settings, "task": task}
    stored = Result.read(ROOT / "tests/stored/format-2/cdpnet.json")
    return stored.model_copy(update=known | {"stopped_at": None})


def note(*results):
    return " ".join(unshown_settings(results, row_names(results).names))


@pytest.mark.parametrize(
    ("setting", "text"),
    [
        ({"ema": 0.99}, "ema=0.99"),
        ({"weight_decay": 0.05}, "weight_decay=0.05"),
        ({"augment": "flip,roll"}, "augment=flip+roll"),
        ({"clip": 2}, "clip=2"),
        ({"warmup": 0.5}, "warmup=0.5"),
        ({"decay_at": (1 / 3,)}, "decay_at=(0.3333)"),
        ({"categories": "chair"}, "categories=chair"),
        ({"precision": "float32"}, "precision=float32"),
        ({"normalise": "partial"}, "normalise=partial"),
        ({"validate_every": 7}, "validate_every=7"),
        ({"minutes": 5}, "minutes=5"),
        ({"network": {"width": 32}}, "width=32"),
    ],
)
def test_the_note_has_each_setting_that_a_name_hides(setting, text):
    assert note(trained(name="A"), trained(name="B", **setting)).endswith(f". B has {text}.")
    assert " has " not in note(trained(), trained(**setting))


def test_the_note_gives_both_sides_and_nothing_else():
    assert note(trained(name="A", ema=0.9), trained(name="B")) == "Unless stated, runs have ema=0.9. B has ema=none."
    assert note(trained(name="A"), trained(name="B", seed=3, compile=False, accumulate=2)) == ""
    assert "width" not in note(trained("pcn"), trained("duinnet"))
    assert "steps=4." in note(trained(name="A", steps=8), trained(name="B (steps=40)", steps=4))
    assert "the paper preset" in note(trained("pcn", name="A"), trained("topnet", preset="paper", name="B"))


def test_the_note_compares_each_task_on_its_own():
    rows = [trained(task=task, name=name) for name in "AB" for task in ("supervised", "zeroshot")]
    assert note(*rows) == ""  # though DuInNet's preset depends on the task
    rows[2] = trained(task="supervised", name="B", ema=0.9)
    assert note(*rows).endswith("B on supervised has ema=0.9.")


@pytest.mark.parametrize("preset", ["small", "paper"])
def test_the_note_on_every_network_names_each_at_most_once(preset):
    results = [trained(model, preset=preset) for model in NETWORKS]
    words = re.split(r"[ ,]+", note(*results))
    assert all(words.count(name) <= 1 for name in row_names(results).names.values())
    assert len(words) < 200
