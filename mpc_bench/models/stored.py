"""The network of a stored run, with its weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mpc_bench.baselines.network import Network
from mpc_bench.datasets.batches import Batch
from mpc_bench.datasets.specimen import specimens
from mpc_bench.errors import UserError
from mpc_bench.files import file_digest
from mpc_bench.models import identity
from mpc_bench.models.holdings import copy_of
from mpc_bench.models.networks import Code, make_network
from mpc_bench.models.presets import with_defaults
from mpc_bench.models.signatures import Noted, fits
from mpc_bench.models.weights import MisfitError, load_into, load_tensors
from mpc_bench.progress import say
from mpc_bench.records.datasets import ImageFormat
from mpc_bench.records.models import ModelInfo
from mpc_bench.records.names import short_name
from mpc_bench.records.runs import SHAPES, WEIGHTS, Run, read_run
from mpc_bench.records.settings import TrainSettings
from mpc_bench.records.shapes import Sketch, read_sketches
from mpc_bench.records.tensor_files import read_notes


@dataclass(frozen=True)
class StoredRun:
    """All that is known of a run. It needs its folder no more."""

    folder: Path
    record: Run
    info: ModelInfo
    sketches: dict[str, Sketch]
    layers: list[Any]
    signature: Noted

    def is_computed_by(self, network: Network) -> bool:
        """Rather than by another Module around its weights, by other code, or with weights that have moved on."""
        if identity.digest_of_modules([network.bare()]) != self.info.tensors_sha256:
            return False
        if identity.architecture_of([network.bare()]) != self.layers:
            return False
        return _fits(self.signature, network, self.record.images, self.record.points)

    def is_still_at(self, folder: Path) -> bool:
        return (folder / WEIGHTS).is_file() and file_digest(folder / WEIGHTS) == self.info.weights_sha256


# The runs that this process has trained or loaded, by their parameters' values. So a Module that holds those is still
# checked for leaks when it is passed on its own, or inside a function or another Module.
_known: dict[str, StoredRun] = {}


def run_behind(module: nn.Module) -> StoredRun | None:
    """The run whose weights these are. A loaded model always comes from its run, even after more training."""
    if isinstance(module, TrainedModel):
        return module.run
    size = identity.count_parameters([module])
    if not any(run.info.parameters == size for run in _known.values()):
        return None
    return _known.get(identity.digest_of_parameters(module))


def runs_within(module: nn.Module) -> list[StoredRun]:
    """Its own run, or else those of its parts, such as a backbone under a new head."""
    run = run_behind(module)
    return [run] if run else [run for child in module.children() for run in runs_within(child)]


class TrainedModel(nn.Module):
    """A run's network, called as `model(partial, image, camera)`. What it does not need may be left out."""

    def __init__(self, network: Network, run: StoredRun) -> None:
        super().__init__()
        self.whole, self.run = network, run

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


def open_run(folder: Path, code: Code | None, device: torch.device) -> tuple[Network, StoredRun]:
    """With its best weights. A Module given as `code` is copied, and stays as it is."""
    record = read_run(folder)
    if not (folder / WEIGHTS).is_file():
        raise UserError(f"{folder} has no weights yet. Run its `mpc-bench train` command again to finish it.")
    if not record.finished:
        say(f"{folder} has not finished training. Using its best weights so far.")
    network = make_network(record.settings, record.points, copy_of(code), device)
    restore(network, folder / WEIGHTS, record.settings, record.images, record.points)
    return network, remember_run(folder, network)


def restore(network: Network, weights: Path, settings: TrainSettings, images: ImageFormat, points: int) -> None:
    """Load the weights, and refuse a network that computes something else with them than the one that wrote them."""
    load_into(network.bare(), load_tensors(weights), weights, settings.normalise)
    if not _fits(read_notes(weights).get("signature"), network, images, points):
        raise MisfitError(
            f"The code of {settings.model} has changed since it made {weights}: it computes something else with them.\n"
            "Go back to the code that trained, or train again."
        )


def remember_run(folder: Path, network: Network) -> StoredRun:
    """`network` holds the run's best weights."""
    record, notes = read_run(folder), read_notes(folder / WEIGHTS)
    step = notes.get("step")
    settings = with_defaults(record.settings)
    tensors = identity.digest_of_modules([network.bare()])
    info = ModelInfo(
        model=record.label_at(step),
        parameters=identity.count_parameters([network]),
        weights_sha256=file_digest(folder / WEIGHTS),
        tensors_sha256=tensors,
        design=identity.design_digest(None, [network.bare()], identity.Detail.CONSTANTS)
        if network.is_foreign()
        else None,
        pretrained=record.pretrained,
        training=settings.model_copy(update={"model": short_name(settings.model)}),
        training_steps=step,
        stopped_at=record.stopped_at(step),
        trained_task=settings.task,
        trained_on=record.benchmark_key,
        started_from=tuple(ancestor.start for ancestor in record.ancestors),
    )
    layers = identity.architecture_of([network.bare()])
    stored = StoredRun(folder, record, info, read_sketches(folder / SHAPES), layers, notes.get("signature"))
    _known[identity.digest_of_parameters(network)] = stored
    return stored


def _fits(signature: Noted, network: Network, images: ImageFormat, points: int) -> bool:
    device = next(network.parameters()).device
    return fits(signature, network, specimens(1, points, images, device).batch)
