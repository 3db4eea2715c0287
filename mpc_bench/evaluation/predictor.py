"""Running a network over samples, batch by batch."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mpc_bench.datasets.batches import Labelled, reading_batches
from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError
from mpc_bench.loading.model import Model, check_prediction
from mpc_bench.loading.modes import evaluating
from mpc_bench.protocol.draws import draw
from mpc_bench.runtime.seeding import seeded
from mpc_bench.runtime.world import World

_FEWEST_BATCHES_FOR_WORKERS = 8  # below that, starting them takes longer than reading


class Part(NamedTuple):
    """The samples of one batch."""

    positions: Sequence[int]  # in the list of samples being scored
    choices: Sequence[Choice]


class Completed(NamedTuple):
    """A batch of checked predictions."""

    part: Part
    prediction: Tensor
    ground_truth: Tensor
    seconds: float = 0.0  # spent in the model


@dataclass(frozen=True)
class Predictor:
    model: Model
    samples: Samples
    world: World
    batch_size: int
    seed: int = 0
    workers: int | None = None  # that read ahead; by default as the device needs

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise UserError(f"batch_size must be at least 1, not {self.batch_size}.")

    def plan(self, choices: Sequence[Choice]) -> list[Part]:
        """This process's batches. Processes take whole batches in turn, so their number does not change a score."""
        parts = [Part(rows, choices[rows.start : rows.stop]) for rows in _cut(choices, self.batch_size)]
        return parts[self.world.rank :: self.world.size]

    @contextmanager
    def running(self, plan: Sequence[Part]) -> Iterator[Iterator[Completed]]:
        workers = 0 if len(plan) < _FEWEST_BATCHES_FOR_WORKERS else self.workers
        with (
            evaluating(self.model, self.world.device),
            reading_batches(self.samples, [part.choices for part in plan], self.world.device, workers) as batches,
        ):
            yield map(self._complete, plan, batches)

    def clouds(self, choices: Sequence[Choice]) -> np.ndarray:
        """(S, N, 3), for a few samples in one process."""
        with replace(self, workers=0).running(self.plan(choices)) as stream:
            return np.concatenate([completed.prediction.cpu().numpy() for completed in stream])

    def _complete(self, part: Part, labelled: Labelled) -> Completed:
        with seeded(draw("batch", self.seed, part.positions[0]), self.world.device):
            began = time.perf_counter()
            output = self.model.complete(labelled.batch, labelled.ids)
            self.world.synchronize()
            seconds = time.perf_counter() - began
        prediction = check_prediction(output, part.choices, labelled.complete, self.samples.format.output_points)
        return Completed(part, prediction, labelled.complete, seconds)


def _cut(choices: Sequence[Choice], size: int) -> Iterator[range]:
    """Batches of up to `size`. None holds two views of one object, which together would give its shape away."""
    start, held = 0, set[str]()
    for position, choice in enumerate(choices):
        if len(held) == size or choice.id in held:
            yield range(start, position)
            start, held = position, set()
        held.add(choice.id)
    if held:
        yield range(start, len(choices))
