"""`chamfer_3D`, which writes into its caller's tensors, and its wrapper `dist_chamfer_3D`."""

from types import SimpleNamespace

from torch import Tensor, nn

from mpc_bench.extensions import chamfer

__all__ = ["backward", "chamfer_3DDist", "chamfer_3DFunction", "forward"]

chamfer_3DFunction = SimpleNamespace(apply=chamfer.forward)


class chamfer_3DDist(nn.Module):
    def forward(self, input1: Tensor, input2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return chamfer.forward(input1, input2)


def forward(xyz1: Tensor, xyz2: Tensor, dist1: Tensor, dist2: Tensor, idx1: Tensor, idx2: Tensor) -> int:
    for output, value in zip((dist1, dist2, idx1, idx2), chamfer.forward(xyz1, xyz2), strict=True):
        output.copy_(value.detach())
    return 1  # success


def backward(
    xyz1: Tensor,
    xyz2: Tensor,
    gradxyz1: Tensor,
    gradxyz2: Tensor,
    graddist1: Tensor,
    graddist2: Tensor,
    idx1: Tensor,
    idx2: Tensor,
) -> int:
    first, second = chamfer.backward(xyz1, xyz2, idx1, idx2, graddist1, graddist2)
    gradxyz1 += first.detach()
    gradxyz2 += second.detach()
    return 1
