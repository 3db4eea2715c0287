"""The voxel grid of `blocks.cells`, its patches, and the sampling of seeds from it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench.blocks.cells import cube, fixed_point, flat_index, three_indices
from mpc_bench.blocks.mps import with_cpu_fallback

PATCH = 4  # voxels along the edge of a patch. The U-Net has one feature vector per patch.
_GOLDEN = 0.6180339887
_SCATTER = (0.8191725, 0.6710436, 0.5497005)  # the steps of a low-discrepancy sequence in a cube


class Grid(nn.Module):
    ticks: Tensor
    centers: Tensor
    curve: Tensor
    around: Tensor
    quantiles: Tensor
    jitter: Tensor

    def __init__(self, side: int, seeds: int) -> None:
        super().__init__()
        self.side = side
        cells = cube(side)
        ticks = (torch.arange(side) + 0.5) * (2 / side) - 1
        counted = torch.arange(seeds, dtype=torch.float64)
        constants = {
            "ticks": ticks,
            "centers": ticks[cells],
            "curve": z_order(cells, side).argsort(),
            "around": flat_index(cube(3), side + 2),
            # Evenly spaced, and ordered so that every prefix is nearly evenly spaced too.
            "quantiles": ((counted * _GOLDEN % 1).argsort().argsort() + 0.5) / seeds,
            "jitter": (counted[:, None] * torch.tensor(_SCATTER) % 1 - 0.5).float() * (1.6 / side),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def spread(self, density: Tensor, shift: float = 0) -> tuple[Tensor, Tensor]:
        """(B, S) cells and a (B, S, 3) point in each, with an equal share of the density between one and the next.

        This is stratified sampling along a Z-order (Morton) curve, so it is even in space and deterministic.
        A `shift` between -0.5 and 0.5 gives other seeds, which lie that far from each of these towards the next.
        """
        seeds = len(self.quantiles)
        steps = with_cpu_fallback(steps_to, density[:, self.curve], self.quantiles + shift / seeds)
        cells = self.curve[steps.clamp(max=self.side**3 - 1)]
        return cells, self.centers[cells] + self.jitter.roll(round(shift * seeds), dims=0)

    def neighbourhoods(self, volume: Tensor, cells: Tensor, beyond: float) -> Tensor:
        """(B, S, 27) values about each cell, with its own in the middle."""
        padded = functional.pad(volume.unflatten(1, 3 * (self.side,)), 6 * (1,), value=beyond).flatten(1)
        around = flat_index(three_indices(cells, self.side), self.side + 2)[..., None] + self.around
        return padded.gather(1, around.flatten(1)).view(around.shape)

    def patches_of(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's patch, and its place in that."""
        indices = three_indices(cells, self.side)
        return flat_index(indices // PATCH, self.side // PATCH), flat_index(indices % PATCH, PATCH)

    def to_patches(self, volumes: Tensor) -> Tensor:
        """(B, C, cells) to (B, patches, C * PATCH ** 3)."""
        cut = volumes.unflatten(2, 3 * (self.side // PATCH, PATCH))
        return cut.permute(0, 2, 4, 6, 1, 3, 5, 7).flatten(4).flatten(1, 3)

    def from_patches(self, patches: Tensor) -> Tensor:
        """(B, patches, PATCH ** 3) to (B, cells)."""
        cut = patches.unflatten(2, 3 * (PATCH,)).unflatten(1, 3 * (self.side // PATCH,))
        return cut.permute(0, 1, 4, 2, 5, 3, 6).flatten(1)


def steps_to(density: Tensor, quantiles: Tensor) -> Tensor:
    """(B, S): where the running sum of (B, cells) `density` reaches each share of its whole."""
    so_far = fixed_point(density).cumsum(dim=1)
    return torch.searchsorted(so_far, (quantiles * so_far[:, -1:]).long())


def z_order(indices: Tensor, side: int) -> Tensor:
    """Each cell's place along the curve: the bits of its three indices, taken in turn."""
    codes = torch.zeros_like(indices[:, 0])
    for bit in range(side.bit_length()):
        for axis in range(3):
            codes |= ((indices[:, axis] >> bit) & 1) << (3 * bit + axis)
    return codes
