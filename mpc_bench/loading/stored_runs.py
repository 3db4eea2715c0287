"""The network of a stored run with its weights, and the runs whose weights lie within another model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import plain_settings
from mpc_bench.errors import UserError
from mpc_bench.files import file_digest
from mpc_bench.loading import weight_hashes
from mpc_bench.loading.code_check import (
    CodeChangedError,
    changed_files,
    refuse_other_code,
    signature_in,
    specimen_of,
    verdict_on,
)
from mpc_bench.loading.model import Model
from mpc_bench.loading.networks import code_for, copy_of, make_model, sources_of
from mpc_bench.loading.presets import with_defaults
from mpc_bench.loading.signatures import Noted, Verdict, sign
from mpc_bench.loading.weights import load_into, load_tensors
from mpc_bench.progress import say
from mpc_bench.records.code import CodeChange, Source
from mpc_bench.records.migrations import held_run_prefix_in_version_2
from mpc_bench.records.models import ModelInfo, Start, arguments_text
from mpc_bench.records.names import short_name
from mpc_bench.records.runs import SHAPES, SOURCE, WEIGHTS, Run, read_run
from mpc_bench.records.settings import TrainSettings
from mpc_bench.records.shapes import Sketch, read_sketches
from mpc_bench.records.tensor_files import read_notes


@dataclass(frozen=True, eq=False)
class StoredRun:
    """All that is known of a run. It needs its folder no more."""

    folder: Path
    record: Run
    info: ModelInfo
    sketches: dict[str, Sketch]
    shapes: dict[str, list[int]]
    signature: Noted
    untrained: Sequence[str]  # the parameters that are still as they began, and so say nothing of this run

    def is_computed_by(self, model: Model) -> bool:
        """Rather than by another Module around its weights, by other code, or with weights that have moved on."""
        if weight_hashes.digest_of_modules([model.bare()]) != self.info.tensors_sha256:
            return False
        if weight_hashes.shapes_of(model.bare()) != self.shapes:
            return False
        return verdict_on(model, self.signature, self.record) is not Verdict.OTHER

    def is_still_at(self, folder: Path) -> bool:
        return (folder / WEIGHTS).is_file() and file_digest(folder / WEIGHTS) == self.info.weights_sha256

    def as_start(self) -> Start:
        return self.record.as_start(self.info.model, self.info.weights_sha256 or "")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


# The runs that this process has trained or loaded, by their parameters' values. So a Module that holds those is still
# checked for leaks when it is passed on its own, or inside a function or another Module.
_known: dict[str, StoredRun] = {}
_matrices: dict[str, StoredRun] = {}  # the same by each trained matrix, for the runs whose network the user has had
_listeners: list[list[StoredRun]] = []
_MARK = "_mpc_bench_run"


def run_behind(module: nn.Module) -> StoredRun | None:
    """The run whose weights these are. A loaded model always comes from its run, even after more training."""
    if isinstance(module, TrainedModel):
        return module.run
    size = weight_hashes.count_parameters([module])
    if not any(run.info.parameters == size for run in _known.values()):
        return None
    return _known.get(weight_hashes.digest_of_parameters(module))


def runs_within(modules: Iterable[nn.Module]) -> list[StoredRun]:
    """Each one's own run, or else those of its parts, such as a backbone under a new head."""
    runs: list[StoredRun] = []
    for module in modules:
        run = run_behind(module) or vars(module).get(_MARK)
        runs += [run] if run else runs_within(module.children()) + _runs_copied_into(module)
    return distinct(runs)


def _runs_copied_into(module: nn.Module) -> list[StoredRun]:
    """By the values of its own matrices, and not its parts'."""
    matrices = [weight for weight in module.parameters(recurse=False) if _matrices and weight_hashes.is_matrix(weight)]
    return [_matrices[digest] for digest in map(weight_hashes.digest_of_tensor, matrices) if digest in _matrices]


def hand_over(run: StoredRun, network: nn.Module) -> None:
    """The user gets the network with the run's weights, and may copy any of them into another."""
    for name, weight in network.named_parameters():
        if weight_hashes.is_matrix(weight) and weight.requires_grad and name not in run.untrained:
            _matrices[weight_hashes.digest_of_tensor(weight)] = run


def distinct(runs: Iterable[StoredRun]) -> list[StoredRun]:
    return list({run.info.weights_sha256: run for run in runs}.values())


@contextmanager
def noting_loaded_runs() -> Iterator[list[StoredRun]]:
    """Fills with the runs that the block loads, whose weights may be copied anywhere."""
    _listeners.append([])
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()


class TrainedModel(nn.Module):
    """A run's network, called as `model(partial, image, camera)`. What it does not need may be left out."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        assert model.run is not None
        self.model, self.run = model, model.run
        self.uses_image = model.needs.image and model.run.record.images.channels > 0
        for part in model.modules():  # so that it is known when it is taken out and built into another network
            if next(part.parameters(), None) is not None:
                vars(part)[_MARK] = model.run
        hand_over(model.run, model.bare())
        for runs in _listeners:
            runs.append(model.run)

    @property
    def network(self) -> nn.Module:
        """The bare network, into which the run's weights load."""
        return self.model.bare()

    def forward(
        self,
        partial: Tensor,
        image: Tensor | None = None,
        camera: Tensor | None = None,
        *,
        is_scan: bool = False,
        depth_image: Tensor | None = None,
    ) -> Tensor:
        """`is_scan` says that the camera also saw the partial, which `frustum` otherwise has to guess at."""
        if self.model.needs.camera and camera is None:
            raise UserError(f"{self.run.record.label} needs the camera: call it as model(partial, image, camera).")
        if not self.run.record.images.channels:
            image = None
        elif image is None:
            if self.uses_image:
                raise UserError(f"{self.run.record.label} needs the image: call it as model(partial, image).")
            size, background = self.run.record.images.size, self.run.record.images.background
            image = partial.new_full((len(partial), 3, size, size), background / 255)
        return self.model(Batch(partial, image, camera, is_scan, depth_image))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any, **more: Any) -> None:
        """A run whose network holds this one has its weights too."""
        old = prefix + held_run_prefix_in_version_2(self.run.record.settings)
        for name in [name for name in state_dict if name.startswith(old)]:
            state_dict[f"{prefix}model.network.{name.removeprefix(old)}"] = state_dict.pop(name)
        super()._load_from_state_dict(state_dict, prefix, *others, **more)


def open_run(
    folder: Path,
    code: str | nn.Module | None,
    device: torch.device,
    arguments: Mapping[str, Any],
    accept_code_change: bool,
) -> Model:
    """With its best weights, and `arguments` over its network's settings. A Module given as `code` is copied."""
    record = read_run(folder)
    if not (folder / WEIGHTS).is_file():
        raise UserError(f"{folder} has no weights yet. Run its `mpc-bench train` command again to finish it.")
    if not record.finished:
        say(f"{folder} has not finished training. Using its best weights so far.")
    try:
        code = code_for(record.settings, code)
    except UserError as error:
        kept = f"\nThe run has a copy of its code in {folder / SOURCE}." if (folder / SOURCE).is_dir() else ""
        raise UserError(f"{error}{kept}") from None
    if arguments and isinstance(code, nn.Module):
        raise UserError("Arguments cannot change a Module that is already constructed. Name its class, as file.py:Net.")

    def load(settings: TrainSettings) -> Model:
        model = make_model(settings, record.format, copy_of(code), device)
        load_into(model.bare(), load_tensors(folder / WEIGHTS), folder / WEIGHTS, settings.normalise)
        return model

    model, accepted, design = load(record.settings), None, record.design
    source = sources_of(code, [model.bare()]).record()
    try:
        refuse_other_code(folder / WEIGHTS, record, model, source)
    except CodeChangedError as error:
        if not accept_code_change:
            raise
        accepted, design = CodeChange(step=None, files=error.files), None
    else:
        if accept_code_change and (files := changed_files(record, source)):  # such as in its loss
            accepted = CodeChange(step=None, files=tuple(files))
    if arguments:
        model = load(record.settings.with_arguments(arguments))
    model.run = remember_run(folder, model, source, accepted, arguments)
    model.info = model.run.info.model_copy(update={"design": design})
    return model


def remember_run(
    folder: Path,
    model: Model,
    source: Source,
    accepted: CodeChange | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> StoredRun:
    """`model` holds the run's best weights."""
    record, notes = read_run(folder), read_notes(folder / WEIGHTS)
    step = notes.get("step")
    settings, kind = record.settings, type(model.bare())
    if source.name and source.name.rpartition(":")[2].lower() == kind.__name__.lower():  # and not a function
        settings = with_defaults(settings, kind)
    label = record.label_at(step)
    info = ModelInfo(
        model=f"{label} [{arguments_text(arguments)}]" if arguments else label,
        parameters=weight_hashes.count_parameters([model]),
        weights_sha256=file_digest(folder / WEIGHTS),
        tensors_sha256=weight_hashes.digest_of_modules([model.bare()]),
        source=source,
        design=record.design,
        code_changes=(*record.code_changes, accepted) if accepted else record.code_changes,
        model_arguments=plain_settings(arguments or {}),
        output_points=settings.output_points,
        padding=settings.padding,
        authors_dataset=settings.authors_dataset,
        pretrained=record.pretrained,
        training=settings.model_copy(update={"model": short_name(settings.model)}),
        training_steps=step,
        split_to_fit=max((split.accumulate for split in record.splits if split.to_fit), default=None),
        stopped_at=record.stopped_at(step),
        trained_task=settings.task,
        trained_on=record.benchmark_key or None,
        started_from=tuple(ancestor.start for ancestor in record.inherited),
    )
    signature = (
        sign(model, specimen_of(record, model)) if accepted or arguments else signature_in(folder / WEIGHTS, record)
    )
    shapes = weight_hashes.shapes_of(model.bare())
    stored = StoredRun(
        folder, record, info, read_sketches(folder / SHAPES), shapes, signature, notes.get("untrained", ())
    )
    _known[weight_hashes.digest_of_parameters(model)] = stored
    return stored
