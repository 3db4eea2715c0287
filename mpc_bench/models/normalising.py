"""Placing a cloud by its partial alone, as one must for a real scan. The benchmark places it by the truth."""

import torch
from torch import Tensor, nn

from mpc_bench.baselines.network import Network, Share
from mpc_bench.datasets.batches import Batch
from mpc_bench.ops.cameras import moved_camera

# The median radius of a benchmark partial about its own frame's centre.
ESTIMATED_RADIUS = 0.97


def partial_frame(partial: Tensor) -> tuple[Tensor, Tensor]:
    """The (B, 1, 3) middle of the bounding box and the (B, 1, 1) radius about it. Repeated points change neither."""
    center = (partial.amin(dim=1, keepdim=True) + partial.amax(dim=1, keepdim=True)) / 2
    radius = torch.linalg.vector_norm(partial - center, dim=2, keepdim=True).amax(dim=1, keepdim=True)
    return center, radius.clamp(min=1e-6)


def placed(batch: Batch, center: Tensor, radius: Tensor) -> Batch:
    """With `center` at the origin and `radius` as the unit. The camera moves with the cloud."""
    camera = None if batch.camera is None else moved_camera(batch.camera, center, radius)
    return batch._replace(partial=(batch.partial - center) / radius, camera=camera)


class PartialNormalised(Network):
    """A network that works in its partial's frame, whatever frame it is called in."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.needs = network, network.needs
        network.is_centred = False

    def forward(self, batch: Batch) -> Tensor:
        center, radius = partial_frame(batch.partial)
        output = self.network(placed(batch, center, radius))
        if not isinstance(output, Tensor) or output.shape[::2] != batch.partial.shape[::2] or output.ndim != 3:
            return output  # for the caller to refuse, with the cause
        return output * radius + center

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        center, radius = partial_frame(batch.partial)
        return self.network.loss(placed(batch, center, radius), (complete - center) / radius, progress)

    def load_pretrained(self) -> None:
        self.network.load_pretrained()

    def bare(self) -> nn.Module:
        return self.network.bare()

    def is_foreign(self) -> bool:
        return self.network.is_foreign()
