"""Does a model complete each sample alone, whatever came before it and whatever shares its batch?

A model that is merely random must pass. Our seeds make most such models repeat exactly, and then any difference counts.
For the others, a change of context has to move the output further than it moves by itself, in so many trials running
that chance is ruled out.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count, pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mpc_bench.baselines.network import Network
from mpc_bench.datasets.batches import read_batch
from mpc_bench.datasets.dataset import Choice
from mpc_bench.errors import UserError
from mpc_bench.evaluation.predicting import Predictor
from mpc_bench.models.adapter import UserModel
from mpc_bench.models.holdings import copy_of, held_bytes
from mpc_bench.models.running import check_prediction, evaluating
from mpc_bench.ops.distances import chamfer, chamfer_l1
from mpc_bench.runtime.seeding import next_draws, seeded

_MOST_ROWS = 4
_TRIALS = 20  # by chance, all of them point one way once in a million times
_REPEATS = 40  # of one call, to tell a model that stands still from one that is seldom random
_DRIFTING_CALLS = 10  # by chance, these come in order once in three million times
_BATCHES_TRIED = 5  # for a model that mixes only some batches
_ROUNDING = 1e-5  # as `cd_l1`
_PLAIN_CHANGE = 0.05  # of a sample's CD: more than when a last digit makes farthest-point sampling pick other points
_MOST_BYTES_COPIED = 2**30

_Rows = Sequence[Choice]


class _Output(NamedTuple):
    points: Tensor
    truth: Tensor
    draws: tuple[float, ...]  # equal after two calls from one seed, if they drew equally many numbers


class Independence:
    """A sound model is called about 25 times, on up to four samples."""

    def __init__(self, predictor: Predictor, choices: _Rows) -> None:
        self._network, self._samples, self._device = predictor.network, predictor.samples, predictor.world.device
        self._size = min(predictor.batch_size, len({choice.id for choice in choices[:_MOST_ROWS]}))
        self._pool = self._samples.interleaved(most=2 * _MOST_ROWS * _TRIALS)
        self._seeds = count(1)
        self._steady: Tensor | None = None  # its output on the first batch, if that repeated

    def check(self) -> list[nn.Module]:
        """Before scoring. Returns the Modules that the model ran."""
        untouched = self._output_of_a_copy()
        with evaluating(self._network, self._device) as called:
            if self._keeps_state(untouched):
                raise _state_error()
            if self._size > 1 and self._mixes_samples():
                raise UserError(
                    "The model mixes the samples of a batch: it completes a sample differently beside other samples.\n"
                    "Each must be completed alone. Look for a mean or maximum over the batch, or use --batch-size 1."
                )
        return called

    def check_again(self) -> None:
        """After scoring, for a memory that takes many samples to fill."""
        if self._steady is not None:
            with evaluating(self._network, self._device):
                if all(_differ(self._steady, self._call(self._batch(0)).points) for _ in range(_REPEATS)):
                    raise _state_error()

    def _keeps_state(self, untouched: Tensor | None) -> bool:
        first = self._batch(0)
        self._call(first)  # a model may load or set itself up in its first call
        after_first = self._call(self._other_views()).points
        before = self._call(first).points
        self._call(self._batch(1))
        repeated = not _differ(before, self._call(first).points)
        if repeated:
            self._steady = before
            if untouched is None or not _differ(untouched, after_first):
                return False

        # A random model scatters. One with a memory, given the same samples again and again, stands still or drifts.
        start, *repeats = (self._call(first).points for _ in range(_REPEATS))
        if all(torch.equal(start, points) for points in repeats):
            return True
        self._steady = None
        gaps = [_distance(start, points) for points in repeats[:_DRIFTING_CALLS]]
        return all(near < far for near, far in pairwise(gaps)) or all(map(self._remembers, range(_TRIALS)))

    def _output_of_a_copy(self) -> Tensor | None:
        """On the other views, having seen nothing else. None if the model is too large, or cannot be copied."""
        if held_bytes(self._network) > _MOST_BYTES_COPIED:
            return None
        with suppress(Exception):  # a user's model may hold anything
            is_adapter = isinstance(self._network, UserModel)
            twin = UserModel(copy_of(self._network.model)) if is_adapter else copy_of(self._network)
            with evaluating(twin, self._device):
                self._call(self._other_views(), network=twin)
                return self._call(self._other_views(), network=twin).points
        return None

    def _remembers(self, trial: int) -> bool:
        own = self._batch(2 * trial)
        _, one, two = (self._call(own).points for _ in range(3))
        for _ in range(3):
            self._call(self._batch(2 * trial + 1))
        return _distance(two, self._call(own).points) > _distance(one, two) + _ROUNDING

    def _mixes_samples(self) -> bool:
        return any(map(self._mixes_plainly, range(_BATCHES_TRIED))) or all(map(self._mixes, range(_TRIALS)))

    def _mixes_plainly(self, trial: int) -> bool:
        """For a model that repeats exactly: whether other company changes a sample's score."""
        own = self._batch(2 * trial)
        together, (apart, draws) = self._call(own), self._beside_others(trial, lambda: 0)
        scores = chamfer(together.points, together.truth), chamfer(apart, together.truth)
        if draws != {together.draws} or torch.allclose(*scores, rtol=_PLAIN_CHANGE):
            return False
        return all(
            torch.equal(together.points, self._call(own).points)
            and torch.equal(apart, self._beside_others(trial, lambda: 0)[0])
            for _ in range(_TRIALS)
        )

    def _mixes(self, trial: int) -> bool:
        own = self._batch(2 * trial)
        together, (apart, draws) = self._call(own), self._beside_others(trial, lambda: 0)
        if not _differ(together.points, apart):
            return False
        again = self._call(own).points
        if draws != {together.draws}:  # other samples used up other random numbers, so compare across seeds
            again = self._call(own, next(self._seeds)).points
            apart, _ = self._beside_others(trial, lambda: next(self._seeds))
        return _distance(together.points, apart) > _distance(together.points, again) + _ROUNDING

    def _beside_others(self, trial: int, seed: Callable[[], int]) -> tuple[Tensor, set[tuple[float, ...]]]:
        """The trial's batch, completed in two halves that each keep their rows but have other company."""
        own, others, half = self._batch(2 * trial), self._batch(2 * trial + 1), self._size // 2
        front, back = self._call(own[:half] + others[half:], seed()), self._call(others[:half] + own[half:], seed())
        return torch.cat([front.points[:half], back.points[half:]]), {front.draws, back.draws}

    def _other_views(self) -> list[Choice]:
        """Of the first batch's objects, which a memory would be most likely to recall."""
        return [self._samples.next_view(choice) for choice in self._batch(0)]

    def _batch(self, number: int) -> list[Choice]:
        return [self._pool[(number * self._size + row) % len(self._pool)] for row in range(self._size)]

    def _call(self, rows: _Rows, seed: int = 0, network: Network | None = None) -> _Output:
        batch, truth = read_batch(self._samples, rows, self._device)
        with seeded(seed, self._device):
            output = self._network(batch) if network is None else network(batch)
            return _Output(check_prediction(output, rows, truth), truth, next_draws(self._device))


def _state_error() -> UserError:
    return UserError(
        "The model keeps state between calls: it completes a sample differently after other samples.\n"
        "Each must be completed alone. Clear any memory, cache or running statistic at the start of a call."
    )


def _distance(a: Tensor, b: Tensor) -> float:
    return float(chamfer_l1(a, b).mean())


def _differ(a: Tensor, b: Tensor) -> bool:
    return not torch.equal(a, b) and _distance(a, b) >= _ROUNDING
