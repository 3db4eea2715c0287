"""The scores of a dataset's protocol, and the optional ones."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch
from joblib import cpu_count
from torch import Tensor

from mpc_bench import ops
from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.samples import Samples
from mpc_bench.geometry.references import ReferenceClouds
from mpc_bench.ops.distances import Squared, emd, exact_squared_distances, fscore_of
from mpc_bench.protocol import METRICS
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.protocol.extra_metrics import DCD_ALPHA, EMD_TOLERANCE, ExtraMetric


class Scorer:
    def __init__(self, samples: Samples, extras: Sequence[ExtraMetric] = ()) -> None:
        self._samples, self._dataset = samples, samples.dataset
        self.rules, self.extras = samples.dataset.info, extras

    def __call__(
        self, prediction: Tensor, ground_truth: Tensor, choices: Sequence[Choice], positions: Sequence[int]
    ) -> np.ndarray:
        """As `score_clouds`, with the scores that need more than the two clouds."""
        scores = score_clouds(prediction, ground_truth, self.rules, self.extras, positions)
        of_the_input = {extra.name: column for column, extra in enumerate(self.extras) if extra.is_from_the_input}
        for row, choice in enumerate(choices):
            if level := self._dataset.level(choice):
                scores[row, METRICS.index(level)] = scores[row, METRICS.index("cd_l2")]
            if of_the_input:
                found = self._from_the_input(choice, prediction[row])
                for name, column in of_the_input.items():
                    scores[row, len(METRICS) + column] = found[name]
        if "mmd" in self.rules.metrics:
            clouds = [counted_points(cloud, self.rules).numpy() for cloud in prediction.cpu()]
            with ThreadPoolExecutor(cpu_count()) as pool:
                scores[:, METRICS.index("mmd")] = [found for _, found in pool.map(self._references.closest, clouds)]
        return scores

    def _from_the_input(self, choice: Choice, prediction: Tensor) -> dict[str, float]:
        """Each of the input's points counts once, however it was padded."""
        distinct = torch.from_numpy(np.unique(self._samples.read(choice).partial, axis=0)).to(prediction.device)
        squared, _ = exact_squared_distances(*(counted_points(cloud, self.rules) for cloud in (distinct, prediction)))
        return {"ucd": float(squared.mean()), "uhd": float(squared.max().sqrt())}

    @cached_property
    def _references(self) -> ReferenceClouds:
        clouds = map(torch.from_numpy, self._dataset.reference_clouds())
        return ReferenceClouds(counted_points(cloud, self.rules).numpy() for cloud in clouds)


def score_clouds(
    prediction: Tensor,
    ground_truth: Tensor,
    rules: ScoringRules,
    extras: Sequence[ExtraMetric] = (),
    positions: Sequence[int] = (),
) -> np.ndarray:
    """(B, METRICS + extras) float64, with NaN for what the rules do not ask for, and outside an extra's subset."""
    squared = exact_squared_distances(prediction, ground_truth)
    found = _distances(squared) | {"fscore": fscore_of(squared, rules.fscore_threshold)}
    if rules.ignored_points != "none":  # but not in the F-score
        has_zeros = _is_ignored(prediction, rules).any(dim=1) | _is_ignored(ground_truth, rules).any(dim=1)
        for row in has_zeros.nonzero().flatten().tolist():
            clouds = counted_points(prediction[row], rules), counted_points(ground_truth[row], rules)
            for name, value in _distances(exact_squared_distances(*clouds)).items():
                found[name][row] = value

    forward, backward = squared
    blank = forward.new_full((len(forward),), torch.nan)
    columns = [found.get(name, blank) if name in rules.metrics else blank for name in METRICS]
    for extra in extras:
        if extra.threshold:
            columns.append(fscore_of(squared, extra.threshold))
        elif extra.kind == "emd":
            scored = [row for row in range(len(ground_truth)) if not extra.first or positions[row] < extra.first]
            a, b = (side[scored].detach().cpu().double() for side in (prediction, ground_truth))
            column = blank.clone()
            column[scored] = emd(a, b, EMD_TOLERANCE).to(column)
            columns.append(column)
        elif extra.name == "dcd":
            rows = [side.to(forward.device) for side in ops.nearest(prediction, ground_truth)]
            there = _density_aware(forward, rows[0], backward.shape[1])
            columns.append((there + _density_aware(backward, rows[1], forward.shape[1])) / 2)
        else:
            columns.append(blank if extra.is_from_the_input else found[extra.name])
    return torch.stack(columns, dim=1).cpu().numpy()


def _distances(squared: Squared) -> dict[str, Tensor]:
    """Fidelity is for a `ground_truth` that holds the input's points."""
    forward, backward = squared
    return {
        "cd_l2": forward.mean(dim=-1) + backward.mean(dim=-1),
        "cd_l1": (forward.sqrt().mean(dim=-1) + backward.sqrt().mean(dim=-1)) / 2,
        "fidelity": backward.mean(dim=-1),
        "accuracy": forward.mean(dim=-1),
        "completeness": backward.mean(dim=-1),
        "hausdorff": torch.maximum(forward.amax(dim=-1), backward.amax(dim=-1)).sqrt(),
    }


def counted_points(cloud: Tensor, rules: ScoringRules) -> Tensor:
    """Those of one cloud that its distances are measured on. A cloud of nothing but zeros keeps them."""
    kept = cloud if rules.ignored_points == "none" else cloud[~_is_ignored(cloud, rules)]
    return kept if len(kept) else cloud


def _is_ignored(clouds: Tensor, rules: ScoringRules) -> Tensor:
    x, y, z = clouds.unbind(dim=-1)
    return x + y + z == 0 if rules.ignored_points == "zero_sum" else (clouds == 0).all(dim=-1)


def exact_emd(a: Tensor, b: Tensor) -> float:
    """The reference implementation, by SciPy, that tests and benchmarks compare the auction algorithm with."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    distances = cdist(a.cpu().numpy(), b.cpu().numpy())
    return float(distances[linear_sum_assignment(distances)].mean())


def _density_aware(squared: Tensor, nearest: Tensor, others: int) -> Tensor:
    """One direction. Points that share a nearest neighbour, among the `others`, share its credit."""
    sharers = squared.new_zeros(len(squared), others).scatter_add_(1, nearest, torch.ones_like(squared))
    credit = squared.shape[1] / others / sharers.gather(1, nearest)
    return (1 - (-DCD_ALPHA * squared).exp() * credit).mean(dim=1)
