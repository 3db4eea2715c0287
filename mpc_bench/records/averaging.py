"""Means over samples, categories and seeds."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from mpc_bench.documents import Record
from mpc_bench.protocol import METRICS
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.draws import draw
from mpc_bench.records.intervals import Interval, Stratum, bootstrap

WITHOUT_DUPLICATES = "without_duplicates/"


class Scores(Record):
    cd_l2: NonNegativeFloat
    cd_l1: NonNegativeFloat
    fscore: Annotated[float, Field(ge=0, le=1 + 1e-9)]

    @classmethod
    def of(cls, values: np.ndarray) -> "Scores":
        return Scores(**dict(zip(METRICS, values.tolist(), strict=True)))

    def array(self) -> np.ndarray:
        return np.array([self.cd_l2, self.cd_l1, self.fscore])


class CountedScores(Scores):
    samples: PositiveInt


class Averages(Record):
    mean: Scores
    category_mean: Scores
    groups: dict[str, CountedScores] | None = None
    categories: dict[str, CountedScores]

    def at(self, scope: str) -> Scores:
        """A scope is `mean`, `groups/<name>` or `categories/<name>`."""
        kind, _, name = scope.partition("/")
        if kind == "groups" and self.groups:
            return self.groups[name]
        if kind == "categories":
            return self.categories[name]
        if scope != "mean":
            raise KeyError(scope)
        return self.mean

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
    """Of (samples, METRICS) `values`. None if that leaves out nothing, or everything."""
    kept = ~np.isin(ids, list(duplicates))
    if kept.all() or not kept.any():
        return None
    return combine(ObjectTotals(ids[kept], values[kept]).by_category(), unseen, average)


def combine(categories: Mapping[str, CountedScores], unseen: Collection[str] | None, average: str) -> Averages:
    """Everything that follows from the category rows. With `unseen`, there are the groups seen and unseen."""

    def pooled(names: Collection[str]) -> CountedScores:
        counts = [categories[name].samples for name in names]
        mean = np.average([categories[name].array() for name in names], axis=0, weights=counts)
        return CountedScores(samples=sum(counts), **Scores.of(mean).model_dump())

    plain = Scores.of(np.mean([scores.array() for scores in categories.values()], axis=0))
    return Averages(
        mean=Scores.of(pooled(categories).array()) if average == "samples" else plain,
        category_mean=plain,
        groups=None if unseen is None else {name: pooled(part) for name, part in _groups(categories, unseen).items()},
        categories=dict(sorted(categories.items())),
    )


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
    """(samples, K) values, summed for each object."""

    def __init__(self, ids: np.ndarray, values: np.ndarray) -> None:
        # An object's samples usually lie together, and sorting only the first of each run is much quicker.
        starts_run = np.append(True, ids[1:] != ids[:-1])
        objects, rows_of_runs = np.unique(ids[starts_run], return_inverse=True)
        rows = rows_of_runs[np.cumsum(starts_run) - 1]
        self._counts = np.bincount(rows)
        self._sums = np.stack([np.bincount(rows, column) for column in values.T], axis=1)
        self._categories = np.array([category_of(object_id) for object_id in objects.tolist()])
        self.categories: list[str] = sorted(set(self._categories.tolist()))

    def by_category(self) -> dict[str, CountedScores]:
        rows = {}
        for name in self.categories:
            samples = int(self._counts[self._categories == name].sum())
            rows[name] = CountedScores(samples=samples, **Scores.of(self.mean([name])).model_dump())
        return rows

    def mean(self, categories: Sequence[str]) -> np.ndarray:
        chosen = np.isin(self._categories, categories)
        return self._sums[chosen].sum(axis=0) / self._counts[chosen].sum()

    def headline(self, average: str) -> tuple[np.ndarray, list[Interval] | None]:
        """The dataset's own kind of mean, with its interval."""
        parts = [self.categories] if average == "samples" else [[name] for name in self.categories]
        return np.mean([self.mean(part) for part in parts], axis=0), self.interval(*parts)

    def interval(self, *parts: Sequence[str]) -> list[Interval] | None:
        """For each column's mean over the parts' means. A part is a list of categories."""
        strata = []
        for part in parts:
            chosen = np.isin(self._categories, part)
            strata.append(Stratum(self._sums[chosen], self._counts[chosen], draw("bootstrap", *part)))
        return bootstrap(strata)

    def intervals(self, unseen: Collection[str] | None, average: str) -> dict[str, dict[str, Interval]]:
        """Of the METRICS, by `mean`, `category_mean`, `groups/<name>` and `categories/<name>`, where there is one."""
        found = {"mean": self.headline(average)[1], "category_mean": self.headline("categories")[1]}
        if unseen is not None:
            found |= {f"groups/{name}": self.interval(part) for name, part in _groups(self.categories, unseen).items()}
        found |= {f"categories/{name}": self.interval([name]) for name in self.categories}
        return {
            scope: {metric: within_range(metric, pair) for metric, pair in zip(METRICS, bounds, strict=True)}
            for scope, bounds in found.items()
            if bounds
        }


def within_range(metric: str, interval: Interval) -> Interval:
    """No score is negative, and no F-score is above 1."""
    low, high = interval
    return max(low, 0.0), min(high, 1.0) if metric.startswith("fscore") else high
