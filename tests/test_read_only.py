"""An install that cannot be written, with no home. Files stand where the folders would be, which stops root too."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

PROGRAM = """
import numpy as np
from mpc_bench.geometry.mesh import face_normals
print(face_normals(np.array([[0.0, 0, 0], [3, 0, 0], [0, 4, 0]]), np.array([[0, 1, 2]]))[1][0])
"""


@pytest.mark.parametrize("scratch", ["private", "open to others"])
def test_kernels_run_and_are_cached_only_where_no_one_else_writes(tmp_path, scratch):
    shutil.copytree(ROOT / "mpc_bench", "mpc_bench", ignore=shutil.ignore_patterns("__pycache__"))
    for package in list(Path("mpc_bench").rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    Path("home").touch()
    Path("tmp").mkdir()
    if scratch == "open to others":
        Path(f"tmp/mpc-bench-{os.getuid()}").mkdir()
        Path(f"tmp/mpc-bench-{os.getuid()}").chmod(0o777)
    environment = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp"), "PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("6.0\n", "")
    assert bool(list(Path("tmp").rglob("*.nbi"))) == (scratch == "private")


def test_a_cached_kernel_loads_without_the_compiler():
    program = f"{PROGRAM}\nimport sys; print('numba.np.linalg' in sys.modules)"
    _, cached = (subprocess.run([sys.executable, "-c", program], capture_output=True, text=True) for _ in range(2))
    assert (cached.stdout, cached.stderr) == ("6.0\nFalse\n", "")
