"""Runs from the authors' released weights. tests/test_importing.py checks the conversion itself."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from cloud_trees import SYNSETS, surface, write_kitti_tree, write_pcd, write_pcn_tree, write_shapenet_tree
from helpers import run_cli, train, true_scores
from layouts import write_vipc_tree
from scipy.spatial import KDTree

import mpc_bench
from mpc_bench import UserError
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.datasets.padding import padded
from mpc_bench.protocol.synsets import UNSEEN_21
from mpc_bench.protocol.training_sets import TRAINING_SETS
from mpc_bench.records.leaks import Scoring, refuse_leaks_by_id
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run

pytestmark = pytest.mark.usefixtures("no_curves")
DECLARED = "--author Lab --artifact https://example.org/f --extra-data none --pretraining none"


@pytest.fixture
def release(reference_files):
    def save(name, path, shift=0):
        fixtures = reference_files / "checkpoints"
        content = runpy.run_path(fixtures / "weights.py")["checkpoint"](fixtures / f"{name}.json")
        for table in content.values():
            for key in table if isinstance(table, dict) and shift else ():
                if key.endswith("bias"):
                    table[key] += shift
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        torch.save(content, path)
        return np.load(fixtures / f"{name}.npz")

    return save


def test_the_authors_paddings():
    cloud = surface("chair", 0, 2600)
    sizes = {len(np.unique(padded(cloud, 2048, "resampled", seed), axis=0)) for seed in range(60)}
    assert 512 <= min(sizes) < 600
    assert 950 < max(sizes) <= 1024
    np.testing.assert_array_equal(padded(cloud, 2048, "repeat", 0), cloud[:2048])
    # XMFNet's loader doubles each point and keeps 3,500 rows, and its kernel then repeats the first.
    _, copies = np.unique(padded(cloud, 2048, "vipc_kernel", 0), axis=0, return_counts=True)
    assert (len(copies), copies.max()) == (1750, 299)


@pytest.mark.slow
def test_an_imported_run_scores_completes_fine_tunes_and_enters_tables(release):
    known = release("pointr-pcn", "PoinTr.pth")
    assert "evaluate --data PCN" in run_cli("import-checkpoint PoinTr.pth --model pointr --trained-on pcn --out run")
    output = mpc_bench.load_model("run")(torch.from_numpy(known["partial2"]))[0].detach()
    assert KDTree(output).query(known["output2"][0])[0].max() < 2e-4

    # The fixture's input is now a test sample, without its zeros. The score is that of the authors' own output.
    write_pcn_tree(Path("PCN"), 16_384)
    measured = known["partial2"][0][known["partial2"][0].any(axis=1)]
    write_pcd(Path(f"PCN/test/partial/{SYNSETS['car']}/m0/00.pcd"), measured)
    result = mpc_bench.evaluate("run", "PCN", categories="car", out="a.json")
    due = true_scores(known["output2"][0][known["output2"][0].any(axis=1)], surface("car", 10, 16_384))[1]
    assert result.mean.cd_l1 == pytest.approx(due, rel=0.05)  # the rows are shuffled another way
    assert (result.padding, result.outside_objects) == ("zeros", 0)
    mpc_bench.evaluate("input", "PCN", categories="car", out="b.json")
    table = run_cli("compare b.json a.json")
    assert "PoinTr (authors' weights)" in table
    assert "chosen that checkpoint on the test objects" in table
    assert "epochs" not in table
    write_kitti_tree(Path("KITTI"), 1)
    assert mpc_bench.evaluate("run", "KITTI").mean.fidelity == 0
    assert len(mpc_bench.complete(measured, model="run")) == 16_384 - 2048 + len(measured)  # without the padding

    child = mpc_bench.train(data="PCN", init="run", out="child", steps=1, batch_size=2)
    settings = read_run(child).settings
    assert (settings.padding, settings.network["sampling"], settings.authors_dataset) == (
        "zeros",
        "pointnet2_ops",
        None,
    )
    assert read_run(child).label.endswith("from PoinTr (authors' weights)")
    shapenet = open_dataset(write_shapenet_tree(Path("S")))
    with pytest.raises(UserError, match=r"authors' weights for PCN.*chair, table"):
        refuse_leaks_by_id(
            read_run(child),
            "child",
            shapenet.info,
            Scoring("supervised", "test", shapenet.members("supervised", "test")),
        )


@pytest.mark.slow
def test_importing_again_loses_nothing(release):
    release("seedformer-pcn", "a.pth")
    release("seedformer-pcn", "b.pth", shift=0.01)
    options = "--model seedformer --trained-on pcn --out run"
    run_cli("import-checkpoint a.pth", options)
    first = Path("run/weights.safetensors").read_bytes()
    run_cli("import-checkpoint a.pth", options)
    assert "holds another run" in run_cli("import-checkpoint b.pth", options, fails=True)
    assert "weights of seedformer" in run_cli(
        "import-checkpoint a.pth --model grnet --trained-on pcn --out x", fails=True
    )
    assert not Path("x").exists()
    run_cli("import-checkpoint b.pth --overwrite", options)
    assert (
        Path("run/replaced-1/weights.safetensors").read_bytes() == first != Path("run/weights.safetensors").read_bytes()
    )


def test_authors_weights_count_as_having_seen_their_training_objects():
    root = write_shapenet_tree(Path("S"))
    with pytest.raises(UserError, match="Only `import-checkpoint`"):
        train("pcn", root, authors_dataset="shapenet55")
    dataset, run = open_dataset(root), read_run(train("pcn", root))

    def is_refused(trained_on, task, split="test", category=""):
        settings = run.settings.model_copy(update={"authors_dataset": trained_on})
        imported = run.model_copy(update={"settings": settings, "train_ids": {}, "val_ids": {}})
        members = {i: views for i, views in dataset.members(task, split).items() if i.startswith(category)}
        try:
            refuse_leaks_by_id(imported, "it", dataset.info, Scoring(task, split, members))
        except UserError:
            return True
        return False

    assert not is_refused("shapenet55", "supervised")
    assert not is_refused("shapenet34", "zeroshot")
    assert not is_refused("shapenet34", "supervised", category="bowl")
    assert is_refused("shapenet34", "supervised")
    assert is_refused("shapenet55", "zeroshot", category="bowl")
    assert is_refused("shapenet55", "supervised", "val")
    assert (len(UNSEEN_21), len(TRAINING_SETS["shapenet34"].categories)) == (21, 34)


def test_a_folder_with_a_run_for_each_category_is_one_model(data):
    parts = {}
    for seed, category in enumerate(["chair", "table"]):
        run = train("pcn", data, f"each/{category}", categories=[category], seed=seed)
        parts |= mpc_bench.evaluate(run, data, categories=category).categories
    assert "no run for cup" in run_cli("evaluate --model each --data", data, fails=True)
    run_cli("evaluate --model each --categories chair,table --out each.json --data", data)
    result = Result.read(Path("each.json"))
    assert all(result.categories[name].agrees_with(scores, 1e-5) for name, scores in parts.items())
    assert "one network for each category" in run_cli("compare each.json")
    assert "Name one of them here, such as each/chair" in run_cli("train --init each --data", data, fails=True)

    train("pcn", data, "each/cup", categories=["cup"])
    run_cli("benchmark --models each --tasks supervised --data", data)
    assert "each" in Path("benchmark/table.md").read_text()
    assert "trained on cup" in run_cli("evaluate --model each --task zeroshot --data", data, fails=True)
    run_cli("predict --model each --out p.h5 --data", data)
    run_cli("evaluate --predictions p.h5 --out p.json --data", data)
    assert "--models per-category" in run_cli("submit p.json --name Each --models one", DECLARED, fails=True)
    run_cli("submit p.json --name Each --models per-category", DECLARED)
    shutil.copytree("each/cup", "each/mug")
    assert "for one category" in run_cli("evaluate --model each --data", data, fails=True)


@pytest.mark.slow
def test_xmfnets_files_make_one_row(release):
    release("xmfnet-vipc", "checkpoints/plane/ckpt_189.pt")
    release("xmfnet-vipc", "checkpoints/best_chair.pth", shift=0.01)
    write_vipc_tree(Path("ViPC"))
    run_cli("import-checkpoint checkpoints --model xmfnet --trained-on vipc --out runs")
    assert [read_run(Path("runs", name)).settings.categories for name in ("airplane", "chair")] == [
        ("airplane",),
        ("chair",),
    ]
    whole = mpc_bench.evaluate("runs", "ViPC", out="whole.json")
    alone = mpc_bench.evaluate("runs/chair", "ViPC", categories="chair")
    assert whole.categories["chair"].agrees_with(alone.categories["chair"], 1e-3)
    assert (whole.title(), whole.padding, whole.authors_dataset) == ("XMFNet (authors' weights)", "vipc_kernel", "vipc")
    Path("checkpoints/latest.pt").touch()
    assert "latest.pt must have one of" in run_cli(
        "import-checkpoint checkpoints --model xmfnet --trained-on vipc --out b", fails=True
    )
