"""Making a run's network, and finding out before the first step what it is and whether it can be trained and saved."""

import numpy as np
from torch import Tensor, nn

from mpc_bench.datasets.augmentation import MOST_DAMAGE
from mpc_bench.datasets.batches import Batch, Labelled
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError, some_of
from mpc_bench.evaluation.admission import require_inputs
from mpc_bench.evaluation.predictor import Predictor
from mpc_bench.loading.designs import fixed_weights, measure_design, trial_samples
from mpc_bench.loading.model import Model
from mpc_bench.loading.modes import LONE_NORM, freeze, training, watching
from mpc_bench.loading.networks import code_for, make_model, sources_of, spare_copy
from mpc_bench.loading.signatures import Verdict, compare, sign
from mpc_bench.loading.stored_runs import StoredRun, distinct, noting_loaded_runs, run_behind, runs_within
from mpc_bench.protocol import IN_THE_PICTURE
from mpc_bench.records.code import Design
from mpc_bench.records.settings import TrainSettings
from mpc_bench.runtime.world import World

_PLAIN = Tensor | np.ndarray | np.generic | int | float | str
_NOT_THE_USERS = {*vars(nn.Module()), LONE_NORM}


class Trials:
    def __init__(self, settings: TrainSettings, samples: Samples, world: World, code: str | nn.Module | None) -> None:
        self._settings, self._samples, self._world = settings, samples, world
        self._code = code_for(settings, code)
        self._as_given = spare_copy(self._code)  # before a first call, in which a Module may draw values to keep
        if isinstance(self._as_given, nn.Module):
            self._as_given.cpu()
        self.inner_runs: list[StoredRun] = []  # those that the network has been seen to load or call

    def first_model(self, batch_size: int) -> Model:
        """The one to train. Whatever would keep it from that is refused now, and not after the first epoch."""
        with noting_loaded_runs() as loaded:
            model = training(self._make(self._code))
            sources = sources_of(self._code, [model.bare()])
            self._refuse_what_cannot_train(model, batch_size)
        self.source, self.source_texts = sources.record(), sources.texts
        self.inner_runs = distinct(loaded + self._runs_within(model.bare()) + runs_within(model.outside_modules))
        return model

    def measure_design(self, refuse_unsaved_state: bool = False) -> Design | None:
        """On spare networks. Any run that the loss loads or calls, such as a teacher, joins `inner_runs`."""
        spare = self._spare_model()
        if spare is None:
            return None
        labelled = self.samples_for(spare)
        with noting_loaded_runs() as loaded, watching(spare):
            design = measure_design(spare, self.source, labelled, of_training=True)
        self.inner_runs = distinct(self.inner_runs + loaded + runs_within(spare.outside_modules))
        if refuse_unsaved_state and (new := self._spare_model()):
            _refuse_unsaved_state(spare, new, labelled.batch)
        return design

    def load_initial_weights(self, network: nn.Module) -> None:
        """If it has that method. They may be a run's."""
        load = getattr(network, "load_initial_weights", None)
        if callable(load):
            with noting_loaded_runs() as loaded:
                load()
            self.inner_runs = distinct(self.inner_runs + loaded + self._runs_within(network))

    def _runs_within(self, network: nn.Module) -> list[StoredRun]:
        """A Module that is a run as a whole is resumed or fine-tuned, and so is not within itself."""
        return [] if network is self._code and run_behind(network) else runs_within([network])

    def samples_for(self, model: Model) -> Labelled:
        return trial_samples(model, self._samples.ids, self._samples.format, self._world.device)

    def _make(self, code: str | nn.Module) -> Model:
        model = make_model(self._settings, self._samples.format, code, self._world.device)
        freeze(model.bare(), self._settings.freeze)
        return model

    def _spare_model(self) -> Model | None:
        code = spare_copy(self._as_given)
        return None if code is None else self._make(code)

    def _refuse_what_cannot_train(self, model: Model, batch_size: int) -> None:
        settings, dataset, needs = self._settings, self._samples.dataset, model.needs
        if settings.authors_dataset:
            raise UserError("Only `import-checkpoint` sets authors_dataset. To fine-tune an imported run, use --init.")
        require_inputs(settings.model, needs, dataset, to_train=True)
        parts = self._world.size * settings.accumulate
        if batch_size < parts * needs.smallest_batch:
            raise UserError(
                f"A batch of {batch_size} is too small for {parts} parts of {needs.smallest_batch} samples (processes "
                "times gradient accumulation steps). Raise batch_size."
            )
        images = dataset.format.images
        changes_pictures = set(settings.augment).intersection(IN_THE_PICTURE)
        if (changes_pictures or set(settings.augment) & MOST_DAMAGE.keys()) and images.has_depth:
            raise UserError(
                "augment is not for simulated scans, because each scan is already generated afresh. "
                "Train without data augmentation."
            )
        if changes_pictures and images.channels and images.frame in ("authors", "own"):
            raise UserError(
                "augment needs clouds in the frame of their image's camera, and this dataset's clouds are in another "
                "frame.\n"
                "Train without it, or on a built dataset."
            )
        if not any(weight.requires_grad for weight in model.parameters()):
            raise UserError(f"All of {settings.model} is frozen, so there is nothing to train.")
        Predictor(model, self._samples, World(self._world.device), 1).clouds([self._samples.choose(0)])


def _refuse_unsaved_state(used: Model, new: Model, batch: Batch) -> None:
    """Both are spare. `used` has been through its forward pass and its loss, and `new` loads its weights."""
    with fixed_weights([used.bare()]):  # its first ones may be zeros, which hide what comes before them
        unexpected = new.bare().load_state_dict(used.bare().state_dict(), strict=False).unexpected_keys
        before = _plain_attributes(new.bare())
        if not unexpected and compare(sign(used, batch), new, batch) is not Verdict.OTHER:
            return
    names = [name for name, text in _plain_attributes(used.bare()).items() if text != before.get(name)]
    which = (
        f" These values differ in a newly constructed network: {some_of(unexpected or names)}."
        if unexpected or names
        else ""
    )
    raise UserError(
        "The network's output depends on state that is not in its state_dict when it is made, so its saved weights "
        f"would not restore the trained network.{which}\n"
        "Make each such value a buffer, with self.register_buffer(name, tensor) in __init__, and change it in place."
    )


def _plain_attributes(root: nn.Module) -> dict[str, str]:
    known = root.state_dict().keys()
    found = {
        f"{path}.{name}".lstrip("."): repr(value)
        for path, module in root.named_modules()
        for name, value in (vars(module) | dict(module.named_buffers(recurse=False))).items()
        if isinstance(value, _PLAIN) and name not in _NOT_THE_USERS
    }
    return {name: text for name, text in found.items() if name not in known}
