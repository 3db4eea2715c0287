"""One model's seeds taken together, so that a report has one score for it."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mpc_bench.protocol.catalogue import category_of
from mpc_bench.records.averaging import WITHOUT_DUPLICATES, ObjectTotals
from mpc_bench.records.intervals import Interval
from mpc_bench.records.results import Result
from mpc_bench.reports.scores import seed_cells, shown_as, turning_alone, usual_scores
from mpc_bench.reports.tables import Cell


class Pooled:
    """The results must have passed `check_seeds`."""

    def __init__(self, seeds: Sequence[Result]) -> None:
        self.seeds = seeds
        self.first = seeds[0]
        self.shown = usual_scores(self.first.dataset)
        self.extras = [shown_as(name, self.first.dataset) for name in self.first.extra]
        self.ranking = shown_as(self.first.dataset.ranking, self.first.dataset)

    def cells(self, scope: str = "mean") -> list[Cell]:
        """One for each of `shown`. Blank where a seed has no such score."""
        return seed_cells(self.seeds, scope, self.shown)

    def turning_cells(self, scope: str = "mean") -> list[Cell]:
        """The same from turning the clouds alone, or nothing."""
        turned = turning_alone(self.seeds)
        return seed_cells(turned, scope, self.shown) if turned else []

    def ranked(self, scope: str = "mean") -> float:
        """The score that models are ranked by, as tables show it."""
        return seed_cells(self.seeds, scope, [self.ranking])[0].values[0]

    @cached_property
    def per_sample(self) -> np.ndarray:
        """(samples, METRICS), averaged over the seeds."""
        return np.mean([seed.per_sample() for seed in self.seeds], axis=0)

    @cached_property
    def intervals(self) -> dict[str, dict[str, Interval]]:
        if len(self.seeds) == 1:
            return self.first.sound_intervals
        totals = ObjectTotals(self.first.arrays["id"], self.per_sample)
        return totals.intervals(self.first.unseen, self.first.dataset)

    @cached_property
    def objects(self) -> Counter[str]:
        """How many were scored, by scope."""
        counts: Counter[str] = Counter()
        for object_id in set(self.first.arrays["id"].tolist()):
            category = category_of(object_id)
            group = "unseen" if self.is_unseen(category) else "seen"
            scopes = ["mean", "sample_mean", f"groups/{group}", f"categories/{category}"]
            counts.update(scopes)
            if object_id not in (self.first.duplicates or ()):
                counts.update(WITHOUT_DUPLICATES + scope for scope in scopes)
        return counts

    def is_unseen(self, category: str) -> bool:
        return category in (self.first.unseen or ())
