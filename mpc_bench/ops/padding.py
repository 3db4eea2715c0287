"""Batches of clouds of different sizes: a cloud is its first `length` rows, and the rest is padding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mpc_bench.errors import UserError

Lengths = Tensor | np.ndarray | Sequence[int]
PairOfLengths = tuple[Lengths | None, Lengths | None]


def real_rows(cloud: Tensor, lengths: Lengths | None) -> Tensor:
    """(B, N, 1), true for the rows of a (B, N, 3) `cloud` that are not padding. None means all."""
    if cloud.ndim != 3:
        raise UserError(f"`lengths` is for (B, N, 3) batches, not {tuple(cloud.shape)}. Cut one cloud by slicing it.")
    batch, rows = cloud.shape[:2]
    if lengths is None:
        return cloud.new_ones((batch, rows, 1), dtype=torch.bool)
    lengths = torch.as_tensor(lengths)
    if lengths.shape != (batch,) or lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise UserError(
            f"`lengths` needs one integer for each of the {batch} clouds, "
            f"not {tuple(lengths.shape)} of {lengths.dtype}."
        )
    if _can_read(lengths) and not all(1 <= length <= rows for length in lengths.tolist()):
        raise UserError(f"Each length must be from 1 to the clouds' {rows} rows, not {lengths.tolist()}.")
    return (torch.arange(rows, device=cloud.device) < lengths.to(cloud.device)[:, None])[..., None]


def real_rows_of_pair(a: Tensor, b: Tensor, lengths: PairOfLengths) -> tuple[Tensor, Tensor]:
    if not isinstance(lengths, (tuple, list)) or len(lengths) != 2 or isinstance(lengths[0], int):
        raise UserError("Two batches need a pair, `lengths=(first_lengths, second_lengths)`. Either may be None.")
    return real_rows(a, lengths[0]), real_rows(b, lengths[1])


def _can_read(values: Tensor) -> bool:
    return not torch.compiler.is_compiling() and not (values.is_cuda and torch.cuda.is_current_stream_capturing())
