"""The two files of weights that a run keeps: its best so far, and all that it needs to resume."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from mpc_bench.datasets.batches import Batch
from mpc_bench.datasets.specimen import specimens
from mpc_bench.models.signatures import Noted, fits, sign
from mpc_bench.models.weights import MisfitError, load_into, load_tensors, save_tensors
from mpc_bench.records.runs import Curves
from mpc_bench.records.tensor_files import read_notes
from mpc_bench.training.step import Trainer


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    curves: Curves = field(default_factory=dict)
    owes_validation: bool = False  # it was saved just before one


class NotFiniteError(Exception):
    """The run has diverged."""


def save_best(path: Path, trainer: Trainer, notes: dict[str, object]) -> None:
    save_tensors(path, trainer.network.bare().state_dict(), notes | {"signature": _signature(trainer)})


def save_checkpoint(path: Path, trainer: Trainer, position: Position) -> None:
    """Every process calls this, so that all stop if the run has diverged. The first one writes."""
    if not torch.stack([tensor.isfinite().all() for tensor in trainer.network.parameters()]).all():
        raise NotFiniteError
    if not trainer.world.leads:
        return
    tensors = {f"network/{name}": tensor for name, tensor in trainer.network.bare().state_dict().items()}
    tensors |= {f"average/{name}": tensor for name, tensor in trainer.average.tensors.items()}
    for number, state in trainer.optimiser.state_dict()["state"].items():
        tensors |= {f"optimizer/{number}/{name}": tensor for name, tensor in state.items()}
    save_tensors(path, tensors, asdict(position) | {"signature": _signature(trainer)})


def load_checkpoint(path: Path, trainer: Trainer) -> Position:
    """Raises MisfitError, before it touches the optimiser, if the network's code is not the one that wrote it."""
    notes = read_notes(path)
    parts: dict[str, dict[str, Tensor]] = {"network": {}, "average": {}, "optimizer": {}}
    for key, tensor in load_tensors(path).items():
        part, _, name = key.partition("/")
        parts[part][name] = tensor

    load_into(trainer.network.bare(), parts["network"], path, trainer.settings.normalise)
    if not fits(notes.get("signature"), trainer.network, _specimen(trainer)):
        raise MisfitError("the network's code has changed, and computes something else")

    trainer.average.tensors = {name: tensor.to(trainer.world.device) for name, tensor in parts["average"].items()}
    optimiser = trainer.optimiser.state_dict()
    for key, tensor in parts["optimizer"].items():
        number, _, name = key.partition("/")
        optimiser["state"].setdefault(int(number), {})[name] = tensor
    trainer.optimiser.load_state_dict(optimiser)
    # Fused Adam needs the state in its weight's own layout, which may be channels-last.
    for weight, state in trainer.optimiser.state.items():
        moments = {name: tensor for name, tensor in state.items() if name != "step"}
        state.update({name: torch.empty_like(weight).copy_(tensor) for name, tensor in moments.items()})
    return Position(notes["step"], notes["seconds"], notes["curves"], notes["owes_validation"])


def _signature(trainer: Trainer) -> Noted:
    return sign(trainer.network, _specimen(trainer))


def _specimen(trainer: Trainer) -> Batch:
    return specimens(1, trainer.dataset.points, trainer.dataset.images, trainer.world.device).batch
