"""Baselines that need no training."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench.blocks import exactly, full_precision
from mpc_bench.datasets.samples import Samples
from mpc_bench.progress import Progress

_GRID = 14


class Input(nn.Module):
    """The partial cloud itself, repeated to as many points as are asked for."""

    def __init__(self, points: int) -> None:
        super().__init__()
        self.points = points

    def forward(self, partial: Tensor) -> Tensor:
        return exactly(partial, self.points)


class Mirror(Input):
    """The partial cloud with its reflection through the origin."""

    def forward(self, partial: Tensor) -> Tensor:
        return exactly(torch.cat([partial, -partial], dim=1), self.points)


class Retrieval(nn.Module):
    """The cloud of the training image that looks most alike, in that image's frame, merged with the partial."""

    descriptors: Tensor
    half_norms: Tensor

    def __init__(self, training: Samples, points: int) -> None:
        super().__init__()
        training.require(())
        self._training, self.points = training, points
        # Filled in place: small tensors kept between the large passing ones would fragment the heap by gigabytes.
        descriptors, row = torch.empty(len(training), _GRID**2), 0
        with Progress("Indexing training images", len(training.ids)) as progress:
            for object_id, views in training.members.items():
                pixels = np.stack([training.dataset.image(object_id, view) for view in views])
                descriptors[row : row + len(views)] = _describe(torch.from_numpy(pixels).float())
                row += len(views)
                progress.advance()
        self.register_buffer("descriptors", descriptors, persistent=False)
        self.register_buffer("half_norms", self.descriptors.square().sum(dim=1) / 2, persistent=False)

    def forward(self, partial: Tensor, image: Tensor) -> Tensor:
        with full_precision(image):
            queries = _describe((image * 255).round_())
            gaps = torch.addmm(self.half_norms, queries, self.descriptors.T, alpha=-1)
        found = [self._training.choose(index) for index in gaps.cpu().numpy().argmin(axis=1).tolist()]
        clouds = np.stack([self._training.read(match._replace(image_view=match.view)).complete for match in found])
        return exactly(torch.cat([partial, torch.from_numpy(clouds).to(partial.device)], dim=1), self.points)


def _describe(pixels: Tensor) -> Tensor:
    """How dark each cell of a coarse grid is, from (B, C, H, W) greys in 0..255.

    Small whole numbers keep every sum in the search exact, so the match is the same on any device or batch size.
    """
    grey = pixels if pixels.shape[1] == 1 else pixels.sum(dim=1, keepdim=True).div_(pixels.shape[1]).round_()
    cells = functional.adaptive_avg_pool2d(grey.cpu() if grey.is_mps else grey, _GRID)  # which Apple's GPUs may lack
    return (255 - cells).flatten(1).round().to(grey.device)
