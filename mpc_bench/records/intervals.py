"""Intervals for means of scores.

An object's views are far from independent, so the bootstrap draws whole objects. Scores are skewed, with a few objects
far worse than the rest, and plain percentiles of the resampled means then miss the true mean too often. So each
resampled mean is measured in its own standard errors (the bootstrap-t), and small sets get no interval at all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpc_bench.protocol.draws import uniform

FEWEST_OBJECTS = 20
_RESAMPLES = 2000
_AT_ONCE = 100
Interval = tuple[float, float]


class Stratum(NamedTuple):
    """Objects that are pooled into one mean."""

    sums: np.ndarray  # (objects, K) of each object's samples
    counts: np.ndarray  # (objects,)
    seed: int


def bootstrap(strata: Sequence[Stratum]) -> list[Interval] | None:
    """95%, for each column's plain mean over the strata's means. None if a stratum has too few objects."""
    if min(len(stratum.counts) for stratum in strata) < FEWEST_OBJECTS:
        return None
    mean, error = _combined([_estimates(stratum, np.ones((1, len(stratum.counts)))) for stratum in strata])
    means, errors = _combined([_resampled(stratum) for stratum in strata])
    studentised = (means - mean) / np.maximum(errors, 1e-3 * error + 1e-300)

    # A small set has often missed the rare bad objects altogether, so its tails are cut thinner than 2.5%.
    objects = sum(len(stratum.counts) for stratum in strata)
    tail = 0.025 * objects / (objects + 2 * FEWEST_OBJECTS)
    low, high = np.quantile(studentised, [tail, 1 - tail], axis=0)
    both = np.quantile(np.abs(studentised), 1 - 2 * tail, axis=0)
    lower = mean[0] - np.maximum(high, both) * error[0]
    upper = mean[0] + np.maximum(-low, both) * error[0]
    return list(zip(lower.tolist(), upper.tolist(), strict=True))


def _resampled(stratum: Stratum) -> np.ndarray:
    size, blocks = len(stratum.counts), []
    for block in range(_RESAMPLES // _AT_ONCE):
        picks = (uniform(stratum.seed + block, _AT_ONCE * size) * size).astype(int).reshape(_AT_ONCE, size)
        cells = picks + size * np.arange(_AT_ONCE)[:, None]
        times_drawn = np.bincount(cells.ravel(), minlength=picks.size).reshape(picks.shape)
        blocks.append(_estimates(stratum, times_drawn.astype(float)))
    return np.concatenate(blocks, axis=1)


def _estimates(stratum: Stratum, times_drawn: np.ndarray) -> np.ndarray:
    """(2, R, K): the mean and its variance in each of R resamplings, from (R, objects) multiplicities."""
    counts = stratum.counts[:, None].astype(float)
    center = stratum.sums.sum(axis=0) / counts.sum()
    sums = stratum.sums - center * counts
    samples = times_drawn @ counts
    mean = times_drawn @ sums / samples
    # The sum over objects of (sum - mean * count)^2, multiplied out.
    squares = times_drawn @ sums**2 - 2 * mean * (times_drawn @ (sums * counts)) + mean**2 * (times_drawn @ counts**2)
    return np.stack([center + mean, squares.clip(0) / samples**2])


def _combined(estimates: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean over strata, and its standard error."""
    means, variances = np.sum(estimates, axis=0)
    return means / len(estimates), np.sqrt(variances) / len(estimates)
