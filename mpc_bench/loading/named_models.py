"""From a name, a run's folder or a callable from Python, to a `Model` that knows where it comes from."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mpc_bench.baselines import NETWORKS
from mpc_bench.baselines.training_free import Input, Mirror, Retrieval
from mpc_bench.datasets.samples import Samples
from mpc_bench.datasets.specimen import specimens
from mpc_bench.errors import UserError, unknown
from mpc_bench.loading.model import Model
from mpc_bench.loading.modes import evaluating
from mpc_bench.loading.networks import call_maker, find_maker, refuse_class, sources_of, told_to
from mpc_bench.loading.per_category import PerCategory
from mpc_bench.loading.stored_runs import TrainedModel, noting_loaded_runs, open_run, run_behind
from mpc_bench.loading.weight_hashes import named_weights_digest
from mpc_bench.records.datasets import SampleFormat
from mpc_bench.records.models import ModelInfo, arguments_text
from mpc_bench.records.names import PRETRAINED, TRAINING_FREE, Kind, kind_of, names_code, short_name
from mpc_bench.records.runs import folder_of, is_run, read_run, runs_by_category
from mpc_bench.runtime.seeding import seeded

ModelLike = Callable[..., Any] | str | os.PathLike[str]


class RunPath(type(Path())):  # type: ignore[misc]
    """The folder that `train` returns. It carries the code that the user gave, which so need not be named again."""

    code: str | nn.Module | None = None


@dataclass(frozen=True)
class NamedModel:
    """A model as a user asks for it."""

    model: ModelLike
    arguments: Mapping[str, Any] = field(default_factory=dict)  # for a file.py:name, or to change a run's network
    network: str | nn.Module | None = None  # for a run of the user's own network
    accept_code_change: bool = False

    def own_task(self) -> str | None:
        """The task that it trained for, if it is a run."""
        if isinstance(self.model, nn.Module):
            run = run_behind(self.model)
            return run.record.settings.task if run else None
        if callable(self.model):
            return None
        name, folder = os.fspath(self.model), folder_of(self.model)
        runs = [folder] if is_run(folder) else runs_by_category(folder)
        return read_run(runs[0]).settings.task if kind_of(name) is Kind.RUN and runs else None


def open_model(named: NamedModel, device: torch.device, samples: Samples | None = None) -> Model:
    """`samples` are those that it will be run on."""
    with noting_loaded_runs() as loaded:
        model = _open(named, device, samples)
    model.loaded_runs = loaded
    return model


def open_named_run(named: NamedModel, folder: Path, device: torch.device) -> Model:
    code = named.model.code if named.network is None and isinstance(named.model, RunPath) else named.network
    return open_run(folder, code, device, named.arguments, named.accept_code_change)


def codes_by_run(models: Sequence[str], networks: Sequence[str]) -> Mapping[str, str]:
    """A run of a user's network gets the code of the same name. Where names do not settle it, they go in order."""
    folders = {model: folder_of(model) for model in models if kind_of(model) is Kind.RUN}
    trained = {model: read_run((runs_by_category(path) or [path])[0]).settings.model for model, path in folders.items()}
    own = {model: code for model, code in trained.items() if names_code(code)}
    codes = {}
    for place, (model, code) in enumerate(own.items()):
        namesakes = {network for network in networks if short_name(network) == short_name(code)}
        if code in networks:
            codes[model] = code
        elif len(namesakes) == 1:
            codes[model] = namesakes.pop()
        elif len(networks) == len(own):
            codes[model] = networks[place]
        elif len(networks) == 1 and len(set(own.values())) == 1:
            codes[model] = networks[0]
    return codes


def device_of(given: ModelLike | None) -> torch.device | None:
    """Where a callable's weights are, if that is one place. A function shows its Modules only when it is called."""
    if not callable(given) or isinstance(given, type):
        return None
    model = Model(given)
    if not isinstance(given, nn.Module) and (torch.cuda.is_available() or torch.backends.mps.is_available()):
        cpu = torch.device("cpu")
        with suppress(Exception), evaluating(model, cpu), seeded(0, cpu):  # it fails at the first Module elsewhere
            model(specimens(2, SampleFormat(), cpu).batch)
    devices = {weight.device for module in (model, *model.outside_modules) for weight in module.parameters()}
    return devices.pop() if len(devices) == 1 else None


def _open(named: NamedModel, device: torch.device, samples: Samples | None) -> Model:
    name = "" if callable(named.model) else os.fspath(named.model)
    kind = kind_of(name) if name else None
    sample_format = samples.format if samples else SampleFormat()
    if kind is Kind.CODE:
        return _open_code(name, named.arguments, sample_format)
    if kind is Kind.RUN and samples and (inner := runs_by_category(folder_of(name))):
        return PerCategory([open_named_run(named, folder, device) for folder in inner], folder_of(name).resolve().name)
    if kind is Kind.RUN:
        return open_named_run(named, folder_of(name), device)
    if named.arguments:
        raise UserError(
            f"--model-arg is only for a run or a file.py:name, and {name or 'a model from Python'} is neither."
        )
    if callable(named.model):
        return _open_callable(named.model, getattr(named.model, "__name__", type(named.model).__name__))
    if kind is Kind.TRAINING_FREE:
        model = Model(_training_free(name, samples, sample_format.output_points))
        model.info = ModelInfo(model=name, builtin=name, parameters=0, source=sources_of(name).record())
        return model
    if kind is Kind.PREDICTIONS:
        raise UserError(f"{name} is a file. Give a run's folder, or score predictions with --predictions.")
    if name in NETWORKS:
        raise UserError(f"{name} must be trained first: `mpc-bench train --model {name}`. Then give the run's folder.")
    raise UserError(f"{unknown('model', name, [*TRAINING_FREE, PRETRAINED])} A run folder or file.py:name also works.")


def _open_code(name: str, arguments: Mapping[str, Any], sample_format: SampleFormat) -> Model:
    """A default for `points` is not overridden, since it may be the size of weights that the function loads."""
    maker = find_maker(name)
    required = [name for name, each in inspect.signature(maker).parameters.items() if each.default is each.empty]
    told = {name: fact for name, fact in told_to(maker, sample_format).items() if name in required}
    label = f"{short_name(name)} ({arguments_text(arguments)})" if arguments else short_name(name)
    model = _open_callable(call_maker(name, maker, told | dict(arguments)), label)
    model.code = name
    return model


def _training_free(name: str, samples: Samples | None, points: int) -> nn.Module:
    if name == "input":
        return Input(points)
    if name == "mirror":
        return Mirror(points)
    if samples is None:
        raise UserError("retrieval needs a dataset to search. Use a run here, or mirror.")
    if not samples.format.images.channels:
        raise UserError("retrieval searches among images, and this dataset has none. Use input or mirror.")
    training = Samples(samples.dataset, samples.task, "trainval" if samples.split == "test" else "train")
    return Retrieval(training, points)


def _open_callable(given: Callable[..., Any], label: str) -> Model:
    refuse_class(given)
    run = run_behind(given) if isinstance(given, nn.Module) else None
    if run:
        model = Model(given.network if isinstance(given, TrainedModel) else given, run.record.settings.normalise)
        if run.is_computed_by(model):
            model.info, model.run = run.info, run
            return model
    model = Model(given)
    digest = named_weights_digest(given) if isinstance(given, nn.Module) else None
    model.info = ModelInfo(model=label, weights_sha256=digest)
    return model
