"""Confidence intervals for mean scores.

An object's views are far from independent, so the bootstrap draws whole objects. Scores are skewed, with a few objects
far worse than the rest, and plain percentiles of the resampled means then miss the true mean too often. So each
resampled mean is measured in its own standard errors (the bootstrap-t), and small sets get no interval at all.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mpc_bench.protocol.draws import uniform

FEWEST_OBJECTS = 50  # if one object in 20 fails badly, a smaller set has none of those in over 8% of cases
_RESAMPLES = 2000
_AT_ONCE = 100
_THIN = 64  # columns
Interval = tuple[float, float]


class Stratum(NamedTuple):
    """Objects that are pooled into one mean."""

    sums: np.ndarray  # (objects, K) of each object's samples
    counts: np.ndarray  # (objects,)
    seed: int


def bootstrap(strata: Sequence[Stratum]) -> list[Interval] | None:
    """95% intervals of each column's mean over the strata's means. None if a stratum has too few objects."""
    if min(len(stratum.counts) for stratum in strata) < FEWEST_OBJECTS:
        return None
    mean, error = _combined([_estimates(stratum, [np.ones((1, len(stratum.counts)))]) for stratum in strata])
    means, errors = _combined([_estimates(stratum, _resamplings(stratum)) for stratum in strata])
    studentised = (means - mean) / np.maximum(errors, 1e-3 * error + 1e-300)

    # A small set has often missed the rare bad objects altogether, so its tails are cut thinner than 2.5%.
    objects = sum(len(stratum.counts) for stratum in strata)
    tail = 0.025 * objects / (objects + 3 * FEWEST_OBJECTS)
    low, high = np.quantile(studentised, [tail, 1 - tail], axis=0)
    both = np.quantile(np.abs(studentised), 1 - 2 * tail, axis=0)
    lower = mean[0] - np.maximum(high, both) * error[0]
    upper = mean[0] + np.maximum(-low, both) * error[0]
    return list(zip(lower.tolist(), upper.tolist(), strict=True))


def _resamplings(stratum: Stratum) -> Iterator[np.ndarray]:
    """Blocks of (_AT_ONCE, objects): how many times each resampling draws each object."""
    size = len(stratum.counts)
    for block in range(_RESAMPLES // _AT_ONCE):
        picks = (uniform(stratum.seed + block, _AT_ONCE * size) * size).astype(int).reshape(_AT_ONCE, size)
        picks += size * np.arange(_AT_ONCE)[:, None]
        yield np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)


def _estimates(stratum: Stratum, resamplings: Iterable[np.ndarray]) -> np.ndarray:
    """(2, R, K): the mean and its variance in each of R resamplings."""
    counts = stratum.counts[:, None].astype(float)
    center = stratum.sums.sum(axis=0) / counts.sum()
    sums = stratum.sums - center * counts
    terms = np.hstack([counts, counts**2, sums, sums**2, sums * counts]).T.copy()
    # On a busy machine, BLAS's threads take ten times as long as einsum over a thin product.
    product = np.inner if len(terms) > _THIN else partial(np.einsum, "ro,to->rt")
    totals = np.concatenate([product(times_drawn, terms) for times_drawn in resamplings])
    samples, squared_counts = totals[:, :1], totals[:, 1:2]
    total, squared_sums, products = np.hsplit(totals[:, 2:], 3)
    mean = total / samples
    # The sum over objects of (sum - mean * count)^2, multiplied out.
    squares = squared_sums - 2 * mean * products + mean**2 * squared_counts
    return np.stack([center + mean, squares.clip(0) / samples**2])


def _combined(estimates: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean over strata, and its standard error."""
    means, variances = np.sum(estimates, axis=0)
    return means / len(estimates), np.sqrt(variances) / len(estimates)
