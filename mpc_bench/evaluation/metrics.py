"""The scores of a dataset's protocol, and the optional ones, each with its convention."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from joblib import cpu_count
from torch import Tensor

from mpc_bench import ops
from mpc_bench.datasets.dataset import Choice, Dataset
from mpc_bench.errors import UserError
from mpc_bench.geometry.references import ReferenceClouds
from mpc_bench.ops.distances import Squared, emd, exact_squared_distances, fscore_of
from mpc_bench.protocol import METRICS
from mpc_bench.protocol.datasets import ScoringRules

_DCD_ALPHA = 1000
_EMD_SAMPLES = 64
METRIC_EMD_TOLERANCE = 0.001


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
        bound = f"at most {METRIC_EMD_TOLERANCE:.1%}, or 1e-5 of the clouds' extent, above the least"
        convention = (
            f"mean distance under a one-to-one matching by auction, {bound}, "
            f"on the first {first} samples in evaluation order"
        )
        return Extra(f"emd={first}", convention, first=first)
    if (match := re.fullmatch(r"fscore-(radius|squared)=(\d*\.?\d+(?:e-?\d+)?)", text)) and 0 < float(match[2]) < 100:
        value, squared = float(match[2]), match[1] == "squared"
        measure = "squared distance" if squared else "distance"
        convention = f"F-score of the points whose {measure} is below {value:g}"
        return Extra(f"fscore-{match[1]}={value:g}", convention, threshold=value if squared else value**2)
    raise UserError(f"Unknown metric {text!r}. Use dcd, emd, emd=SAMPLES, fscore-radius=R or fscore-squared=T.")


class Scorer:
    def __init__(self, dataset: Dataset, extras: Sequence[Extra] = ()) -> None:
        self._dataset, self.rules, self.extras = dataset, dataset.info, extras

    def __call__(
        self, prediction: Tensor, truth: Tensor, choices: Sequence[Choice], positions: Sequence[int]
    ) -> np.ndarray:
        """As `score_clouds`, with the scores that need more than the two clouds."""
        scores = score_clouds(prediction, truth, self.rules, self.extras, positions)
        for row, choice in enumerate(choices):
            if level := self._dataset.level(choice):
                scores[row, METRICS.index(level)] = scores[row, METRICS.index("cd_l2")]
        if "mmd" in self.rules.metrics:
            clouds = [counted_points(cloud, self.rules).numpy() for cloud in prediction.cpu()]
            with ThreadPoolExecutor(cpu_count()) as pool:
                scores[:, METRICS.index("mmd")] = [found for _, found in pool.map(self._references.closest, clouds)]
        return scores

    @cached_property
    def _references(self) -> ReferenceClouds:
        clouds = map(torch.from_numpy, self._dataset.reference_clouds())
        return ReferenceClouds(counted_points(cloud, self.rules).numpy() for cloud in clouds)


def score_clouds(
    prediction: Tensor, truth: Tensor, rules: ScoringRules, extras: Sequence[Extra] = (), positions: Sequence[int] = ()
) -> np.ndarray:
    """(B, METRICS + extras) float64, with NaN for what the rules do not ask for, and outside an extra's subset."""
    squared = exact_squared_distances(prediction, truth)
    found = _distances(squared) | {"fscore": fscore_of(squared, rules.fscore_threshold)}
    if rules.ignored_points != "none":  # but not in the F-score
        has_zeros = _is_ignored(prediction, rules).any(dim=1) | _is_ignored(truth, rules).any(dim=1)
        for row in has_zeros.nonzero().flatten().tolist():
            clouds = counted_points(prediction[row], rules), counted_points(truth[row], rules)
            for name, value in _distances(exact_squared_distances(*clouds)).items():
                found[name][row] = value

    forward, backward = squared
    blank = forward.new_full((len(forward),), torch.nan)
    columns = [found.get(name, blank) if name in rules.metrics else blank for name in METRICS]
    for extra in extras:
        if extra.threshold:
            columns.append(fscore_of(squared, extra.threshold))
        elif extra.first:
            scored = [row for row, position in enumerate(positions) if position < extra.first]
            a, b = (side[scored].detach().cpu().double() for side in (prediction, truth))
            column = blank.clone()
            column[scored] = emd(a, b, METRIC_EMD_TOLERANCE).to(column)
            columns.append(column)
        else:
            rows = [side.to(forward.device) for side in ops.nearest(prediction, truth)]
            there = _density_aware(forward, rows[0], backward.shape[1])
            columns.append((there + _density_aware(backward, rows[1], forward.shape[1])) / 2)
    return torch.stack(columns, dim=1).cpu().numpy()


def _distances(squared: Squared) -> dict[str, Tensor]:
    """Fidelity is for a `truth` that holds the input's points."""
    forward, backward = squared
    return {
        "cd_l2": forward.mean(dim=-1) + backward.mean(dim=-1),
        "cd_l1": (forward.sqrt().mean(dim=-1) + backward.sqrt().mean(dim=-1)) / 2,
        "fidelity": backward.mean(dim=-1),
    }


def counted_points(cloud: Tensor, rules: ScoringRules) -> Tensor:
    """Those of one cloud that its distances are measured on. A cloud of nothing but zeros keeps them."""
    kept = cloud if rules.ignored_points == "none" else cloud[~_is_ignored(cloud, rules)]
    return kept if len(kept) else cloud


def _is_ignored(clouds: Tensor, rules: ScoringRules) -> Tensor:
    x, y, z = clouds.unbind(dim=-1)
    return x + y + z == 0 if rules.ignored_points == "zero_sum" else (clouds == 0).all(dim=-1)


def exact_emd(a: Tensor, b: Tensor) -> float:
    """By SciPy, for tests and benchmarks to hold the auctions to."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    distances = cdist(a.cpu().numpy(), b.cpu().numpy())
    return float(distances[linear_sum_assignment(distances)].mean())


def _density_aware(squared: Tensor, nearest: Tensor, others: int) -> Tensor:
    """One direction. Points that share a nearest neighbour, among the `others`, share its credit."""
    sharers = squared.new_zeros(len(squared), others).scatter_add_(1, nearest, torch.ones_like(squared))
    credit = squared.shape[1] / others / sharers.gather(1, nearest)
    return (1 - (-_DCD_ALPHA * squared).exp() * credit).mean(dim=1)
