"""A network in training: one update of it, and its scores on the validation objects.

What a step does follows from the seed and the step's number alone, so a resumed run repeats an unbroken one.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from mpc_bench.baselines.network import Network
from mpc_bench.datasets import augmentation
from mpc_bench.datasets.batches import Labelled
from mpc_bench.datasets.dataset import Dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.datasets.specimen import specimens
from mpc_bench.errors import UserError
from mpc_bench.evaluation.admission import require_camera
from mpc_bench.evaluation.predicting import Predictor
from mpc_bench.evaluation.tally import Tally
from mpc_bench.models.designs import measure_training
from mpc_bench.models.networks import Code, make_network, sources_of, spare_copy
from mpc_bench.models.running import training, watching
from mpc_bench.models.stored import distinct, noting_loaded_runs, run_behind, runs_within
from mpc_bench.protocol.draws import draw, uniform
from mpc_bench.records.code import Design
from mpc_bench.records.settings import TrainSettings
from mpc_bench.runtime.seeding import seed_all
from mpc_bench.runtime.world import World
from mpc_bench.training.budget import Budget
from mpc_bench.training.optimiser import WeightAverage, learning_rate, make_optimiser
from mpc_bench.training.passes import Passes
from mpc_bench.training.unsaved_state import refuse_unsaved_state


class Trainer:
    def __init__(self, settings: TrainSettings, dataset: Dataset, world: World, code: Code | None = None) -> None:
        self.settings, self.dataset, self.world = settings, dataset, world
        self.samples = Samples(dataset, settings.task, "train", settings.seed, settings.categories)
        self.samples.require(settings.categories)
        self.held_out = Samples(dataset, settings.task, "val", categories=settings.categories)
        self.budget = Budget(settings, len(self.samples))

        self._code = code
        with noting_loaded_runs() as loaded:
            self.network = training(make_network(settings, dataset.points, code, world.device))
            sources = sources_of(settings.model if code is None else code, [self.network.bare()])
            self._refuse_what_cannot_train()
        self.source, self.source_texts = sources.record(), sources.texts
        # A Module that is a run as a whole is resumed or fine-tuned. Any other runs are within the network.
        parts = [] if isinstance(code, nn.Module) and run_behind(code) else [self.network.bare()]
        self.inner_runs = distinct(loaded + runs_within([*parts, *self.network.outside_modules]))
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

    def measure_design(self, refuse_unsaved: bool = False) -> Design | None:
        """On spare networks. Any run that the loss loads or calls, such as a teacher, joins `inner_runs`."""
        spare = self._spare_network()
        if spare is None:
            return None
        with noting_loaded_runs() as loaded, watching(spare):
            design = measure_training(spare, self.source, self.specimens())
        self.inner_runs = distinct(self.inner_runs + loaded + runs_within(spare.outside_modules))
        if refuse_unsaved and spare.is_foreign() and (new := self._spare_network()):
            refuse_unsaved_state(spare, new, self.specimens().batch)
        return design

    def specimens(self) -> Labelled:
        count = max(2, self.network.needs.smallest_batch)
        return specimens(count, self.dataset.points, self.dataset.images, self.world.device)

    def validate(self, workers: int | None = None) -> np.ndarray | None:
        """The mean METRICS of the held-out objects, if there are any."""
        if not self.held_out.ids:
            return None
        if self.world.size > 1:  # each process has its own batch statistics, and the first one's are saved
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)
        choices = self.held_out.interleaved()
        size = math.ceil(self.budget.batch_size / (self.world.size * self.passes.accumulate))
        predictor, tally = Predictor(self.network, self.held_out, self.world, size, workers=workers), Tally(choices)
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

    def _spare_network(self) -> Network | None:
        """Another like it, as scoring would make one."""
        code = spare_copy(self._code)
        if code is None and self._code is not None:
            return None
        return make_network(self.settings, self.dataset.points, code, self.world.device)

    def _augmented(self, labelled: Labelled, number: int) -> Labelled:
        """A sample's draws follow from its place in the whole batch, however many processes share that."""
        if not self.settings.augment:
            return labelled
        draws = uniform(draw("augment", self.settings.seed, number), self.budget.batch_size * augmentation.DRAWS)
        own = draws.reshape(-1, augmentation.DRAWS)[self.world.rank :: self.world.size]
        return augmentation.augment(labelled, self.settings.augment, own, self.dataset.images.background)
