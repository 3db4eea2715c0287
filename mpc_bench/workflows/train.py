"""Training a network, and loading one that has been trained."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from mpc_bench import defaults
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.documents import read_config
from mpc_bench.errors import UserError
from mpc_bench.files import exclusive, write_atomically
from mpc_bench.loading.named_models import NamedModel, RunPath, open_named_run
from mpc_bench.loading.networks import copy_of, refuse_class
from mpc_bench.loading.presets import stack_layers
from mpc_bench.loading.stored_runs import TrainedModel, hand_over, remember_run
from mpc_bench.loading.weights import load_into, load_tensors
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.records.runs import CURVES, RESUME, WEIGHTS, folder_of, read_run
from mpc_bench.records.tensor_files import read_curves
from mpc_bench.runtime.seeding import seeded
from mpc_bench.runtime.world import World, join_world, pick_device
from mpc_bench.shards import DEFAULT_DATA
from mpc_bench.shipped import find_config
from mpc_bench.training.log import Callback
from mpc_bench.training.request import Request
from mpc_bench.training.run_folder import RunFolder
from mpc_bench.training.trainer import Options, Trainer
from mpc_bench.workflows.arguments import PathLike


def train(
    model: str | nn.Module | None = None,
    data: PathLike = DEFAULT_DATA,
    task: str | None = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    init: PathLike | None = None,
    callback: Callback | None = None,
    max_steps: int | None = None,
    workers: int | None = None,
    checkpoint_minutes: float = defaults.CHECKPOINT_MINUTES,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    accept_code_change: bool = False,
    **settings: Any,
) -> Path:
    """Train a built-in network by name, `file.py:name`, or a Module. Returns the run's folder.

    Further keywords are settings, such as `preset="small"`, `steps=500` or `network={"width": 128}`, and win over those
    of `config`. Call it again to resume. A Module is trained in place, and ends in eval mode with its best weights.
    `callback(step, values)` gets every number that is logged.
    """
    refuse_class(model)
    if isinstance(model, TrainedModel):
        raise UserError("To go on from a run, give its folder: train(data=..., init=run).")
    if model is None and isinstance(init, RunPath):
        model = copy_of(init.code)
    if task is not None:
        settings["task"] = task
    module = model if isinstance(model, nn.Module) else None
    if module is not None:
        settings["model"] = f"{type(module).__module__}:{type(module).__name__}"
    elif model is not None:
        settings["model"] = str(model)
    given = stack_layers(config_settings(config), settings)
    if module is not None and given["network"]:
        raise UserError("A Module is already made, so `network` settings cannot reach it. Pass them to its class.")

    request = Request(given, Path(out) if out else None, Path(init) if init else None, module)
    options = Options(max_steps, workers, checkpoint_minutes, overwrite, callback, accept_code_change)
    with join_world(device) as world, seeded(0, world.device):  # which gives the caller's generators back
        return run_training(request, Path(data), world, options)


def load_model(
    run: PathLike,
    *,
    network: str | nn.Module | None = None,
    model_args: Mapping[str, Any] | None = None,
    device: str | torch.device = "cpu",
    accept_code_change: bool = False,
) -> TrainedModel:
    """The network of a run or of "pretrained", with its best weights, in eval mode.

    `network` gives your own code, and `model_args` change the network's settings.
    """
    named = NamedModel(run, model_args or {}, network, accept_code_change)
    return TrainedModel(open_named_run(named, folder_of(run), pick_device(device))).eval()


def config_settings(config: PathLike | None) -> dict[str, Any]:
    return read_config(find_config(os.fspath(config), "baselines")) if config else {}


def run_training(request: Request, data: Path, world: World, options: Options) -> RunPath:
    dataset, module = open_dataset(data), request.module
    plan = request.plan(dataset, options.overwrite)
    settings, out = plan.settings, plan.out
    folder = RunPath(out)
    folder.code = settings.model if module is None else module
    with nullcontext() if module is None else _restored_on_failure(module):
        trainer = Trainer(settings, dataset, world, folder.code)
        with exclusive(out, "training run") if world.leads else nullcontext():
            trainer.train(RunFolder(plan, trainer), options)
    if world.leads:
        _draw_curves(out, dataset.info)
    if module is not None:
        load_into(module.eval(), load_tensors(out / WEIGHTS), out / WEIGHTS, settings.normalise)
        hand_over(remember_run(out, trainer.model, trainer.trials.source), module)
    return folder


@contextmanager
def _restored_on_failure(module: nn.Module) -> Iterator[None]:
    """Half-trained weights belong to no run, so nothing would know what they have seen if they were trained on."""
    first = copy.deepcopy(module.state_dict())
    trainable = [weight for weight in module.parameters() if weight.requires_grad]
    try:
        yield
    except BaseException:
        module.load_state_dict({name: value for name, value in first.items() if not is_lazy(value)}, strict=False)
        raise
    finally:
        for weight in trainable:  # `freeze` is for this run alone
            weight.requires_grad = True


def _draw_curves(folder: Path, rules: ScoringRules) -> None:
    if (folder / RESUME).exists():
        from mpc_bench.reports.curves import curves_figure
        from mpc_bench.reports.figures import encode_figure

        run = read_run(folder)
        figure = curves_figure(read_curves(folder), f"{run.label}, {run.settings.task}", rules)
        write_atomically(folder / CURVES, encode_figure(figure, "png"))
