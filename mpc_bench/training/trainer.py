"""The trainer, from the top down: the loop, one step, and its forward and backward passes.

What a step does follows from the seed and the step's number alone, so a resumed run repeats an unbroken one.
"""

import math
import threading
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed, nn

from mpc_bench import defaults
from mpc_bench.datasets import augmentation
from mpc_bench.datasets.batches import Labelled, reading_batches
from mpc_bench.datasets.dataset import Dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import Stopped, UserError
from mpc_bench.evaluation.metrics import Scorer
from mpc_bench.evaluation.predictor import Predictor
from mpc_bench.evaluation.tally import Tally
from mpc_bench.loading.model import NonFinitePredictionError
from mpc_bench.loading.modes import leaving_no_trace
from mpc_bench.protocol import IN_THE_PICTURE
from mpc_bench.protocol.draws import draw, uniform
from mpc_bench.records.averaging import Scores, known_mean
from mpc_bench.records.runs import TENSORBOARD
from mpc_bench.records.settings import TrainSettings
from mpc_bench.runtime.precision import fastest_convolutions, fastest_precision
from mpc_bench.runtime.seeding import seed_all
from mpc_bench.runtime.signals import deferred_signals
from mpc_bench.runtime.world import World
from mpc_bench.training import compiling, cuda_graph
from mpc_bench.training.budget import Budget, Position, plan_steps
from mpc_bench.training.checkpoints import NotFiniteError
from mpc_bench.training.log import Callback, Log
from mpc_bench.training.optimisers import WeightAverage, learning_rate, make_optimiser
from mpc_bench.training.run_folder import RunFolder
from mpc_bench.training.trials import Trials

_LOG_EVERY = 20  # steps; reading the loss waits for the GPU
_FREE_STEPS = 2  # that do not count towards a budget in minutes: one compiles, and one records the CUDA graph


@dataclass(frozen=True)
class Options:
    """How a training is carried out. Unlike its settings, these may change whenever it resumes."""

    max_steps: int | None = None  # stop there, on the unchanged schedule
    workers: int | None = None
    checkpoint_minutes: float = defaults.CHECKPOINT_MINUTES
    overwrite: bool = False
    callback: Callback | None = None
    accept_code_change: bool = False


class Trainer:
    """Under `torchrun`, every process has one and calls it alike."""

    def __init__(
        self, settings: TrainSettings, dataset: Dataset, world: World, code: str | nn.Module | None = None
    ) -> None:
        self.settings, self.dataset, self.world = settings, dataset, world
        own = settings.output_points, settings.padding
        samples = augmentation.training_samples(
            dataset, settings.task, settings.seed, settings.categories, settings.augment
        )
        self.samples = samples.for_model(*own)
        self.samples.require(settings.categories)
        self.held_out = Samples(dataset, settings.task, "val", categories=settings.categories).for_model(*own)
        dataset.require_files(self.held_out.ids)
        self.budget = Budget(settings, len(self.samples))

        self.trials = Trials(settings, self.samples, world, code)
        self.model = self.trials.first_model(self.budget.batch_size)
        self.network = self.model.bare()
        self.optimiser = make_optimiser(self.network, settings, world.device)
        self.average = WeightAverage(self.network, settings.ema)

        self.precision = fastest_precision(world.device) if settings.precision == "auto" else settings.precision
        self.accumulate = settings.accumulate
        self.is_compiled = compiling.is_wanted(settings, self.model, self.budget, world.device)
        self.graph: cuda_graph.CudaGraph | None = None
        self._is_static = cuda_graph.is_static(settings, self.model)
        self._loss: compiling.Loss = self._mixed_precision_loss
        self._is_prepared = False

    def train(self, folder: RunFolder, options: Options) -> None:
        """Train or resume the folder's run, until its budget is spent or it has taken `max_steps` steps in all."""
        position = folder.open(options.overwrite, options.accept_code_change)
        if self._is_done(position, options) and not position.owes_validation:
            self.world.say(f"{folder.path} has already finished. To train it from scratch, choose another --out.")
            folder.finish(position)
            return
        folder.begin(position)
        # A network's first values may differ by process.
        self._broadcast([*self.network.parameters(), *self.network.buffers(), *self.average.tensors.values()])
        log = Log(folder.path / TENSORBOARD, self, position, options.callback)
        with closing(log), deferred_signals() as signalled:
            try:
                if position.owes_validation:
                    self._validate_and_save(folder, position, options, log)
                if not self._is_done(position, options):
                    self._loop(folder, position, options, log, signalled)
            except (NotFiniteError, NonFinitePredictionError):
                raise _diverged(position.step, folder.saved_step) from None
            if not self._is_done(position, options):
                raise Stopped(f"Stopped at step {position.step:,}, and saved. Run the same command again to resume.")
            folder.finish(position)
            if self.world.any(signalled.is_set()):
                raise Stopped(f"Stopped after the last step. {folder.path} is finished and saved.")

    def _loop(
        self, folder: RunFolder, position: Position, options: Options, log: Log, signalled: threading.Event
    ) -> None:
        """Until the run is done or a signal comes. Either way it has just been saved."""
        plan = plan_steps(self.samples, self.budget, position.step, self.world)
        began, saved_at = 0.0, position.seconds
        with (
            log.progress_bar(options.max_steps) as bar,
            reading_batches(
                self.samples, plan, self.world.device, options.workers, self.model.needs.transform
            ) as batches,
            fastest_convolutions(),
        ):
            for taken, labelled in enumerate(batches):
                log.add_step(self.step(labelled, position.step, self.budget.progress(position)))
                if not taken:
                    folder.note_split(position.step)
                    log.parts_without_gradient()
                if taken < _FREE_STEPS:
                    began = time.monotonic() - position.seconds
                position.step += 1
                position.seconds = self.world.from_rank_zero(time.monotonic() - began)

                is_done, stops = self._is_done(position, options), self.world.any(signalled.is_set())
                validates = is_done or position.step % self.budget.validate_every == 0
                saves = validates or stops or position.seconds - saved_at >= 60 * options.checkpoint_minutes
                if saves or position.step % _LOG_EVERY == 0:
                    log.loss()
                if saves:  # before validating, which may take longer than a cluster waits after its SIGTERM
                    position.owes_validation = validates
                    folder.save(position)
                    saved_at = position.seconds
                if validates:
                    self._validate_and_save(folder, position, options, log)

                bar.reach(position.step if self.budget.steps else int(position.seconds), log.summary)
                if stops or is_done:
                    return

    def step(self, labelled: Labelled, number: int, progress: float) -> dict[str, Tensor]:
        """One update. Returns this process's share of each loss term, still on the device."""
        settings, world = self.settings, self.world
        labelled = self._augmented(labelled, number)
        given: Tensor | float = progress
        if self._is_static or self.model.needs.progress_as_tensor:  # a graph would keep a float's first value
            given = torch.full((), progress, device=world.device)
        if not self._is_prepared:
            self._prepare(labelled, given)
        seed_all(draw("step", settings.seed, number, world.rank), world.device)

        terms = self.graph(self._passes, labelled, given) if self.graph else self._passes(labelled, given)
        if world.size > 1:
            self._average_gradients()
        if settings.clip:
            nn.utils.clip_grad_norm_(self.network.parameters(), settings.clip)
        rate = learning_rate(settings, progress)
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["lr_scale"]
        self.optimiser.step()
        self.average.update(number)
        return terms

    def _passes(self, labelled: Labelled, progress: Tensor | float) -> dict[str, Tensor]:
        """Forward and backward, with gradient accumulation over the parts of the batch."""
        self.network.zero_grad()
        totals: dict[str, Tensor] = {}
        for part in labelled.split(self.accumulate):
            share = len(part.complete) / self.budget.batch_size
            terms = self._loss(part, progress)
            loss = torch.stack(list(terms.values())).sum()
            (loss * (share * self.world.size)).backward()  # the processes' gradients are averaged
            for name, term in terms.items():
                totals[name] = totals.get(name, 0) + share * term.detach()
        return totals

    def _mixed_precision_loss(self, labelled: Labelled, progress: Tensor | float) -> dict[str, Tensor]:
        """This is what is compiled. With autocast around it, torch would compile the backward pass in bfloat16 too."""
        if self.precision == "float32":
            return self.model.loss(labelled, progress)
        with torch.autocast(self.world.device.type, torch.bfloat16):
            return self.model.loss(labelled, progress)

    def _average_gradients(self) -> None:
        """In one all-reduce. DDP would do it from hooks, which a CUDA graph does not run."""
        weights = list(self.network.parameters())
        users = self.world.total(np.array([float(weight.grad is not None) for weight in weights]))
        gradients = []
        for weight, count in zip(weights, users, strict=True):
            if count:  # a weight may be used in only some processes
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.to_dense()
                gradients.append(weight.grad)
        joined = torch.cat([gradient.flatten() for gradient in gradients]) / self.world.size
        distributed.all_reduce(joined)
        parts = joined.split([gradient.numel() for gradient in gradients])
        torch._foreach_copy_(gradients, [part.view_as(like) for part, like in zip(parts, gradients, strict=True)])

    def _augmented(self, labelled: Labelled, number: int) -> Labelled:
        """A sample's draws follow from its place in the whole batch, however many processes share that."""
        kinds = self.settings.augment

        def own_draws(purpose: str, each: int) -> np.ndarray:
            draws = uniform(draw(purpose, self.settings.seed, number), self.budget.batch_size * each)
            return draws.reshape(-1, each)[self.world.rank :: self.world.size]

        if set(kinds).intersection(IN_THE_PICTURE):
            draws = own_draws("augment", augmentation.DRAWS)
            labelled = augmentation.augment(labelled, kinds, draws, self.samples.format.images.background)
        return augmentation.mirrored(labelled, own_draws("mirror", 2)) if "mirror" in kinds else labelled

    def _prepare(self, labelled: Labelled, progress: Tensor | float) -> None:
        """Before the first step: compile it, and cut the batch into more parts until one fits the GPU's memory."""
        world, on_gpu = self.world, self.world.device.type == "cuda"
        self._is_prepared = True
        if not self.is_compiled and not on_gpu:
            return
        most = self.budget.batch_size // (world.size * max(2, self.model.needs.smallest_batch))
        while not self._fits(labelled.split(self.accumulate)[0], progress):
            if self.accumulate >= most:
                size = math.ceil(self.budget.batch_size / (world.size * self.accumulate))
                raise UserError(f"Out of GPU memory, even for {size} samples. Use a smaller network or a larger GPU.")
            self.accumulate = min(2 * self.accumulate, most)
        self.accumulate = max(world.gather(self.accumulate))
        if self.accumulate > self.settings.accumulate:
            world.say(
                f"To fit the GPU's memory, training uses gradient accumulation, as with accumulate={self.accumulate}."
            )
        if on_gpu and cuda_graph.is_wanted(self.settings, self.model):
            if cuda_graph.has_room(world.device):
                self.graph = cuda_graph.CudaGraph(self.network.parameters())
            else:
                world.say("Training goes on without a CUDA graph, because the GPU has too little free memory for one.")

    def _fits(self, part: Labelled, progress: Tensor | float) -> bool:
        """Both passes with no update, so that a failure to compile or to fit does not come in the middle of a step."""

        def dry_run(loss: compiling.Loss) -> None:
            with leaving_no_trace(self.model):
                torch.stack(list(loss(part.copy(), progress).values())).sum().backward()

        try:
            if self.is_compiled:
                compiled = compiling.compiled(self._mixed_precision_loss, dry_run, self._is_static, self.world.device)
                self._loss, self.is_compiled = compiled or self._mixed_precision_loss, compiled is not None
            if not self.is_compiled:
                dry_run(self._loss)
        except torch.cuda.OutOfMemoryError:
            return False
        return True

    def _validate_and_save(self, folder: RunFolder, position: Position, options: Options, log: Log) -> None:
        provisional = position.step % self.budget.validate_every != 0 and self.budget.progress(position) < 1
        with self.average.in_place():
            scores = self.validate(options.workers)
            score = getattr(scores, self.dataset.info.ranking) if scores else None
            folder.keep_if_best(position.step, score, provisional)
            log.completions(is_last=self._is_done(position, options))
        if scores is not None:
            log.validation(scores)
        position.owes_validation = False
        folder.save(position)

    def validate(self, workers: int | None = None) -> Scores | None:
        """The mean scores of the held-out samples, if there are any."""
        if not self.held_out.ids:
            return None
        self._broadcast(self.network.buffers())  # each process has its own batch statistics, and the first's are saved
        choices = self.held_out.interleaved()
        size = math.ceil(self.budget.batch_size / (self.world.size * self.accumulate))
        predictor = Predictor(self.model, self.held_out, self.world, size, workers=workers)
        tally = Tally(choices, Scorer(self.held_out))
        with predictor.running(predictor.plan(choices)) as stream:
            for completed in stream:
                tally.add(completed)
        return Scores.of(known_mean(tally.joined(self.world).values))

    def _broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Every process gets the first one's values."""
        for tensor in tensors if self.world.size > 1 else ():
            values = tensor.detach().contiguous()
            distributed.broadcast(values, 0)
            if values.data_ptr() != tensor.data_ptr():
                tensor.detach().copy_(values)

    def _is_done(self, position: Position, options: Options) -> bool:
        return position.step >= (options.max_steps or math.inf) or self.budget.progress(position) >= 1


def _diverged(step: int, saved_step: int) -> UserError:
    kept = f"The checkpoint of step {saved_step:,} is intact" if saved_step else "Nothing was saved"
    return UserError(
        f"The loss or the weights stopped being finite by step {step:,}. {kept}.\n"
        "Start a run with a lower learning_rate, with clip=1 (gradient clipping), or with precision=float32."
    )
