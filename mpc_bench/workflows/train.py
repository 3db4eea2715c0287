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
    """Train a network. Call it again with the same arguments to resume from its last checkpoint.

    A script needs no `__main__` guard. For multi-GPU training, start the script with `torchrun`.

    A Module is trained in place, and ends in eval mode with its best weights. If training is interrupted, the Module
    gets its initial weights back. The `seed` setting cannot affect weights that you created before the call, so seed
    those yourself. Training a Module a second time, or one that contains a run's network, is recorded as fine-tuning.

    Args:
        model: A built-in network's name, "file.py:name" for your own class, or a Module. The default is the network of
            `config` or `init`, or else "duinnet".
        data: The dataset's folder: a built dataset, ShapeNet-ViPC, PCN, ShapeNet-55/34, KITTI, or your own pairs.
        task: "supervised", "denoise" or "zeroshot". The default is the task of `config` or `init`, or else
            "supervised".
        out: The run's folder. The default is a folder under `runs/` that is named after the settings.
        config: A TOML file of settings, or the name of a built-in one, such as "duinnet/G". Keywords override it.
        init: A run's folder, or "pretrained", to fine-tune from its weights.
        callback: A function for your own logger, called as `callback(step, values)`. `values` is a dict with
            `loss/total`, each `loss/<term>`, `learning_rate` and `seconds`. After a validation, it has the metrics
            instead, such as `val/cd_l2`, `val/cd_l1` and `val/fscore`.
        max_steps: Stop at this step, without changing the learning rate schedule. Raise it later to continue.
        workers: The number of data loader processes. The default is up to 8 with a GPU, and 0 on a CPU.
        checkpoint_minutes: The time between checkpoints. One is also saved at each validation, and on Ctrl-C or
            SIGTERM.
        device: The torch device, such as "cpu" or "cuda:1". The default is CUDA if it is available, or else the CPU.
        overwrite: If `out` holds a different run, move that run to a subfolder `replaced-N`. The same run is resumed.
        accept_code_change: Resume even though the network's code now gives different results.
        **settings: Training settings, such as `preset="small"`, `steps=500`, `batch_size=16`, `learning_rate=1e-3`,
            `seed=1`, `accumulate=2` for gradient accumulation, `clip=1` for gradient clipping, or `augment=True` for
            data augmentation. The network's own settings go in a dict, as in `network={"width": 128}`.
            docs/training.md lists them all.

    Returns:
        The run's folder, for `evaluate`, `load_model` or `complete`.

    Example:
        >>> import mpc_bench
        >>> run = mpc_bench.train("pcn", "data/modelnet-mpc", "zeroshot", preset="small", steps=2, batch_size=2)
        >>> (run / "weights.safetensors").exists()
        True
    """
    refuse_class(model)
    if isinstance(model, TrainedModel):
        raise UserError("To fine-tune a run, give its folder: train(data=..., init=run).")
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
        raise UserError(
            "`network` settings cannot change a Module that is already constructed. Pass them to its class."
        )

    request = Request(given, Path(out) if out else None, Path(init) if init else None, module)
    options = Options(max_steps, workers, checkpoint_minutes, overwrite, callback, accept_code_change)
    with join_world(device) as world, seeded(0, world.device):  # which restores the caller's random state
        return run_training(request, Path(data), world, options)


def load_model(
    run: PathLike,
    *,
    network: str | nn.Module | None = None,
    model_args: Mapping[str, Any] | None = None,
    device: str | torch.device = "cpu",
    accept_code_change: bool = False,
) -> TrainedModel:
    """Load a run's network for inference, with its best weights and in eval mode.

    Args:
        run: A run's folder, "hf:owner/name" for a run on the Hugging Face Hub, or "pretrained".
        network: The code of a run that trained your own network, as "file.py:name" or as a Module of the right shape.
            A stored run never imports code by itself. The folder that `train` has just returned does not need this.
        model_args: Changes to the network's settings, such as a sampler's number of steps.
        device: The torch device, such as "cpu" or "cuda:1".
        accept_code_change: Use a run even though its network's code now gives other results than in training.

    Returns:
        A Module that is called as `model(partial, image, camera)`, with (B, N, 3) points, (B, 3, H, W) images in [0, 1]
        and (B, 3, 4) cameras. It returns (B, M, 3) points. Leave out the inputs that the network does not use. Add
        `is_scan=True` if that camera also captured the partial cloud, and `depth_image=` if you have its depth image.

        `model.network` is the network without this wrapper. The run's `weights.safetensors` loads directly into it,
        whatever the `normalise` setting was. The one exception is a file of format version 1 with `normalise=partial`,
        whose keys start with "network.". `load_model` reads those too.

    Example:
        >>> import mpc_bench
        >>> model = mpc_bench.load_model("pretrained")
        >>> sample = mpc_bench.load("data/modelnet-mpc")[0]
        >>> model(sample["partial"][None], sample["image"][None], sample["camera"][None]).shape
        torch.Size([1, 2048, 3])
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
    """Restore the initial weights. No run records what half-trained weights have seen, so leaks would go unnoticed."""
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
