import inspect
import os
import shlex
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file
from scipy.spatial import KDTree

import mpc_bench
from mpc_bench.baselines import network_class
from mpc_bench.cli import main
from mpc_bench.datasets.batches import Batch
from mpc_bench.loading.networks import make_model
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.protocol.cameras import camera_matrix
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.records.datasets import SampleFormat

ROOT = Path(__file__).parent.parent
SMALL = Recipe(points=256, views=4, image_size=32)
SMALL_OPTIONS = "--points 256 --views 4 --image-size 32"
TINY_NETWORK = shlex.split(
    "--preset small --device cpu --set batch_size=4 --set network.width=32 --set network.image_size=32"
)


OWN_NETWORK = """
import torch

class Net(torch.nn.Module):
    def __init__(self, width=8, **notes):
        super().__init__()
        self.first, self.norm = torch.nn.Linear(3, width), torch.nn.BatchNorm1d(width)
        self.last = torch.nn.Linear(width, 3)

    def forward(self, partial, image):
        return partial + self.last(self.norm(self.first(partial).mT).mT.relu())
"""


def own_network(extra="", path="net.py"):
    """Write a user's small network, with `extra` added to its class, and return its name."""
    Path(path).write_text(OWN_NETWORK + extra)
    return f"{path}:Net"


def own_module(**arguments):
    scope = {"__name__": "__main__"}
    exec(OWN_NETWORK, scope)
    return scope["Net"](**arguments)


def train(model, data, out="run", **settings):
    """For a moment."""
    if not {"epochs", "minutes"} & settings.keys():
        settings.setdefault("steps", 4)
    return mpc_bench.train(model, data, out=out, **{"preset": "small", "batch_size": 4, "device": "cpu"} | settings)


def assert_same_tensors(one, other):
    torch.testing.assert_close(load_file(one), load_file(other), rtol=0, atol=0)


def format_of(points, **more):
    return SampleFormat(points, points, points)._replace(**more)


def network_for(model, task="zeroshot", preset="small", points=2048, **more):
    torch.manual_seed(0)
    network = make_model(resolve_settings({"model": model, "task": task, "preset": preset, **more}), format_of(points))
    getattr(network.network, "load_initial_weights", list)()
    return network


def batch(size, points=2048, device="cpu"):
    complete = torch.nn.functional.normalize(torch.randn(size, points, 3), dim=2) * torch.rand(size, 1, 3)
    camera = torch.tensor(camera_matrix(224, 3, 40)).float().repeat(size, 1, 1)
    inputs = complete[:, : points // 4].repeat(1, 4, 1), torch.rand(size, 3, 224, 224), camera
    return Batch(*(tensor.to(device) for tensor in inputs)), complete.to(device)


def tiny(model):
    """Options that make any built-in network train in a moment on the tests' data."""
    sizes = {"width": 32, "image_size": 32}
    known = inspect.signature(network_class(model)).parameters
    words = [f"--set=network.{key}={value}" for key, value in sizes.items() if key in known]
    return ["--model", model, "--preset", "small", "--device", "cpu", "--set", "batch_size=4", *words]


def _words(parts):
    """Strings are split like a command line; anything else, such as a path, is one word."""
    return [word for part in parts for word in (shlex.split(part) if isinstance(part, str) else [str(part)])]


def run_cli(*parts, fails=False):
    """Run a command in this process, and return all that it printed. A failure must be a clean one."""
    result = CliRunner().invoke(main, _words(parts), catch_exceptions=False)
    assert result.exit_code == int(fails), result.output
    return result.output


def start(*parts, module="mpc_bench", env=(), **options):
    return subprocess.Popen(
        [sys.executable, "-m", module, *_words(parts)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"} | dict(env),
        start_new_session=True,
        **options,
    )


def finish(process, status=0):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def true_scores(a, b):
    """cd_l2, cd_l1 and fscore by a float64 KD-tree."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    there, back = KDTree(b).query(a)[0], KDTree(a).query(b)[0]
    precision, recall = (there**2 < 0.001).mean(), (back**2 < 0.001).mean()
    fscore = 2 * precision * recall / (precision + recall) if precision + recall else 0
    return (there**2).mean() + (back**2).mean(), (there.mean() + back.mean()) / 2, fscore


def slow_fps(points, count):
    gaps, rows = np.full(len(points), np.inf), [0]
    while len(rows) < count:
        gaps = np.minimum(gaps, ((points - points[rows[-1]]) ** 2).sum(axis=1))
        gaps[rows[-1]] = -1
        rows.append(int(gaps.argmax()))
    return points[rows]


def turn(axis, degrees):
    from scipy.spatial.transform import Rotation

    return Rotation.from_euler(axis, degrees, degrees=True).as_matrix()


def require(*packages):
    """Skip unless they are installed, without importing them."""
    for package in packages:
        if not find_spec(package):
            pytest.skip(f"{package} is not installed")
