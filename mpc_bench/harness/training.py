"""The training loop. It knows no network by name: a network brings its own loss and schedule.

What a step does follows from the seed and the step's number alone, so a resumed run repeats an unbroken one.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mpc_bench.baselines.network import loss_terms
from mpc_bench.datasets.batches import Batch, read_batches
from mpc_bench.datasets.dataset import Choice, Dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError
from mpc_bench.files import exclusive
from mpc_bench.harness.journal import Journal
from mpc_bench.harness.models import make_network
from mpc_bench.harness.predicting import NonFinitePredictionError, evaluating, predict
from mpc_bench.harness.runs import RESUME, Run
from mpc_bench.harness.scoring import score_all
from mpc_bench.harness.seeding import seed_all
from mpc_bench.harness.settings import TrainSettings
from mpc_bench.harness.user_code import is_spec
from mpc_bench.harness.world import World
from mpc_bench.progress import Progress, say
from mpc_bench.protocol.draws import draw, uniform

_LOG_EVERY = 20  # steps; reading the loss waits for the GPU


class _Objective(nn.Module):
    """Makes the loss the forward pass, which is the only call that DistributedDataParallel follows."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, partial: Tensor, image: Tensor, complete: Tensor, progress: float) -> dict[str, Tensor]:
        return loss_terms(self.network, partial, image, complete, progress)


class Trainer:
    def __init__(self, settings: TrainSettings, dataset: Dataset, world: World, fresh: bool = True) -> None:
        self.settings, self.world = settings, world
        self.samples = Samples(dataset, settings.task, "train", settings.seed, settings.categories)
        self.samples.require(settings.categories)
        self.held_out = Samples(dataset, settings.task, "val", categories=settings.categories)
        self.batch_size = min(settings.batch_size, len(self.samples))
        self.epoch_steps = len(self.samples) // self.batch_size
        self.total_steps = settings.epochs * self.epoch_steps if settings.epochs else settings.steps

        seed_all(settings.seed, world.device)
        self.network = make_network(settings, dataset.points, fresh).to(world.device)
        parts, smallest = world.size * settings.accumulate, getattr(self.network, "smallest_batch", 1)
        if self.batch_size < parts * smallest:
            raise UserError(
                f"A batch of {self.batch_size} is too small for {parts} parts of {smallest}. Raise batch_size."
            )
        cuda = world.device.type == "cuda"
        self.optimizer = torch.optim.Adam(self.network.parameters(), fused=cuda or None, foreach=not cuda or None)
        self.objective: nn.Module = _Objective(self.network)
        if world.size > 1:
            self.objective = DistributedDataParallel(
                self.objective, [world.device] if cuda else None, find_unused_parameters=is_spec(settings.model)
            )
        native_half = cuda and torch.cuda.get_device_capability(world.device)[0] >= 8
        self.half = settings.precision == "bfloat16" or (settings.precision == "auto" and native_half)

    def progress(self, step: int, seconds: float) -> float:
        """The share of the budget that is spent."""
        return step / self.total_steps if self.total_steps else seconds / (60 * (self.settings.minutes or 1))

    def plan(self, first_step: int) -> Iterator[list[Choice]]:
        """This process's part of each batch. An epoch is a shuffle of all samples, cut to whole batches."""
        for epoch in count(first_step // self.epoch_steps):
            order = np.argsort(uniform(draw("epoch", self.settings.seed, epoch), len(self.samples)), kind="stable")
            batches = order[: self.epoch_steps * self.batch_size].reshape(self.epoch_steps, -1)
            for batch in batches[max(0, first_step - epoch * self.epoch_steps) :]:
                yield [
                    self.samples.choose(index, epoch) for index in batch[self.world.rank :: self.world.size].tolist()
                ]

    def step(self, batch: Batch, number: int, progress: float) -> dict[str, Tensor]:
        """One update. Returns this process's share of each loss term, still on the device."""
        seed_all(draw("step", self.settings.seed, number, self.world.rank), self.world.device)
        self.optimizer.param_groups[0]["lr"] = self.settings.rate_at(progress)
        self.optimizer.zero_grad()
        shares: dict[str, Tensor] = {}
        pieces = list(zip(*(tensor.tensor_split(self.settings.accumulate) for tensor in batch), strict=True))
        for piece in pieces:
            waits = isinstance(self.objective, DistributedDataParallel) and piece is not pieces[-1]
            with self.objective.no_sync() if waits else nullcontext():  # type: ignore[operator]
                with torch.autocast(self.world.device.type, torch.bfloat16) if self.half else nullcontext():
                    terms = self.objective(*piece, progress)
                weight = len(piece[0]) / self.batch_size
                (
                    torch.stack([*terms.values()]).sum() * (weight * self.world.size)
                ).backward()  # the processes' gradients are averaged
            shares = {name: shares.get(name, 0) + weight * term.detach() for name, term in terms.items()}
        self.optimizer.step()
        return shares

    def check_output(self) -> None:
        """A network that returns the wrong shape is refused now, not after its first epoch."""
        with evaluating(self.network, self.world.device):
            list(predict(self.network, self.samples, [self.samples.choose(0)], World(self.world.device), 1))

    def validate(self) -> np.ndarray | None:
        """The mean scores of the held-out objects, if there are any."""
        if not self.held_out.ids:
            return None
        if self.world.size > 1:  # each process has its own batch statistics, and the first one's are saved
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)
        choices = self.held_out.interleaved()
        size = -(-self.batch_size // (self.world.size * self.settings.accumulate))
        with evaluating(self.network, self.world.device):
            stream = predict(self.network, self.held_out, choices, self.world, size)
            return score_all(stream, len(choices), self.world).values.mean(axis=0)


def train(
    settings: TrainSettings,
    dataset: Dataset,
    out: Path,
    world: World,
    *,
    max_steps: int | None = None,
    workers: int | None = None,
    checkpoint_minutes: float = 5,
    overwrite: bool = False,
) -> Run:
    """Train or resume the run at `out`, until its budget is spent or it has taken `max_steps` steps in all."""
    trainer = Trainer(settings, dataset, world, fresh=overwrite or not (out / RESUME).exists())
    with ExitStack() as stack:
        if world.leads:
            stack.enter_context(exclusive(out, "training run"))
        journal = stack.enter_context(closing(Journal(out, trainer.network, trainer.optimizer, world)))
        journal.open(settings, trainer.samples, trainer.held_out, overwrite)
        goes_on = trainer.progress(journal.step, journal.seconds) < 1 and journal.step < (max_steps or np.inf)
        if goes_on or journal.owes_validation:
            trainer.check_output()
            journal.begin()
        elif world.leads:
            say(f"{out} has already finished.")
        try:
            if journal.owes_validation:
                journal.log_validation(trainer.validate())
            if goes_on:
                _run(trainer, journal, max_steps, workers, 60 * checkpoint_minutes)
        except NonFinitePredictionError:
            raise journal.diverged() from None
        return journal.finish(cut_short=trainer.progress(journal.step, journal.seconds) < 1)


def _run(trainer: Trainer, journal: Journal, max_steps: int | None, workers: int | None, save_every: float) -> None:
    world, last = trainer.world, min(filter(None, [max_steps, trainer.total_steps]), default=None)
    plan = islice(trainer.plan(journal.step), last and last - journal.step)
    timed = last is None
    total = round(60 * (trainer.settings.minutes or 0)) if last is None else last
    shown = int(journal.seconds) if timed else journal.step
    began, saved = time.monotonic() - journal.seconds, journal.seconds
    trainer.network.train()
    with (
        _deferred_signals() as signalled,
        Progress("Training seconds" if timed else "Training steps", total, shown, not world.leads) as bar,
        closing(read_batches(trainer.samples, plan, world.device, workers)) as batches,
        torch.backends.cudnn.flags(enabled=True, benchmark=True),
    ):
        for batch in batches:
            terms = trainer.step(batch, journal.step, trainer.progress(journal.step, journal.seconds))
            # All processes go by the first one's clock, and stop if any was signalled.
            seconds, stops = world.total(np.array([(time.monotonic() - began) * world.leads, signalled.is_set()]))
            journal.count_step(terms, float(seconds))
            done = journal.step == last or trainer.progress(journal.step, journal.seconds) >= 1
            validates = done or journal.step % trainer.epoch_steps == 0
            saves = validates or stops or seconds - saved >= save_every
            if saves or journal.step % _LOG_EVERY == 0:
                journal.log_loss()
            if saves:  # before validating, which may take longer than a cluster waits after its SIGTERM
                journal.save(owes_validation=validates)
                saved = seconds
            if validates:
                journal.log_validation(trainer.validate())
            now = int(seconds) if timed else journal.step
            bar.advance(now - shown, journal.summary)
            shown = now
            if done:
                return
            if stops:
                raise UserError(f"Stopped at step {journal.step:,}, and saved. Run the same command again to resume.")


@contextmanager
def _deferred_signals() -> Iterator[threading.Event]:
    """SIGTERM or Ctrl-C sets the event, so that the step can end and be saved. A second Ctrl-C stops at once."""
    event = threading.Event()

    def note(number: int, frame: object) -> None:
        if event.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        event.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield event
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
