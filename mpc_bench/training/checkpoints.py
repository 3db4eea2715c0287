"""A run's two checkpoints: its best weights so far, and everything that it needs to resume."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from mpc_bench.loading.signatures import Noted, sign
from mpc_bench.loading.weights import MisfitError, load_into, load_tensors, save_tensors
from mpc_bench.records.runs import RESUME, WEIGHTS
from mpc_bench.records.settings import TrainSettings
from mpc_bench.records.tensor_files import read_notes
from mpc_bench.training.budget import Position

if TYPE_CHECKING:
    from mpc_bench.training.trainer import Trainer


class NotFiniteError(Exception):
    """The run has diverged."""


def save_best(path: Path, trainer: "Trainer", notes: dict[str, object]) -> None:
    moments = {name: trainer.optimiser.state.get(weight, {}) for name, weight in _optimised_weights(trainer).items()}
    untrained = [
        name for name, state in moments.items() if not any(state[key].any() for key in state.keys() - {"step"})
    ]
    save_tensors(path, trainer.network.state_dict(), notes | {"signature": _signature(trainer), "untrained": untrained})


def save_checkpoint(path: Path, trainer: "Trainer", position: Position) -> None:
    """Every process calls this, so that all stop if the run has diverged. The first one writes."""
    if not torch.stack([tensor.isfinite().all() for tensor in trainer.network.parameters()]).all():
        raise NotFiniteError
    if not trainer.world.leads:
        return
    tensors = {f"network/{name}": tensor for name, tensor in trainer.network.state_dict().items()}
    tensors |= {f"average/{name}": tensor for name, tensor in trainer.average.tensors.items()}
    for number, state in trainer.optimiser.state_dict()["state"].items():
        tensors |= {f"optimizer/{number}/{name}": tensor for name, tensor in state.items()}
    save_tensors(
        path, tensors, asdict(position) | {"signature": _signature(trainer), "order": list(_optimised_weights(trainer))}
    )


def load_latest_weights(folder: Path, network: nn.Module, settings: TrainSettings) -> Path:
    """Returns the file that they are from."""
    path = folder / (RESUME if (folder / RESUME).exists() else WEIGHTS)
    weights = load_tensors(path, "network/" if path.name == RESUME else "")
    load_into(network, weights, path, settings.normalise)
    return path


def load_checkpoint(path: Path, trainer: "Trainer") -> Position:
    """Everything except the network's weights, which `load_latest_weights` has loaded."""
    notes = read_notes(path)
    trainer.average.load(load_tensors(path, "average/"))
    # The optimiser knows weights by their order, which changes when two lines of __init__ are swapped.
    weights = _optimised_weights(trainer)
    numbers, saved_order = {name: number for number, name in enumerate(weights)}, notes.get("order", list(weights))
    optimiser = trainer.optimiser.state_dict()
    for key, tensor in load_tensors(path, "optimizer/").items():
        saved_number, _, kind = key.partition("/")
        name = saved_order[int(saved_number)]
        if name not in weights or (kind != "step" and tensor.shape != weights[name].shape):
            raise MisfitError(f"its optimiser has the network's layers in another order. Put {name} back in its place")
        optimiser["state"].setdefault(numbers[name], {})[kind] = tensor
    trainer.optimiser.load_state_dict(optimiser)
    # Fused Adam needs the state in its weight's own layout, which may be channels-last.
    for weight, state in trainer.optimiser.state.items():
        moments = {name: tensor for name, tensor in state.items() if name != "step"}
        state.update({name: torch.empty_like(weight).copy_(tensor) for name, tensor in moments.items()})
    return Position(notes["step"], notes["seconds"], notes["curves"], notes["owes_validation"])


def _optimised_weights(trainer: "Trainer") -> dict[str, Tensor]:
    """By name, in the optimiser's order."""
    names = {weight: name for name, weight in trainer.network.named_parameters()}
    return {names[weight]: weight for group in trainer.optimiser.param_groups for weight in group["params"]}


def _signature(trainer: "Trainer") -> Noted:
    return sign(trainer.model, trainer.trials.samples_for(trainer.model).batch)
