"""What a run reports as it trains: to its own curves, to TensorBoard, and to the user's callback."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from mpc_bench.errors import some_of
from mpc_bench.evaluation.predictor import Predictor
from mpc_bench.progress import Progress
from mpc_bench.records.averaging import Scores
from mpc_bench.reports.drawing import completion_strip
from mpc_bench.runtime.world import World
from mpc_bench.training.budget import Position
from mpc_bench.training.checkpoints import NotFiniteError

if TYPE_CHECKING:
    from mpc_bench.training.trainer import Trainer

Callback = Callable[[int, dict[str, float]], object]  # given the step, and the values logged at it

_MOST_POINTS = 2000  # of a curve in a checkpoint; TensorBoard has them all
_PICTURED_SAMPLES = 4
_PICTURES_IN_A_RUN = 10


class Log:
    """Every process keeps one and calls it alike. Only the first reports."""

    def __init__(self, folder: Path, trainer: "Trainer", position: Position, callback: Callback | None) -> None:
        self._trainer, self._position, self._callback = trainer, position, callback
        self._sums: dict[str, Tensor] = {}
        self._steps_summed = 0
        self._next_picture = 0.0  # as a fraction of the budget
        self._loss = self._validation = ""
        self._board = None
        if trainer.world.leads:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(folder), purge_step=position.step + 1)

    @property
    def summary(self) -> str:
        return self._loss + self._validation

    def progress_bar(self, max_steps: int | None) -> Progress:
        budget, position, quiet = self._trainer.budget, self._position, not self._trainer.world.leads
        if not budget.steps:
            return Progress("Training seconds", round(budget.seconds), int(position.seconds), quiet)
        return Progress("Training steps", min(budget.steps, max_steps or budget.steps), position.step, quiet)

    def add_step(self, terms: dict[str, Tensor]) -> None:
        for name, term in terms.items():
            self._sums[name] = self._sums.get(name, 0) + term
        self._steps_summed += 1

    def parts_without_gradient(self) -> None:
        """After a step. A subclass may have added a part to `forward`, and inherited a loss that does not call that."""
        names = []
        for name, part in self._trainer.network.named_children():
            weights = [weight for weight in part.parameters() if weight.requires_grad]
            if weights and all(weight.grad is None for weight in weights):
                names.append(name)
        if names:
            self._trainer.world.say(
                f"So far, the loss gives no gradient to {some_of(names)}. An inherited loss may not call `forward`: "
                "override `generate` or `loss` too, or set `loss = None`."
            )

    def loss(self) -> None:
        """Report the mean loss since the last call. Raises NotFiniteError."""
        sums = self._trainer.world.total(np.array([float(term) for term in self._sums.values()]))
        means = sums / self._steps_summed
        if not np.isfinite(means).all():
            raise NotFiniteError
        values = {"loss/total": means.sum()}
        values |= {f"loss/{name}": mean for name, mean in zip(self._sums, means, strict=True)}
        group = self._trainer.optimiser.param_groups[0]
        values["learning_rate"] = group["lr"] / group["lr_scale"]
        values["seconds"] = self._position.seconds
        self._sums, self._steps_summed = {}, 0
        self._loss = f"loss {means.sum():.4f}"
        self._report(values)

    def validation(self, scores: Scores) -> None:
        rules, values = self._trainer.dataset.info, scores.model_dump()
        self._validation = f", validation {rules.headings[rules.ranking]} {rules.scale * values[rules.ranking]:.2f}"
        self._report({f"val/{name}": score for name, score in values.items()})

    def completions(self, is_last: bool) -> None:
        """A few validation samples, drawn for TensorBoard. Drawing is slow beside a short epoch, so not each time."""
        trainer, position = self._trainer, self._position
        progress = trainer.budget.progress(position)
        if not self._board or (progress < self._next_picture and not is_last):
            return
        self._next_picture = progress + 1 / _PICTURES_IN_A_RUN
        samples = trainer.held_out if trainer.held_out.ids else trainer.samples
        choices = samples.interleaved(_PICTURED_SAMPLES)
        predictions = Predictor(trainer.model, samples, World(trainer.world.device), 1).clouds(choices)
        strips = []
        for choice, prediction in zip(choices, predictions, strict=True):
            sample = samples.read(choice)
            strips.append(completion_strip(sample.pixels, sample.partial, prediction, sample.complete))
        self._board.add_image(
            "image, input, completion, ground truth", np.concatenate(strips), position.step, dataformats="HWC"
        )

    def close(self) -> None:
        if self._board:
            self._board.close()

    def _report(self, values: dict[str, float]) -> None:
        step, values = self._position.step, {name: float(value) for name, value in values.items()}
        for name, value in values.items():
            points = self._position.curves.setdefault(name, [])
            if len(points) >= _MOST_POINTS:
                points[:] = _thinned(points)
            points.append((step, value))
            if self._board:
                self._board.add_scalar(name, value, step)
        if self._callback and self._trainer.world.leads:
            self._callback(step, values)


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """At most half as many points, evenly spread over the steps."""
    stride = 2 * points[-1][0] // _MOST_POINTS + 1
    return list({step // stride: (step, value) for step, value in points}.values())
