"""What a network computed on one sample, kept so that other code is not taken for it later.

A hash of the source would also trip on a comment, and miss an edit in another file.
"""

import base64
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mpc_bench.baselines.network import Network
from mpc_bench.datasets.batches import Batch, Labelled
from mpc_bench.documents import Record
from mpc_bench.models.running import check_prediction, evaluating, leaving_no_trace
from mpc_bench.ops.distances import exact_squared_distances
from mpc_bench.runtime.precision import exact_arithmetic
from mpc_bench.runtime.seeding import next_draws, seeded

_TRIES = 5  # for a network whose randomness we cannot seed
# How far points may move by rounding alone, in a cloud of radius 1.
_ON_ITS_DEVICE, _ON_ANOTHER_DEVICE = 1e-3, 1e-2
_TAIL = 20  # the root mean square may be so many times that

Noted = dict[str, Any] | None  # a signature as a file keeps it, if there is one


class Signature(Record):
    output: str  # (N, 3) float32, in Base64
    noise: float  # how far a second output, from the same seed, was from the first
    is_random: bool  # whether it drew random numbers, which differ between kinds of device
    device: str

    def fits_output(self, network: Network, batch: Batch) -> bool:
        device = batch.partial.device
        if device.type != self.device and self.is_random:
            return True
        allowed = 3 * self.noise + (_ON_ITS_DEVICE if device.type == self.device else _ON_ANOTHER_DEVICE)
        stored = torch.tensor(np.frombuffer(base64.b64decode(self.output), "<f4").reshape(-1, 3))
        return any(_gap(stored, _output(network, batch)[0]) <= allowed for _ in range(_TRIES))


def sign(network: Network, batch: Batch) -> Noted:
    """None if the network fails on this sample, which must never keep a checkpoint from being saved."""
    try:
        (first, is_random), (second, _) = _output(network, batch), _output(network, batch)
    except Exception:  # noqa: BLE001 - a user's code may raise anything
        return None
    return Signature(
        output=base64.b64encode(first.numpy().astype("<f4").tobytes()).decode(),
        noise=_gap(first, second),
        is_random=is_random,
        device=batch.partial.device.type,
    ).model_dump()


def fits(noted: Noted, network: Network, batch: Batch) -> bool:
    """Whether the network computes what was signed. With no signature, nothing speaks against it."""
    return not noted or Signature(**noted).fits_output(network, batch)


def trial_loss(network: Network, labelled: Labelled, progress: float) -> float | None:
    """As in a training step. None if it does not repeat, or needs more than these samples and no gradients."""
    device, losses = labelled.complete.device, []
    try:
        for _ in range(2):
            with leaving_no_trace(network), torch.no_grad(), exact_arithmetic(device), seeded(0, device):
                terms = network.loss(labelled.batch.rows(slice(None)), labelled.complete.clone(), progress)
            losses.append(sum(float(term) for term in terms.values()))
    except Exception:  # noqa: BLE001 - a real fault shows again in the first step, with its traceback
        return None
    return losses[0] if math.isfinite(losses[0]) and math.isclose(*losses, rel_tol=1e-5) else None


def _output(network: Network, batch: Batch) -> tuple[Tensor, bool]:
    """The first sample's completion, and whether making it drew random numbers."""
    device, one = batch.partial.device, batch.rows([0])
    with seeded(0, device):
        undrawn = next_draws(device)
    with evaluating(network, device), seeded(0, device):
        output = check_prediction(network(one), ["a trial sample"], one.partial)
        return output[0].cpu(), next_draws(device) != undrawn


def _gap(a: Tensor, b: Tensor) -> float:
    """The distance within which 95% of each cloud lies of the other, unless the rest lie far beyond that.

    A last digit can make farthest-point sampling choose a few other points nearby, and list all in another order.
    """
    sides = exact_squared_distances(a, b)
    return max(max(float(side.sqrt().quantile(0.95)), float(side.mean().sqrt()) / _TAIL) for side in sides)
