"""The training loop. It knows no network by name: a network brings its own loss and schedule."""

import threading
import time
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

from mpc_bench.datasets.batches import reading_batches
from mpc_bench.errors import Stopped, UserError
from mpc_bench.files import exclusive
from mpc_bench.models.identity import count_parameters
from mpc_bench.models.running import NonFinitePredictionError
from mpc_bench.progress import Progress, say
from mpc_bench.records.runs import TENSORBOARD
from mpc_bench.runtime.precision import fastest_convolutions
from mpc_bench.runtime.signals import deferred_signals
from mpc_bench.training.budget import plan_steps
from mpc_bench.training.checkpoints import NotFiniteError
from mpc_bench.training.folder import RunFolder
from mpc_bench.training.log import Callback, Log
from mpc_bench.training.parents import Parent
from mpc_bench.training.step import Trainer

_LOG_EVERY = 20  # steps; reading the loss waits for the GPU
_FREE_STEPS = 2  # that a budget in minutes does not pay for: one compiles, and one records the CUDA graph


@dataclass(frozen=True)
class Options:
    """How a training is carried out. Unlike its settings, these may change whenever it resumes."""

    max_steps: int | None = None  # stop there, on the unchanged schedule
    workers: int | None = None
    checkpoint_minutes: float = 5
    overwrite: bool = False
    callback: Callback | None = None
    accept_code_change: bool = False


def train(trainer: Trainer, out: Path, parent: Parent | None, options: Options) -> None:
    """Train or resume the run at `out`, until its budget is spent or it has taken `max_steps` steps in all."""
    with exclusive(out, "training run") if trainer.world.leads else nullcontext():
        _Loop(trainer, RunFolder(out, trainer, parent), options).run()


class _Loop:
    def __init__(self, trainer: Trainer, folder: RunFolder, options: Options) -> None:
        self.trainer, self.folder, self.options = trainer, folder, options
        self.world, self.budget = trainer.world, trainer.budget
        self.position = folder.open(options.overwrite, options.accept_code_change)

    def run(self) -> None:
        if self._is_done() and not self.position.owes_validation:
            self._say(f"{self.folder.path} has already finished. To train it anew, choose another --out.")
            self._finish()
            return
        self.folder.begin()
        self._announce()
        log = Log(self.folder.path / TENSORBOARD, self.trainer, self.position, self.options.callback)
        with closing(log), deferred_signals() as signalled:
            try:
                if self.position.owes_validation:
                    self._validate(log)
                if not self._is_done():
                    self._take_steps(log, signalled)
            except (NotFiniteError, NonFinitePredictionError):
                raise self._diverged() from None
            if not self._is_done():
                raise Stopped(
                    f"Stopped at step {self.position.step:,}, and saved. Run the same command again to resume."
                )
            self._finish()
            if self.world.any(signalled.is_set()):
                raise Stopped(f"Stopped after the last step. {self.folder.path} is finished and saved.")

    def _take_steps(self, log: Log, signalled: threading.Event) -> None:
        """Until the run is done or a signal comes. Either way it has just been saved."""
        trainer, position = self.trainer, self.position
        plan = plan_steps(trainer.samples, self.budget, position.step, self.world)
        began, saved_at = 0.0, position.seconds
        with (
            self._progress_bar() as bar,
            reading_batches(trainer.samples, plan, self.world.device, self.options.workers) as batches,
            fastest_convolutions(),
        ):
            for taken, labelled in enumerate(batches):
                log.add_step(trainer.step(labelled, position.step, self._progress()))
                if not taken:
                    self.folder.note_split(position.step)
                if taken < _FREE_STEPS:
                    began = time.monotonic() - position.seconds
                position.step += 1
                position.seconds = self.world.leaders(time.monotonic() - began)

                stops = self.world.any(signalled.is_set())
                validates = self._is_done() or position.step % self.budget.validate_every == 0
                saves = validates or stops or position.seconds - saved_at >= 60 * self.options.checkpoint_minutes
                if saves or position.step % _LOG_EVERY == 0:
                    log.loss()
                if saves:  # before validating, which may take longer than a cluster waits after its SIGTERM
                    position.owes_validation = validates
                    self.folder.save(position)
                    saved_at = position.seconds
                if validates:
                    self._validate(log)

                bar.reach(position.step if self.budget.steps else int(position.seconds), log.summary)
                if stops or self._is_done():
                    return

    def _validate(self, log: Log) -> None:
        provisional = self.position.step % self.budget.validate_every != 0 and self._progress() < 1
        with self.trainer.average.in_place():
            scores = self.trainer.validate(self.options.workers)
            self.folder.keep_if_best(self.position.step, None if scores is None else float(scores[0]), provisional)
            log.completions(is_last=self._is_done())
        if scores is not None:
            log.validation(scores)
        self.position.owes_validation = False
        self.folder.save(self.position)

    def _progress(self) -> float:
        return self.budget.progress(self.position.step, self.position.seconds)

    def _is_done(self) -> bool:
        if self.options.max_steps and self.position.step >= self.options.max_steps:
            return True
        return self._progress() >= 1

    def _finish(self) -> None:
        self.folder.finish(self.position.step, cut_short=self._progress() < 1)

    def _progress_bar(self) -> Progress:
        quiet = not self.world.leads
        if not self.budget.steps:
            return Progress("Training seconds", round(self.budget.seconds), int(self.position.seconds), quiet)
        last = min(self.budget.steps, self.options.max_steps or self.budget.steps)
        return Progress("Training steps", last, self.position.step, quiet)

    def _announce(self) -> None:
        record, step = self.folder.record, self.position.step
        action = "Training"
        if step:
            action = f"Resuming from step {step:,}"
        elif record.ancestors:
            action = f"Fine-tuning from {record.ancestors[0].start.model}"
        self._say(
            f"{action}: {record.settings.model}, {count_parameters([self.trainer.network]):,} parameters, "
            f"on {self.world.size} x {self.world.device_name()}, in {self.trainer.passes.precision}. "
            f"Objects: {len(record.train_ids):,} to train on, {len(record.val_ids):,} to validate on."
        )

    def _say(self, message: str) -> None:
        if self.world.leads:
            say(message)

    def _diverged(self) -> UserError:
        saved = self.folder.saved_step
        kept = f"The checkpoint of step {saved:,} is intact" if saved else "Nothing was saved"
        return UserError(
            f"The loss or the weights stopped being finite by step {self.position.step:,}. {kept}.\n"
            "Start a run with a lower learning_rate, with clip=1, or with precision=float32."
        )
