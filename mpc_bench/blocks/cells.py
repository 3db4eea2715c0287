"""Points in a voxel grid, which is the cube from -1 to 1 cut into `side` cells along each axis.

Volumes are flat, (..., side ** 3), with the last axis fastest. A point outside the cube counts as lying on its wall.
"""

import torch
from torch import Tensor

from mpc_bench.blocks.mps import with_cpu_fallback

__all__ = ["cube", "flat_index", "nearest_cells", "splat", "sums_by_row", "three_indices"]

_ONE = 2.0**40


def splat(points: Tensor, weights: Tensor, side: int) -> Tensor:
    """Trilinear gridding: shares each point's weight among its 8 nearest voxels. It has no gradient.

    Args:
        points: (B, N, 3) points from -1 to 1.
        weights: (B, N) weights.
        side: The number of voxels along each axis.

    Returns:
        (B, side ** 3) sums of the shares.

    Example:
        >>> import torch
        >>> from mpc_bench.blocks import cells
        >>> cells.splat(torch.zeros(1, 1, 3), torch.tensor([[8.0]]), side=2)
        tensor([[1., 1., 1., 1., 1., 1., 1., 1.]])
    """
    places = _places(points, side)
    x, y, z = (torch.stack([1 - share, share], dim=1) for share in (places - places.floor()).unbind(dim=2))
    shares = (x * weights[:, None])[:, :, None, None] * y[:, None, :, None] * z[:, None, None]
    cells = _cells_about(places, side).mT
    return sums_by_row(shares.flatten(1), cells.flatten(1), side**3)


def sums_by_row(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """A scatter-add whose result does not depend on the order of addition. It has no gradient.

    It adds in fixed point, with steps of 2 ** -40, so each sum must stay between -2 ** 23 and 2 ** 23.

    Args:
        values: (B, N) or (B, N, C) values.
        rows: (B, N) int64 indices of the sum to which each value is added.
        count: The number of sums.

    Returns:
        (B, count) or (B, count, C) sums.

    Example:
        >>> import torch
        >>> from mpc_bench.blocks import cells
        >>> cells.sums_by_row(torch.tensor([[1.0, 2, 4]]), torch.tensor([[2, 0, 2]]), count=3)
        tensor([[2., 0., 5.]])
    """
    return with_cpu_fallback(_sums, values, rows, count).to(values.dtype) / _ONE


def _sums(values: Tensor, rows: Tensor, count: int) -> Tensor:
    places = rows[..., None].expand_as(values) if values.ndim == 3 else rows
    return rows.new_zeros(len(rows), count, *values.shape[2:]).scatter_add(1, places, fixed_point(values))


def nearest_cells(points: Tensor, side: int) -> Tensor:
    """Finds the 8 voxels around each point, whose centres are the corners of the small cube that holds it.

    Args:
        points: (B, N, 3) points from -1 to 1.
        side: The number of voxels along each axis.

    Returns:
        (B, N, 8) indices into a flat volume.

    Example:
        >>> import torch
        >>> from mpc_bench.blocks import cells
        >>> cells.nearest_cells(torch.zeros(1, 1, 3), side=4).tolist()
        [[[21, 22, 25, 26, 37, 38, 41, 42]]]
    """
    return _cells_about(_places(points, side), side)


def cube(side: int, device: torch.device | None = None) -> Tensor:
    """Lists the voxels of a grid, in the order of a flat volume.

    Args:
        side: The number of voxels along each axis.
        device: Where to make the result.

    Returns:
        (side ** 3, 3) indices along the three axes.

    Example:
        >>> from mpc_bench.blocks import cells
        >>> cells.cube(2)[:3].tolist()
        [[0, 0, 0], [0, 0, 1], [0, 1, 0]]
    """
    return three_indices(torch.arange(side**3, device=device), side)


def flat_index(indices: Tensor, side: int) -> Tensor:
    """Turns a voxel's three indices into its index in a flat volume.

    Args:
        indices: (..., 3) indices along the axes.
        side: The number of voxels along each axis.

    Returns:
        (...) indices into a flat volume.

    Example:
        >>> import torch
        >>> from mpc_bench.blocks import cells
        >>> cells.flat_index(torch.tensor([1, 2, 3]), side=10)
        tensor(123)
    """
    return (indices[..., 0] * side + indices[..., 1]) * side + indices[..., 2]


def three_indices(cells: Tensor, side: int) -> Tensor:
    """Turns a voxel's index in a flat volume into its three indices. It is the inverse of `flat_index`.

    Args:
        cells: (...) indices into a flat volume.
        side: The number of voxels along each axis.

    Returns:
        (..., 3) indices along the axes.

    Example:
        >>> import torch
        >>> from mpc_bench.blocks import cells
        >>> cells.three_indices(torch.tensor(123), side=10)
        tensor([1, 2, 3])
    """
    return torch.stack([cells // side**2, cells // side % side, cells % side], dim=-1)


def fixed_point(shares: Tensor) -> Tensor:
    """A GPU adds in any order, so only a sum of integers is always the same."""
    return (shares * _ONE).long()


def _cells_about(places: Tensor, side: int) -> Tensor:
    return flat_index(places.long(), side)[..., None] + flat_index(cube(2, places.device), side)


def _places(points: Tensor, side: int) -> Tensor:
    """In cells, from the first one's centre. A point outside the cube goes to its wall."""
    return ((points.nan_to_num() + 1) * (side / 2) - 0.5).clamp(0, side - 1.001)
