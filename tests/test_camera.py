"""Wherever a model gets a camera, its points land on the object in its image."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from helpers import run_cli, train
from layouts import write_authors_lists, write_authors_tree
from PIL import Image
from torch.nn import functional

import mpc_bench
from mpc_bench.datasets.augmentation import augment
from mpc_bench.datasets.batches import read_batch
from mpc_bench.protocol.cameras import PROTOCOL_ANGLES

pytestmark = pytest.mark.usefixtures("no_curves")


@pytest.fixture(scope="module")
def sharp(meshes, tmp_path_factory):
    """With images of the protocol's size, on which a pixel of error shows."""
    return mpc_bench.build(meshes, tmp_path_factory.mktemp("sharp"), points=256, categories=["chair"], workers=1)


def on_object(points, image, camera):
    """The share of points within a pixel of the silhouette, by a projection written here."""
    seen = functional.pad(points, (0, 1), value=1) @ camera.mT
    columns, rows = (seen[..., :2] / seen[..., 2:]).floor().long().clamp(0, image.shape[-1] - 1).unbind(2)
    silhouette = functional.max_pool2d(1 - image[:, 0], 3, 1, 1) > 0.003
    return silhouette[torch.arange(len(points))[:, None], rows, columns].float().mean().item()


class Looking(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.shares = {"forward": [], "loss": []}

    def forward(self, partial, image, camera):
        self.shares["forward"].append(on_object(partial, image, camera))
        return super().forward(partial)

    def loss(self, partial, image, camera, complete, progress):
        self.shares["loss"].append(on_object(complete, image, camera))
        return mpc_bench.chamfer(super().forward(partial), complete)


def test_the_camera_is_the_protocols_projection(sharp):
    sample = mpc_bench.load(sharp)[7]
    assert (sample["camera"].shape, sample["camera"].dtype) == ((3, 4), torch.float32)
    x, y, z = sample["complete"].T
    zoom = 112 / np.tan(np.radians(20)) / (3 - z)
    expected = torch.stack([112 + zoom * x, 112 - zoom * y], dim=1)
    torch.testing.assert_close(mpc_bench.project(sample["complete"], sample["camera"]), expected, atol=1e-3, rtol=0)
    with torch.autocast("cpu", torch.bfloat16):
        batched = mpc_bench.project(sample["complete"][None], sample["camera"][None])
    torch.testing.assert_close(batched[0], expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(functional.pad(sample["complete"], (0, 1), value=1) @ sample["camera"][2], 3 - z)


@pytest.mark.parametrize("settings", [{}, {"normalise": "partial", "augment": True}], ids=str)
def test_training_and_scoring_pass_a_camera_that_fits(sharp, settings):
    network = Looking()
    train(network, sharp, **settings)
    assert np.sort(network.shares["loss"])[-4:].min() >= 0.99
    network.shares["forward"].clear()
    mpc_bench.evaluate(network, sharp, limit=16)
    assert min(network.shares["forward"][1:]) >= 0.99  # the first is on a made-up sample


@pytest.mark.parametrize("kinds", [["flip"], ["roll"], ["zoom"], ["flip", "roll", "zoom"]], ids="+".join)
def test_augmentation_moves_everything_together(sharp, kinds):
    samples = mpc_bench.load(sharp)
    plain = read_batch(samples, samples.interleaved(8), torch.device("cpu"))
    (partial, image, camera, *_), complete, _, _ = augment(plain, kinds, np.random.default_rng(1).random((8, 3)), 255)
    assert on_object(complete, image, camera) >= 0.995
    assert on_object(complete, plain.batch.image, camera) < 0.97
    assert torch.cdist(partial.double(), complete.double()).amin(dim=2).max() < 1e-6
    assert on_object(complete, image, plain.batch.camera) >= 0.9  # which a network that takes no camera relies on
    assert camera[:, 2, :3].norm(dim=1) == pytest.approx(np.ones(8), abs=1e-5)  # w stays the depth


def test_predict_and_the_inputs_file(sharp):
    Path("m.py").write_text("def make(): return lambda partial, image, *, camera: partial + camera[:, 2:, 3:]\n")
    run_cli("predict --model m.py:make --limit 4 --out p.h5 --data", sharp)
    run_cli("predict --inputs-only --limit 4 --out in.h5 --data", sharp)
    with h5py.File("in.h5") as inputs, h5py.File("p.h5") as predictions:
        partial, image, camera = (torch.from_numpy(inputs[name][:]) for name in ("partial", "image", "camera"))
        np.testing.assert_allclose(predictions["points"][:], partial + 3)
    assert on_object(partial, image.permute(0, 3, 1, 2) / 255, camera) >= 0.99


def test_complete_passes_the_camera_of_the_photo(sharp):
    samples, network = mpc_bench.load(sharp), Looking()
    train(network, sharp, normalise="partial")
    store, object_id = samples.dataset.store, samples.ids[0]
    photo = Image.fromarray(store.image(object_id, 6)[..., 0])
    shares = []
    for view in 6, 9:
        mpc_bench.complete(store.complete(object_id) * 40 + 7, photo, model=network, camera=PROTOCOL_ANGLES[view])
        shares.append(network.shares["forward"][-1])
    assert shares[0] > shares[1] + 0.05


def test_a_model_that_needs_an_unknown_camera_is_refused():
    write_authors_tree(Path("tree"))
    write_authors_lists(Path("lists"))
    run_cli("import tree --split-lists lists --out data --workers 1")
    assert "camera" not in mpc_bench.load("data")[0]
    with pytest.raises(mpc_bench.UserError, match="needs each sample's camera, and this dataset's is unknown: "):
        mpc_bench.evaluate(lambda partial, image, camera: partial, "data")
    with pytest.raises(mpc_bench.UserError, match="needs each sample's camera"):
        train(Looking(), "data")
    assert mpc_bench.evaluate(lambda partial, image, camera=None: partial, "data", limit=2).samples == 2
