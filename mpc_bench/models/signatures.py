"""What a network computed on one sample, kept so that other code is not taken for it later.

A hash of the source would also trip on a comment, and miss an edit in another file.
"""

import base64
import math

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
# How far points may move by rounding alone, in a cloud of radius 1, and by what share the loss.
_ON_ITS_DEVICE, _ON_ANOTHER_DEVICE, _LOSS = 1e-3, 1e-2, 1e-3


class Signature(Record):
    output: str  # (N, 3) float32, in Base64
    noise: float  # how far a second output, from the same seed, was from the first
    is_random: bool  # whether it drew random numbers, which differ between kinds of device
    device: str
    loss: float | None = None  # None if it does not repeat, or was not asked for

    def fits_output(self, network: Network, batch: Batch) -> bool:
        device = batch.partial.device
        if device.type != self.device and self.is_random:
            return True
        allowed = 3 * self.noise + (_ON_ITS_DEVICE if device.type == self.device else _ON_ANOTHER_DEVICE)
        stored = torch.tensor(np.frombuffer(base64.b64decode(self.output), "<f4").reshape(-1, 3))
        return any(_gap(stored, _output(network, batch)[0]) <= allowed for _ in range(_TRIES))

    def fits_loss(self, network: Network, labelled: Labelled) -> bool:
        if self.loss is None or labelled.complete.device.type != self.device:
            return True
        return math.isclose(_loss(network, labelled), self.loss, rel_tol=_LOSS)


def sign(network: Network, batch: Batch) -> Signature:
    (first, is_random), (second, _) = _output(network, batch), _output(network, batch)
    return Signature(
        output=base64.b64encode(first.numpy().astype("<f4").tobytes()).decode(),
        noise=_gap(first, second),
        is_random=is_random,
        device=batch.partial.device.type,
    )


def sign_with_loss(network: Network, labelled: Labelled) -> Signature:
    first, second = _loss(network, labelled), _loss(network, labelled)
    repeats = math.isfinite(first) and math.isclose(first, second, rel_tol=_LOSS / 100)
    return sign(network, labelled.batch).model_copy(update={"loss": first if repeats else None})


def _output(network: Network, batch: Batch) -> tuple[Tensor, bool]:
    """The first sample's completion, and whether making it drew random numbers."""
    device, one = batch.partial.device, batch.rows([0])
    with seeded(0, device):
        undrawn = next_draws(device)
    with evaluating(network, device), seeded(0, device):
        output = check_prediction(network(one), ["a trial sample"], one.partial)
        return output[0].cpu(), next_draws(device) != undrawn


def _loss(network: Network, labelled: Labelled) -> float:
    """As in a training step, but leaving no trace in the network's statistics."""
    device = labelled.complete.device
    with leaving_no_trace(network), exact_arithmetic(device), seeded(0, device):
        terms = network.loss(labelled.batch.rows(slice(None)), labelled.complete.clone(), 0.5)
    return sum(float(term.detach()) for term in terms.values())


def _gap(a: Tensor, b: Tensor) -> float:
    """The distance within which 95% of each cloud lies of the other.

    A last digit can make farthest-point sampling choose a few other points, and list the rest in another order.
    """
    return max(float(side.sqrt().quantile(0.95)) for side in exact_squared_distances(a, b))
