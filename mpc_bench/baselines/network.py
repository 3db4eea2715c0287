"""What the trainer needs from a built-in network."""

from typing import Any, ClassVar

from torch import Tensor, nn

from mpc_bench.documents import Record
from mpc_bench.errors import UserError
from mpc_bench.ops.distances import chamfer_l1

PRESETS = ("paper", "small")

# The DuInNet paper trains every network on ModelNet-MPC like this.
BENCHMARK_SCHEDULE = {
    "batch_size": 128,
    "epochs": 120,
    "learning_rate": 1e-4,
    "decay": 0.1,
    "decay_at": (25 / 120, 75 / 120),
}
# Short, with a high rate that warms up and drops twice. The same for every network, so that they can be compared.
SMALL_SCHEDULE = {
    "batch_size": 16,
    "steps": 2500,
    "learning_rate": 2e-3,
    "warmup": 0.03,
    "decay": 0.3,
    "decay_at": (0.7, 0.9),
}


class Network(nn.Module):
    """`forward(partial, image)` gives the completed (B, points, 3) clouds."""

    Settings: ClassVar[type[Record]]
    uses_image = True
    smallest_batch = 1

    def __init__(self, settings: Any, points: int) -> None:
        super().__init__()
        self.settings, self.points = settings, points

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        """Training settings, with the network's own under `network`."""
        raise NotImplementedError

    def prepare_training(self) -> None:
        """Called once before a new run's first step, to load pre-trained weights."""

    def loss(self, partial: Tensor, image: Tensor, complete: Tensor, progress: float) -> dict[str, Tensor]:
        """Weighted scalar terms, which the trainer logs and sums. `progress` runs from 0 to 1 over the schedule."""
        raise NotImplementedError


def loss_terms(
    network: nn.Module, partial: Tensor, image: Tensor, complete: Tensor, progress: float
) -> dict[str, Tensor]:
    """Any module's loss: its own `loss` method, which gives a tensor or named tensors, or else `cd_l1`."""
    own: Any = getattr(network, "loss", None)
    if isinstance(own, nn.Module):
        raise UserError("The network's `loss` must be a method loss(partial, image, complete, progress), not a Module.")
    found = own(partial, image, complete, progress) if own else {"cd_l1": chamfer_l1(network(partial, image), complete)}
    terms = found if isinstance(found, dict) else {"total": found}
    if (
        not terms
        or not all(isinstance(term, Tensor) for term in terms.values())
        or ("total" in terms and len(terms) > 1)
    ):
        raise UserError("`loss` must return a tensor, or a dict of tensors. They are summed, so omit their total.")
    return {name: term.mean() for name, term in terms.items()}
