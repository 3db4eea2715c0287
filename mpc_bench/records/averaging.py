"""Means over samples, categories and seeds."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, SerializerFunctionWrapHandler, model_serializer

from mpc_bench.documents import Record
from mpc_bench.protocol import METRICS
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.protocol.draws import draw
from mpc_bench.records.intervals import Interval, Stratum, bootstrap

WITHOUT_DUPLICATES = "without_duplicates/"


class Scores(Record):
    """The scores that the dataset has. The others are None, and are not stored."""

    cd_l2: NonNegativeFloat | None = None
    cd_l1: NonNegativeFloat | None = None
    fscore: Annotated[float, Field(ge=0, le=1 + 1e-9)] | None = None
    cd_s: NonNegativeFloat | None = None
    cd_m: NonNegativeFloat | None = None
    cd_h: NonNegativeFloat | None = None
    fidelity: NonNegativeFloat | None = None
    mmd: NonNegativeFloat | None = None

    @model_serializer(mode="wrap")
    def _without_the_missing(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if value is not None}

    @classmethod
    def of(cls, values: np.ndarray) -> "Scores":
        """From values in the order of METRICS, of which the last may be missing."""
        pairs = zip(METRICS, values.tolist(), strict=False)
        return Scores(**{name: value for name, value in pairs if not math.isnan(value)})

    def array(self) -> np.ndarray:
        return np.array([getattr(self, name) for name in METRICS], float)  # in which None becomes NaN

    def agrees_with(self, other: "Scores", share: float, margin: float = 0) -> bool:
        return bool(np.allclose(self.array(), other.array(), rtol=share, atol=margin, equal_nan=True))


class CountedScores(Scores):
    samples: PositiveInt


class Averages(Record):
    mean: Scores
    category_mean: Scores
    groups: dict[str, CountedScores] | None = None
    categories: dict[str, CountedScores]

    def at(self, scope: str) -> Scores:
        """A scope is `mean`, `sample_mean`, `groups/<name>` or `categories/<name>`."""
        kind, _, name = scope.partition("/")
        if kind == "groups" and self.groups:
            return self.groups[name]
        if kind == "categories":
            return self.categories[name]
        if scope == "sample_mean":
            return _mean_of(list(self.categories.values()), "samples")
        if scope != "mean":
            raise KeyError(scope)
        return self.mean

    def score_at(self, key: str, scope: str) -> float | None:
        """One of METRICS, or an optional metric by its name. None where there is no such score."""
        return getattr(self.at(scope), key) if key in METRICS and self.has(scope) else None

    def has(self, scope: str) -> bool:
        try:
            self.at(scope)
        except KeyError:
            return False
        return True


class ModelAverages(Averages):
    """A model's averages, and the same over the objects that duplicate no training object."""

    without_duplicates: Averages | None = None  # None unless some objects are duplicates, and some are not

    def at(self, scope: str) -> Scores:
        """A scope may also begin with WITHOUT_DUPLICATES."""
        if scope.startswith(WITHOUT_DUPLICATES) and self.without_duplicates:
            return self.without_duplicates.at(scope.removeprefix(WITHOUT_DUPLICATES))
        return super().at(scope)

    def samples_at(self, scope: str) -> int:
        scores = self.at(scope)
        if isinstance(scores, CountedScores):
            return scores.samples
        averages = self.without_duplicates if scope.startswith(WITHOUT_DUPLICATES) else None
        return sum(category.samples for category in (averages or self).categories.values())


def average_without(
    duplicates: Collection[str], ids: np.ndarray, values: np.ndarray, unseen: Collection[str] | None, average: str
) -> Averages | None:
    """The averages of (samples, METRICS) `values` without the duplicates. None if none or all are duplicates."""
    kept = ~np.isin(ids, list(duplicates))
    if kept.all() or not kept.any():
        return None
    return combine(ObjectTotals(ids[kept], values[kept]).by_category(), unseen, average)


def combine(categories: Mapping[str, CountedScores], unseen: Collection[str] | None, average: str) -> Averages:
    """Everything that follows from the category rows. With `unseen`, there are the groups seen and unseen."""

    rows, groups = list(categories.values()), None
    if unseen is not None:
        members = _groups(categories, unseen)
        groups = {group: _mean_of([categories[name] for name in names], average) for group, names in members.items()}
    return Averages(
        mean=Scores.of(_mean_of(rows, average).array()),
        category_mean=Scores.of(_mean_of(rows, "categories").array()),
        groups=groups,
        categories=dict(sorted(categories.items())),
    )


def _mean_of(categories: Sequence[CountedScores], average: str) -> CountedScores:
    counts = [scores.samples for scores in categories]
    mean = known_mean(np.array([scores.array() for scores in categories]), counts if average == "samples" else None)
    return CountedScores(samples=sum(counts), **Scores.of(mean).model_dump())


def known_mean(rows: np.ndarray, weights: Sequence[int] | None = None) -> np.ndarray:
    """Each column's mean, ignoring NaN. With a --limit, a category may have no sample at some level."""
    shares = ~np.isnan(rows) * np.array(weights or [1])[:, None]
    return _ratio((np.nan_to_num(rows) * shares).sum(axis=0), shares.sum(axis=0))


def _ratio(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0)


def over_seeds(scores: Sequence[Scores]) -> tuple[Scores, Scores | None]:
    """The mean, and the sample standard deviation if there are several."""
    if len(scores) == 1:
        return Scores.of(scores[0].array()), None
    values = np.array([score.array() for score in scores])
    return Scores.of(values.mean(axis=0)), Scores.of(values.std(axis=0, ddof=1))


def _groups(categories: Collection[str], unseen: Collection[str]) -> dict[str, list[str]]:
    groups = {"seen": [c for c in categories if c not in unseen], "unseen": [c for c in categories if c in unseen]}
    return {name: members for name, members in groups.items() if members}


class ObjectTotals:
    """(samples, K) values, summed for each object. NaN stands where a sample has no such value."""

    def __init__(self, ids: np.ndarray, values: np.ndarray) -> None:
        # An object's samples usually lie together, and sorting only the first of each run is much quicker.
        starts_run = np.append(True, ids[1:] != ids[:-1])
        objects, rows_of_runs = np.unique(ids[starts_run], return_inverse=True)
        rows = rows_of_runs[np.cumsum(starts_run) - 1]
        self._samples = np.bincount(rows)
        self._sums, self._counts = np.zeros((2, len(objects), values.shape[1]))
        for place, column in enumerate(values.T):
            known = ~np.isnan(column)
            self._sums[:, place] = np.bincount(rows[known], column[known], len(objects))
            self._counts[:, place] = np.bincount(rows[known], minlength=len(objects))
        self._categories = np.array([category_of(object_id) for object_id in objects.tolist()])
        self.categories: list[str] = sorted(set(self._categories.tolist()))

    def by_category(self) -> dict[str, CountedScores]:
        rows = {}
        for name in self.categories:
            samples = int(self._samples[self._categories == name].sum())
            rows[name] = CountedScores(samples=samples, **Scores.of(self.mean([name])).model_dump())
        return rows

    def mean(self, categories: Sequence[str]) -> np.ndarray:
        chosen = np.isin(self._categories, categories)
        return _ratio(self._sums[chosen].sum(axis=0), self._counts[chosen].sum(axis=0))

    def headline(self, rules: ScoringRules) -> tuple[np.ndarray, dict[int, Interval]]:
        """The dataset's own kind of mean, with its interval."""
        parts = _parts(self.categories, rules.average)
        return self._mean_over(parts), self._interval(parts) if rules.has_intervals else {}

    def intervals(self, unseen: Collection[str] | None, rules: ScoringRules) -> dict[str, dict[str, Interval]]:
        """Confidence intervals of the METRICS, by `mean`, `category_mean`, `groups/<name>` and `categories/<name>`."""
        if not rules.has_intervals:
            return {}
        scopes = self._scopes(unseen, rules.average) | {"category_mean": _parts(self.categories, "categories")}
        return {
            scope: {METRICS[column]: within_range(METRICS[column], pair) for column, pair in bounds.items()}
            for scope, parts in scopes.items()
            if (bounds := self._interval(parts))
        }

    def means(self, unseen: Collection[str] | None, average: str) -> dict[str, float]:
        """The first column's mean for each scope of `Averages.at`."""
        scopes = self._scopes(unseen, average) | {"sample_mean": _parts(self.categories, "samples")}
        return {scope: float(self._mean_over(parts)[0]) for scope, parts in scopes.items()}

    def _scopes(self, unseen: Collection[str] | None, average: str) -> dict[str, list[Sequence[str]]]:
        scopes = {"mean": _parts(self.categories, average)}
        for group, names in _groups(self.categories, unseen).items() if unseen is not None else ():
            scopes[f"groups/{group}"] = _parts(names, average)
        return scopes | {f"categories/{name}": [[name]] for name in self.categories}

    def _mean_over(self, parts: Sequence[Sequence[str]]) -> np.ndarray:
        return known_mean(np.array([self.mean(part) for part in parts]))

    def _interval(self, parts: Sequence[Sequence[str]]) -> dict[int, Interval]:
        """By column, for the mean over the parts' means. A part is a list of categories."""
        alike: dict[bytes, list[int]] = {}  # the columns that the same samples have are resampled together
        for column, counts in enumerate(self._counts.T):
            alike.setdefault(counts.tobytes(), []).append(column)
        found: dict[int, Interval] = {}
        for columns in alike.values():
            counts, strata = self._counts[:, columns[0]], []
            for part in parts:
                chosen = np.isin(self._categories, part) & (counts > 0)
                strata.append(Stratum(self._sums[chosen][:, columns], counts[chosen], draw("bootstrap", *part)))
            found |= zip(columns, bootstrap(strata) or (), strict=False)
        return found


def _parts(categories: Sequence[str], average: str) -> list[Sequence[str]]:
    """The lists of categories whose samples are pooled, and whose means then count alike."""
    return [categories] if average == "samples" else [[name] for name in categories]


def within_range(metric: str, interval: Interval) -> Interval:
    """No score is negative, and no F-score is above 1."""
    low, high = interval
    return max(low, 0.0), min(high, 1.0) if metric.startswith("fscore") else high
