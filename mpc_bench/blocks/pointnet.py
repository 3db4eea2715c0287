"""PointNet (Qi et al. 2017)."""

from torch import Tensor, nn

from mpc_bench.blocks.norms import PointNorm
from mpc_bench.blocks.pointwise import max_over_points, mlp


class PointNet(nn.Module):
    """(B, N, 3) to a (B, widths[-1]) code. Every layer has a batch norm, and all but the last a ReLU."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers, self.norm = mlp(3, *widths, bias=False), PointNorm(widths[-1])

    def forward(self, points: Tensor) -> Tensor:
        return max_over_points(self.norm(self.layers(points)))
