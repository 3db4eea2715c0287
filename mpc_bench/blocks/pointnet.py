"""PointNet (Qi et al. 2017)."""

import torch
from torch import Tensor, nn

from mpc_bench.blocks.norms import PointNorm
from mpc_bench.blocks.pointwise import hidden_layer, max_of_linear, max_over_points, mlp


class PointNet(nn.Module):
    """(B, N, 3) to a (B, widths[-1]) global feature. Every layer has a batch norm, and all but the last a ReLU."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers, self.norm = mlp(3, *widths, bias=False), PointNorm(widths[-1])

    def forward(self, points: Tensor) -> Tensor:
        return max_over_points(self.norm(self.layers(points)))


def stacked_pointnets(width: int, outputs: int, norm: bool = True) -> tuple[nn.Module, nn.Module, nn.Module]:
    """The layers of PCN's encoder (Yuan et al. 2018), which FoldingNet, TopNet and VRC-Net have too."""
    first = mlp(3, width, 2 * width, bias=not norm, norm=norm)
    return first, nn.Sequential(*hidden_layer(4 * width, 4 * width, norm)), nn.Linear(4 * width, outputs)


def global_feature(first: nn.Module, second: nn.Module, last: nn.Module, points: Tensor) -> Tensor:
    """(B, N, 3) to (B, outputs), by the three layers of `stacked_pointnets`."""
    features = first(points)
    pooled = max_over_points(features)[:, None].expand_as(features)
    return max_of_linear(last, second(torch.cat([features, pooled], dim=2)))
