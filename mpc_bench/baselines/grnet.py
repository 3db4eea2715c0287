"""GRNet: Gridding Residual Network (Xie, Yao, Zhou, Mao, Zhang and Sun, ECCV 2020), in plain torch."""

import math
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from mpc_bench import blocks, chamfer, ops
from mpc_bench.blocks import Count, cells

COARSEST = 4  # the lowest resolution. At 2, torch's CPU convolution gives wrong gradients in bfloat16.
SAMPLED_LEVELS = 3  # the feature volumes that Cubic Feature Sampling reads
EMPTY = 1e-6  # a cube whose weights sum to no more than this gives no point
MAX_CHILDREN = 8

# Where the grid's values lie. The authors' are at "vertices", from -1 to 1 - 2 / side, so that one is at the origin.
# Features outside the grid are zero, and all-zero rows of the input are padding. With "cells" the values lie half a
# voxel further, features outside the grid are those at its boundary, and every row is a point.
Lattice = Literal["vertices", "cells"]


def is_point(partial: Tensor, lattice: Lattice) -> Tensor:
    """A (B, N) mask that is false for padding. For the authors, that is any row whose coordinates sum to 0."""
    if lattice == "cells":
        return torch.ones_like(partial[..., 0], dtype=torch.bool)
    return partial.sum(dim=2) != 0


class Gridding(nn.Module):
    """Spreads each point over its 8 nearest voxels with trilinear weights. Points are clamped to the grid, -1 to 1."""

    def __init__(self, side: int, lattice: Lattice = "vertices") -> None:
        super().__init__()
        self.side, self.lattice = side, lattice

    def forward(self, points: Tensor) -> Tensor:
        """(B, N, 3) to (B, 1, side, side, side)."""
        shift = 1 / self.side if self.lattice == "vertices" else 0  # `splat` puts values at the cells' centres
        grid = cells.splat(points + shift, is_point(points, self.lattice).to(points.dtype), self.side)
        return grid.view(-1, 1, self.side, self.side, self.side)


class UNet3d(nn.Module):
    """The paper's 3D CNN: an encoder and a decoder with skip connections, and a global feature between them."""

    def __init__(self, channels: list[int], global_width: int) -> None:
        super().__init__()
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for fine, coarse in pairwise([1, *channels]):
            # LeakyReLU is monotonic, so it can follow the max pooling, where there are 8 times fewer values.
            convolution = nn.Conv3d(fine, coarse, 4, padding=2, bias=False)
            self.down.append(nn.Sequential(convolution, nn.BatchNorm3d(coarse), nn.MaxPool3d(2), blocks.leaky()))
            transposed = nn.ConvTranspose3d(coarse, fine, 4, 2, 1, bias=False)
            self.up.append(nn.Sequential(transposed, nn.BatchNorm3d(fine), nn.ReLU()))
        values = channels[-1] * COARSEST**3
        self.middle = blocks.mlp(values, global_width, values, norm=False).append(nn.ReLU())
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, grid: Tensor) -> list[Tensor]:
        """The decoder's volumes, finest first. The first has the shape of the (B, 1, side, side, side) grid."""
        volumes = [grid]
        for layer in self.down:
            volumes.append(layer(volumes[-1]))
        volumes[-1] = volumes[-1] + self.middle(volumes[-1].flatten(1)).view(volumes[-1].shape)
        for level in reversed(range(len(self.up))):
            volumes[level] = volumes[level] + self.up[level](volumes[level + 1])
        return volumes


class GriddingReverse(nn.Module):
    """Each cube between 8 voxels gives the weighted mean of their centres, unless it is empty.

    The coarse cloud is a random sample of those points and the input's. Only the sampled cubes' means are computed.
    """

    def __init__(self, points: int, lattice: Lattice = "vertices") -> None:
        super().__init__()
        self.points, self.lattice = points, lattice

    def forward(self, grid: Tensor, partial: Tensor, draw: Tensor) -> Tensor:
        """(B, points, 3), from (B, side, side, side) weights and a (B, N, 3) partial.

        `draw` has a random number for each of the (side - 1) ** 3 cubes and then for each input point. The candidates
        with the highest numbers are chosen, and are repeated if there are too few.
        """
        side, cubes = grid.shape[1], (grid.shape[1] - 1) ** 3
        sums = grid.detach()
        for axis in 1, 2, 3:
            sums = sums.narrow(axis, 0, side - 1) + sums.narrow(axis, 1, side - 1)
        is_candidate = torch.cat([sums.flatten(1) > EMPTY, is_point(partial, self.lattice)], dim=1)
        drawn = torch.where(is_candidate, draw, -1).topk(min(self.points, draw.shape[1]), dim=1).indices
        candidates = is_candidate.sum(dim=1, keepdim=True).clamp(min=1)
        drawn = drawn.gather(1, torch.arange(self.points, device=grid.device) % candidates)

        corners = cells.three_indices(drawn.clamp(max=cubes - 1), side - 1)[:, :, None] + cells.cube(2, grid.device)
        weights = ops.gather(grid.flatten(1)[..., None], cells.flat_index(corners, side))  # (B, N, 8, 1)
        places = corners + (0.0 if self.lattice == "vertices" else 0.5)
        means = (weights * places).sum(dim=2) / weights.sum(dim=2).clamp(min=EMPTY)
        of_partial = ops.gather(partial, (drawn - cubes).clamp(min=0))
        return torch.where(drawn[..., None] < cubes, means * (2 / side) - 1, of_partial)


class CubicFeatureSampling(nn.Module):
    """Concatenates the features of the 8 voxels around each point."""

    def __init__(self, lattice: Lattice = "vertices") -> None:
        super().__init__()
        self.lattice = lattice

    def forward(self, volume: Tensor, points: Tensor) -> Tensor:
        """(B, C, s, s, s) and (B, N, 3) to (B, N, 8 * C)."""
        side, features = volume.shape[2], volume.flatten(2).mT
        if self.lattice == "cells":
            return ops.gather(features, cells.nearest_cells(points.detach(), side)).flatten(2)
        lowest = (points.detach().nan_to_num() * (side / 2) + side / 2).clamp(-2, side).floor().long()
        corners = lowest[:, :, None] + cells.cube(2, points.device)  # (B, N, 8, 3)
        is_inside = ((corners >= 0) & (corners < side)).all(dim=3, keepdim=True)
        return (ops.gather(features, cells.flat_index(corners.clamp(0, side - 1), side)) * is_inside).flatten(2)


class GRNet(nn.Module):
    """GRNet: the input becomes a voxel grid, a 3D CNN completes it, and an MLP refines points drawn from that grid.

    Xie et al., "GRNet: Gridding Residual Network for Dense Point Cloud Completion", ECCV 2020. Its three layers are
    written in plain PyTorch, so there is nothing to compile.

    Call it as `network(partial)`, with (B, N, 3) points. It returns the (B, points, 3) completion. The grid covers -1
    to 1 on each axis. `generate(partial)` also returns the coarse cloud. The loss is the Chamfer distance CD-L2 of both
    clouds. As in the released code, there is no gridding loss.

    Args:
        points: The number of output points.
        side: The resolution of the voxel grid: 32, 64 or 128.
        width: The channels of the 3D CNN's first level. Each further level has twice as many.
        code_width: The size of the global feature.
        offset_width: The channels of the MLP's first layer.
        children: The number of output points per coarse point. By default it is the published 8 if the output is at
            least 4 times as large as the input. Otherwise it is the smallest number for which the coarse cloud is no
            larger than the input.
        lattice: Whether the grid's values lie at "vertices", as published, or at the centres of "cells".
            With "vertices", features outside the grid are zero, and all-zero input rows are padding.
        first_weights: The weight initialisation: "authors", or "ours", which is PyTorch's default.
        partial_points: The number of input points. The default is `points`.

    Parts:
        gridding: The Gridding layer, from (B, N, 3) to (B, 1, side, side, side).
        unet: The 3D CNN, from that grid to a list of the completed grid and (B, C, s, s, s) feature volumes, with C =
            width, 2 * width, 4 * width and so on.
        gridding_reverse: The Gridding Reverse layer, from the completed grid, the input and random numbers to the
            (B, M, 3) coarse cloud, where M = points / children.
        cubic_feature_sampling: The Cubic Feature Sampling layer, from a volume and the coarse cloud to (B, M, 8 * C).
        to_offsets: The MLP, from (B, M, 56 * width) to (B, M, 3 * children).

    Notes:
        - A point outside the grid is clamped to its boundary. The authors' kernel writes out of bounds there.
        - If there are too few candidates for the coarse cloud, they are repeated in turn. The authors sample them with
          replacement.
        - The GRNet in yuxumin/PoinTr scales the cloud by one half, and this one does not.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import GRNet
        >>> network = GRNet(points=256, side=32, width=2, code_width=16, offset_width=16)
        >>> network(torch.rand(2, 256, 3) - 0.5).shape
        torch.Size([2, 256, 3])
    """

    presets = {
        "small": {"network": {"side": 32, "width": 4, "code_width": 128, "offset_width": 128, "first_weights": "ours"}}
    }
    fixed_draw: Tensor

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        side: Literal[32, 64, 128] = 64,
        width: Count = 32,
        code_width: Count = 2048,
        offset_width: Count = 1792,
        children: Count | None = None,
        lattice: Lattice = "vertices",
        first_weights: blocks.FirstWeights = "authors",
        partial_points: Count | None = None,
    ) -> None:
        super().__init__()
        blocks.require(width >= 2, "width must be at least 2")
        blocks.require(offset_width >= 16, "offset_width must be at least 16")
        self.points, self.partial_points = points, partial_points or points
        if children is None:
            growth = math.ceil(points / self.partial_points)
            children = MAX_CHILDREN if growth >= 4 else growth

        levels = (side // COARSEST).bit_length() - 1
        channels = [width * 2**level for level in range(levels)]
        self.gridding = Gridding(side, lattice)
        self.unet = UNet3d(channels, code_width)
        self.gridding_reverse = GriddingReverse(math.ceil(points / children), lattice)
        self.cubic_feature_sampling = CubicFeatureSampling(lattice)
        widths = 8 * sum(channels[:SAMPLED_LEVELS]), offset_width, offset_width // 4, offset_width // 16, 3 * children
        self.to_offsets = blocks.mlp(*widths, norm=False, exact=True)
        draw = torch.rand(1, (side - 1) ** 3 + self.partial_points)
        self.register_buffer("fixed_draw", draw)  # so that inference is deterministic
        if first_weights == "authors":
            blocks.start_normal(self, deviation=0.01)
            for layer in self.modules():
                if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
                    nn.init.kaiming_normal_(layer.weight)

    def generate(self, partial: Tensor) -> tuple[Tensor, Tensor]:
        """The coarse cloud, and the output."""
        grid, *volumes = self.unet(self.gridding(partial))
        draw = self.fixed_draw
        if self.training:
            draw = torch.rand(len(partial), draw.shape[1], device=draw.device)
        coarse = self.gridding_reverse(grid[:, 0], blocks.exactly(partial, self.partial_points), draw)
        features = [self.cubic_feature_sampling(volume, coarse) for volume in volumes[:SAMPLED_LEVELS]]
        offsets = self.to_offsets(torch.cat(features, dim=2)).unflatten(2, (-1, 3))  # (B, M, children, 3)
        return coarse, (coarse[:, :, None] + offsets).flatten(1, 2)[:, : self.points]

    def forward(self, partial: Tensor) -> Tensor:
        return self.generate(partial)[1]

    def loss(self, partial: Tensor, complete: Tensor) -> dict[str, Tensor]:
        coarse, output = self.generate(partial)
        return {"coarse": chamfer(coarse, complete).mean(), "output": chamfer(output, complete).mean()}
