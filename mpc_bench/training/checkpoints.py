"""The two files of weights that a run keeps: its best so far, and all that it needs to resume."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from mpc_bench.datasets.batches import Labelled
from mpc_bench.datasets.specimen import specimens
from mpc_bench.models.signatures import Signature, sign, sign_with_loss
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


def save_best(path: Path, trainer: Trainer, step: int, score: float | None) -> None:
    notes: dict[str, object] = {"step": step}
    if score is not None:
        notes["val_cd_l2"] = score
    notes["signature"] = sign(trainer.network, _specimens(trainer).batch).model_dump()
    save_tensors(path, trainer.network.bare().state_dict(), notes)


def save_checkpoint(path: Path, trainer: Trainer, position: Position) -> None:
    """Every process calls this, since a network may need them all to compute its loss. The first one writes."""
    if not torch.stack([tensor.isfinite().all() for tensor in trainer.network.parameters()]).all():
        raise NotFiniteError
    signature = sign_with_loss(trainer.network, _specimens(trainer))
    if not trainer.world.leads:
        return
    tensors = {f"network/{name}": tensor for name, tensor in trainer.network.bare().state_dict().items()}
    tensors |= {f"average/{name}": tensor for name, tensor in trainer.average.tensors.items()}
    for number, state in trainer.optimiser.state_dict()["state"].items():
        tensors |= {f"optimizer/{number}/{name}": tensor for name, tensor in state.items()}
    save_tensors(path, tensors, asdict(position) | {"signature": signature.model_dump()})


def load_checkpoint(path: Path, trainer: Trainer) -> Position:
    """Raises MisfitError, before it touches the optimiser, if the network's code is not the one that wrote it."""
    notes = read_notes(path)
    parts: dict[str, dict[str, Tensor]] = {"network": {}, "average": {}, "optimizer": {}}
    for key, tensor in load_tensors(path).items():
        part, _, name = key.partition("/")
        parts[part][name] = tensor

    load_into(trainer.network.bare(), parts["network"], path, trainer.settings.normalise)
    if "signature" in notes:
        signature, labelled = Signature(**notes["signature"]), _specimens(trainer)
        if not signature.fits_output(trainer.network, labelled.batch):
            raise MisfitError("the network's code has changed, and computes something else")
        if not signature.fits_loss(trainer.network, labelled):
            raise MisfitError("the network's code has changed, and computes another loss")

    trainer.average.tensors = {name: tensor.to(trainer.world.device) for name, tensor in parts["average"].items()}
    optimiser = trainer.optimiser.state_dict()
    for key, tensor in parts["optimizer"].items():
        number, _, name = key.partition("/")
        optimiser["state"].setdefault(int(number), {})[name] = tensor
    trainer.optimiser.load_state_dict(optimiser)
    return Position(notes["step"], notes["seconds"], notes["curves"], notes["owes_validation"])


def _specimens(trainer: Trainer) -> Labelled:
    count = max(2, trainer.network.needs.smallest_batch)
    return specimens(count, trainer.dataset.points, trainer.dataset.images, trainer.world.device)
