import hashlib
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import mpc_bench


def test_importing_the_package_is_free():
    code = (
        "import sys, mpc_bench, mpc_bench.cli; assert not {'torch', 'numpy', 'numba', 'pydantic'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(("task", "kind"), [("supervised", "partial"), ("denoise", "noisy"), ("zeroshot", "partial")])
def test_a_sample_follows_the_protocol(data, task, kind):
    with h5py.File(data / "shard-00000.h5") as file:
        for sample in mpc_bench.load(data, task=task, split="test"):
            row, view = list(file["id"].asstr()).index(sample["id"]), sample["view"]
            image_view = int(hashlib.sha256(f"{sample['id']}/{view}".encode()).hexdigest()[:16], 16) % 4
            rotation, (start, stop) = file["camera/rotation"][image_view], file[kind]["offsets"][4 * row + view :][:2]
            partial = file[kind]["points"][start:stop]
            assert (sample["image_view"], sample["category"]) == (image_view, file["category"].asstr()[row])
            np.testing.assert_allclose(
                sample["partial"], partial[np.arange(256) % len(partial)] @ rotation.T, atol=1e-7
            )
            np.testing.assert_allclose(sample["complete"], file["complete"][row] @ rotation.T, atol=1e-7)
            np.testing.assert_allclose(
                sample["image"], np.tile(file["image"][row, image_view, :, :, 0] / 255, (3, 1, 1)), atol=1e-7
            )
            assert {sample[key].dtype for key in ("partial", "image", "complete")} == {torch.float32}


def test_splits(data):
    ids = {split: set(mpc_bench.load(data, "zeroshot", split).ids) for split in ("train", "val", "trainval", "test")}
    assert {split: len(names) for split, names in ids.items()} == {"train": 7, "val": 1, "trainval": 8, "test": 10}
    assert ids["train"] | ids["val"] == ids["trainval"]
    assert not ids["trainval"] & ids["test"]
    assert not any(name.startswith("cup/") for name in ids["trainval"])
    with pytest.raises(mpc_bench.UserError, match="Did you mean 'zeroshot'"):
        mpc_bench.load(data, "zero-shot")
    with pytest.raises(IndexError):
        mpc_bench.load(data)[24]


@pytest.mark.parametrize(("context", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
def test_loader_workers_give_the_parents_samples_and_new_images_each_epoch(data, context, persistent):
    def two_epochs(**options):
        samples = pickle.loads(pickle.dumps(mpc_bench.load(data, "denoise", "train")))
        assert samples[3]["view"] == 3  # the parent has read an item
        loader = DataLoader(samples, batch_size=11, **options)
        return [[{key: batch[key] for key in ("partial", "image", "image_view")} for batch in loader] for _ in range(2)]

    alone = two_epochs()
    torch.testing.assert_close(
        two_epochs(num_workers=2, multiprocessing_context=context, persistent_workers=persistent), alone
    )
    first, second = (torch.cat([batch["image_view"] for batch in epoch]) for epoch in alone)
    assert 0.5 < (first != second).float().mean() < 1


def test_set_epoch_and_seed_decide_the_training_images(data):
    def images(samples):
        return [sample["image_view"] for sample in samples]

    plain, resumed = (mpc_bench.load(data, split="train") for _ in range(2))
    first, second = images(plain), images(plain)
    resumed.set_epoch(1)
    assert images(resumed) == second
    assert images(mpc_bench.load(data, split="train", seed=1)) != first
