"""The one contract between a model and the code that trains and scores it."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import Record
from mpc_bench.ops.distances import chamfer_l1

Share = Tensor | float  # of the budget; in training, a built-in network gets a scalar on its device


@dataclass(frozen=True)
class Needs:
    image: bool = True
    camera: bool = False
    camera_in_loss: bool = False  # in training, even if `forward` does without
    sensor: bool = False  # whether it gains from knowing where the partial was seen from
    smallest_batch: int = 1  # in training
    pretrained: str | None = None  # the weights from elsewhere that `load_pretrained` reads


class Network(nn.Module):
    needs = Needs()
    is_centred = True  # whether the clouds that it gets are centred and scaled by their truth, as in the benchmark
    outside_modules: tuple[nn.Module, ...] = ()  # those that it has been seen to call, and that are no part of it

    def forward(self, batch: Batch) -> Tensor:
        """The completed (B, points, 3) clouds."""
        raise NotImplementedError

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        """Weighted scalar terms, which the trainer logs and sums. `progress` runs from 0 to 1 over the schedule."""
        return {"cd_l1": chamfer_l1(self(batch), complete).mean()}

    def load_pretrained(self) -> None:
        """Called once, before the first step of a run that starts from no other."""

    def bare(self) -> nn.Module:
        """The module whose weights a run stores. A wrapper gives what it wraps."""
        return self

    def is_foreign(self) -> bool:
        """Whether it runs a user's code, of which nothing can be assumed."""
        return False


class BuiltIn(Network):
    """A network of the registry. docs/contributing.md shows how to add one."""

    Settings: ClassVar[type[Record]]

    def __init__(self, settings: Any, points: int) -> None:
        super().__init__()
        self.settings, self.points = settings, points

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        """Training settings, with the network's own under `network`."""
        raise NotImplementedError
