"""The commands in the README and the manual, on small stand-ins for the data and with training cut short."""

import doctest
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import click
import numpy as np
import pytest
import trimesh
from cloud_trees import write_kitti_tree, write_pairs, write_pcn_tree, write_shapenet_tree
from helpers import ROOT, TINY_NETWORK, finish, free_port, require, run_cli, start
from layouts import AUTHORS_OBJECTS, write_authors_lists, write_authors_tree, write_furniture_package, write_vipc_tree
from PIL import Image

import mpc_bench
from mpc_bench.baselines import NETWORKS
from mpc_bench.builder.shapes import make_shape, to_off, write_shapes
from mpc_bench.cli import main
from mpc_bench.geometry.mesh import join
from mpc_bench.shards.manifest import read_manifest

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def write_depth_scans(root):
    """Two slopes side by side, in the files that docs/scans.md names, and as the zip of real scans has them."""
    slope, margins = np.arange(1000, 1800, dtype=np.uint16).reshape(20, 40), ((230, 230), (300, 300))
    labels = np.pad(np.ones((20, 1), np.uint8) * np.repeat(np.uint8([1, 2]), 20), margins)
    images = {"depth.png": np.pad(slope // 10 + 900, margins), "labels.png": labels, "mask.png": labels == 1}
    for name, pixels in images.items():
        Image.fromarray(pixels).save(root / name)
    (root / "camera.json").write_text(json.dumps({"cam_K": [525, 0, 319.5, 0, 525, 239.5, 0, 0, 1], "depth_scale": 1}))
    copies = {"depth/0.png": "depth.png", "masks/0.png": "mask.png", "scene_camera.json": "camera.json"}
    copies |= {"my-scans/a.ply": "scan.ply", "real/truth-1.ply": "scan.ply"}
    copies |= {f"real/{name}": name for name in ("depth.png", "labels.png", "camera.json")}
    for copy, source in copies.items():
        (root / copy).parent.mkdir(exist_ok=True)
        shutil.copy(root / source, root / copy)
    (root / "real/objects.json").write_text(json.dumps([{"label": 1, "name": "slope", "occluded": False}]))
    shutil.make_archive(root / "real-scans", "zip", root, "real")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    root = tmp_path_factory.mktemp("stand-ins")
    for number, object_id in enumerate([*AUTHORS_OBJECTS, "chair/chair_0004", "chair/chair_0005", "table/table_0001"]):
        path = root / "archive/ModelNet40" / object_id.replace("/", "/train/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".off").write_bytes(to_off(make_shape(object_id.split("/")[0], number)))
    write_authors_tree(root / "authors")
    for name, folder in ("ModelNet40", "archive"), ("ModelNetMPC", "authors"):
        shutil.make_archive(root / name, "zip", root / folder)
    write_authors_lists(root / "DuInNet/TrainTest_List/ModelNetMPC")
    write_vipc_tree(root / "ShapeNetViPC")
    write_pcn_tree(root / "PCN")
    write_kitti_tree(root / "KITTI")
    write_shapenet_tree(root / "ShapeNet55-34")
    write_pairs(root / "my-pairs")
    write_shapes(root / "my-meshes", "table", 2, 1)
    write_shapes(root / "my-meshes", "chair", 0, 1)
    kinds = "car", "lamp"  # in one, as nothing that `pretrained` has seen
    for number, side in enumerate(["train", "train", "test"]):
        (root / "my-objects/car" / side).mkdir(parents=True, exist_ok=True)
        (root / f"my-objects/car/{side}/mine-{number}.off").write_bytes(
            to_off(join(map(make_shape, kinds, [number, 9])))
        )
    trimesh.PointCloud(trimesh.Trimesh(*make_shape("chair", 9)).sample(3000)).export(root / "scan.ply")
    Image.new("RGB", (640, 480), "grey").save(root / "photo.jpg")
    write_depth_scans(root)
    np.save(root / "sensor.npy", trimesh.load(root / "scan.ply").vertices + np.array([0, 0, 3]))
    write_furniture_package(root / "furniture-package")
    run_cli("build", root / "ModelNet40.zip", "--views 2 --out", root / "modelnet-mpc")
    return root


@pytest.fixture
def workplace(stand_ins):
    for path in [*stand_ins.iterdir(), *(ROOT / name for name in ("examples", "benchmarks"))]:
        Path(path.name).symlink_to(path)
    Path("data").mkdir()
    Path("modelnet-mpc").rename("data/modelnet-mpc")
    for name in "furniture", "sample":
        Path("data", name).symlink_to("modelnet-mpc")


def shortened(words):
    """So that training takes a moment. The stand-in dataset also has only 2 views."""
    if words[0] == "train":
        return [*words, "--max-steps", "2", "--set", "batch_size=2"]
    if words[0] == "benchmark":
        return [*(re.sub(r"^steps=.*", "steps=2", word) for word in words), "--set", "steps=2", "--set", "batch_size=2"]
    return words


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    for block in blocks(page, "sh"):
        if not block.startswith("#!"):
            for line in block.replace("\\\n", " ").splitlines():
                if not re.search(r"#.*(downloads|GPU|minutes)", line):
                    yield shlex.split(line, comments=True)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, id=p.stem, marks=[pytest.mark.slow] * (p.stem == "benchmarks"))
        for p in PAGES
        if any(commands(p))
    ],
)
def test_every_command_runs(page, workplace, monkeypatch):
    code_blocks = blocks(page, "python")
    for block in code_blocks:
        if named := re.match(r"# (\w+\.py)\n", block):
            Path(named[1]).write_text(block)
    if page.stem == "furniture":  # which builds its own
        Path("data/furniture").unlink()
    if page.stem == "contributing":  # its network is written, and registered, before its commands
        ((name, kind),) = re.findall(r'`"(\w+)": "(\w+)"`', page.read_text())
        module = f"mpc_bench.baselines.{name}"
        monkeypatch.setitem(sys.modules, module, ModuleType(module))
        monkeypatch.setitem(NETWORKS, name, kind)
        exec(code_blocks.pop(), vars(sys.modules[module]))
    for program, *words in commands(page):
        words = [str(match) for word in words for match in (Path().glob(word) if "*" in word else [word])]
        if program == "make":  # what runs this test cannot be run by it; the demo has its own below
            subprocess.run(["make", "--dry-run", "-C", ROOT, *words], check=True, capture_output=True)
        elif program == "touch":
            Path(*words).touch()
        elif program == "python":
            quick = ["--quick"] * words[0].startswith("benchmarks")
            done = subprocess.run([sys.executable, *words, *quick], capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
        elif "open3d" not in words or all(map(find_spec, ("open3d", "pyrender"))):
            assert program == "mpc-bench"
            run_cli(shlex.join(shortened(words)))
    monkeypatch.setattr(mpc_bench, "train", partial(mpc_bench.train, max_steps=2, batch_size=2), raising=False)
    monkeypatch.setattr(mpc_bench, "benchmark", partial(mpc_bench.benchmark, steps=2, batch_size=2), raising=False)
    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))  # as in a notebook
    exec("\n".join(code_blocks), vars(sys.modules["__main__"]))
    if page.stem == "quickstart":
        assert "My model" in Path("site/index.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in mpc_bench.__all__ if callable(getattr(mpc_bench, name))])
def test_the_example_in_a_docstring_runs(name, workplace):
    example = doctest.DocTestParser().get_doctest(getattr(mpc_bench, name).__doc__, {}, name, None, None)
    report = []
    assert example.examples
    assert not doctest.DocTestRunner().run(example, out=report.append).failed, "".join(report)


@pytest.mark.slow
def test_the_slurm_script(workplace):
    require("distributed")
    (script,) = (block for block in blocks(ROOT / "docs/building.md", "sh") if block.startswith("#!"))
    one_node = 'hostname() { echo 127.0.0.1; }; srun() { exec "$@" --host 127.0.0.1; }\n'
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = script.replace("8786", str(free_port())).replace(
        "--no-dashboard", "--no-dashboard --dashboard-address 127.0.0.1:0"
    )
    subprocess.run(["bash", "-c", one_node + script], env=os.environ | {"PATH": path}, check=True, timeout=120)
    assert len(read_manifest(Path("data/cluster")).objects) == 7


@pytest.mark.slow
def test_the_scripts_for_several_gpus(workplace):
    """With two copies, and a model that needs no GPU."""
    scripts = [block for block in blocks(ROOT / "docs/benchmarking.md", "sh") if block.startswith("#!")]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for number, script in enumerate(scripts):
        script = script.replace("0 1 2 3", "0 1").replace("paper", f"{number} --models mirror --tasks supervised")
        subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": path}, check=True, timeout=120)
    assert sorted(Path().glob("*/table.md")) == [Path("0/table.md"), Path("1/table.md")]


@pytest.mark.slow
def test_the_demo_runs_and_leaves_other_folders_alone():
    output = run_cli("demo --shapes 2 --steps 2 --views 2")
    assert all(name in output for name in ("not ModelNet", "frustum-small", "mirror", "retrieval"))
    assert Image.open("demo/completions.png").width > 1000
    assert "procedural_" in Path("demo/report.html").read_text()
    assert "--shapes 2. Pass --overwrite" in run_cli("demo --shapes 3 --steps 2 --views 2", fails=True)
    assert "Training:" in run_cli("demo --shapes 3 --steps 2 --views 2 --overwrite")
    assert "holds other files" in run_cli("demo demo/run", fails=True)


@pytest.mark.slow
def test_the_wheel_needs_no_checkout(data):
    finish(start("install --quiet --no-deps --target installed", ROOT, module="pip"))
    ours, installed = (
        {p.relative_to(top) for p in top.rglob("*.*") if "__pycache__" not in p.parts}
        for top in (ROOT / "mpc_bench", Path("installed/mpc_bench"))
    )
    assert ours == {path for path in installed if path.parts[0] != "shipped_files"}
    env = {"PYTHONPATH": str(Path("installed").absolute())}  # where no other copy of the configs or entries lies
    assert "duinnet-g" in finish(start("train --config duinnet/G --max-steps 1 --data", data, *TINY_NETWORK, env=env))
    finish(start("leaderboard site", env=env))
    assert "The 81-mesh sample" in Path("site/index.html").read_text()


def test_every_help_has_an_example():
    def walk(command):
        yield command
        for child in command.commands.values() if isinstance(command, click.Group) else ():
            yield from walk(child)

    assert [command.name for command in walk(main) if not re.search(r"Examples?:\s+mpc-bench", command.help)] == []
