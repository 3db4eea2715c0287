"""A user's own pairs of clouds, and inputs, outputs and ground truth of different sizes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from cloud_trees import surface, write_pairs, write_pcd, write_pcn_tree
from helpers import own_network, run_cli, train, true_scores
from PIL import Image

import mpc_bench
from mpc_bench import UserError
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run

pytestmark = pytest.mark.usefixtures("no_curves")


@pytest.fixture
def pairs():
    return write_pairs(Path("pairs"))


def as_a_sensor_saves_it(path, cloud):
    np.save(path, np.concatenate([np.zeros((9, 3)), cloud, np.full((4, 3), np.nan)]))


SAVERS = {
    ".ply": lambda path, cloud: trimesh.PointCloud(cloud).export(path),
    ".pcd": write_pcd,
    ".xyz": np.savetxt,
    ".CSV": lambda path, cloud: np.savetxt(path, cloud, delimiter=",", header="x,y,z", comments="", newline="\r\n"),
    ".npy": as_a_sensor_saves_it,
}


@pytest.mark.parametrize("suffix", SAVERS)
def test_any_cloud_format_gives_the_same_scores(pairs, suffix):
    other = write_pairs(Path("other"), SAVERS[suffix], suffix)
    for stray in ".DS_Store", "chair/._0.npy", "Thumbs.db":
        (other / "test/complete" / stray).write_bytes(b"\0")
    one, two = (mpc_bench.evaluate("mirror", folder) for folder in (pairs, other))
    assert one.samples == 8
    assert two.mean.agrees_with(one.mean, 1e-6)


def test_a_pcn_tree_without_its_list_scores_the_same():
    listed = mpc_bench.evaluate("mirror", write_pcn_tree(Path("PCN")))
    Path("PCN/PCN.json").unlink()
    assert mpc_bench.evaluate("mirror", "PCN").categories == listed.categories
    assert "put that list into it" in run_cli("evaluate --model mirror --data PCN")


def test_zero_padding_is_not_scored_as_geometry(pairs):
    def with_zeros(partial):
        return torch.cat([partial[:, :128], torch.zeros_like(partial[:, :128])], dim=1)

    padded, plain = (
        mpc_bench.evaluate(model, pairs).mean for model in (with_zeros, lambda p: p[:, :128].repeat(1, 2, 1))
    )
    assert padded.cd_l1 == pytest.approx(plain.cd_l1)


def test_a_mesh_as_the_ground_truth_gives_its_surface(pairs):
    for path in list(pairs.glob("*/complete/*/*.npy")):
        path.unlink()
        trimesh.creation.box([0.6, 0.4, 0.2]).export(path.with_suffix(".ply"))
    complete = mpc_bench.load(pairs)[0]["complete"].numpy()
    assert len(np.unique(complete, axis=0)) == 16_384
    np.testing.assert_allclose(np.abs(complete / [0.3, 0.2, 0.1]).max(axis=1), 1, atol=1e-6)
    assert (np.abs(complete[:, 2]) > 0.0999).mean() == pytest.approx(0.24 / (0.24 + 0.12 + 0.08), abs=0.01)


def test_an_edited_training_file_makes_other_data(pairs):
    train("pcn", pairs)
    np.save(pairs / "train/partial/chair/0/1.npy", np.load(pairs / "train/partial/chair/0/1.npy")[:, ::-1])
    with pytest.raises(UserError, match="it trained on other data"):
        train("pcn", pairs)


def test_objects_are_told_by_their_files_and_shapes_and_not_their_numbers():
    def write(folder, split, number, suffix, count=3000):
        cloud = surface("chair", number, count)
        for part, points in ("complete", cloud), ("partial", cloud[:200]):
            Path(folder, split, part).mkdir(parents=True, exist_ok=True)
            SAVERS[suffix](Path(folder, split, part, f"0{suffix}"), points)
        Path(folder, "protocol.toml").write_text("points = 128")

    write("a", "train", 0, ".npy")
    run = train("pcn", "a", batch_size=2, steps=1)
    write("b", "test", 1, ".npy")
    assert mpc_bench.evaluate(run, "b").samples == 1
    write("c", "test", 0, ".xyz")
    with pytest.raises(UserError, match="1 of these test objects"):
        mpc_bench.evaluate(run, "c")
    write("a", "test", 0, ".xyz")
    assert mpc_bench.evaluate("input", "a").duplicates == {"object/test-0": "object/0"}


def test_a_scan_in_the_frame_of_pairs_that_are_not_normalised_stays_where_it_is():
    far = write_pairs(Path("far"), place=lambda cloud: 800 * cloud + 500)
    (far / "protocol.toml").write_text("normalise = false")
    model, inputs = mpc_bench.load_model(train("pcn", far)), []
    model.network.register_forward_pre_hook(lambda _, given: inputs.append(given[0][0].numpy()))
    scan = np.load(far / "test/complete/chair/0.npy")
    for given in scan, scan / 1000:  # the second is brought there
        mpc_bench.complete(given, model=model)
        assert np.abs(inputs[-1].mean(axis=0) - scan.mean(axis=0)).max() < (5 if given is scan else 100)


def test_validation_objects_are_held_out_and_copies_are_counted(pairs):
    shutil.copy(pairs / "train/complete/chair/2.npy", pairs / "test/complete/chair/1.npy")
    run = train("pcn", pairs)
    assert (len(read_run(run).train_ids), len(read_run(run).val_ids)) == (7, 1)
    result = mpc_bench.evaluate(run, pairs)
    assert (result.duplicates["chair/test-1"], result.copied_objects) == ("chair/2", 1)
    assert result.samples_at("without_duplicates/mean") == 8 - 2 * len(result.duplicates)

    # The training objects become another dataset's test objects, under other names.
    shutil.copytree(pairs / "train/complete/table", "moved/test/complete/desk")
    shutil.copytree(pairs / "train/partial/table", "moved/test/partial/desk")
    with pytest.raises(UserError, match="trained or validated on 4 of these test objects"):
        mpc_bench.evaluate(run, "moved")


def test_one_partial_each_and_no_categories():
    for split, number in ("train", 0), ("train", 1), ("valid", 2), ("test", 3):
        cloud = surface("chair", number, 300 + 100 * number)
        write_pcd(Path(f"flat/{split}/complete/scan {number}.v2.pcd"), cloud)
        write_pcd(Path(f"flat/{split}/partial/scan {number}.v2.pcd"), cloud[:100])
    assert [mpc_bench.load("flat", split=split).ids for split in ("val", "test")] == [
        ["object/scan 2.v2"],
        ["object/scan 3.v2"],
    ]
    assert {tuple(sample["complete"].shape) for sample in mpc_bench.load("flat", split="train")} == {(600, 3)}


def test_pairs_in_any_unit_and_place_are_normalised_and_their_run_completes_such_scans(pairs):
    far = write_pairs(Path("far"), place=lambda cloud: 800 * cloud + [4e6, 0, 30])
    result = mpc_bench.evaluate("input", far)
    assert result.mean.agrees_with(mpc_bench.evaluate("input", pairs).mean, 1e-5)
    assert "diagonal of 1" in " ".join(result.notes)

    run, sample = train("pcn", far), mpc_bench.load(far)[0]
    child = train(None, far, "child", init=train("pcn", pairs, "parent", padding="zeros"))
    assert read_run(run).settings.normalise == read_run(child).settings.normalise == "partial"
    inside = mpc_bench.load_model(run)(sample["partial"][None])[0].detach().double().numpy()
    completed = mpc_bench.complete(far / "test/partial/chair/0/0.npy", model=run)
    assert true_scores((completed - [4e6, 0, 30]) / 800, inside)[1] < 1e-4


def test_images_go_with_their_partial_or_their_object(pairs):
    for path in pairs.glob("*/partial/*/*/*.npy"):
        split, _, category, name, _ = path.relative_to(pairs).parts
        stem = f"{category}/{name}/{path.stem}" if category == "chair" else f"{category}/{name}"
        (pairs / split / "images" / stem).parent.mkdir(parents=True, exist_ok=True)
        red = 100 + int(path.stem) if category == "chair" else 7
        Image.new("RGB", (30, 30), (red, 0, 0)).save(pairs / split / f"images/{stem}.png")
    reds = [round(255 * sample["image"][0, 9, 9].item()) for sample in mpc_bench.load(pairs)]
    assert reds == [100, 101, 100, 101, 7, 7, 7, 7]
    run = train(own_network(), pairs)
    assert mpc_bench.evaluate(run, pairs, control="other-image").samples == 8
    assert mpc_bench.evaluate("retrieval", pairs).samples == 8
    assert "needs each sample's camera" in run_cli("train --model csdn --preset small --data pairs", fails=True)
    (pairs / "test/images/chair/0/1.png").unlink()
    assert "test/partial/chair/0/1.npy has no image" in run_cli("evaluate --data pairs", fails=True)


@pytest.mark.parametrize(
    ("harm", "named"),
    [
        (lambda root: (root / "train/complete/chair/1.npy").unlink(), "no complete cloud for train/partial/chair/1/0"),
        (lambda root: shutil.rmtree(root / "test/partial/table/0"), "for test/complete/table/0.npy"),
        (lambda root: (root / "test/complete/chair/0.h5").touch(), "0.h5"),
        (lambda root: (root / "test/complete/chair/0.xyz").touch(), "Keep one"),
        (lambda root: (root / "test/partial/chair/0/1.npy").write_text("x"), "chair/0/1.npy"),
        (lambda root: np.save(root / "test/partial/chair/0/1.npy", np.zeros((9, 3))), "1.npy holds no points"),
        (lambda root: (root / "protocol.toml").write_text("point = 9"), "Did you mean 'points'"),
        (lambda root: (root / "protocol.toml").write_text("points = 1_000_000_000"), "protocol.toml"),
    ],
)
def test_no_file_is_skipped(pairs, harm, named):
    harm(pairs)
    assert named in run_cli("evaluate --model input --data pairs", fails=True)


def test_the_key_follows_the_test_files_and_the_protocol(pairs):
    keys = [open_dataset(pairs).info.benchmark_key]
    np.save(pairs / "train/partial/chair/0/2.npy", surface("chair", 0, 30))
    assert open_dataset(pairs).info.benchmark_key == keys[0]
    np.save(pairs / "test/partial/chair/0/1.npy", np.load(pairs / "test/partial/chair/0/1.npy") + 1e-3)
    keys.append(open_dataset(pairs).info.benchmark_key)
    (pairs / "protocol.toml").write_text('fscore_radius = 0.0316227766\nscale = 100\naverage = "samples"')
    result = mpc_bench.evaluate("input", pairs)
    assert len({*keys, result.benchmark_key}) == 3
    scores = np.mean([true_scores(sample["partial"], sample["complete"]) for sample in mpc_bench.load(pairs)], axis=0)
    assert f"CD-L1 {100 * scores[1]:.3f}, F-Score {scores[2]:.3f}" in repr(result)


SIZED = """
import torch

class Net(torch.nn.Module):
    def __init__(self, points, partial_points, has_camera):
        super().__init__()
        assert not has_camera
        self.spread = torch.nn.Linear(partial_points, points)

    def forward(self, partial):
        return self.spread(partial.mT).mT
"""


def test_the_input_the_output_and_the_ground_truth_each_have_their_own_count(pairs):
    (pairs / "protocol.toml").write_text("points = 200\npartial_points = 40")
    Path("net.py").write_text(SIZED)
    sample = mpc_bench.load(pairs)[0]
    assert (len(sample["partial"]), len(sample["complete"])) == (40, 200)
    for count, settings in (200, {}), (90, {"output_points": 90}):
        run = train("net.py:Net", pairs, f"run{count}", **settings)
        assert mpc_bench.complete(surface("chair", 0, 500), model=run).shape == (count, 3)
        run_cli(f"predict --data pairs --model {run} --network net.py:Net --out {count}.h5")
        run_cli(f"evaluate --data pairs --predictions {count}.h5 --out {count}.json")
        result, model = Result.read(Path(f"{count}.json")), mpc_bench.load_model(run)
        due = [true_scores(model(s["partial"][None])[0].detach(), s["complete"])[0] for s in mpc_bench.load(pairs)]
        assert (result.mean.cd_l2, result.output_points) == (
            pytest.approx(np.mean(due), rel=1e-5),
            settings.get("output_points"),
        )
    assert "[90 points]" in run_cli("compare 200.json 90.json")
    declared = "--name A --author B --artifact https://example.org --extra-data none --pretraining none --models one"
    assert "cannot be ranked" in run_cli("submit 90.json", declared, fails=True)

    def doubled(partial):
        return torch.cat([partial, partial], dim=1)

    with pytest.raises(UserError, match=r"\(\d, 80, 3\), not \(\d, 200, 3\).*--output-points"):
        mpc_bench.evaluate(doubled, pairs)
    assert mpc_bench.evaluate(doubled, pairs, output_points=80).title() == "doubled [80 points]"
