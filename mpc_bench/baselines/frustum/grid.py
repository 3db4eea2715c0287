"""A cube of cells from -1 to 1. Volumes are flat, (..., side ** 3), with the last axis running fastest."""

import torch
from torch import Tensor, nn
from torch.nn import functional

PATCH = 4  # cells along the edge of a patch, which is one place of the U-Net
_ONE = 2.0**40
_GOLDEN = 0.6180339887
_SCATTER = (0.8191725, 0.6710436, 0.5497005)  # steps that fill a cube evenly


class Grid(nn.Module):
    ticks: Tensor
    centers: Tensor
    curve: Tensor
    corners: Tensor
    around: Tensor
    quantiles: Tensor
    jitter: Tensor

    def __init__(self, side: int, seeds: int) -> None:
        super().__init__()
        self.side = side
        cells = _cube(torch.arange(side))
        ticks = (torch.arange(side) + 0.5) * (2 / side) - 1
        z_order = sum(((cells[:, axis] >> bit) & 1) << (3 * bit + axis) for axis in range(3) for bit in range(8))
        counted = torch.arange(seeds, dtype=torch.float64)
        constants = {
            "ticks": ticks,
            "centers": ticks[cells],
            "curve": torch.as_tensor(z_order).argsort(),
            "corners": _flat(_cube(torch.arange(2)), side),
            "around": _flat(_cube(torch.arange(3)), side + 2),
            # Evenly spaced, in an order whose every beginning is nearly so too.
            "quantiles": ((counted * _GOLDEN % 1).argsort().argsort() + 0.5) / seeds,
            "jitter": (counted[:, None] * torch.tensor(_SCATTER) % 1 - 0.5).float() * (1.6 / side),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def splat(self, points: Tensor, weights: Tensor) -> Tensor:
        """(B, N, 3) points, each shared among the 8 nearest cells. One outside the cube goes to its wall."""
        places = ((points.nan_to_num() + 1) * (self.side / 2) - 0.5).clamp(0, self.side - 1.001)
        first = places.floor()
        x, y, z = (torch.stack([1 - share, share], dim=1) for share in (places - first).unbind(dim=2))
        shares = (x * weights[:, None])[:, :, None, None] * y[:, None, :, None] * z[:, None, None]
        cells = _flat(first.long(), self.side)[:, None] + self.corners[:, None]
        sums = cells.new_zeros(len(points), self.side**3).scatter_add(1, cells.flatten(1), _whole(shares.flatten(1)))
        return sums.to(points.dtype) / _ONE

    def spread(self, density: Tensor) -> tuple[Tensor, Tensor]:
        """(B, S) cells and a (B, S, 3) point in each, with an equal share of the density between one and the next.

        They are taken along a Z-order curve, so they lie evenly in space too, and nothing is drawn at random.
        """
        so_far = _whole(density[:, self.curve]).cumsum(dim=1)
        steps = torch.searchsorted(so_far, (self.quantiles * so_far[:, -1:]).long())
        cells = self.curve[steps.clamp(max=self.side**3 - 1)]
        return cells, self.centers[cells] + self.jitter

    def neighbourhoods(self, volume: Tensor, cells: Tensor, beyond: float) -> Tensor:
        """(B, S, 27) values about each cell, with its own in the middle."""
        padded = functional.pad(volume.unflatten(1, 3 * (self.side,)), 6 * (1,), value=beyond).flatten(1)
        around = _flat(self._indices(cells), self.side + 2)[..., None] + self.around
        return padded.gather(1, around.flatten(1)).view(around.shape)

    def patches_of(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's patch, and its place in that."""
        indices = self._indices(cells)
        return _flat(indices // PATCH, self.side // PATCH), _flat(indices % PATCH, PATCH)

    def to_patches(self, volumes: Tensor) -> Tensor:
        """(B, C, cells) to (B, patches, C * PATCH ** 3)."""
        cut = volumes.unflatten(2, 3 * (self.side // PATCH, PATCH))
        return cut.permute(0, 2, 4, 6, 1, 3, 5, 7).flatten(4).flatten(1, 3)

    def from_patches(self, patches: Tensor) -> Tensor:
        """(B, patches, PATCH ** 3) to (B, cells)."""
        cut = patches.unflatten(2, 3 * (PATCH,)).unflatten(1, 3 * (self.side // PATCH,))
        return cut.permute(0, 1, 4, 2, 5, 3, 6).flatten(1)

    def _indices(self, cells: Tensor) -> Tensor:
        return torch.stack([cells // self.side**2, cells // self.side % self.side, cells % self.side], dim=-1)


def _whole(shares: Tensor) -> Tensor:
    """A GPU adds in any order. Only in whole numbers is the sum then always the same, and with it the seeds."""
    return (shares * _ONE).long()


def _cube(steps: Tensor) -> Tensor:
    return torch.cartesian_prod(steps, steps, steps)


def _flat(indices: Tensor, side: int) -> Tensor:
    return (indices[..., 0] * side + indices[..., 1]) * side + indices[..., 2]
