"""The scores of a stream of predictions, and a few of its clouds to look at."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mpc_bench.datasets.dataset import Choice
from mpc_bench.evaluation.metrics import Scorer
from mpc_bench.evaluation.predictor import Completed
from mpc_bench.protocol import METRICS
from mpc_bench.records.results import FIRST, FIRST_SAMPLES
from mpc_bench.runtime.world import World

_MEDIAN_POOL = 256  # the first samples are a fair subset, so one of them lies close to the median


class Scored(NamedTuple):
    choices: list[Choice]  # each with the image that it was scored with
    values: np.ndarray  # (samples, METRICS + extras) float64
    seconds_per_sample: float  # spent in the model
    examples: dict[str, tuple[int, np.ndarray]]  # the position and prediction of the best, median, worst and first


class Tally:
    """One process's share. Memory holds the scores, and a bounded number of clouds.

    A sample that comes again, with another image, keeps its lower CD, or with `keep_worst` its higher.
    """

    def __init__(self, choices: Sequence[Choice], scorer: Scorer, keep_worst: bool = False) -> None:
        self._choices, self._scorer, self._keep_worst = choices, scorer, keep_worst
        self._ranking = METRICS.index(scorer.rules.ranking)
        self._values = np.zeros((len(choices), len(METRICS) + len(scorer.extras)))
        self._image_views = np.zeros(len(choices), np.int64)
        self._times_scored = np.zeros(len(choices), np.int64)
        self._clouds: dict[int, np.ndarray] = {}
        self._seconds = 0.0
        self.batches = 0

    def add(self, completed: Completed) -> None:
        positions, choices = completed.part
        scores = self._scorer(completed.prediction, completed.ground_truth, choices, positions)
        clouds = completed.prediction.cpu().numpy()
        for position, choice, values, cloud in zip(positions, choices, scores, clouds, strict=True):
            if not self._times_scored[position] or self._replaces(values, self._values[position]):
                self._values[position], self._image_views[position] = values, choice.image_view
                self._clouds[position] = cloud.copy()
            self._times_scored[position] += 1
        ends = min(self._clouds, key=self._rank), max(self._clouds, key=self._rank)
        self._clouds = {at: cloud for at, cloud in self._clouds.items() if at < _MEDIAN_POOL or at in ends}
        self._seconds += completed.seconds
        self.batches += 1

    def joined(self, world: World) -> Scored:
        """With those of all other processes. It ends the tally."""
        for array in self._values, self._image_views, self._times_scored:
            world.total(array)
        seconds = sum(world.gather(self._seconds))
        views = self._image_views.tolist()
        choices = [choice._replace(image_view=view) for choice, view in zip(self._choices, views, strict=True)]
        clouds = {position: cloud for part in world.gather(self._clouds) for position, cloud in part.items()}
        # Where samples came again, the cloud of the best or the worst may have been dropped before it became that.
        examples = self._examples(clouds) if self._times_scored.max() == 1 else {}
        return Scored(choices, self._values, seconds / self._times_scored.sum(), examples)

    def state(self) -> dict[str, np.ndarray]:
        return {
            "values": self._values,
            "image_views": self._image_views,
            "times_scored": self._times_scored,
            "cloud_positions": np.array(list(self._clouds), np.int64),
            "clouds": np.array(list(self._clouds.values())),
            "seconds": np.array(self._seconds),
            "batches": np.array(self.batches),
        }

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._values, self._image_views = state["values"], state["image_views"]
        self._times_scored = state["times_scored"]
        self._clouds = dict(zip(state["cloud_positions"].tolist(), state["clouds"], strict=True))
        self._seconds, self.batches = float(state["seconds"]), int(state["batches"])

    def _replaces(self, new: np.ndarray, old: np.ndarray) -> bool:
        rise = new[self._ranking] - old[self._ranking]
        return rise > 0 if self._keep_worst else rise < 0

    def _rank(self, position: int) -> tuple[float, int]:
        return self._values[position, self._ranking], position

    def _examples(self, clouds: Mapping[int, np.ndarray]) -> dict[str, tuple[int, np.ndarray]]:
        median = np.median(self._values[:, self._ranking])
        picks = {
            "best": min(clouds, key=self._rank),
            "median": min(clouds, key=lambda position: (abs(self._rank(position)[0] - median), position)),
            "worst": max(clouds, key=self._rank),
        }
        picks |= {f"{FIRST}{position}": position for position in range(min(FIRST_SAMPLES, len(self._choices)))}
        return {label: (position, clouds[position]) for label, position in picks.items()}
