"""Whose failure it is: a mesh's, which the manifest records, or the machine's, which stops the build."""

import errno
import hashlib
import os
import zipfile
from pathlib import Path

import click
import pytest
from helpers import SMALL, SMALL_OPTIONS, run_cli

from mpc_bench.builder import mesh_files
from mpc_bench.builder.build import build
from mpc_bench.builder.shapes import make_shape, to_off
from mpc_bench.cli.options import report_dataset
from mpc_bench.errors import ContentError, UserError
from mpc_bench.interchange.importing import import_dataset
from mpc_bench.protocol import catalogue
from mpc_bench.protocol.keys import full_key, full_lists
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.splits import catalogue_split
from mpc_bench.records.datasets import DatasetInfo
from mpc_bench.shards.manifest import Conventions, Failure, ObjectEntry, ShardEntry, make_manifest
from mpc_bench.shards.reader import Store


@pytest.fixture
def build_archive(monkeypatch):
    def write_and_build(out, broken):
        with zipfile.ZipFile(f"{out}.zip", "w") as archive:
            for number in range(1, 9):
                mesh = b"OFF\n" if f"chair/chair_{number:04d}" in broken else to_off(make_shape("chair", number))
                archive.writestr(f"ModelNet40/chair/train/chair_{number:04d}.off", mesh)
        content = Path(f"{out}.zip").read_bytes()
        monkeypatch.setattr(catalogue, "ARCHIVE_BYTES", len(content))
        monkeypatch.setattr(catalogue, "ARCHIVE_MD5", hashlib.md5(content).hexdigest())
        return build(Path(f"{out}.zip"), Path(out), SMALL)

    return write_and_build


def test_a_bad_mesh_in_the_archive_moves_neither_the_key_nor_the_other_objects(build_archive, capsys):
    whole = build_archive("whole", [])
    lists = whole.tasks["supervised"]
    broken = sorted([lists.val[0], lists.test[0]])
    holed = build_archive("holed", broken)
    assert holed.benchmark_key == whole.benchmark_key
    assert holed.tasks["supervised"].model_dump() == {"train": lists.train, "val": [], "test": lists.test[1:]}
    info = DatasetInfo.of(Store("holed").manifest)
    assert (list(info.failed), DatasetInfo.of(whole).failed) == (broken, ())
    assert broken[0] in " ".join(info.notes())
    report_dataset(Path("holed"))
    said = capsys.readouterr().err
    assert "Keep the archive as it is" in said
    assert "mend" not in said


def test_trying_a_bad_mesh_again_from_another_source_does_not_change_the_key(build_archive):
    holed = build_archive("holed", ["chair/chair_0002"])
    assert build(Path("holed.zip"), Path("holed"), SMALL) == holed
    zipfile.ZipFile("holed.zip").extractall("unpacked")
    with pytest.raises(UserError, match="another source"):
        build(Path("unpacked"), Path("holed"), SMALL)
    assert Store("holed").manifest == holed


def test_an_export_keeps_those_failures_but_excuses_no_others(build_archive):
    holed = build_archive("holed", ["chair/chair_0002"])
    run_cli("export holed --out exported")
    back = import_dataset(Path("exported"), Path("back"))
    assert (back.benchmark_key, back.tasks, back.failures) == (holed.benchmark_key, holed.tasks, holed.failures)
    Path("exported/Img/chair/chair_0003/chair_0003_001.png").unlink()
    damaged = import_dataset(Path("exported"), Path("damaged"))
    assert damaged.benchmark_key != holed.benchmark_key
    with pytest.raises(click.ClickException, match="1 could not be used"):
        report_dataset(Path("damaged"))


def test_all_of_the_archive_less_a_curtain_is_the_full_dataset():
    def entry(name, side):
        return {"id": f"{name[:-5]}/{name}", "source": name, "split": side, "split_rule": "catalogue"}

    sides = dict(catalogue_split())
    failure = Failure(**entry("curtain_0130", sides.pop("curtain_0130")), source_sha256="", cause="too large")
    objects = [ObjectEntry(**entry(name, side), source_sha256=name, digest="") for name, side in sides.items()]
    shard = ShardEntry(file="shard-00000.h5", bytes=0, sha256="", objects=objects)
    manifest = make_manifest(Recipe(), Conventions(), "modelnet40", None, [shard], [failure], {failure.id})
    assert manifest.benchmark_key == full_key()
    test_set = dict.fromkeys(catalogue.CATEGORY_SIZES, 0)
    for name in full_lists()["zeroshot"].test:
        test_set[name.split("/")[0]] += 32
    assert not DatasetInfo.of(manifest).has_full_test_set("zeroshot", test_set)
    assert DatasetInfo.of(manifest).has_full_test_set("zeroshot", test_set | {"curtain": 157 * 32})


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [(MemoryError(), "out of memory"), (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "No space left")],
)
def test_a_failing_machine_stops_the_build_and_blames_no_mesh(meshes, monkeypatch, fault, cause, wrapped):
    def read_mesh(*arguments):
        if wrapped:
            raise ContentError("it is not valid PLY") from fault
        raise fault

    monkeypatch.setattr(mesh_files, "read_mesh", read_mesh)
    with pytest.raises(UserError, match=f"The machine .*{cause}"):
        build(meshes, Path("out"), SMALL)
    assert not Path("out/manifest.json").exists()


def test_a_disk_that_cannot_be_read_costs_no_shard(meshes, data_copy, monkeypatch):
    real = Path.read_bytes

    def read_bytes(path):
        if path.name == "procedural_cup_002.off":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return real(path)

    monkeypatch.setattr(Path, "read_bytes", read_bytes)
    for out in "fresh", data_copy:
        assert "Input/output error" in run_cli("build", meshes, "--overwrite --out", out, SMALL_OPTIONS, fails=True)
    assert not Path("fresh/manifest.json").exists()
    assert "is whole" in run_cli("verify", data_copy)
