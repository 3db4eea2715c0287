"""From what a user names, or passes from Python, to a network that can be called."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from mpc_bench.baselines import NETWORKS
from mpc_bench.baselines.network import Network
from mpc_bench.baselines.training_free import Input, Mirror, Retrieval
from mpc_bench.datasets.samples import Samples
from mpc_bench.datasets.specimen import specimens
from mpc_bench.errors import UserError, unknown
from mpc_bench.models import identity
from mpc_bench.models.adapter import UserModel
from mpc_bench.models.networks import Code, refuse_class, sources_of
from mpc_bench.models.normalising import PartialNormalised
from mpc_bench.models.running import evaluating
from mpc_bench.models.stored import StoredRun, TrainedModel, noting_loaded_runs, open_run, run_behind
from mpc_bench.models.user_code import call_named
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.records.datasets import ImageFormat
from mpc_bench.records.models import ModelInfo
from mpc_bench.records.names import PRETRAINED, TRAINING_FREE, Kind, kind_of, short_name
from mpc_bench.records.runs import folder_of, is_run, read_run
from mpc_bench.runtime.seeding import seeded

Model = Callable[..., Any] | str | os.PathLike[str]


class RunPath(type(Path())):  # type: ignore[misc]
    """The folder that `train` returns. It carries the code that the user gave, which so need not be named again."""

    code: Code | None = None


@dataclass(frozen=True)
class Wanted:
    """A model as a user asks for it."""

    model: Model
    arguments: Mapping[str, Any] = field(default_factory=dict)  # for a function named as file.py:name
    network: Code | None = None  # for a run of the user's own network
    accept_code_change: bool = False

    def code(self) -> Code | None:
        if self.network is None and isinstance(self.model, RunPath):
            return self.model.code
        return self.network

    def own_task(self) -> str | None:
        """The task that it trained for, if it is a run."""
        if isinstance(self.model, nn.Module):
            run = run_behind(self.model)
            return run.record.settings.task if run else None
        if callable(self.model):
            return None
        name, folder = os.fspath(self.model), folder_of(self.model)
        return read_run(folder).settings.task if kind_of(name) is Kind.RUN and is_run(folder) else None


class OpenModel(NamedTuple):
    network: Network
    info: ModelInfo
    run: StoredRun | None = None  # where its weights come from
    code: str | None = None  # the `file.py:name` that gave it, if it is no run
    loaded_runs: Sequence[StoredRun] = ()  # those that the user's code loaded as it made the model


def open_model(wanted: Wanted, device: torch.device, samples: Samples | None = None) -> OpenModel:
    """`samples` are those that it will be run on, which only `retrieval` needs to know."""
    with noting_loaded_runs() as loaded:
        return _open(wanted, device, samples)._replace(loaded_runs=loaded)


def device_of(model: Model | None) -> torch.device | None:
    """Where a callable's weights are, if that is one place. A function shows its Modules only when it is called."""
    if not callable(model) or isinstance(model, type):
        return None
    network = UserModel(model)
    if not isinstance(model, nn.Module) and (torch.cuda.is_available() or torch.backends.mps.is_available()):
        cpu = torch.device("cpu")
        with suppress(Exception), evaluating(network, cpu), seeded(0, cpu):  # it fails at the first Module elsewhere
            network(specimens(2, Recipe().points, ImageFormat(), cpu).batch)
    devices = {weight.device for module in (network, *network.outside_modules) for weight in module.parameters()}
    return devices.pop() if len(devices) == 1 else None


def _open(wanted: Wanted, device: torch.device, samples: Samples | None) -> OpenModel:
    if callable(wanted.model):
        return _open_callable(wanted.model, getattr(wanted.model, "__name__", type(wanted.model).__name__))
    name = os.fspath(wanted.model)
    kind = kind_of(name)
    if kind is Kind.CODE:
        given = ", ".join(f"{key}={value}" for key, value in wanted.arguments.items())
        label = f"{short_name(name)} ({given})" if given else short_name(name)
        return _open_callable(call_named(name, wanted.arguments), label)._replace(code=name)
    if wanted.arguments:
        raise UserError(f"--model-arg goes to a function named as file.py:name, and {name} is not one.")
    if kind is Kind.TRAINING_FREE:
        info = ModelInfo(model=name, builtin=name, parameters=0, source=sources_of(name).record())
        return OpenModel(_training_free(name, samples), info)
    if kind is Kind.RUN:
        network, run = open_run(folder_of(name), wanted.code(), device, wanted.accept_code_change)
        return OpenModel(network, run.info, run)
    if kind is Kind.PREDICTIONS:
        raise UserError(f"{name} is a file. Give a run's folder, or score predictions with --predictions.")
    if name in NETWORKS:
        raise UserError(f"{name} must be trained first: `mpc-bench train --model {name}`. Then give the run's folder.")
    raise UserError(f"{unknown('model', name, [*TRAINING_FREE, PRETRAINED])} A run folder or file.py:name also works.")


def _training_free(name: str, samples: Samples | None) -> Network:
    if name == "input":
        return Input()
    if name == "mirror":
        return Mirror()
    if samples is None:
        raise UserError("retrieval needs a dataset to search. Use a run here, or mirror.")
    return Retrieval(Samples(samples.dataset, samples.task, "trainval" if samples.split == "test" else "train"))


def _open_callable(model: Callable[..., Any], label: str) -> OpenModel:
    refuse_class(model)
    if not isinstance(model, nn.Module):
        return OpenModel(UserModel(model), ModelInfo(model=label))
    network = model if isinstance(model, Network) else UserModel(model)
    run = run_behind(model)
    if run:
        as_trained = model.whole if isinstance(model, TrainedModel) else network
        if run.record.settings.normalise == "partial" and not isinstance(as_trained, PartialNormalised):
            as_trained = PartialNormalised(as_trained)
        if run.is_computed_by(as_trained):
            return OpenModel(as_trained, run.info, run)
    return OpenModel(network, ModelInfo(model=label, weights_sha256=identity.named_weights_digest(model)))
