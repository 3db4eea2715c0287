import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from helpers import SMALL, TINY_NETWORK, run_cli

from mpc_bench.builder.build import build
from mpc_bench.builder.shapes import write_shapes
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.runtime.world import pick_device

_TEST_DATA = os.environ.get("MPC_BENCH_TEST_DATA") and Path(os.environ["MPC_BENCH_TEST_DATA"]).absolute()

# torch imports Triton late, and that crashes once pyrender has loaded Mesa's LLVM. No command loads both, but tests do.
if find_spec("triton"):
    import triton  # noqa: F401

torch.set_num_threads(1)  # as in the tests' subprocesses, since sums depend on the number of threads


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("slow") and not os.environ.get("MPC_BENCH_SLOW_TESTS"):
        pytest.skip("set MPC_BENCH_SLOW_TESTS=1")
    if item.get_closest_marker("slowest") and os.environ.get("MPC_BENCH_SLOW_TESTS") != "all":
        pytest.skip("set MPC_BENCH_SLOW_TESTS=all")


@pytest.fixture(autouse=True)
def _work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _start_as_a_new_process_would(monkeypatch):
    monkeypatch.setattr("mpc_bench.loading.stored_runs._known", {})
    monkeypatch.setattr("mpc_bench.loading.stored_runs._matrices", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _hide_the_gpu_unless_asked_for(request, monkeypatch):
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def no_curves(monkeypatch):
    """Drawing them takes longer than a test's training."""
    monkeypatch.setattr("mpc_bench.workflows.train._draw_curves", lambda folder, rules: None)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return pick_device(request.param)


@pytest.fixture(scope="session")
def meshes(tmp_path_factory):
    """18 procedural meshes. Cups are unseen."""
    folder = tmp_path_factory.mktemp("meshes")
    for category in "chair", "cup", "table":
        write_shapes(folder, category, train=4, test=2)
    return folder


@pytest.fixture(scope="session")
def data(meshes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    build(meshes, folder, SMALL, workers=1)
    return folder


@pytest.fixture(scope="session")
def many_objects(tmp_path_factory):
    """Enough test objects for an interval: 52 tables, and 3 chairs, which are unseen."""
    folder = tmp_path_factory.mktemp("many")
    write_shapes(folder / "meshes", "table", train=2, test=52)
    write_shapes(folder / "meshes", "chair", train=0, test=3)
    build(folder / "meshes", folder / "data", Recipe(points=64, views=2, image_size=16, unseen=("chair",)), workers=1)
    return folder / "data"


@pytest.fixture
def data_copy(data, tmp_path):
    return Path(shutil.copytree(data, tmp_path / "copy"))


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    """A DuInNet trained for a moment on zeroshot."""
    folder = tmp_path_factory.mktemp("run")
    run_cli("train --task zeroshot --set steps=4 --data", data, "--out", folder, *TINY_NETWORK)
    return folder


@pytest.fixture(scope="session")
def reference_files():
    """The folder with modelnet40-sample.zip, categories.csv and authors-unseen-test-list.txt.xz."""
    if not _TEST_DATA:
        pytest.skip("set MPC_BENCH_TEST_DATA")
    return _TEST_DATA


@pytest.fixture(scope="session")
def sample_data(reference_files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    build(reference_files / "modelnet40-sample.zip", folder, Recipe(), workers=2)
    return folder
