"""A network's output on one sample, saved with its weights. It shows whether an edit changed what the code computes."""

import base64
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import Record
from mpc_bench.loading.model import Model, check_prediction
from mpc_bench.loading.modes import evaluating
from mpc_bench.ops.distances import exact_squared_distances
from mpc_bench.runtime.seeding import next_draws, seeded

_TRIES = 20  # for a network whose randomness we cannot seed
# How far points may move by rounding alone, in a cloud of radius 1.
_ON_ITS_DEVICE, _ON_ANOTHER_DEVICE = 1e-3, 1e-2
_TAIL = 20  # the root mean square may be so many times that
_LAST_DIGITS = 1 + 1e-6, 1 - 1e-6, 1 + 3e-6

Noted = dict[str, Any] | None  # a signature as a file keeps it, if there is one


class Verdict(Enum):
    SAME = auto()
    OTHER = auto()
    UNKNOWN = auto()  # there is no signature, or random numbers could hide a change


class Signature(Record):
    output: str  # (N, 3) float32, in Base64
    noise: float  # how far a second output, from the same seed, was from the first
    is_random: bool  # whether it drew random numbers, which differ between kinds of device
    device: str


def sign(model: Model, batch: Batch) -> Noted:
    """None if the network fails on this sample, which must never keep a checkpoint from being saved."""
    try:
        (first, is_random), (second, _) = _output(model, batch), _output(model, batch)
    except Exception:  # noqa: BLE001 - a user's code may raise anything
        return None
    return Signature(
        output=base64.b64encode(first.numpy().astype("<f4").tobytes()).decode(),
        noise=_gap(first, second),
        is_random=is_random,
        device=batch.partial.device.type,
    ).model_dump()


def compare(noted: Noted, model: Model, batch: Batch) -> Verdict:
    """Does the network compute what was signed?"""
    if not noted:
        return Verdict.UNKNOWN
    signature = Signature(**noted)
    is_its_device = batch.partial.device.type == signature.device
    if signature.is_random and not is_its_device:
        return Verdict.UNKNOWN
    rounding = _ON_ITS_DEVICE if is_its_device else _ON_ANOTHER_DEVICE
    stored = torch.tensor(np.frombuffer(base64.b64decode(signature.output), "<f4").reshape(-1, 3))
    first = _output(model, batch)[0]

    if signature.noise > rounding:
        others = (_output(model, batch)[0] for _ in range(_TRIES))
        return Verdict.UNKNOWN if any(_gap(stored, other) <= 3 * signature.noise for other in others) else Verdict.OTHER
    gap = _gap(stored, first)
    if gap <= rounding:
        return Verdict.SAME
    if any(_gap(first, _output(model, batch)[0]) > rounding for _ in range(_TRIES)):
        return Verdict.UNKNOWN  # a choice among a few outputs, which came out alike when it was signed
    # Other hardware changes last digits, and a search for neighbours may magnify those.
    nudged = (_output(model, batch._replace(partial=batch.partial * factor))[0] for factor in _LAST_DIGITS)
    return Verdict.SAME if any(gap <= 3 * _gap(first, other) for other in nudged) else Verdict.OTHER


def _output(model: Model, batch: Batch) -> tuple[Tensor, bool]:
    """The first sample's completion, and whether making it drew random numbers."""
    device, one = batch.partial.device, batch.rows([0])
    with seeded(0, device):
        undrawn = next_draws(device)
    with evaluating(model, device), seeded(0, device):
        output = check_prediction(model(one), ["a trial sample"], one.partial, None)
        return output[0].cpu(), next_draws(device) != undrawn


def _gap(a: Tensor, b: Tensor) -> float:
    """The distance within which 95% of each cloud lies of the other, unless the rest lie far beyond that.

    A last digit can make farthest-point sampling choose a few other points nearby, and list all in another order.
    """
    sides = exact_squared_distances(a, b)
    return max(max(float(side.sqrt().quantile(0.95)), float(side.mean().sqrt()) / _TAIL) for side in sides)
