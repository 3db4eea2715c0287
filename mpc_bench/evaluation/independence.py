"""Does a model complete each sample alone, whatever came before it and whatever shares its batch?

Every trial completes the same samples three times: twice alike, and once in another context. If context does not
matter, the third stands out from the other two in at most one trial of three, however random the model is. So a model
is refused only if it stands out in so many trials running that chance is ruled out, and a sound one soon passes.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, product
from typing import NamedTuple

from torch import Tensor

from mpc_bench.datasets.batches import read_batch
from mpc_bench.datasets.dataset import Choice
from mpc_bench.errors import UserError
from mpc_bench.evaluation.predictor import Predictor
from mpc_bench.loading.model import check_prediction
from mpc_bench.loading.modes import evaluating
from mpc_bench.ops.distances import chamfer, chamfer_l1
from mpc_bench.progress import Progress
from mpc_bench.runtime.seeding import next_draws, seeded

_TRIALS = 15  # by chance, all of them point one way once in millions of times
_ROUNDING = 1e-5  # as `cd_l1`
_PLAIN_CHANGE = 0.05  # of a sample's CD: more than when a last digit makes farthest-point sampling pick other points
_SAMPLES_TRIED = 32  # at least, for a model that mixes only some batches
_POOL = 1024

_Rows = Sequence[Choice]


class _Output(NamedTuple):
    points: Tensor
    ground_truth: Tensor

    def rows(self, which: list[int]) -> "_Output":
        return _Output(self.points[which], self.ground_truth[which])


_Trial = tuple[_Output, _Output, _Output]  # two in the usual context, and one in another


class Independence:
    def __init__(self, predictor: Predictor, choices: _Rows) -> None:
        self._model, self._samples, self._device = predictor.model, predictor.samples, predictor.world.device
        self._size = min(predictor.batch_size, len({choice.id for choice in choices}))  # as in scoring
        self._pool = self._samples.interleaved(most=_POOL)
        self._leads = predictor.world.leads
        self._seeds = count(1)
        self._draws: set[tuple[float, ...]] = set()  # one, if every call from one seed drew equally many numbers
        self._at_first: list[_Output] = []

    def check(self) -> None:
        """Before scoring."""
        batches = math.ceil(min(_SAMPLES_TRIED, len(self._pool)) / self._size) if self._size > 1 else 0
        progress = Progress("Checking the model", _TRIALS + 1 + batches, quiet=not self._leads)
        with progress, evaluating(self._model, self._device):
            for _ in range(_TRIALS + 1):
                self._at_first.append(self._call(self._few(0)))
                progress.advance()
            if _always_stands_out(self._on_first_sight) or _always_stands_out(self._after_others):
                raise _state_error()
            for number in range(batches):
                if self._mixes_samples(number):
                    raise _mixing_error()
                progress.advance()

    def check_again(self) -> None:
        """After scoring, for a memory that takes many samples to fill."""
        with evaluating(self._model, self._device):
            if _always_stands_out(self._after_others):
                raise _state_error()

    def _on_first_sight(self, trial: int) -> _Trial:
        first, second, third = (self._call(self._few(2 + trial)) for _ in range(3))
        return second, third, first

    def _after_others(self, trial: int) -> _Trial:
        self._call(self._few(2 + trial))
        return self._at_first[trial], self._at_first[trial + 1], self._call(self._few(0))

    def _mixes_samples(self, number: int) -> bool:
        """Rows that come out otherwise than alone are suspects. In a random model, all of them are."""
        rows, batch = range(self._size), self._batch(number)
        alone = [self._call([choice, choice]).rows([0]) for choice in batch]
        self._draws.clear()
        usual = self._call(batch)
        suspects = {row for row in rows if _distance(usual.rows([row]), alone[row]) > _ROUNDING}
        # Any two rows differ in some bit of their numbers, so each once stays while the other is replaced.
        bits = product(range(rows[-1].bit_length()), (0, 1))
        halves = [[row for row in rows if row >> bit & 1 == side] for bit, side in bits]
        halves = [kept for kept in halves if suspects.intersection(kept)] + [[row] for row in sorted(suspects)[:1]]
        outputs = [self._call(self._with_others(number, kept)) for kept in halves]
        is_steady = len(self._draws) == 1
        for kept, output in zip(halves, outputs, strict=True):
            if _distance(usual.rows(kept), output.rows(kept)) > _ROUNDING:
                in_any_batch = partial(self._beside_others, kept, is_steady)
                in_this_batch = partial(self._beside_others, kept, is_steady, number=number)
                if _always_stands_out(in_any_batch) or _always_stands_out(in_this_batch, _change, _PLAIN_CHANGE):
                    return True
        return False

    def _beside_others(self, kept: list[int], is_steady: bool, trial: int, number: int | None = None) -> _Trial:
        """In the batch of that `number`, or else in the trial's own."""
        number = 2 * trial if number is None else number
        # Where other samples use up other random numbers, one seed would not give the kept rows the same ones.
        seeds = [next(self._seeds)] * 3 if is_steady else [next(self._seeds) for _ in range(3)]
        batches = self._batch(number), self._batch(number), self._with_others(number, kept)
        one, two, changed = (self._call(batch, seed).rows(kept) for batch, seed in zip(batches, seeds, strict=True))
        return one, two, changed

    def _few(self, number: int) -> list[Choice]:
        """One sample, with a companion where batches have any."""
        return [self._pool[place % len(self._pool)] for place in (number, 1)[: self._size]]

    def _batch(self, number: int) -> list[Choice]:
        return [self._pool[(number * self._size + row) % len(self._pool)] for row in range(self._size)]

    def _with_others(self, number: int, kept: list[int]) -> list[Choice]:
        """A row that is kept alone gets its own copies, so that its batch always affects it in the same way."""
        if len(kept) == 1:
            return [self._batch(number)[kept[0]]] * self._size
        pairs = enumerate(zip(self._batch(number), self._batch(number + 1), strict=True))
        return [own if row in kept else other for row, (own, other) in pairs]

    def _call(self, rows: _Rows, seed: int = 0) -> _Output:
        batch, ground_truth, ids, _ = read_batch(self._samples, rows, self._device)
        with seeded(seed, self._device):
            points = check_prediction(
                self._model.complete(batch, ids), rows, ground_truth, self._samples.format.output_points
            )
            self._draws.add(next_draws(self._device))
        return _Output(points, ground_truth)


def _state_error() -> UserError:
    return UserError(
        "The model keeps state between calls: it completes a sample differently after other samples.\n"
        "Each sample must be completed independently. "
        "Clear any memory, cache or running statistic at the start of a call."
    )


def _mixing_error() -> UserError:
    return UserError(
        "The model mixes the samples of a batch: it completes a sample differently when the other samples change.\n"
        "Each sample must be completed independently. Look for a mean or maximum over the batch, or use --batch-size 1."
    )


def _distance(a: _Output, b: _Output) -> float:
    return float(chamfer_l1(a.points, b.points).max())


def _change(a: _Output, b: _Output) -> float:
    """The largest in any sample's score, as a share of it."""
    one, other = chamfer(a.points, a.ground_truth), chamfer(b.points, b.ground_truth)
    return float(((one - other).abs() / (one + other + 1e-12) * 2).max())


def _always_stands_out(
    trial: Callable[[int], _Trial], gap: Callable[[_Output, _Output], float] = _distance, margin: float = _ROUNDING
) -> bool:
    for number in range(_TRIALS):
        one, two, changed = trial(number)
        if min(gap(one, changed), gap(two, changed)) <= gap(one, two) + margin:
            return False
    return True
