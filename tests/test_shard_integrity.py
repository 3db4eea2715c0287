import hashlib
import os
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import SMALL, SMALL_OPTIONS, run_cli
from torch.utils.data import DataLoader

import mpc_bench
from mpc_bench.builder.build import build
from mpc_bench.builder.shapes import write_shapes
from mpc_bench.errors import UserError
from mpc_bench.shards.reader import Store

STORED = Path(__file__).parent / "stored/format-1/dataset"


def zero(shard, name):
    """As a crash or a stopped copy leaves it: in place, with the old size and time."""
    with h5py.File(shard) as file:
        start = file[name].id.get_offset() if name else 0
    before = shard.stat()
    with shard.open("r+b") as file:
        file.seek(start)
        file.write(bytes(120))
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", ["complete", "partial/points", "partial/offsets", "sample/rotation", None])
def test_a_zeroed_stretch_is_never_scored(name):
    shutil.copytree(STORED, "dataset")
    zero(Path("dataset/shard-00000.h5"), name)
    assert "shard-00000.h5 is altered" in run_cli("evaluate --model input --data dataset", fails=True)


def test_damage_after_the_first_read_is_noticed_and_a_repair_is_welcome(meshes, data_copy):
    samples = mpc_bench.load(data_copy)
    before = samples[0]["complete"]
    zero(data_copy / "shard-00000.h5", "complete")
    for reader in samples, pickle.loads(pickle.dumps(samples)):
        with pytest.raises(UserError, match=r"shard-00000\.h5 is altered"):
            reader[0]
    run_cli("build", meshes, "--out", data_copy, SMALL_OPTIONS)
    assert samples[0]["complete"].equal(before)


@pytest.mark.parametrize("read_before", [True, False])
def test_a_dataset_that_is_rebuilt_while_being_read_is_refused(meshes, data_copy, read_before):
    store = Store(data_copy)
    if read_before:
        store.complete(store.ids[0])
    run_cli("build", meshes, "--overwrite --noise 0.1 --out", data_copy, SMALL_OPTIONS)  # every size stays the same
    with pytest.raises(UserError, match="was rebuilt while it was being read"):
        store.partial(store.ids[0], 0, "noisy")
    shutil.rmtree(data_copy)
    with pytest.raises(UserError, match="was removed while it was being read"):
        store.complete(store.ids[0])


def test_a_shard_is_hashed_only_when_read_and_once_for_all_workers(monkeypatch):
    write_shapes(Path("in"), "table", 0, 65)
    build(Path("in"), Path("out"), SMALL.model_copy(update={"views": 1}), workers=1)
    real, log = hashlib.file_digest, Path("hashed.txt")

    def logged(file, algorithm):
        with log.open("a") as lines:
            print(Path(file.name).name, file=lines)
        return real(file, algorithm)

    monkeypatch.setattr(hashlib, "file_digest", logged)
    samples = mpc_bench.load("out")
    assert log.read_text().split() == ["shard-00000.h5"]
    for _ in range(2):
        assert len(list(DataLoader(samples, 40, num_workers=1, multiprocessing_context="fork"))) == 2
    assert log.read_text().split() == ["shard-00000.h5", "shard-00001.h5", "shard-00002.h5"]


def test_blank_views_are_those_that_decode_to_white(meshes, monkeypatch):
    def render(mesh, rig, size):
        for view in range(len(rig.rotations)):
            image = np.full((size, size), 255, np.uint8)
            image[-1, -1] -= view % 2
            yield image

    monkeypatch.setattr("mpc_bench.renderers.raster.render", render)
    build(meshes, Path("data"), SMALL, limit=2, workers=1)
    store = Store("data")
    assert [store.blank_views(name) for name in store.ids] == [list(range(0, store.views, 2))] * 2
