"""GRNet (Xie et al. 2020): a 3D U-Net on the gridded cloud, whose output is read as points again. It is plain torch."""

from itertools import pairwise
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.baselines.network import BuiltIn, Needs, Share
from mpc_bench.baselines.schedules import common_preset
from mpc_bench.blocks import cells, exactly, mlp
from mpc_bench.blocks.pointwise import leaky
from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import Record
from mpc_bench.ops.distances import chamfer

_COARSEST = 4  # cells along the edge. At 2, torch's CPU convolution gives wrong gradients in bfloat16.
_SAMPLED_LEVELS = 3
_EMPTY = 1e-6


class GRNetSettings(Record):
    side: Literal[32, 64, 128] = 64
    width: Annotated[int, Field(ge=2)] = 32
    code_width: PositiveInt = 2048
    offset_width: Annotated[int, Field(ge=16)] = 1792


class _UNet(nn.Module):
    """A (B, 1, side, side, side) grid to the decoder's volumes, finest first."""

    def __init__(self, channels: list[int], code: int) -> None:
        super().__init__()
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for fine, coarse in pairwise([1, *channels]):
            # LeakyReLU keeps the order of values, so it may follow the pooling, which leaves it an eighth of them.
            convolution = nn.Conv3d(fine, coarse, 4, padding=2, bias=False)
            self.down.append(nn.Sequential(convolution, nn.BatchNorm3d(coarse), nn.MaxPool3d(2), leaky()))
            transposed = nn.ConvTranspose3d(coarse, fine, 4, 2, 1, bias=False)
            self.up.append(nn.Sequential(transposed, nn.BatchNorm3d(fine), nn.ReLU()))
        values = channels[-1] * _COARSEST**3
        self.middle = mlp(values, code, values, norm=False).append(nn.ReLU())
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, grid: Tensor) -> list[Tensor]:
        volumes = [grid]
        for layer in self.down:
            volumes.append(layer(volumes[-1]))
        volumes[-1] = volumes[-1] + self.middle(volumes[-1].flatten(1)).view(volumes[-1].shape)
        for level in reversed(range(len(self.up))):
            volumes[level] = volumes[level] + self.up[level](volumes[level + 1])
        return volumes


class GRNet(BuiltIn):
    Settings = GRNetSettings
    needs = Needs(image=False)
    fixed_draw: Tensor

    def __init__(self, settings: GRNetSettings, points: int) -> None:
        super().__init__(settings, points)
        levels = (settings.side // _COARSEST).bit_length() - 1
        channels = [settings.width * 2**level for level in range(levels)]
        self.unet = _UNet(channels, settings.code_width)
        sampled, width = 8 * sum(channels[:_SAMPLED_LEVELS]), settings.offset_width
        self.to_offsets = mlp(sampled, width, width // 4, width // 16, 3, norm=False, exact=True)
        self.register_buffer("fixed_draw", torch.rand(1, (settings.side - 1) ** 3 + points))  # so that scoring repeats

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        return common_preset(name, {"side": 32, "width": 4, "code_width": 128, "offset_width": 128})

    def generate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The coarse cloud, and the output."""
        partial, side = batch.partial, self.settings.side
        gridded = cells.splat(partial, torch.ones_like(partial[..., 0]), side)
        grid, *volumes = self.unet(gridded.view(-1, 1, side, side, side))
        draw = self.fixed_draw
        if self.training:
            draw = torch.rand(len(partial), draw.shape[1], device=draw.device)
        coarse = drawn_points(grid[:, 0], exactly(partial, self.points), draw)
        features = [corner_features(volume, coarse) for volume in volumes[:_SAMPLED_LEVELS]]
        return coarse, coarse + self.to_offsets(torch.cat(features, dim=2))

    def forward(self, batch: Batch) -> Tensor:
        return self.generate(batch)[1]

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        coarse, output = self.generate(batch)
        return {"coarse": chamfer(coarse, complete).mean(), "output": chamfer(output, complete).mean()}


def drawn_points(grid: Tensor, partial: Tensor, draw: Tensor) -> Tensor:
    """Gridding Reverse of (B, side, side, side) weights, and as many of its points and the partial's as that has.

    Each cube between 8 cells gives the weighted mean of their centres, unless it is empty. The highest `draw` wins.
    """
    side, cubes = grid.shape[1], (grid.shape[1] - 1) ** 3
    sums = grid.detach()
    for axis in 1, 2, 3:
        sums = sums.narrow(axis, 0, side - 1) + sums.narrow(axis, 1, side - 1)
    is_candidate = functional.pad(sums.flatten(1) > _EMPTY, (0, partial.shape[1]), value=True)
    drawn = torch.where(is_candidate, draw, -1).topk(partial.shape[1], dim=1).indices

    corners = cells.three_indices(drawn.clamp(max=cubes - 1), side - 1)[:, :, None] + cells.cube(2, grid.device)
    weights = ops.gather(grid.flatten(1)[..., None], cells.flat_index(corners, side))  # (B, N, 8, 1)
    means = (weights * (corners + 0.5)).sum(dim=2) / weights.sum(dim=2).clamp(min=_EMPTY)
    of_partial = ops.gather(partial, (drawn - cubes).clamp(min=0))
    return torch.where(drawn[..., None] < cubes, means * (2 / side) - 1, of_partial)


def corner_features(volume: Tensor, points: Tensor) -> Tensor:
    """Cubic Feature Sampling: (B, N, 8 C), the features of the 8 cells about each point, side by side."""
    nearest = cells.nearest_cells(points.detach(), volume.shape[2])
    return ops.gather(volume.flatten(2).mT, nearest).flatten(2)
