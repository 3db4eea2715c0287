"""The protocol's three scores, and the optional ones, each with its convention."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mpc_bench import ops
from mpc_bench.errors import UserError
from mpc_bench.ops.distances import exact_squared_distances, fscore_of
from mpc_bench.protocol import FSCORE_THRESHOLD

_DCD_ALPHA = 1000
_EMD_SAMPLES = 64


class Extra(NamedTuple):
    name: str
    convention: str
    threshold: float | None = None  # on the squared distance
    first: int | None = None  # scored on only so many samples


def parse_extra(text: str) -> Extra:
    if text == "dcd":
        return Extra(text, f"density-aware Chamfer (Wu et al. 2021): squared distances, alpha {_DCD_ALPHA}, lambda 1")
    if match := re.fullmatch(r"emd(?:=([1-9]\d*))?", text):
        first = int(match[1] or _EMD_SAMPLES)
        convention = f"mean distance under the exact best matching, on the first {first} samples in evaluation order"
        return Extra(f"emd={first}", convention, first=first)
    if (match := re.fullmatch(r"fscore-(radius|squared)=(\d*\.?\d+(?:e-?\d+)?)", text)) and 0 < float(match[2]) < 100:
        value, squared = float(match[2]), match[1] == "squared"
        measure = "squared distance" if squared else "distance"
        convention = f"F-score of the points whose {measure} is below {value:g}"
        return Extra(f"fscore-{match[1]}={value:g}", convention, threshold=value if squared else value**2)
    raise UserError(f"Unknown metric {text!r}. Use dcd, emd, emd=SAMPLES, fscore-radius=R or fscore-squared=T.")


def score_clouds(
    prediction: Tensor, truth: Tensor, extras: Sequence[Extra] = (), positions: Sequence[int] = ()
) -> np.ndarray:
    """(B, 3 + extras) float64: the protocol's METRICS, then the extras, which are NaN outside their subset."""
    squared = exact_squared_distances(prediction, truth)
    forward, backward = squared
    columns = [
        forward.mean(dim=1) + backward.mean(dim=1),
        (forward.sqrt().mean(dim=1) + backward.sqrt().mean(dim=1)) / 2,
        fscore_of(squared, FSCORE_THRESHOLD),
    ]
    for extra in extras:
        if extra.threshold:
            columns.append(fscore_of(squared, extra.threshold))
        elif extra.first:
            pairs = zip(positions, prediction, truth, strict=True)
            values = [exact_emd(a, b) if position < extra.first else np.nan for position, a, b in pairs]
            columns.append(forward.new_tensor(values))
        else:
            rows = [side.to(forward.device) for side in ops.nearest(prediction, truth)]
            columns.append((_density_aware(forward, rows[0]) + _density_aware(backward, rows[1])) / 2)
    return torch.stack(columns, dim=1).cpu().numpy()


def exact_emd(a: Tensor, b: Tensor) -> float:
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    distances = cdist(a.cpu().numpy(), b.cpu().numpy())
    return float(distances[linear_sum_assignment(distances)].mean())


def _density_aware(squared: Tensor, nearest: Tensor) -> Tensor:
    """One direction, for clouds of one size. Points that share a nearest neighbour share its credit."""
    sharers = torch.zeros_like(squared).scatter_add_(1, nearest, torch.ones_like(squared)).gather(1, nearest)
    return (1 - (-_DCD_ALPHA * squared).exp() / sharers).mean(dim=1)
