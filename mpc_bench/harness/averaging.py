"""Means over samples and over categories, and their intervals.

An object's views are far from independent, so the bootstrap draws whole objects.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from mpc_bench.documents import Record
from mpc_bench.protocol import METRICS
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.draws import draw, uniform

_RESAMPLES = 2000
Interval = tuple[float, float]


class Scores(Record):
    cd_l2: NonNegativeFloat
    cd_l1: NonNegativeFloat
    fscore: Annotated[float, Field(ge=0, le=1 + 1e-9)]

    @classmethod
    def of(cls, values: np.ndarray) -> "Scores":
        return Scores(**dict(zip(METRICS, values.tolist(), strict=False)))

    def array(self) -> np.ndarray:
        return np.array([self.cd_l2, self.cd_l1, self.fscore])


class CountedScores(Scores):
    samples: PositiveInt


class Averages(Record):
    mean: Scores
    category_mean: Scores
    groups: dict[str, CountedScores] | None = None
    categories: dict[str, CountedScores]


def combine(categories: Mapping[str, CountedScores], unseen: Collection[str] | None, average: str) -> Averages:
    """Everything that follows from the category rows. `unseen` is given for zeroshot alone."""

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


def _groups(categories: Collection[str], unseen: Collection[str]) -> dict[str, list[str]]:
    groups = {"seen": [c for c in categories if c not in unseen], "unseen": [c for c in categories if c in unseen]}
    return {name: members for name, members in groups.items() if members}


class ObjectTotals:
    """(samples, K) values, summed for each object."""

    def __init__(self, ids: np.ndarray, values: np.ndarray) -> None:
        objects, rows = np.unique(ids, return_inverse=True)
        self._counts = np.bincount(rows)
        self._sums = np.stack([np.bincount(rows, column) for column in values.T], axis=1)
        self._categories = np.array([category_of(object_id) for object_id in objects])
        self.categories: list[str] = sorted(set(self._categories.tolist()))

    def by_category(self) -> dict[str, CountedScores]:
        return {
            name: CountedScores(
                samples=int(self._counts[self._categories == name].sum()), **Scores.of(self.mean([name])).model_dump()
            )
            for name in self.categories
        }

    def mean(self, categories: Sequence[str]) -> np.ndarray:
        chosen = np.isin(self._categories, categories)
        return self._sums[chosen].sum(axis=0) / self._counts[chosen].sum()

    def headline(self, average: str) -> tuple[np.ndarray, list[Interval] | None]:
        """The dataset's own kind of mean, with its interval."""
        parts = [self.categories] if average == "samples" else [[name] for name in self.categories]
        return np.mean([self.mean(part) for part in parts], axis=0), self.interval(*parts)

    def interval(self, *parts: Sequence[str]) -> list[Interval] | None:
        """95%, for each column's mean over the parts' means. A part is a list of categories, and needs 2 objects."""
        means = []
        for part in parts:
            chosen = np.isin(self._categories, part)
            sums, counts, size = self._sums[chosen], self._counts[chosen], int(chosen.sum())
            if size < 2:
                return None
            blocks = []
            for block in range(0, _RESAMPLES, 100):
                picks = (uniform(draw("bootstrap", block, *part), 100 * size) * size).astype(int).reshape(100, size)
                blocks.append(np.stack([column[picks].sum(axis=1) for column in sums.T]) / counts[picks].sum(axis=1))
            means.append(np.concatenate(blocks, axis=1))
        return [(low, high) for low, high in np.percentile(np.mean(means, axis=0), [2.5, 97.5], axis=1).T.tolist()]

    def intervals(self, unseen: Collection[str] | None, average: str) -> dict[str, dict[str, Interval]]:
        """By `mean`, `category_mean`, `groups/<name>` and `categories/<name>`, where there are objects enough."""
        found = {"mean": self.headline(average)[1], "category_mean": self.headline("categories")[1]}
        if unseen is not None:
            found |= {f"groups/{name}": self.interval(part) for name, part in _groups(self.categories, unseen).items()}
        found |= {f"categories/{name}": self.interval([name]) for name in self.categories}
        return {name: dict(zip(METRICS, bounds, strict=False)) for name, bounds in found.items() if bounds}
