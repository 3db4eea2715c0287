"""Scoring a stream of predictions, and keeping a few of them to look at."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mpc_bench.harness.metrics import Extra, score_clouds
from mpc_bench.harness.predicting import Completed
from mpc_bench.harness.world import World
from mpc_bench.protocol import METRICS

_MEDIAN_POOL = 256  # the first samples are a fair subset, so one of them lies close to the median


class Scored(NamedTuple):
    values: np.ndarray  # (samples, METRICS + extras) float64
    seconds: float  # spent in the model
    examples: dict[str, tuple[int, np.ndarray]]  # the position and prediction of the best, a median and the worst


def score_all(
    stream: Iterable[Completed],
    count: int,
    world: World,
    extras: Sequence[Extra] = (),
    advance: Callable[[int], None] = lambda count: None,
) -> Scored:
    """Joins the streams of all processes. Memory holds the scores, and a bounded number of clouds."""
    values, seconds = np.zeros((count, len(METRICS) + len(extras))), np.zeros(1)
    pool: dict[int, np.ndarray] = {}
    ends: dict[int, np.ndarray] = {}

    def rank(position: int) -> tuple[float, int]:
        return values[position, 0], position

    for batch in stream:
        values[list(batch.positions)] = score_clouds(batch.prediction, batch.truth, extras, batch.positions)
        seconds += batch.seconds
        clouds = dict(zip(batch.positions, batch.prediction.cpu().numpy(), strict=True))
        pool |= {position: cloud.copy() for position, cloud in clouds.items() if position < _MEDIAN_POOL}
        clouds |= ends
        ends = {position: clouds[position].copy() for position in (min(clouds, key=rank), max(clouds, key=rank))}
        advance(len(batch.positions) * world.size)

    world.total(values)
    kept = {position: cloud for part in world.gather(pool | ends) for position, cloud in part.items()}
    median = np.median(values[:, 0])
    picks = {
        "best": min(kept, key=rank),
        "median": min(kept, key=lambda position: (abs(values[position, 0] - median), position)),
        "worst": max(kept, key=rank),
    }
    return Scored(values, float(world.total(seconds)[0]), {label: (at, kept[at]) for label, at in picks.items()})
