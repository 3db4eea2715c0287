"""`knn_cuda`: neighbours in any number of dimensions, as float32 distances and int64 indices, with no gradient."""

import torch
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.errors import UserError

__all__ = ["KNN", "__version__", "knn"]
__version__ = "0.2"


def knn(ref: Tensor, query: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """One sample: (C, N) and (C, Q) give two (k, Q)."""
    distances, rows = KNN(k)(ref[None], query[None])
    return distances[0], rows[0]


class KNN(nn.Module):
    """(B, C, N) and (B, C, Q) give two (B, k, Q). With `transpose_mode`, the last two axes of all four are swapped."""

    def __init__(self, k: int, transpose_mode: bool = False) -> None:
        super().__init__()
        self.k, self._t = k, transpose_mode

    def forward(self, ref: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        if self._t:
            return _search(ref, query, self.k)
        distances, rows = _search(ref.mT, query.mT, self.k)
        return distances.mT.contiguous(), rows.mT.contiguous()  # callers `view` them


def _search(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    if points.ndim != 3 or queries.ndim != 3 or points.shape[::2] != queries.shape[::2]:
        raise UserError("KNN needs two batches of one size with the same channels. Check its `transpose_mode`.")
    points, queries = points.detach().float(), queries.detach().float()
    if points.shape[2] == 3:
        rows = ops.knn(queries, points, k)
        return torch.linalg.vector_norm(queries[:, :, None] - ops.gather(points, rows), dim=3), rows
    distances = torch.cdist(queries, points, compute_mode="donot_use_mm_for_euclid_dist")  # a product loses digits
    rows = ops.smallest(distances, k)
    return distances.gather(2, rows), rows
