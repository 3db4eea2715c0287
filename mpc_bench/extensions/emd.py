"""MSN's `emd`, which writes into its caller's tensors, and its wrapper `emd_module`. Both stop the auction short."""

from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.extensions.chamfer import offsets

__all__ = ["backward", "emdFunction", "emdModule", "forward"]


def _auction(xyz1: Tensor, xyz2: Tensor, eps: float, iters: int) -> tuple[Tensor, Tensor]:
    """(B, N) squared distances to the partners in `xyz2`, which gets no gradient, and their int32 indices."""
    partners = ops.match(xyz1, xyz2, eps, iters)
    return offsets(xyz1, xyz2.detach(), partners).square().sum(dim=2), partners.int()


emdFunction = SimpleNamespace(apply=_auction)


class emdModule(nn.Module):
    def forward(self, input1: Tensor, input2: Tensor, eps: float, iters: int) -> tuple[Tensor, Tensor]:
        return _auction(input1, input2, eps, iters)


def forward(xyz1: Tensor, xyz2: Tensor, dist: Tensor, assignment: Tensor, *others: Any) -> int:
    """The `others` are ten scratch tensors, which stay as they are, and then `eps` and `iters`."""
    eps, iters = others[-2:]
    squared, partners = _auction(xyz1.detach(), xyz2, eps, iters)
    dist.copy_(squared)
    assignment.copy_(partners)
    return 1  # success


def backward(xyz1: Tensor, xyz2: Tensor, gradxyz: Tensor, graddist: Tensor, idx: Tensor) -> int:
    gradxyz += (2 * graddist[..., None] * offsets(xyz1, xyz2, idx)).detach()
    return 1
