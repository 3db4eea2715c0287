"""Points in a voxel grid: a cube from -1 to 1 that is cut into cells.

Volumes are flat, (..., side ** 3), with the last axis fastest.
"""

import torch
from torch import Tensor

from mpc_bench.blocks.mps import with_cpu_fallback

_ONE = 2.0**40


def splat(points: Tensor, weights: Tensor, side: int) -> Tensor:
    """(B, side ** 3) sums of (B, N) `weights`, each shared among its point's 8 nearest cells. It has no gradient."""
    places = _places(points, side)
    x, y, z = (torch.stack([1 - share, share], dim=1) for share in (places - places.floor()).unbind(dim=2))
    shares = (x * weights[:, None])[:, :, None, None] * y[:, None, :, None] * z[:, None, None]
    cells = _cells_about(places, side).mT
    return sums_by_row(shares.flatten(1), cells.flatten(1), side**3)


def sums_by_row(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """(B, count, ...) sums of (B, N, ...) values, each added to the one of (B, N) `rows`. It has no gradient."""
    return with_cpu_fallback(_sums, values, rows, count).to(values.dtype) / _ONE


def _sums(values: Tensor, rows: Tensor, count: int) -> Tensor:
    places = rows[..., None].expand_as(values) if values.ndim == 3 else rows
    return rows.new_zeros(len(rows), count, *values.shape[2:]).scatter_add(1, places, fixed_point(values))


def nearest_cells(points: Tensor, side: int) -> Tensor:
    """(B, N, 8): the cells whose centres are the corners of the small cube that holds each point."""
    return _cells_about(_places(points, side), side)


def cube(side: int, device: torch.device | None = None) -> Tensor:
    """(side ** 3, 3): each cell's three indices."""
    return three_indices(torch.arange(side**3, device=device), side)


def flat_index(indices: Tensor, side: int) -> Tensor:
    """(..., 3) indices along the axes to (...) places in a flat volume."""
    return (indices[..., 0] * side + indices[..., 1]) * side + indices[..., 2]


def three_indices(cells: Tensor, side: int) -> Tensor:
    """The inverse of `flat_index`."""
    return torch.stack([cells // side**2, cells // side % side, cells % side], dim=-1)


def fixed_point(shares: Tensor) -> Tensor:
    """A GPU adds in any order, and only in whole numbers is the sum then always the same."""
    return (shares * _ONE).long()


def _cells_about(places: Tensor, side: int) -> Tensor:
    return flat_index(places.long(), side)[..., None] + flat_index(cube(2, places.device), side)


def _places(points: Tensor, side: int) -> Tensor:
    """In cells, from the first one's centre. A point outside the cube goes to its wall."""
    return ((points.nan_to_num() + 1) * (side / 2) - 0.5).clamp(0, side - 1.001)
