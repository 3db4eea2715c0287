"""A network in training: one update of it, and its scores on the validation objects.

What a step does follows from the seed and the step's number alone, so a resumed run repeats an unbroken one.
"""

import math
import sys

import numpy as np
import torch
from torch import Tensor, nn

from mpc_bench.datasets import augmentation
from mpc_bench.datasets.batches import Labelled
from mpc_bench.datasets.dataset import Dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.datasets.specimen import specimens
from mpc_bench.errors import UserError
from mpc_bench.evaluation.admission import require_camera
from mpc_bench.evaluation.predicting import Predictor
from mpc_bench.evaluation.tally import Tally
from mpc_bench.models.identity import loss_digest
from mpc_bench.models.networks import Code, make_network
from mpc_bench.models.signatures import trial_loss
from mpc_bench.protocol.draws import draw, uniform
from mpc_bench.records.runs import LossMark
from mpc_bench.records.settings import TrainSettings
from mpc_bench.runtime.seeding import seed_all
from mpc_bench.runtime.world import World
from mpc_bench.training.budget import Budget
from mpc_bench.training.optimiser import WeightAverage, learning_rate, make_optimiser
from mpc_bench.training.passes import Passes


class Trainer:
    def __init__(self, settings: TrainSettings, dataset: Dataset, world: World, code: Code | None = None) -> None:
        self.settings, self.dataset, self.world = settings, dataset, world
        self.samples = Samples(dataset, settings.task, "train", settings.seed, settings.categories)
        self.samples.require(settings.categories)
        self.held_out = Samples(dataset, settings.task, "val", categories=settings.categories)
        self.budget = Budget(settings, len(self.samples))

        self.network = make_network(settings, dataset.points, code, world.device).train()
        self._refuse_what_cannot_train()
        self.loss_mark = self._mark_loss(code)
        self.optimiser = make_optimiser(self.network, settings, world.device)
        self.average = WeightAverage(self.network.bare(), settings.ema)
        self.passes = Passes(self.network, settings, self.budget, world)

    def step(self, labelled: Labelled, number: int, progress: float) -> dict[str, Tensor]:
        """One update. Returns this process's share of each loss term, still on the device."""
        settings, world = self.settings, self.world
        labelled = self._augmented(labelled, number)
        self.passes.prepare(labelled, progress)
        seed_all(draw("step", settings.seed, number, world.rank), world.device)
        shares = self.passes(labelled, progress)
        self.optimiser.param_groups[0]["lr"] = learning_rate(settings, progress)
        if settings.clip:
            nn.utils.clip_grad_norm_(self.network.parameters(), settings.clip)
        self.optimiser.step()
        self.average.update(number)
        return shares

    def validate(self) -> np.ndarray | None:
        """The mean METRICS of the held-out objects, if there are any."""
        if not self.held_out.ids:
            return None
        if self.world.size > 1:  # each process has its own batch statistics, and the first one's are saved
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)
        choices = self.held_out.interleaved()
        size = math.ceil(self.budget.batch_size / (self.world.size * self.passes.accumulate))
        predictor, tally = Predictor(self.network, self.held_out, self.world, size), Tally(choices)
        with predictor.running(predictor.plan(choices)) as stream:
            for completed in stream:
                tally.add(completed)
        return tally.joined(self.world).values.mean(axis=0)

    def _refuse_what_cannot_train(self) -> None:
        """Now, and not after the first epoch."""
        needs, size = self.network.needs, self.budget.batch_size
        if needs.camera or needs.camera_in_loss:
            require_camera(self.settings.model, self.dataset)
        parts = self.world.size * self.settings.accumulate
        if size < parts * needs.smallest_batch:
            raise UserError(
                f"A batch of {size} is too small for {parts} parts of {needs.smallest_batch}. Raise batch_size."
            )
        if self.settings.augment and self.dataset.images.frame == "authors":
            raise UserError(
                "augment needs clouds in the frame of their image's camera, and the authors' are turned another way.\n"
                "Train without it, or on a built dataset."
            )
        Predictor(self.network, self.samples, World(self.world.device), 1).clouds([self.samples.choose(0)])

    def _mark_loss(self, code: Code | None) -> LossMark:
        frozen = tuple(name for name, weight in self.network.bare().named_parameters() if not weight.requires_grad)
        if isinstance(code, nn.Module):
            return LossMark(frozen=frozen, platform=sys.implementation.cache_tag, code=loss_digest(code))
        count, device = max(2, self.network.needs.smallest_batch), self.world.device
        labelled = specimens(count, self.dataset.points, self.dataset.images, device)
        shares = (0.5, 0.0, 1.0) if self.network.is_foreign() else (0.5,)
        value, *at_ends = (trial_loss(self.network, labelled, progress) for progress in shares)
        return LossMark(frozen=frozen, platform=device.type, value=value, at_ends=tuple(at_ends))

    def _augmented(self, labelled: Labelled, number: int) -> Labelled:
        """A sample's draws follow from its place in the whole batch, however many processes share that."""
        if not self.settings.augment:
            return labelled
        draws = uniform(draw("augment", self.settings.seed, number), self.budget.batch_size * augmentation.DRAWS)
        own = draws.reshape(-1, augmentation.DRAWS)[self.world.rank :: self.world.size]
        return augmentation.augment(labelled, self.settings.augment, own, self.dataset.images.background)
