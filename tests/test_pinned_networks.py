"""Each built-in network computes what release 0.2.0 did from fixed weights, so that stored runs keep their scores.

A network that has been mended since does so with its settings of NETWORKS_BEFORE_MENDS, and has a second pin, in
`mended/`, for today's defaults. `python tests/test_pinned_networks.py NAME` writes that one, or a new network's first.
"""

import json
import math
import sys
import zlib

import numpy as np
import pytest
import torch
from helpers import ROOT, network_for
from scipy.spatial import KDTree

from mpc_bench.baselines import NETWORKS
from mpc_bench.datasets.batches import Labelled
from mpc_bench.datasets.specimen import specimens
from mpc_bench.records.datasets import SampleFormat
from mpc_bench.records.migrations import NETWORKS_BEFORE_MENDS

PINS = ROOT / "tests/stored/pinned-networks"
PRESETS = "small", "paper"
PROGRESS = 0.4


def fixed_values(name, shape):
    """From the name alone. Matrices keep their input's scale, and norms' weights and variances are near 1."""
    noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if len(shape) == 1 and name.endswith(("weight", "running_var")):
        return 1 + 0.2 * noise
    if len(shape) == 1 or name.endswith("bias"):
        return 0.1 * noise
    inputs = shape[-1] if len(shape) == 3 else math.prod(shape[1:])
    return noise * math.sqrt(3 / inputs)


def drops_out_as_when_pinned():
    """VRC-Net's loss has dropout, whose masks torch 2.5 draws differently from the same seed."""
    torch.manual_seed(0)
    return torch.nn.functional.dropout(torch.ones(8)).tolist() == [0, 0, 2, 0, 0, 0, 2, 2]


def measure(model, preset, settings):
    network = network_for(model, preset=preset, network=settings)
    state = network.network.state_dict()
    for name, tensor in state.items():
        if tensor.is_floating_point():
            tensor.copy_(torch.from_numpy(fixed_values(name, tensor.shape)))
    batch, complete, _, _ = specimens(4, SampleFormat(), torch.device("cpu"))
    with torch.no_grad():
        output = network.eval()(batch.rows([0]))[0].numpy()
        torch.manual_seed(0)
        terms = network.train().loss(Labelled(batch, complete), PROGRESS)
    shapes = json.dumps(sorted((name, list(tensor.shape)) for name, tensor in state.items()))
    return zlib.crc32(shapes.encode()), {name: float(term) for name, term in terms.items()}, output


@pytest.mark.parametrize("preset", ["small", pytest.param("paper", marks=pytest.mark.slow)])
@pytest.mark.parametrize("pin", [*NETWORKS, *(f"mended/{model}" for model in NETWORKS_BEFORE_MENDS)])
def test_the_output_and_the_loss_for_fixed_weights(pin, preset):
    pinned, model = json.loads((PINS / f"{pin}.json").read_text())[preset], pin.removeprefix("mended/")
    names_and_shapes, loss, output = measure(model, preset, NETWORKS_BEFORE_MENDS.get(pin, {}))
    assert names_and_shapes == pinned["names_and_shapes"]
    # On another CPU a last digit can change a few of the points that sampling picks, and an auction's pairs.
    tolerance = 2e-2 if model == "vrcnet" and not drops_out_as_when_pinned() else 5e-3
    assert loss == pytest.approx(pinned["loss"], rel=tolerance, abs=1e-5)
    points = np.reshape(pinned["output"], (-1, 3))
    gaps = KDTree(output).query(points)[0]
    share = 1e-2 if (model, preset) == ("cdpnet", "paper") else 1e-3  # there, also the neighbours among features
    assert np.quantile(gaps, 0.9) < share * np.ptp(points, axis=0).max()


if __name__ == "__main__":
    for model in sys.argv[1:]:
        pins = {}
        for preset in PRESETS:
            names_and_shapes, loss, output = measure(model, preset, {})
            some_points = [float(f"{value:.6g}") for value in output[::31].flat]
            pins[preset] = {"names_and_shapes": names_and_shapes, "loss": loss, "output": some_points}
        folder = PINS / "mended" if model in NETWORKS_BEFORE_MENDS else PINS
        (folder / f"{model}.json").write_text(json.dumps(pins) + "\n")
