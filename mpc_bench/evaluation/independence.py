"""Does a model complete each sample alone, whatever came before it and whatever shares its batch?

A model that is merely random must pass. Our seeds make most such models repeat. For the others, a change of context
has to move the output further than it moves by itself, in so many trials running that chance is ruled out.
"""

from collections.abc import Callable, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from mpc_bench.baselines.network import Network
from mpc_bench.datasets.batches import read_batch
from mpc_bench.datasets.dataset import Choice
from mpc_bench.errors import UserError
from mpc_bench.evaluation.predicting import Predictor
from mpc_bench.models.running import check_prediction
from mpc_bench.ops.distances import chamfer_l1
from mpc_bench.runtime.seeding import next_draws, seeded

_MOST_ROWS = 4
_TRIALS = 20  # by chance, all of them point one way once in a million times
_DRIFTING_CALLS = 10  # and these come in order once in three million
_ROUNDING = 1e-5  # as `cd_l1`


class _Output(NamedTuple):
    points: Tensor
    draws: tuple[float, ...]  # equal after two calls from one seed, if they drew equally many numbers


def check_independence(predictor: Predictor, choices: Sequence[Choice]) -> None:
    """Call it within `evaluating`. A sound model is called six times, on up to four samples."""
    probe = _Probe(predictor, choices)
    first, other = probe.batch(0), probe.batch(1)
    before = probe.call(first)
    if probe.keeps_state(first, other, before):
        raise UserError(
            "The model keeps state between calls: it completes a sample differently after other samples.\n"
            "Each must be completed alone. Clear any memory, cache or running statistic at the start of a call."
        )
    if probe.rows > 1 and all(probe.mixes(trial) for trial in range(_TRIALS)):
        raise UserError(
            "The model mixes the samples of a batch: it completes a sample differently beside other samples.\n"
            "Each must be completed alone. Look for a mean, maximum or norm over the batch, or use --batch-size 1."
        )


class _Probe:
    def __init__(self, predictor: Predictor, choices: Sequence[Choice]) -> None:
        self._network: Network = predictor.network
        self._samples, self._device = predictor.samples, predictor.world.device
        self.rows = min(predictor.batch_size, len({choice.id for choice in choices[:_MOST_ROWS]}))
        self._pool = predictor.samples.interleaved(most=2 * _MOST_ROWS * _TRIALS)
        self._seeds = count(1)

    def batch(self, number: int) -> list[Choice]:
        return [self._pool[(number * self.rows + row) % len(self._pool)] for row in range(self.rows)]

    def call(self, choices: Sequence[Choice], seed: int = 0) -> _Output:
        batch, truth = read_batch(self._samples, choices, self._device)
        with seeded(seed, self._device):
            return _Output(check_prediction(self._network(batch), choices, truth), next_draws(self._device))

    def keeps_state(self, first: Sequence[Choice], other: Sequence[Choice], before: _Output) -> bool:
        self.call(other)
        if _distance(before.points, self.call(first).points) < _ROUNDING:
            return False
        # A random model scatters. One with a memory, given the same samples again and again, stands still or drifts.
        start, *repeats = (self.call(first).points for _ in range(2 * _TRIALS))
        gaps = [_distance(start, points) for points in repeats[:_DRIFTING_CALLS]]
        if all(torch.equal(start, points) for points in repeats) or all(near < far for near, far in pairwise(gaps)):
            return True
        return all(self._remembers(trial) for trial in range(_TRIALS))

    def _remembers(self, trial: int) -> bool:
        own = self.batch(2 * trial)
        _, one, two = (self.call(own).points for _ in range(3))
        for _ in range(3):
            self.call(self.batch(2 * trial + 1))
        return _distance(two, self.call(own).points) > _distance(one, two) + _ROUNDING

    def mixes(self, trial: int) -> bool:
        own, others, half = self.batch(2 * trial), self.batch(2 * trial + 1), self.rows // 2

        def beside_others(seed: Callable[[], int]) -> tuple[Tensor, set[tuple[float, ...]]]:
            front, back = self.call(own[:half] + others[half:], seed()), self.call(others[:half] + own[half:], seed())
            return torch.cat([front.points[:half], back.points[half:]]), {front.draws, back.draws}

        together = self.call(own)
        apart, draws = beside_others(lambda: 0)
        if _distance(together.points, apart) < _ROUNDING:
            return False
        again = self.call(own).points
        if draws != {together.draws}:  # other samples used up other random numbers, so compare across seeds
            again = self.call(own, next(self._seeds)).points
            apart, _ = beside_others(lambda: next(self._seeds))
        return _distance(together.points, apart) > _distance(together.points, again) + _ROUNDING


def _distance(a: Tensor, b: Tensor) -> float:
    return float(chamfer_l1(a, b).mean())
