"""From what a user names to a model that can be called."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mpc_bench.baselines import NETWORKS
from mpc_bench.baselines.normalising import PartialNormalised
from mpc_bench.baselines.training_free import Input, Mirror, Retrieval
from mpc_bench.datasets.samples import Samples
from mpc_bench.documents import Record
from mpc_bench.errors import UserError, unknown
from mpc_bench.files import file_digest
from mpc_bench.harness.checkpoints import load_into, load_tensors
from mpc_bench.harness.predicting import Model
from mpc_bench.harness.runs import RECORD, WEIGHTS, read_run, refuse_leaks
from mpc_bench.harness.settings import TrainSettings
from mpc_bench.harness.user_code import call_spec, is_spec, short_name
from mpc_bench.progress import say

TRAINING_FREE = ("input", "mirror", "retrieval")
ModelSource = Model | str | os.PathLike[str]


class ModelInfo(Record):
    """What a result or a predictions file says about the model."""

    model: str
    builtin: str | None = None  # the name of a training-free baseline
    parameters: int | None = None
    weights_sha256: str | None = None
    pretrained: str | None = None
    training: TrainSettings | None = None
    training_steps: int | None = None


class OpenModel(NamedTuple):
    model: Model
    info: ModelInfo


def default_task(task: str | None, *models: object) -> str:
    """The given task, or else that of the first run among `models`, or else supervised."""
    paths = [Path(model) for model in models if isinstance(model, str | os.PathLike) and model not in TRAINING_FREE]
    return task or next((read_run(path).settings.task for path in paths if (path / RECORD).is_file()), "supervised")


def make_network(settings: TrainSettings, points: int, fresh: bool = False) -> nn.Module:
    """A `fresh` network is about to be trained from its first step."""
    network = _bare_network(settings, points, fresh)
    return PartialNormalised(network) if settings.normalise == "partial" else network


def _bare_network(settings: TrainSettings, points: int, fresh: bool) -> nn.Module:
    if is_spec(settings.model):
        own = call_spec(settings.model, settings.network)
        if not isinstance(own, nn.Module) or not list(own.parameters()):
            raise UserError(f"{settings.model} must return a torch.nn.Module with parameters to be trained.")
        return own
    if settings.model not in NETWORKS:
        raise unknown("network", settings.model, NETWORKS)
    kind = NETWORKS[settings.model]
    network = kind(kind.Settings.from_settings(settings.network), points)
    if fresh:
        network.prepare_training()
    return network


def restore_network(settings: TrainSettings, points: int, weights: Path, network: str | None) -> OpenModel:
    """`network` is the user's word for which code to run, needed if the weights are not for a built-in network."""
    if is_spec(settings.model) and not network:
        raise UserError(
            f"{weights} is for the network {settings.model!r}, and stored files never choose code to run.\n"
            "If you trust that code, name it with --network."
        )
    module = make_network(
        settings.model_copy(update={"model": network if is_spec(settings.model) else settings.model}), points
    )
    tensors, notes = load_tensors(weights)
    load_into(module, tensors, weights)
    pretrained = settings.network.get("image_weights")
    info = ModelInfo(
        model=settings.label(),
        parameters=_count_parameters(module),
        weights_sha256=file_digest(weights),
        pretrained=pretrained and (short_name(pretrained) if Path(pretrained).is_absolute() else pretrained),
        training=settings.model_copy(update={"model": short_name(settings.model)}),
        training_steps=notes.get("step"),
    )
    return OpenModel(module, info)


def open_run(folder: Path, network: str | None, samples: Samples | None = None) -> OpenModel:
    """With `samples`, a run that may not be scored on them is refused."""
    run = read_run(folder)
    if samples is not None and samples.split == "test":
        refuse_leaks(run, str(folder), samples)
    if samples is not None and run.points != samples.dataset.points:
        raise UserError(f"{folder} makes {run.points:,} points, and this dataset needs {samples.dataset.points:,}.")
    if not (folder / WEIGHTS).is_file():
        raise UserError(f"{folder} has no weights yet. Run its `mpc-bench train` command again to finish it.")
    if not run.finished:
        say(f"{folder} has not finished training. Using its best weights so far.")
    model, info = restore_network(run.settings, run.points, folder / WEIGHTS, network)
    if run.cut_short or not run.finished:  # so that tables do not take it for a seed of the full run
        info = info.model_copy(
            update={"model": f"{info.model} at step {run.steps if run.finished else info.training_steps}"}
        )
    return OpenModel(model, info)


def open_model(
    source: ModelSource | OpenModel,
    samples: Samples | None,
    arguments: Mapping[str, Any] | None = None,
    network: str | None = None,
) -> OpenModel:
    """A callable, a built-in name, a run folder, or a function named as `file.py:name` or `package.module:name`."""
    if isinstance(source, OpenModel):
        return source
    if callable(source):
        return _describe(source, getattr(source, "__name__", type(source).__name__))
    name = os.fspath(source)
    if is_spec(name) and not Path(name).is_dir():
        given = ", ".join(f"{key}={value}" for key, value in (arguments or {}).items())
        return _describe(call_spec(name, arguments or {}), short_name(name) + (f" ({given})" if given else ""))
    if arguments:
        raise UserError(f"--model-arg goes to a function named as file.py:name, and {name} is not one.")
    if name in TRAINING_FREE:
        return OpenModel(_training_free(name, samples), ModelInfo(model=name, builtin=name, parameters=0))
    if Path(name).is_dir() or (os.sep in name and not name.endswith(".py")):
        return open_run(Path(name), network, samples)
    if name in NETWORKS:
        raise UserError(f"{name} must be trained first: `mpc-bench train --model {name}`. Then give the run's folder.")
    raise UserError(f"{unknown('model', name, TRAINING_FREE)} A run folder or file.py:name also works.")


def _training_free(name: str, samples: Samples | None) -> Model:
    if name != "retrieval":
        return Input() if name == "input" else Mirror()
    if samples is None:
        raise UserError("retrieval needs a dataset to search. Use a run here, or mirror.")
    return Retrieval(Samples(samples.dataset, samples.task, "trainval" if samples.split == "test" else "train"))


def _describe(model: Model, name: str) -> OpenModel:
    if not isinstance(model, nn.Module):
        return OpenModel(model, ModelInfo(model=name))
    digest = hashlib.sha256()
    for key, value in model.state_dict().items():
        if isinstance(value, Tensor):
            digest.update(key.encode() + value.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
    return OpenModel(
        model, ModelInfo(model=name, parameters=_count_parameters(model), weights_sha256=digest.hexdigest())
    )


def _count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
