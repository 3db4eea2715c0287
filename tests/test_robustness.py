"""Damaged inputs: the controls, the matching augmentations, and `robustness`."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import run_cli, train
from PIL import Image
from scipy.spatial.transform import Rotation

import mpc_bench
from mpc_bench.datasets.augmentation import MOST_DAMAGE, training_samples
from mpc_bench.datasets.batches import read_batch
from mpc_bench.datasets.controls import Control, ControlledSamples


def before_and_after(data, **damage):
    plain = mpc_bench.load(data)
    return plain.read(plain.choose(0)), ControlledSamples(plain, Control(**damage)).read(plain.choose(0))


def rows_of(cloud):
    return set(map(tuple, cloud.tolist()))


def test_a_crop_cuts_a_growing_share_off_one_side(data):
    plain, half = before_and_after(data, crop=0.5)
    _, most = before_and_after(data, crop=0.75)
    assert rows_of(most.partial) < rows_of(half.partial) < rows_of(plain.partial)
    assert len(rows_of(half.partial)) == -(-len(rows_of(plain.partial)) // 2)
    np.testing.assert_array_equal(half.complete, plain.complete)


def test_a_wrong_camera_turns_both_clouds_by_that_angle_and_leaves_the_image(data):
    plain, wrong = before_and_after(data, camera_error=12)
    rotation, residual = Rotation.align_vectors(wrong.complete, plain.complete)
    assert (np.degrees(rotation.magnitude()), residual) == pytest.approx((12, 0), abs=1e-2)
    np.testing.assert_allclose(rotation.apply(plain.partial), wrong.partial, atol=1e-5)
    np.testing.assert_array_equal(wrong.pixels, plain.pixels)
    np.testing.assert_array_equal(wrong.camera, plain.camera)


def test_clutter_is_behind_the_object_and_colour_is_on_it(data):
    plain, cluttered = before_and_after(data, clutter=1)
    _, coloured = before_and_after(data, color=1)
    is_background = plain.pixels[0] == 255
    is_inside = torch.max_pool2d(torch.from_numpy(is_background)[None].float(), 3, 1, 1)[0].numpy() == 0
    assert (cluttered.pixels[:, is_inside] == plain.pixels[:, is_inside]).all()
    assert (coloured.pixels[:, is_background] == 255).all()
    assert np.ptp(cluttered.pixels[:, is_background], axis=0).mean() > 30
    assert np.ptp(coloured.pixels[:, ~is_background], axis=0).mean() > 5


def test_augmentations_differ_by_epoch_repeat_by_seed_and_keep_the_transform_true(data):
    dataset = mpc_bench.load(data).dataset
    samples = training_samples(dataset, "supervised", 0, (), MOST_DAMAGE)
    choices = [samples.choose(index, epoch=0) for index in range(16)]
    labelled, again = (read_batch(samples, choices, torch.device("cpu"), transforms=True) for _ in range(2))
    assert torch.equal(labelled.batch.image, again.batch.image)
    later = [choice._replace(variant=samples.choose(0, epoch=1).variant) for choice in choices]
    assert not torch.equal(read_batch(samples, later, torch.device("cpu")).batch.partial, labelled.batch.partial)
    is_plain = (labelled.batch.image[:, :, 0, 0] == 1).all(dim=1)
    assert 0 < is_plain.sum() < len(choices)
    for choice, transform, complete in zip(choices, labelled.transform, labelled.complete, strict=True):
        np.testing.assert_allclose(dataset.shape(choice.id) @ transform[:3, :3].numpy().T, complete, atol=1e-5)


@pytest.mark.usefixtures("no_curves")
def test_robustness_scores_each_model_once_and_goes_on(data, run):
    blind = train("pcn", data, "blind", task="zeroshot", augment="noise,crop,clutter,flip", network={"width": 8})
    command = "robustness --model", run, "--model blind --model mirror --limit 6 --out r --data", data
    assert "Did you mean 'noise'" in run_cli(*command, "--damage nose", fails=True)
    assert "less than 1" in run_cli(*command, "--damage crop=1", fails=True)
    assert not Path("r").exists()

    output = run_cli(*command, "--damage noise=0.1 --damage camera-error=10,40")
    assert "keep their scores: PCN" in output
    rows = {row["Model"].split()[0]: row for row in csv.DictReader(Path("r/table.csv").read_text().splitlines())}
    due = mpc_bench.evaluate(blind, data, limit=6, noise=0.1).mean.cd_l2
    assert float(rows["PCN"]["noise CD 0.1"]) == pytest.approx(1000 * due)
    assert rows["PCN"]["camera_error CD 40"] == rows["PCN"]["camera_error CD 0"]
    assert rows["DuInNet"]["camera_error CD 40"] != rows["DuInNet"]["camera_error CD 0"]
    assert Image.open("r/curves.png").width > 1000

    written = {path: path.stat().st_mtime_ns for path in Path("r/results").glob("*.json")}
    assert len(written) == 3 + 3 + 2
    run_cli(*command, "--damage noise=0.1 --damage color=1")
    assert all(path.stat().st_mtime_ns == time for path, time in written.items())
    assert "already holds something else" in run_cli(*command, "--limit 4", fails=True)
