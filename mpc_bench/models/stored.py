"""The network of a stored run with its weights, and the runs whose weights lie within another model."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from mpc_bench.baselines.network import Network
from mpc_bench.datasets.batches import Batch
from mpc_bench.errors import UserError
from mpc_bench.files import file_digest
from mpc_bench.models import identity
from mpc_bench.models.code_check import CodeChangedError, refuse_other_code, signature_in, verdict_on
from mpc_bench.models.networks import Code, copy_of, make_network, sources_of
from mpc_bench.models.presets import with_defaults
from mpc_bench.models.signatures import Noted, Verdict
from mpc_bench.models.weights import load_into, load_tensors
from mpc_bench.progress import say
from mpc_bench.records.code import CodeChange, Source
from mpc_bench.records.models import ModelInfo, Start
from mpc_bench.records.names import names_code, short_name
from mpc_bench.records.runs import SHAPES, WEIGHTS, Run, read_run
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

    def is_computed_by(self, network: Network) -> bool:
        """Rather than by another Module around its weights, by other code, or with weights that have moved on."""
        if identity.digest_of_modules([network.bare()]) != self.info.tensors_sha256:
            return False
        if identity.shapes_of(network.bare()) != self.shapes:
            return False
        return verdict_on(network, self.signature, self.record) is not Verdict.OTHER

    def is_still_at(self, folder: Path) -> bool:
        return (folder / WEIGHTS).is_file() and file_digest(folder / WEIGHTS) == self.info.weights_sha256

    def as_start(self) -> Start:
        return self.record.as_start(self.info.model, self.info.weights_sha256 or "")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


# The runs that this process has trained or loaded, by their parameters' values. So a Module that holds those is still
# checked for leaks when it is passed on its own, or inside a function or another Module.
_known: dict[str, StoredRun] = {}
_listeners: list[list[StoredRun]] = []
_MARK = "_mpc_bench_run"


def run_behind(module: nn.Module) -> StoredRun | None:
    """The run whose weights these are. A loaded model always comes from its run, even after more training."""
    if isinstance(module, TrainedModel):
        return module.run
    size = identity.count_parameters([module])
    if not any(run.info.parameters == size for run in _known.values()):
        return None
    return _known.get(identity.digest_of_parameters(module))


def runs_within(modules: Iterable[nn.Module]) -> list[StoredRun]:
    """Each one's own run, or else those of its parts, such as a backbone under a new head."""
    runs: list[StoredRun] = []
    for module in modules:
        run = run_behind(module) or vars(module).get(_MARK)
        runs += [run] if run else runs_within(module.children())
    return distinct(runs)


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

    def __init__(self, network: Network, run: StoredRun) -> None:
        super().__init__()
        self.whole, self.run = network, run
        for part in network.modules():  # so that it is known when it is taken out and built into another network
            if next(part.parameters(), None) is not None:
                vars(part)[_MARK] = run
        for runs in _listeners:
            runs.append(run)

    @property
    def network(self) -> nn.Module:
        """The bare network, into which the run's weights load."""
        return self.whole.bare()

    def forward(
        self, partial: Tensor, image: Tensor | None = None, camera: Tensor | None = None, *, is_scan: bool = False
    ) -> Tensor:
        """`is_scan` says that the camera also saw the partial, which `frustum` otherwise has to guess at."""
        if self.whole.needs.camera and camera is None:
            raise UserError(f"{self.run.record.label} needs the camera: call it as model(partial, image, camera).")
        if image is None:
            if self.whole.needs.image:
                raise UserError(f"{self.run.record.label} needs the image: call it as model(partial, image).")
            size, background = self.run.record.images.size, self.run.record.images.background
            image = partial.new_full((len(partial), 3, size, size), background / 255)
        return self.whole(Batch(partial, image, camera, is_scan))


def open_run(
    folder: Path, code: Code | None, device: torch.device, accept_code_change: bool = False
) -> tuple[Network, StoredRun]:
    """With its best weights. A Module given as `code` is copied, and stays as it is."""
    record = read_run(folder)
    if not (folder / WEIGHTS).is_file():
        raise UserError(f"{folder} has no weights yet. Run its `mpc-bench train` command again to finish it.")
    if not record.finished:
        say(f"{folder} has not finished training. Using its best weights so far.")
    network = make_network(record.settings, record.points, copy_of(code), device)
    source = sources_of(code if names_code(record.settings.model) else record.settings.model, [network.bare()]).record()
    load_into(network.bare(), load_tensors(folder / WEIGHTS), folder / WEIGHTS, record.settings.normalise)
    try:
        refuse_other_code(folder / WEIGHTS, record, network, source)
    except CodeChangedError as error:
        if not accept_code_change:
            raise
        return network, remember_run(folder, network, source, CodeChange(step=None, files=error.files))
    return network, remember_run(folder, network, source)


def remember_run(folder: Path, network: Network, source: Source, accepted: CodeChange | None = None) -> StoredRun:
    """`network` holds the run's best weights."""
    record, step = read_run(folder), read_notes(folder / WEIGHTS).get("step")
    settings = with_defaults(record.settings)
    info = ModelInfo(
        model=record.label_at(step),
        parameters=identity.count_parameters([network]),
        weights_sha256=file_digest(folder / WEIGHTS),
        tensors_sha256=identity.digest_of_modules([network.bare()]),
        source=source,
        design=None if accepted else record.design,
        code_changes=(*record.code_changes, accepted) if accepted else record.code_changes,
        pretrained=record.pretrained,
        training=settings.model_copy(update={"model": short_name(settings.model)}),
        training_steps=step,
        split_to_fit=max((split.accumulate for split in record.splits if split.to_fit), default=None),
        stopped_at=record.stopped_at(step),
        trained_task=settings.task,
        trained_on=record.benchmark_key,
        started_from=tuple(ancestor.start for ancestor in record.inherited),
    )
    signature = None if accepted else signature_in(folder / WEIGHTS, record)
    shapes = identity.shapes_of(network.bare())
    stored = StoredRun(folder, record, info, read_sketches(folder / SHAPES), shapes, signature)
    _known[identity.digest_of_parameters(network)] = stored
    return stored
