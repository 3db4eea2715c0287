"""Training a network, and loading one that has been trained."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from mpc_bench.baselines.network import Network
from mpc_bench.datasets.samples import open_dataset
from mpc_bench.documents import read_config
from mpc_bench.errors import UserError
from mpc_bench.files import slug, write_atomically
from mpc_bench.models.networks import Code
from mpc_bench.models.opening import RunPath, Wanted
from mpc_bench.models.presets import resolve_settings, stack_layers
from mpc_bench.models.stored import TrainedModel, open_run, remember_run, run_behind
from mpc_bench.models.weights import load_into, load_tensors
from mpc_bench.records.runs import CURVES, RESUME, RUNS, WEIGHTS, read_run
from mpc_bench.records.tensor_files import read_curves
from mpc_bench.runtime.seeding import seeded
from mpc_bench.runtime.world import World, join_world, pick_device
from mpc_bench.shards import DEFAULT_DATA
from mpc_bench.shipped import find_config
from mpc_bench.training import loop
from mpc_bench.training.folder import run_label
from mpc_bench.training.log import Callback
from mpc_bench.training.parents import Parent
from mpc_bench.training.step import Trainer
from mpc_bench.workflows.arguments import PathLike


def train(
    model: Code | None = None,
    data: PathLike = DEFAULT_DATA,
    task: str | None = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    init: PathLike | None = None,
    callback: Callback | None = None,
    max_steps: int | None = None,
    workers: int | None = None,
    checkpoint_minutes: float = 5,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Path:
    """Train a built-in network by name, `file.py:name`, or a Module. Returns the run's folder.

    Further keywords are settings, such as `preset="small"`, `steps=500` or `network={"width": 128}`, and win over those
    of `config`. Call it again to resume. A Module is trained in place, and ends with its best weights.
    `callback(step, values)` gets every number that is logged.
    """
    if isinstance(model, TrainedModel | Network):
        raise UserError("To go on from a run, give its folder: train(data=..., init=run).")
    if task is not None:
        settings["task"] = task
    if isinstance(model, nn.Module):
        settings["model"] = f"{type(model).__module__}:{type(model).__name__}"
    elif model is not None:
        settings["model"] = os.fspath(model)
    given = stack_layers(config_settings(config), settings)
    job = Job(given, Path(data), Path(out) if out else None, Path(init) if init else None)
    options = loop.Options(max_steps, workers, checkpoint_minutes, overwrite, callback)
    with join_world(device) as world, seeded(0, world.device):  # which gives the caller's generators back
        return job.run(world, options, model if isinstance(model, nn.Module) else None)


def load_model(run: PathLike, *, network: Code | None = None, device: str | torch.device = "cpu") -> TrainedModel:
    """A run's network with its best weights, in eval mode. For a network of your own, `network` gives the code."""
    whole, stored = open_run(Path(run), Wanted(run, network=network).code(), pick_device(device))
    return TrainedModel(whole, stored.record).eval()


def config_settings(config: PathLike | None) -> dict[str, Any]:
    return read_config(find_config(os.fspath(config), "baselines")) if config else {}


@dataclass(frozen=True)
class Job:
    settings: Mapping[str, Any]  # those that the user gave
    data: Path
    out: Path | None = None
    init: Path | None = None

    def run(self, world: World, options: loop.Options, module: nn.Module | None = None) -> RunPath:
        parent, layers = None, [self.settings]
        if self.init:
            parent = Parent.find(self.init, self.out)
            layers.insert(0, parent.settings(self.settings.get("model")))
        settings = resolve_settings(*layers)
        out = self.out or RUNS / f"{slug(run_label(settings, parent))}-{settings.task}-seed{settings.seed}".lower()
        dataset = open_dataset(self.data)
        held = run_behind(module) if module is not None and not parent else None
        if held:  # a Module that comes from a run carries what that run saw into the next one
            is_other = (
                settings.changes_from(held.record.settings) or dataset.info.fingerprint != held.record.fingerprint
            )
            resumes = held.is_still_at(out) and not (is_other and options.overwrite)
            parent = Parent.of_child(held.record) if resumes else Parent.held_by_module(held)

        folder = RunPath(out)
        folder.code = settings.model if module is None else module
        with nullcontext() if module is None else _restored_on_failure(module):
            trainer = Trainer(settings, dataset, world, folder.code)
            loop.train(trainer, out, parent, options)
        if world.leads:
            _draw_curves(out)
        if module is not None:
            load_into(module, load_tensors(out / WEIGHTS), out / WEIGHTS, settings.normalise)
            remember_run(out, trainer.network)
        return folder


@contextmanager
def _restored_on_failure(module: nn.Module) -> Iterator[None]:
    """Half-trained weights belong to no run, so nothing would know what they have seen if they were trained on."""
    first = copy.deepcopy(module.state_dict())
    try:
        yield
    except BaseException:
        module.load_state_dict({name: value for name, value in first.items() if not is_lazy(value)}, strict=False)
        raise


def _draw_curves(folder: Path) -> None:
    if (folder / RESUME).exists():
        from mpc_bench.reports.figures import curves_figure, encode_figure

        run = read_run(folder)
        figure = curves_figure(read_curves(folder), f"{run.label}, {run.settings.task}")
        write_atomically(folder / CURVES, encode_figure(figure, "png"))
