"""Copies of meshes, and the unseen categories."""

import hashlib
import shutil
from pathlib import Path

import pytest
from helpers import SMALL, SMALL_OPTIONS, run_cli
from layouts import write_authors_lists

from mpc_bench.builder.build import build
from mpc_bench.builder.shapes import make_shape, to_off
from mpc_bench.shards.manifest import read_manifest

STORED = Path(__file__).parent / "stored/interchange-1"


def write(path, number):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(to_off(make_shape("table", number)))


def side_by_hash(object_id):
    return "test" if hashlib.sha256(f"split/{object_id}".encode()).digest()[7] % 2 else "train"


@pytest.mark.parametrize("source", ["in", "in.zip"])
def test_the_hash_rule_keeps_copies_on_one_side_and_moves_nothing_else(source):
    for number in range(8):
        for name in "first", "second", "third":
            write(f"in/table/{name}{number}.off", number)
        write(f"in/table/single{number}.off", 100 + number)
    shutil.make_archive("in", "zip", "in")
    assert "copies" not in run_cli("build", source, "--out out", SMALL_OPTIONS)
    sides = {entry.id: entry.split for entry in read_manifest(Path("out")).objects}
    assert sides != {name: side_by_hash(name) for name in sides}
    for name, side in sides.items():
        assert side == side_by_hash(name.replace("second", "first").replace("third", "first"))


def test_a_hashed_copy_follows_a_placed_one_and_never_trains_for_an_unseen_one():
    for number in range(6):
        write(f"in/table/test/placed{number}.off", number)
        write(f"in/table/loose{number}.off", number)
        write(f"in/cup/unseen{number}.off", 100 + number)
        write(f"in/bed/seen{number}.off", 100 + number)
    assert {entry.split for entry in build(Path("in"), Path("out"), SMALL).objects} == {"test"}


def test_other_rules_stay_and_their_copies_are_counted():
    for name, number in {"train/a": 1, "train/b": 2, "test/c": 1, "test/d": 3, "test/e": 3}.items():
        write(f"in/table/{name}.off", number)
    write("in/cup/train/f.off", 2)
    output = run_cli("build in --out out", SMALL_OPTIONS)
    assert "2 test objects are byte-for-byte copies" in output
    assert "cup/f = table/b, table/c = table/a" in output
    manifest = read_manifest(Path("out"))
    assert manifest.copies("supervised") == {"table/c": "table/a"}
    assert manifest.tasks["supervised"].test == ["table/c", "table/d", "table/e"]


def test_a_stored_dataset_with_copies_on_both_sides_is_repaired_as_it_was():
    shutil.copytree(STORED / "copies", ".", dirs_exist_ok=True)
    stored, command = read_manifest(Path("dataset")), "build meshes --out dataset --points 32 --views 1 --image-size 16"
    Path("dataset/shard-00000.h5").unlink()
    assert "keeps the split that it was built with" in run_cli(command)
    repaired = read_manifest(Path("dataset"))
    assert (repaired.fingerprint, repaired.benchmark_key) == (stored.fingerprint, stored.benchmark_key)
    assert "copies" not in run_cli(command, "--overwrite")


def test_a_misspelt_unseen_category_is_refused_before_any_work(meshes):
    output = run_cli("build", meshes, '--out out --set \'unseen=["cup", "tabel"]\'', fails=True)
    assert "'tabel'. Did you mean 'table'?" in output
    assert not Path("out").exists()


@pytest.mark.parametrize("choice", ["--categories chair", "--limit 1", "--include 'chair/*'"])
def test_a_part_of_the_source_need_not_hold_the_unseen_category(meshes, choice):
    run_cli("build", meshes, "--out out --set 'unseen=[\"table\"]'", choice, SMALL_OPTIONS)
    assert {entry.id.split("/")[0] for entry in read_manifest(Path("out")).objects} == {"chair"}


def test_zero_shot_lists_say_what_is_unseen():
    sides = {"bowl/a": "train", "bowl/b": "test", "cup/c": "train"}  # these lists keep only cups unseen
    for number, object_id in enumerate(sides):
        write(f"in/{object_id}.off", number)
    write_authors_lists(Path("lists"), sides)
    run_cli("build in --out out --split-lists lists", SMALL_OPTIONS)
    manifest = read_manifest(Path("out"))
    assert (manifest.recipe.unseen, manifest.tasks["zeroshot"].train) == (("cup",), ["bowl/a"])
    assert "keep cup unseen, not bowl" in run_cli("build in --split-lists lists --set 'unseen=[\"bowl\"]'", fails=True)
