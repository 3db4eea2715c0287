import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_NETWORK, run_cli, slow_fps, tiny, true_scores, turn
from layouts import AUTHORS_PICTURES, write_authors_lists, write_authors_tree, write_vipc_tree
from PIL import Image
from scipy.spatial import KDTree

import mpc_bench
from mpc_bench.baselines import NETWORKS
from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.pickles import read_pickled_cloud
from mpc_bench.datasets.vipc import VipcDataset
from mpc_bench.protocol.cameras import PROTOCOL_ANGLES
from mpc_bench.shards.manifest import read_manifest


@pytest.fixture(scope="module")
def authors(tmp_path_factory):
    root = tmp_path_factory.mktemp("authors")
    write_authors_tree(root / "tree/ModelNetMPC")
    write_authors_lists(root / "lists")
    run_cli("import", root / "tree", "--split-lists", root / "lists", "--out", root / "data")
    return root


@pytest.fixture(scope="module")
def vipc(tmp_path_factory):
    root = tmp_path_factory.mktemp("vipc")
    write_vipc_tree(root)
    (root / "ShapeNetViPC-Partial/03001627/c1/09.dat").unlink()
    (root / "ShapeNetViPC-GT/03001627/c1/10.dat").unlink()
    return root


def place(partial, truth):
    center = truth.mean(axis=0)
    radius = np.linalg.norm(truth - center, axis=1).max()
    return (partial - center) / radius, (truth - center) / radius


def authors_loader(root, sample, folder, training):
    """The authors' loader and scripts, step by step as they are described, on the files with the sample's cameras."""
    view, image_view = (AUTHORS_PICTURES.index(PROTOCOL_ANGLES[sample[key]]) for key in ("view", "image_view"))
    name, (azimuth, elevation) = sample["id"].split("/")[1], PROTOCOL_ANGLES[image_view]
    rotation = turn("y", -azimuth) @ turn("x", elevation) @ turn("y", -90) @ turn("x", -90)
    truth = np.loadtxt(root / "GT" / sample["id"] / (f"{name}.xyz" if training else f"{name}_fps.xyz"))
    partial = np.loadtxt(root / folder / sample["id"] / f"{name}_{view + 1:03d}.xyz")
    partial, truth = place(partial @ rotation.T, truth @ rotation.T)
    image = np.asarray(Image.open(root / "Img" / sample["id"] / f"{name}_{image_view + 1:03d}.png")) / 255
    image[image == 1] = 0
    padded, gaps, rows = np.repeat(partial, 2048 // len(partial) + 1, axis=0)[:2048], np.inf, [0]
    while len(rows) < 2048:  # once every gap is 0, the first row wins
        gaps = np.minimum(gaps, ((padded - padded[rows[-1]]) ** 2).sum(axis=1))
        rows.append(gaps.argmax())
    return padded[rows], image.transpose(2, 0, 1), slow_fps(truth, 2048)


@pytest.mark.parametrize(("task", "split"), [("supervised", "trainval"), ("denoise", "test"), ("zeroshot", "test")])
def test_imported_samples_are_the_authors_loaders(authors, task, split):
    samples = mpc_bench.load(authors / "data", task, split)
    assert len(samples.ids) == {"supervised": 3, "denoise": 1, "zeroshot": 2}[task]
    for sample in (samples[index] for index in range(2, len(samples), 13)):
        folder = "Noise_Partial" if task == "denoise" else "Partial"
        partial, image, truth = authors_loader(authors / "tree/ModelNetMPC", sample, folder, split != "test")
        np.testing.assert_allclose(sample["partial"], partial, atol=1e-6)
        np.testing.assert_allclose(sample["image"], image, atol=1e-7)
        assert true_scores(sample["complete"], truth)[0] < 1e-12


def test_a_zip_imports_like_its_folder_and_resumes(authors):
    command = (
        "import",
        Path(shutil.make_archive("all", "zip", authors / "tree")),
        "--split-lists",
        authors / "lists",
        "--out out",
    )
    run_cli(*command)
    assert read_manifest(Path("out")) == read_manifest(authors / "data")
    assert "Keeping 4 objects" in run_cli(*command)
    assert "authors' layout" in run_cli("inspect out")
    assert mpc_bench.evaluate("retrieval", "out", "zeroshot", limit=3).resampled is None
    assert "--split-lists" in run_cli("import all.zip --out other", fails=True)


def test_every_missing_or_broken_file_is_named(authors):
    root = Path(shutil.copytree(authors / "tree/ModelNetMPC", "tree"))
    broken = [
        "Partial/chair/chair_0001/chair_0001_007.xyz",
        "Img/chair/chair_0001/chair_0001_032.png",
        "GT/cup/cup_0001/cup_0001_fps.xyz",
    ]
    (root / broken[0]).unlink()
    for name in broken[1:]:
        os.truncate(root / name, 300)
    command = "import tree --out out --split-lists", authors / "lists"
    output = run_cli(*command, fails=True)
    assert all(name in output for name in broken)
    assert len(read_manifest(Path("out")).objects) == 2
    shutil.copytree(authors / "tree/ModelNetMPC", "tree", dirs_exist_ok=True)
    assert read_manifest(authors / "data").fingerprint in run_cli(*command)


def test_lists_that_leak_or_split_by_view_are_refused(authors):
    shutil.copytree(authors / "lists", "lists")
    command, test = ("import", authors / "tree", "--split-lists lists"), Path("lists/test_list.txt")
    lines = test.read_text()
    test.write_text(lines + Path("lists/train_list.txt").read_text())
    assert "both the training and the test side" in run_cli(*command, fails=True)
    test.write_text(lines.split("\n", 1)[1])
    assert "must be by object" in run_cli(*command, fails=True)


def test_an_export_comes_back_as_the_same_dataset(data):
    assert "over TrainTest_List/ModelNetMPC in their checkout" in run_cli("export", data, "--out exported")
    assert "is an export" in run_cli("import exported --out back")
    assert read_manifest(Path("back")).model_dump(exclude={"shards"}) == read_manifest(data).model_dump(
        exclude={"shards"}
    )
    assert "Keeping" in run_cli("import exported --out back")
    assert "something other" in run_cli("export", data, "--out back", fails=True)
    Path("exported/Partial/cup/procedural_cup_001/procedural_cup_001_002.xyz").write_text("0 0 0\n")
    assert "altered since the export" in run_cli("import exported --out altered", fails=True)


def test_a_stopped_export_goes_on_and_a_finished_one_is_repaired(data):
    first, last = Path("exported/Img/chair/procedural_chair_001"), Path("exported/Img/table/procedural_table_006")
    run_cli("export", data, "--out exported")
    shutil.rmtree(last)
    last.touch()
    assert "procedural_table_006" in run_cli("export", data, "--out exported", fails=True)
    last.unlink()
    written = {path: path.stat().st_mtime_ns for path in first.iterdir()}
    run_cli("export", data, "--out exported")
    assert written == {path: path.stat().st_mtime_ns for path in first.iterdir()}
    assert read_manifest(data).fingerprint in run_cli("import exported --out back")


def test_the_authors_loader_reads_an_export_which_never_joins_their_board(authors):
    run_cli("export", authors / "data", "--out exported")
    for name in "train", "test", "zero_shot/train", "zero_shot/seen_test", "zero_shot/unseen_test":
        ours, theirs = (
            Path(folder, f"{name}_list.txt").read_text()
            for folder in ("exported/TrainTest_List/ModelNetMPC", authors / "lists")
        )
        assert sorted(ours.split()) == sorted(theirs.split())
    sample = mpc_bench.load(authors / "data", split="train")[5]
    partial, image, _ = authors_loader(Path("exported"), sample, "Partial", training=True)
    np.testing.assert_allclose(sample["partial"], partial, atol=1e-6)
    np.testing.assert_allclose(sample["image"], image, atol=1e-7)
    run_cli("import exported --out back")
    back, original = read_manifest(Path("back")), read_manifest(authors / "data")
    assert (back.fingerprint, back.origin) == (original.fingerprint, "derived")
    assert back.benchmark_key != original.benchmark_key
    Path("exported/mpc-bench-export.json").unlink()
    assert "was exported by mpc-bench" in run_cli("import exported --out disguised", fails=True)


def test_vipc_samples_follow_the_description(vipc):
    samples = mpc_bench.load(vipc)
    assert (samples.ids, len(samples)) == (["airplane/a1", "airplane/a2", "chair/c1"], 10)
    for sample in samples[0], samples[1]:
        i, j = sample["view"], sample["image_view"]
        rendering = vipc / "ShapeNetViPC-View/02691156/a1/rendering"
        (a_i, e_i), (a_j, e_j) = np.loadtxt(rendering / "rendering_metadata.txt")[[i, j], :2]
        partial, truth = (
            pickle.loads((vipc / f"ShapeNetViPC-{part}/02691156/a1/{v:02d}.dat").read_bytes())
            for part, v in (("Partial", i), ("GT", j))
        )
        if len(partial) < 3500:
            partial = np.repeat(partial, 3500 // len(partial) + 1, axis=0)[:3500]
        rotation = turn("x", e_j) @ turn("y", -(180 - a_j)) @ turn("y", -(180 + a_i)) @ turn("x", -e_i)
        for name, cloud in zip(("partial", "complete"), place(partial @ rotation.T, truth), strict=True):
            assert true_scores(sample[name], slow_fps(cloud, 2048))[0] < 1e-12
        image = np.asarray(Image.open(rendering / f"{j:02d}.png").resize((224, 224), Image.Resampling.BILINEAR))
        np.testing.assert_allclose(sample["image"], image[..., :3].transpose(2, 0, 1) / 255, atol=1e-7)


@pytest.mark.parametrize("model", NETWORKS)
def test_every_network_trains_and_scores_on_vipc(vipc, model):
    run_cli("train --out run --max-steps 1 --categories airplane --data", vipc, *tiny(model))
    output = run_cli("evaluate --model run --out r.json --data", vipc)
    result = json.loads(Path("r.json").read_text())
    assert result["mean"] == result["category_mean"]
    assert all(text in output for text in ("splits by view", "1 listed samples were left out"))
    assert "CDPNet (reported by CDPNet)" in run_cli("compare r.json --paper")


def test_vipc_refuses_views_that_a_run_trained_on(vipc):
    run_cli("train --out run --max-steps 1 --data", vipc, *TINY_NETWORK)
    Path("swapped").mkdir()
    for path in vipc.iterdir():
        Path(
            "swapped", {"train_list.txt": "test_list.txt", "test_list.txt": "train_list.txt"}.get(path.name, path.name)
        ).symlink_to(path)
    assert "of these test objects" in run_cli("evaluate --model run --data swapped", fails=True)
    assert "only the supervised task" in run_cli("evaluate --task denoise --model input --data", vipc, fails=True)


def test_a_vipc_sample_has_the_camera_of_its_rendering(vipc):
    dataset = VipcDataset(vipc)
    _, complete, camera, _ = dataset.geometry(Choice("airplane/a1", 1, 7), False, False)
    metadata = np.loadtxt(vipc / "ShapeNetViPC-View/02691156/a1/rendering/rendering_metadata.txt")
    azimuth, elevation, _, distance, _ = metadata[7]
    truth = pickle.loads((vipc / "ShapeNetViPC-GT/02691156/a1/07.dat").read_bytes())
    rotation = turn("x", elevation) @ turn("y", azimuth - 180)
    own = truth @ rotation
    diagonal, radius = np.linalg.norm(np.ptp(own, axis=0)), np.linalg.norm(truth - truth.mean(axis=0), axis=1).max()
    x, y, z = rotation @ ((own - (own.min(axis=0) + own.max(axis=0)) / 2) / diagonal).T
    depth = 1.75 * distance - z
    due = np.column_stack([112 + 245 * x / depth, 112 - 245 * y / depth, depth * diagonal / radius])
    rows = KDTree(place(truth, truth)[1]).query(complete)[1]
    column, row, w = camera @ np.column_stack([complete, np.ones(2048)]).T
    np.testing.assert_allclose(np.column_stack([column / w, row / w, w]), due[rows], atol=2e-3)
    assert (camera.dtype, dataset.no_camera) == (np.float32, None)


@pytest.fixture
def vipc_copy():
    write_vipc_tree(Path("vipc"))
    return Path("vipc")


def test_one_vipc_test_list_makes_one_board(vipc_copy):
    def info():
        return VipcDataset(vipc_copy).info.model_dump(exclude={"fingerprint"})

    def images():
        return {(s["id"], s["view"]): s["image_view"] for s in mpc_bench.load(vipc_copy)}

    whole, before = info(), images()
    lines = Path("vipc/train_list.txt").read_text().splitlines()
    Path("vipc/train_list.txt").unlink()
    assert "github.com/diegovalsesia/XMFnet" in run_cli("evaluate --model input --data vipc", fails=True)
    Path("vipc/train_list2.txt").write_text("\n".join(lines[5:]))
    Path("vipc/test_list.txt").rename("vipc/test_list2.txt")
    lost = before["airplane/a1", 0]
    Path(f"vipc/ShapeNetViPC-GT/02691156/a1/{lost:02d}.dat").unlink()  # as the archive lacks two
    Path("vipc/ShapeNetViPC-Partial/03001627/c1/20.dat").unlink()
    assert info() == whole
    moved = {sample for sample, view in images().items() if view != before[sample]}
    assert moved == {sample for sample, view in before.items() if (sample[0], view) == ("airplane/a1", lost)}

    for view in range(3):
        Path(f"vipc/ShapeNetViPC-GT/02691156/a2/{view:02d}.dat").unlink()
    assert info()["benchmark_key"] != whole["benchmark_key"]


def test_every_missing_vipc_file_is_named(vipc_copy):
    whole = VipcDataset(vipc_copy).info
    missing = [
        "ShapeNetViPC-Partial/02691156/a1/02.dat",
        "ShapeNetViPC-GT/02691156/a1/11.dat",
        "ShapeNetViPC-View/02691156/a1/rendering/12.png",
        "ShapeNetViPC-View/02691156/a2/rendering/rendering_metadata.txt",
    ]
    for name in missing:
        (vipc_copy / name).unlink()
    shutil.rmtree("vipc/ShapeNetViPC-GT/03001627")
    output = run_cli("evaluate --model input --data vipc --out r.json")
    assert all(f"  {name}\n" in output for name in [*missing, "ShapeNetViPC-GT/03001627/"])
    result = json.loads(Path("r.json").read_text())
    assert (result["samples"], result["dataset"]["left_out"]) == (3, 7)
    assert missing[0] in " ".join(result["notes"])
    assert result["benchmark_key"] != whole.benchmark_key


def test_pickles_never_run_code():
    class Evil:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    cloud, path = np.asfortranarray(np.random.default_rng(0).random((5, 3)), ">f8"), Path("00.dat")
    path.write_bytes(pickle.dumps(cloud, 3).replace(b"numpy._core", b"numpy.core"))
    assert (read_pickled_cloud(path) == cloud).all()
    for bad in (
        pickle.dumps(Evil()),
        pickle.dumps(np.array([Evil()])),
        pickle.dumps(cloud.astype(object)),
        pickle.dumps(cloud, 3)[:-30],
    ):
        path.write_bytes(bad)
        with pytest.raises(mpc_bench.UserError, match=r"00\.dat is not a pickle"):
            read_pickled_cloud(path)
    assert not Path("ran").exists()
