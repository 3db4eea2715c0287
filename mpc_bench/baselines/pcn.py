"""PCN: Point Completion Network (Yuan, Khot, Held, Mertz and Hebert, 3DV 2018)."""

import math

import torch
from torch import Tensor, nn

from mpc_bench import blocks, chamfer_l1
from mpc_bench.blocks import Count

GRID_SIDE, DENSE_GRID_SIDE = 2, 4  # the paper has 4 x 4 grids at 1,024 coarse points
GRID_HALF_WIDTH = 0.05
# The paper's alpha. Each key is the fraction of the training at which its weight starts.
FINE_WEIGHTS = {0: 0.01, 1 / 30: 0.1, 1 / 15: 0.5, 1 / 6: 1.0}


class PCN(nn.Module):
    """PCN: two stacked PointNets encode the input. The decoder makes a coarse cloud, and folds a grid at each point.

    Yuan et al., "PCN: Point Completion Network", 3DV 2018.

    Call it as `network(partial)`, with (B, N, 3) points. It returns the (B, points, 3) completion. `generate(partial)`
    also returns the coarse cloud. The loss is the Chamfer distance CD-L1 of the coarse and the fine cloud. The fine
    cloud's weight starts at 0.01, and becomes 0.1, 0.5 and 1 after 1/30, 1/15 and 1/6 of the training.

    Args:
        points: The number of output points.
        width: The channels of the encoder's first layer. The other layers have 2 or 4 times as many.
        code_width: The size of the global feature.
        partial_points: The number of input points. The default is `points`. An output that is denser than the input has
            the published 4 x 4 grids. Any other has 2 x 2 grids.

    Parts:
        local, overall, to_code: The encoder, which is two stacked PointNet layers. Override `encode` to replace it.
        coarse: The fully connected decoder, from the global feature to the coarse cloud's coordinates.
        from_code, from_seed, from_patch, fold: The folding decoder, which gives each fine point's offset.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import PCN
        >>> network = PCN(points=256, width=8, code_width=32)
        >>> network(torch.rand(2, 256, 3) - 0.5).shape
        torch.Size([2, 256, 3])
    """

    presets = {"small": {"network": {"width": 16, "code_width": 256}}}
    patch: Tensor

    @blocks.checked
    def __init__(
        self, points: Count = 2048, width: Count = 128, code_width: Count = 1024, partial_points: Count | None = None
    ) -> None:
        super().__init__()
        self.points = points
        self.local, self.overall, self.to_code = blocks.stacked_pointnets(width, code_width)
        side = DENSE_GRID_SIDE if points > (partial_points or points) else GRID_SIDE
        coarse_points = math.ceil(points / side**2)
        self.coarse = blocks.mlp(code_width, code_width, code_width, 3 * coarse_points, norm=False, exact=True)
        # One linear layer on (global feature, coarse point, grid point), split so that no input has to be tiled.
        self.from_code = nn.Linear(code_width, 4 * width)
        self.from_seed = nn.Linear(3, 4 * width, bias=False)
        self.from_patch = nn.Linear(2, 4 * width, bias=False)
        self.fold = nn.Sequential(nn.ReLU(), *blocks.mlp(4 * width, 4 * width, 3, norm=False, exact=True))
        ticks = torch.linspace(-GRID_HALF_WIDTH, GRID_HALF_WIDTH, side)
        self.register_buffer("patch", torch.cartesian_prod(ticks, ticks), persistent=False)

    def encode(self, partial: Tensor) -> Tensor:
        """The (B, code_width) global feature."""
        return blocks.global_feature(self.local, self.overall, self.to_code, partial)

    def generate(self, partial: Tensor) -> tuple[Tensor, Tensor]:
        """The coarse and the fine cloud."""
        feature = self.encode(partial)
        coarse = self.coarse(feature).unflatten(1, (-1, 3))
        hidden = (self.from_code(feature)[:, None] + self.from_seed(coarse))[:, :, None] + self.from_patch(self.patch)
        return coarse, (coarse[:, :, None] + self.fold(hidden)).flatten(1, 2)[:, : self.points]

    def forward(self, partial: Tensor) -> Tensor:
        return self.generate(partial)[1]

    def loss(self, partial: Tensor, complete: Tensor, progress: Tensor) -> dict[str, Tensor]:
        coarse, fine = self.generate(partial)
        weight = blocks.stepwise(progress, FINE_WEIGHTS)
        return {"coarse": chamfer_l1(coarse, complete).mean(), "fine": weight * chamfer_l1(fine, complete).mean()}
