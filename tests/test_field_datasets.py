"""PCN, ShapeNet-55/34 and KITTI: against what PoinTr's own code gives, and through every command."""

import json
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from cloud_trees import SYNSETS, surface, write_kitti_tree, write_pcd, write_pcn_tree, write_shapenet_tree
from helpers import OWN_NETWORK, run_cli, train, true_scores
from scipy.spatial import KDTree

import mpc_bench
from mpc_bench import UserError
from mpc_bench.datasets import augmentation
from mpc_bench.datasets.batches import read_batch
from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.in_place import representatives
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.datasets.shapenet import CORNERS
from mpc_bench.evaluation.metrics import score_clouds
from mpc_bench.protocol import METRICS
from mpc_bench.protocol.datasets import KITTI, PCN
from mpc_bench.protocol.extra_metrics import extra_metric
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run
from mpc_bench.records.tensor_files import read_notes
from mpc_bench.scans.outliers import without_outliers

pytestmark = pytest.mark.usefixtures("no_curves")


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    root = tmp_path_factory.mktemp("trees")
    write_pcn_tree(root / "PCN")
    write_kitti_tree(root / "KITTI")
    write_shapenet_tree(root / "ShapeNet55-34")
    return root


@pytest.fixture(scope="module")
def pcn_run(trees):
    return train("pcn", trees / "PCN", trees / "run")


@pytest.fixture
def fixtures(reference_files):
    return lambda name: np.load(reference_files / f"checkpoints/{name}.npz")


def rows_of(cloud):
    return set(map(tuple, np.asarray(cloud).tolist()))


def test_the_metrics_are_pointrs(fixtures):
    known = fixtures("metrics")

    def scores(prediction, against, rules):
        found = score_clouds(torch.from_numpy(prediction[None]), torch.from_numpy(against[None]), rules)[0]
        return dict(zip(METRICS, found, strict=True))

    found = scores(known["prediction"], known["truth"], PCN.rules)
    assert found["fscore"] == pytest.approx(known["f_score"], abs=1e-6)
    assert [1000 * found["cd_l1"], 1000 * found["cd_l2"]] == pytest.approx(
        [float(known["cd_l1"]), float(known["cd_l2"])], abs=1e-5
    )
    assert scores(known["prediction"], known["partial"], KITTI.rules)["fidelity"] == known["fidelity"]
    generated = scores(known["prediction"][:3072], known["partial"], KITTI.rules)["fidelity"]
    assert generated == pytest.approx(known["fidelity_generated"], rel=1e-5)


def test_dcd_allows_for_clouds_of_two_sizes():
    truth = torch.tensor([[[0.0, 0, 1], [1, 0, 1]]])
    doubled = truth.repeat(1, 2, 1)
    # From the prediction, each pair shares one point and earns 2 / 2. Back, each point earns a half.
    assert score_clouds(doubled, truth, PCN.rules, [extra_metric("dcd")])[0, -1] == pytest.approx((0 + 0.5) / 2)


def test_shapenet_crops_are_pointrs(fixtures):
    known, root = fixtures("shapenet55"), write_shapenet_tree(Path("S"), 8192)
    np.save(root / f"shapenet_pc/{SYNSETS['chair']}-chair-0.npy", known["stored"])
    samples = {sample["view"]: sample for sample in mpc_bench.load(root) if sample["id"] == "chair/chair-0"}
    assert len(samples) == 24
    for level, name in enumerate(["easy", "median", "hard"]):
        for corner, rows in zip(known["corners"], known[name], strict=True):
            sample = samples[level + 3 * CORNERS.tolist().index(corner.tolist())]
            np.testing.assert_allclose(sample["complete"], known["truth"], atol=1e-5)
            np.testing.assert_array_equal(sample["partial"], sample["complete"][rows.astype(int)])


def test_kitti_scans_are_placed_as_pointr_places_them(fixtures):
    known = fixtures("kitti")
    write_pcn_tree(Path("PCN"), 2048)
    write_kitti_tree(Path("KITTI"), 1)
    write_pcd(Path("KITTI/cars/frame_0_car_0.pcd"), known["cloud"])
    np.savetxt("KITTI/bboxes/frame_0_car_0.txt", known["box"])
    (sample,) = mpc_bench.load("KITTI")
    assert sample.keys() == {"partial", "id", "category", "view", "image_view"}
    partial, count = sample["partial"].numpy(), len(known["cloud"])
    assert partial.shape == known["partial"].shape
    assert not partial[count:].any()
    gaps, rows = KDTree(known["normalised"]).query(partial[:count])
    assert gaps.max() < 1e-5
    assert sorted(rows) == list(range(count))


def test_the_real_lists_give_the_published_counts(reference_files):
    with tarfile.open(reference_files / "checkpoints/lists.tar.xz") as archive:
        archive.extractall(".", filter="data")
    dense, cloud = surface("chair", 0, 16_384), Path("cloud.pcd")
    write_pcd(cloud, dense)
    places = {
        f"{category['taxonomy_name']}/{model}": (split, category["taxonomy_id"], model)
        for category in json.loads(Path("PCN/PCN.json").read_text())
        for split in ("train", "val", "test")
        for model in category[split]
    }

    def link(path, to=cloud):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).symlink_to(to.absolute())

    for name, (split, synset, model) in places.items():
        if split == "test":
            link(f"PCN/test/partial/{synset}/{model}/00.pcd")
        if split == "test" or name.startswith("car/"):
            link(f"PCN/{split}/complete/{synset}/{model}.pcd")
    pcn = open_dataset("PCN")
    assert [len(Samples(pcn, "supervised", split)) for split in ("train", "val", "test")] == [28_974, 800, 1200]
    assert (pcn.info.describe(), pcn.format[:3], len(pcn.shared_ids("supervised"))) == (
        "PCN",
        (2048, 16_384, 16_384),
        10,
    )

    scans = [f"car/{name}" for name in json.loads(Path("KITTI/KITTI.json").read_text())[0]["test"]]
    write_kitti_tree(Path("one"), 1)
    for scan in representatives(scans):
        link(f"KITTI/cars/{scan[4:]}.pcd")
        link(f"KITTI/bboxes/{scan[4:]}.txt", Path("one/bboxes/frame_0_car_0.txt"))
    kitti = open_dataset("KITTI")
    assert (kitti.info.describe(), len(kitti.members("supervised", "test")), len(kitti._cars)) == ("KITTI", 2401, 5927)

    np.save("cloud.npy", dense[:8192])
    for name in {line for path in Path("ShapeNet55-34").glob("*/test.txt") for line in path.read_text().split()}:
        link(f"ShapeNet55-34/shapenet_pc/{name}", Path("cloud.npy"))
    shapenet = open_dataset("ShapeNet55-34")
    assert (shapenet.info.describe(), len(shapenet.info.unseen)) == ("ShapeNet-55/34", 21)
    for task, trained, tested, shared in ("supervised", 41_952, 10_518, 381), ("zeroshot", 46_765, 3400 + 2305, None):
        assert len(shapenet.members(task, "trainval")) == trained
        assert sum(map(len, shapenet.members(task, "test").values())) == 3 * 8 * tested
        assert len({name.partition("/")[0] for name in shapenet.members(task, "test")}) == 55
        shared_ids = shapenet.shared_ids(task)
        assert len(shared_ids) == shared or len({name.partition("/")[2] for name in shared_ids}) == 227 + 31


def test_pcn_is_scored_by_its_protocol(trees):
    result = mpc_bench.evaluate("input", trees / "PCN", out="input.json")
    by_category = {}
    for sample in mpc_bench.load(trees / "PCN"):
        partial, complete = sample["partial"].numpy(), sample["complete"].numpy()
        assert set(Counter(map(tuple, partial.tolist())).values()) <= {5, 6}  # 51 points, repeated to 256
        near = [(KDTree(a).query(b)[0] < 0.01).mean() for a, b in ((partial, complete), (complete, partial))]
        scores = true_scores(partial, complete)[1], 2 * np.prod(near) / sum(near)
        by_category.setdefault(sample["category"], []).append(scores)
    due = np.mean([np.mean(scores, axis=0) for scores in by_category.values()], axis=0)
    assert [result.mean.cd_l1, result.mean.fscore] == pytest.approx(due)
    assert result.shared_ids == 1
    assert mpc_bench.evaluate("input", trees / "PCN", batch_size=1).mean == result.mean
    table = run_cli("compare input.json --columns cd_l1,cd,fs,mean,sample_mean")
    for words in (
        "CD-L1",
        "CD-L2",
        "F-Score@1%",
        "over categories",
        "over samples",
        "best on the test objects",
        "under another category",
    ):
        assert words in table
    assert "only for ModelNet-MPC" in run_cli("compare input.json --paper", fails=True)
    assert "no mmd here" in run_cli("compare input.json --columns mmd", fails=True)


def test_the_key_follows_the_clouds_and_not_their_encoding(trees):
    key = open_dataset(trees / "PCN").info.benchmark_key
    Path("text").mkdir()
    assert open_dataset(write_pcn_tree(Path("text"), encoding="ascii")).info.benchmark_key == key
    write_pcd(Path(f"text/test/complete/{SYNSETS['car']}/m0.pcd"), surface("car", 99, 256))
    keys = {key, open_dataset("text").info.benchmark_key}
    write_pcd(Path(f"text/test/partial/{SYNSETS['car']}/m0/00.pcd"), surface("car", 99, 50))
    assert len(keys | {open_dataset("text").info.benchmark_key}) == 3
    assert "Did you mean text?" in run_cli("evaluate --data text/test", fails=True)


def test_an_epoch_of_pcn_has_each_object_once_with_any_of_its_partials(trees):
    samples = mpc_bench.load(trees / "PCN", split="train")
    assert len(samples) == 8
    seen = [samples[0] for _ in range(60)]
    assert {sample["view"] for sample in seen} == set(range(8))
    assert len({len(rows_of(sample["partial"])) for sample in seen}) == 8


def test_mirroring_changes_x_and_z_of_both_clouds_alike(data):
    samples = mpc_bench.load(data)
    before = read_batch(samples, samples.interleaved(4), torch.device("cpu"), transforms=True)
    after = augmentation.mirrored(before, np.array([[0.1, 0.1], [0.1, 0.9], [0.9, 0.1], [0.9, 0.9]]))
    signs = torch.tensor([[-1, 1, -1], [-1, 1, 1], [1, 1, -1], [1, 1, 1]])[:, None]
    assert torch.equal(after.batch.partial, before.batch.partial * signs)
    assert torch.equal(after.complete, before.complete * signs)
    assert torch.equal(after.transform[:, :3], before.transform[:, :3] * signs.mT)
    torch.testing.assert_close(*(mpc_bench.project(each.complete, each.batch.camera) for each in (before, after)))


def test_a_run_on_pcn_takes_its_defaults_and_keeps_its_padding(trees, pcn_run):
    run = read_run(pcn_run)
    assert (run.label, run.settings.augment, run.settings.padding) == (
        "pcn-small (batch_size=4, steps=4)",
        ("mirror",),
        "cyclic",
    )
    assert sorted(run.val_ids) == ["car/n4", "chair/m4"]
    validated = mpc_bench.evaluate(pcn_run, trees / "PCN", split="val")
    assert read_notes(pcn_run / "weights.safetensors")["val_cd_l1"] == pytest.approx(validated.mean.cd_l1, rel=1e-5)

    for padding, zero_rows in ("cyclic", False), ("zeros", True):
        model, inputs = mpc_bench.load_model(train("pcn", trees / "PCN", padding, padding=padding)), []
        model.network.register_forward_pre_hook(lambda _, given, inputs=inputs: inputs.append(given[0]))
        for dataset in "PCN", "KITTI":
            mpc_bench.evaluate(model, trees / dataset)
            assert (inputs[-1] == 0).all(dim=2).any() == zero_rows


def test_shapenet_levels_and_means(trees):
    root = trees / "ShapeNet55-34"
    result, scores = mpc_bench.evaluate("input", root, out="a.json"), {}
    for sample in mpc_bench.load(root):
        complete = sample["complete"].numpy()
        corner, level = divmod(sample["view"], 3)
        farthest = np.argsort(np.linalg.norm(complete - CORNERS[corner], axis=1))[64 * (level + 1) :]
        assert rows_of(sample["partial"]) <= rows_of(complete[farthest])
        scores.setdefault(sample["category"], [[], [], []])[level].append(true_scores(sample["partial"], complete)[0])
    levels = np.mean([np.mean(each, axis=1) for each in scores.values()], axis=0)
    assert [result.mean.cd_s, result.mean.cd_m, result.mean.cd_h] == pytest.approx(levels)
    assert result.mean.cd_l2 == pytest.approx(levels.mean())
    pooled = np.concatenate([np.ravel(each) for each in scores.values()]).mean()
    assert result.at("sample_mean").cd_l2 == pytest.approx(pooled) != result.mean.cd_l2
    assert Result.read(Path("a.json")).mean == result.mean

    assert Counter((mpc_bench.evaluate("input", root, limit=3).arrays["view"] % 3).tolist()) == {0: 1, 1: 1, 2: 1}
    few = run_cli("evaluate --limit 2 --model input --out few.json --data", root)  # too few for every level
    assert all(heading in few for heading in ("CD-S", "CD-M", "CD-H", "CD-L2", "F-Score@1%"))
    run_cli("evaluate --limit 2 --model mirror --out other.json --data", root)
    assert "nan" not in run_cli("compare few.json other.json") + few
    run_cli("report few.json other.json --out few.html")


def test_training_crops_are_drawn_anew_and_repeat_with_the_seed(trees):
    samples, again = (mpc_bench.load(trees / "ShapeNet55-34", split="train") for _ in range(2))
    crops = [samples[0]["partial"] for _ in range(40)]
    assert len({crop.numpy().tobytes() for crop in crops}) == 40
    assert torch.equal(again[0]["partial"], crops[0])
    offsets = torch.stack([crop.mean(dim=0) for crop in crops])
    assert (offsets.amin(dim=0) < 0).all()
    assert (offsets.amax(dim=0) > 0).all()


def test_shapenet_34_is_zeroshot_and_its_weights_are_refused_on_what_they_saw(trees):
    root = trees / "ShapeNet55-34"
    run = train("pcn", root / "ShapeNet-34")
    result = mpc_bench.evaluate(run, root / "ShapeNet-34")
    assert (result.task, result.groups["unseen"].samples, result.dataset.unseen) == ("zeroshot", 72, ("bowl",))
    seen = [result.categories[name].cd_l2 for name in ("chair", "table")]
    assert result.groups["seen"].cd_l2 == pytest.approx(np.mean(seen))
    assert result.benchmark_key == open_dataset(root).info.benchmark_key
    with pytest.raises(UserError, match=r"trained or validated on 1 of these test objects: chair/chair-0"):
        mpc_bench.evaluate(run, root / "ShapeNet-55")
    assert mpc_bench.evaluate(run, root, "supervised", categories="bowl").samples == 24
    with pytest.raises(UserError, match="another frame"):
        mpc_bench.evaluate(run, trees / "PCN")


def test_fidelity_and_mmd_are_those_of_trying_every_car(trees, pcn_run):
    result, model = mpc_bench.evaluate(pcn_run, trees / "KITTI", out="a.json"), mpc_bench.load_model(pcn_run)
    cars = [
        sample["complete"]
        for split in ("trainval", "test")
        for sample in mpc_bench.load(trees / "PCN", split=split)
        if sample["category"] == "car"
    ]
    samples, due = mpc_bench.load(trees / "KITTI").for_model(None, "cyclic"), []
    for sample in samples:
        output = model(sample["partial"][None])[0].detach()
        fidelity = (KDTree(output).query(np.unique(sample["partial"], axis=0))[0] ** 2).mean()
        due.append([fidelity, min(true_scores(output, car)[0] for car in cars)])
    assert (len(cars), result.mean.cd_l2, result.intervals) == (6, None, {})
    assert [result.mean.fidelity, result.mean.mmd] == pytest.approx(np.mean(due, axis=0), rel=1e-4)
    assert mpc_bench.evaluate("input", trees / "KITTI").mean.fidelity == 0
    assert "only for testing" in run_cli("train --model pcn --data", trees / "KITTI", fails=True)
    assert "needs the ground truth" in run_cli(
        "evaluate --model input --metric dcd --data", trees / "KITTI", fails=True
    )
    shutil.copytree(trees / "KITTI", "KITTI")
    assert "the cars of PCN" in run_cli("evaluate --model input --data KITTI", fails=True)


@pytest.mark.parametrize(
    ("name", "headings"),
    [("PCN", ["CD-L1", "F-Score@1%"]), ("ShapeNet55-34/ShapeNet-55", ["CD-S", "CD-H"]), ("KITTI", ["Fidelity", "MMD"])],
)
def test_from_a_benchmark_to_the_leaderboard(trees, pcn_run, name, headings):
    data, network = trees / name, pcn_run if name == "KITTI" else "pcn"
    run_cli(f"benchmark --models input,{network} --preset small --set steps=2 --set batch_size=4 --data", data)
    for written in "table.md", "report.html":
        assert all(heading in Path("benchmark", written).read_text().replace("\\", "") for heading in headings)
    assert "Image" not in Path("benchmark/report.html").read_text().partition("<main")[2].partition("<script")[0]

    run = pcn_run if name == "KITTI" else "benchmark/runs/pcn-supervised-seed0"
    run_cli("predict --inputs-only --out inputs.h5 --data", data)
    with h5py.File("inputs.h5") as file:
        assert set(file) == {"sample", "partial"}
    run_cli("predict --out p.h5 --model", run, "--data", data)
    run_cli("evaluate --predictions p.h5 --out p.json --data", data)
    scored = mpc_bench.evaluate(run, data, out="run.json")
    assert Result.read(Path("p.json")).mean == scored.mean
    run_cli("figure p.h5 --out figure.png --ply clouds --data", data)
    declared = "--author Lab --artifact https://example.org/f --extra-data none --pretraining none --models one"
    run_cli(f"submit run.json --name Weights {declared}")
    run_cli(f"submit run.json --name Points --artifact-file p.h5 {declared}")
    for entry, file in ("weights", f"{run}/weights.safetensors"), ("points", "p.h5"):
        run_cli(
            "leaderboard verify", *Path("leaderboard/entries").rglob(f"{entry}.json"), "--file", file, "--data", data
        )
    run_cli("leaderboard site --leaderboard leaderboard")
    for written in "index.html", "leaderboard.md":
        assert all(heading in Path("site", written).read_text().replace("\\", "") for heading in headings)


def test_what_needs_an_image_is_refused_before_any_work(trees):
    data = trees / "PCN"
    for command in "train --model xmfnet", "benchmark --models pcn,duinnet", "evaluate --model retrieval":
        assert "this dataset has none" in run_cli(command, "--data", data, fails=True)
    assert "this dataset has none" in run_cli("evaluate --model input --control blank-image --data", data, fails=True)
    assert list(Path().iterdir()) == []
    plan = run_cli("benchmark --models all --preset small --dry-run --data", data)
    left_out, _, table = plan.partition("\n")
    assert left_out.endswith("retrieval, vipc, csdn, xmfnet, egiinet, cdpnet, duinnet.")
    assert all(name in table for name in ("snowflakenet", "frustum", "mirror"))

    with pytest.raises(UserError, match="needs an image"):
        mpc_bench.evaluate(lambda partial, image: partial, data)
    assert mpc_bench.evaluate(lambda partial, image=None: partial, data).samples == 4


def test_missing_and_damaged_files_are_named(trees):
    for name in "PCN", "ShapeNet55-34", "KITTI":
        shutil.copytree(trees / name, name)
    cases = [
        ("KITTI", "evaluate --model input", "bboxes/frame_1_car_0.txt"),
        ("ShapeNet55-34", "evaluate --model input", f"shapenet_pc/{SYNSETS['table']}-table-0.npy"),
        ("PCN", "train --model pcn --preset small --max-steps 40", f"train/partial/{SYNSETS['car']}/n2/07.pcd"),
        ("PCN", "evaluate --model input", f"test/complete/{SYNSETS['chair']}/m6.pcd"),
    ]
    for data, command, name in cases:
        path = Path(data, name)
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        assert name in run_cli(command, "--data", data, fails=True)
        path.unlink()
        assert name in run_cli(command, "--data", data, fails=True)
        path.write_bytes(whole)
    write_pcd(Path(f"PCN/val/complete/{SYNSETS['car']}/n4.pcd"), surface("car", 0, 255))
    assert "n4.pcd is damaged" in run_cli("evaluate --model input --split val --data PCN", fails=True)
    Path("PCN/PCN.json").write_text('[{"taxonomy_id": "../..", "test": ["a"]}]')
    assert "PCN.json is not a list of categories" in run_cli("evaluate --data PCN", fails=True)


def test_a_scan_in_pcns_frame_is_completed_where_it_lies(trees, pcn_run):
    dataset = open_dataset(trees / "PCN")
    scan = dataset.geometry(Choice("chair/m5", 0, 0), False, False).complete[:200]
    direct = mpc_bench.load_model(pcn_run)(torch.from_numpy(np.resize(without_outliers(scan), (1, 256, 3))))[0].detach()
    np.testing.assert_allclose(mpc_bench.complete(scan, model=pcn_run), direct, atol=1e-5)
    # One in another unit and place is placed by its bounding box, and one with z up is also turned.
    far, near = (mpc_bench.complete(unit * scan + 9, model=pcn_run) - 9 for unit in (1000, 10))
    np.testing.assert_allclose(far / 1000, near / 10, atol=1e-4)
    turned = mpc_bench.complete(10 * scan[:, [0, 2, 1]] * (1, -1, 1) + 9, model=pcn_run, up="z") - 9
    np.testing.assert_allclose(turned[:, [0, 2, 1]] * (1, 1, -1), near, atol=1e-3)


def test_a_scan_does_not_get_the_padding_of_a_network_that_keeps_its_input(trees):
    run, scan = train("pointr", trees / "PCN", padding="zeros", steps=1), surface("chair", 0, 100)
    assert mpc_bench.complete(scan, model=run).any(axis=1).all()


def test_a_run_of_ones_own_network_is_scored_on_kitti_in_a_benchmark(trees):
    Path("net.py").write_text(OWN_NETWORK.replace("partial, image", "partial"))
    train("net.py:Net", trees / "PCN")
    assert "MMD" in run_cli("benchmark --models run --network net.py:Net --data", trees / "KITTI")
    shutil.copytree("run", "copy")
    assert "would have one name" in run_cli("benchmark --models run,copy --data", trees / "KITTI", fails=True)
