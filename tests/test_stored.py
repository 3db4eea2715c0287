"""Files that earlier releases wrote must still open, whole. Never rewrite them: add a folder."""

import shutil
from pathlib import Path

import pytest
from helpers import run_cli

import mpc_bench
from mpc_bench.records.results import Result


@pytest.fixture(params=sorted(Path(__file__).parent.glob("stored/*")), ids=lambda path: path.name, autouse=True)
def _stored(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def test_the_dataset_and_run_give_the_stored_result():
    assert "is whole" in run_cli("verify dataset")
    stored, again = Result.read(Path("result.json")), mpc_bench.evaluate("run", "dataset", device="cpu")
    assert (again.benchmark_key, again.selection) == (stored.benchmark_key, stored.selection)
    assert again.arrays["cd_l2"] == pytest.approx(stored.arrays["cd_l2"], rel=1e-4)


def test_the_run_resumes():
    options = "--set network.width=1 --set network.code_width=2 --data dataset --out run --max-steps 3"
    assert "Resuming from step 2" in run_cli("train --model pcn --preset small", options)
