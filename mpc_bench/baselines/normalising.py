"""Placing a cloud by its partial alone, as one must for a real scan. The benchmark places it by the truth."""

from typing import Any

import torch
from torch import Tensor, nn

from mpc_bench.baselines.network import loss_terms

# The median radius of a benchmark partial about its own frame's centre. See benchmarks/scans.py.
ESTIMATED_RADIUS = 0.97


def partial_frame(partial: Tensor) -> tuple[Tensor, Tensor]:
    """The (B, 1, 3) middle of the bounding box and the (B, 1, 1) radius about it. Repeated points change neither."""
    center = (partial.amin(dim=1, keepdim=True) + partial.amax(dim=1, keepdim=True)) / 2
    radius = torch.linalg.vector_norm(partial - center, dim=2, keepdim=True).amax(dim=1, keepdim=True)
    return center, radius.clamp(min=1e-6)


class PartialNormalised(nn.Module):
    """A network that works in its partial's frame, whatever frame it is called in."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.uses_image = network, getattr(network, "uses_image", True)
        self.smallest_batch = getattr(network, "smallest_batch", 1)

    def forward(self, partial: Tensor, image: Tensor) -> Tensor:
        center, radius = partial_frame(partial)
        return self.network((partial - center) / radius, image) * radius + center

    def loss(self, partial: Tensor, image: Tensor, complete: Tensor, progress: float) -> dict[str, Any]:
        center, radius = partial_frame(partial)
        return loss_terms(self.network, (partial - center) / radius, image, (complete - center) / radius, progress)
