"""How long a run lasts, and which samples each of its steps gets."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.samples import Samples
from mpc_bench.protocol.draws import draw, uniform
from mpc_bench.records.runs import Curves
from mpc_bench.records.settings import TrainSettings
from mpc_bench.runtime.world import World

# Compiling takes a minute or two. On a fast GPU, a run this long saves more time than that.
_LONG_SAMPLES, _LONG_SECONDS = 500_000, 300


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    curves: Curves = field(default_factory=dict)
    owes_validation: bool = False  # it was saved just before one


class Budget:
    def __init__(self, settings: TrainSettings, samples: int) -> None:
        self.batch_size = min(settings.batch_size, samples)
        self.epoch_steps = samples // self.batch_size
        self.validate_every = settings.validate_every or self.epoch_steps
        self.steps = settings.epochs * self.epoch_steps if settings.epochs else settings.steps  # None for minutes
        self.seconds = 60 * (settings.minutes or 0)

    def repays_compiling(self) -> bool:
        return self.steps * self.batch_size >= _LONG_SAMPLES if self.steps else self.seconds >= _LONG_SECONDS

    def progress(self, position: Position) -> float:
        """The share of the budget that is spent."""
        return position.step / self.steps if self.steps else position.seconds / self.seconds


def plan_steps(samples: Samples, budget: Budget, first_step: int, world: World) -> Iterator[list[Choice]]:
    """This process's part of each batch, without end. An epoch is a shuffle of all samples, cut to whole batches."""
    first_epoch, skipped = divmod(first_step, budget.epoch_steps)
    for epoch in count(first_epoch):
        order = np.argsort(uniform(draw("epoch", samples.seed, epoch), len(samples)), kind="stable")
        batches = order[: budget.epoch_steps * budget.batch_size].reshape(budget.epoch_steps, -1)
        for batch in batches[skipped:]:
            yield [samples.choose(index, epoch) for index in batch[world.rank :: world.size].tolist()]
        skipped = 0
