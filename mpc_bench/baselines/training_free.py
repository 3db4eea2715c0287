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
    """The `input` baseline, which returns the (B, N, 3) partial cloud as its (B, points, 3) completion.

    Args:
        points: The number of output points. A smaller cloud is repeated, and a larger one is farthest-point sampled.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines.training_free import Input
        >>> Input(points=256)(torch.rand(2, 100, 3)).shape
        torch.Size([2, 256, 3])
    """

    def __init__(self, points: int) -> None:
        super().__init__()
        self.points = points

    def forward(self, partial: Tensor) -> Tensor:
        return exactly(partial, self.points)


class Mirror(Input):
    """The `mirror` baseline, which joins the (B, N, 3) partial cloud with its reflection through the origin.

    Args:
        points: The number of points in the (B, points, 3) output.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines.training_free import Mirror
        >>> Mirror(points=2)(torch.tensor([[[1.0, 2.0, 3.0]]])).tolist()
        [[[1.0, 2.0, 3.0], [-1.0, -2.0, -3.0]]]
    """

    def forward(self, partial: Tensor) -> Tensor:
        return exactly(torch.cat([partial, -partial], dim=1), self.points)


class Retrieval(nn.Module):
    """The `retrieval` baseline, which merges the input with the ground truth of the most similar training image.

    Call it as `model(partial, image)`, with (B, N, 3) points and (B, 3, H, W) images from 0 to 1. It returns the
    (B, points, 3) completion. The retrieved cloud is in the frame of the retrieved image.

    Args:
        training: The training samples. The constructor indexes all of their images.
        points: The number of output points.
    """

    descriptors: Tensor
    half_norms: Tensor

    def __init__(self, training: Samples, points: int) -> None:
        super().__init__()
        training.require(())
        self._training, self.points = training, points
        # Filled in place, because small tensors kept between large temporary ones would fragment the heap by gigabytes.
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
            distances = torch.addmm(self.half_norms, queries, self.descriptors.T, alpha=-1)  # up to a constant
        found = [self._training.choose(index) for index in distances.cpu().numpy().argmin(axis=1).tolist()]
        clouds = np.stack([self._training.read(match._replace(image_view=match.view)).complete for match in found])
        return exactly(torch.cat([partial, torch.from_numpy(clouds).to(partial.device)], dim=1), self.points)


def _describe(pixels: Tensor) -> Tensor:
    """How dark each cell of a coarse grid is, from (B, C, H, W) pixel values of 0 to 255.

    Small whole numbers keep every sum in the search exact, so the match is the same on any device or batch size.
    """
    grey = pixels if pixels.shape[1] == 1 else pixels.sum(dim=1, keepdim=True).div_(pixels.shape[1]).round_()
    cells = functional.adaptive_avg_pool2d(grey.cpu() if grey.is_mps else grey, _GRID)  # which Apple's GPUs may lack
    return (255 - cells).flatten(1).round().to(grey.device)
