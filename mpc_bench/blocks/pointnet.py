"""PointNet (Qi et al. 2017)."""

import torch
from torch import Tensor, nn

from mpc_bench.blocks.norms import PointNorm
from mpc_bench.blocks.pointwise import hidden_layer, max_of_linear, max_over_points, mlp


class PointNet(nn.Module):
    """PointNet's encoder (Qi et al. 2017): an MLP on every point, and the maximum over the points.

    `layer(points)` takes (B, N, 3) points, and gives a (B, widths[-1]) global feature.

    Args:
        *widths: The channels of each layer. Every layer has a batch norm, and all but the last have a ReLU.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.PointNet(16, 32, 64)(torch.rand(2, 100, 3)).shape
        torch.Size([2, 64])
    """

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers, self.norm = mlp(3, *widths, bias=False), PointNorm(widths[-1])

    def forward(self, points: Tensor) -> Tensor:
        return max_over_points(self.norm(self.layers(points)))


def stacked_pointnets(width: int, outputs: int, norm: bool = True) -> tuple[nn.Module, nn.Module, nn.Module]:
    """Makes the layers of PCN's encoder (Yuan et al. 2018), which FoldingNet, TopNet and VRC-Net have too.

    Args:
        width: The channels of the first hidden layer. The later ones have 2 and 4 times as many.
        outputs: The channels of the global feature.
        norm: Whether the hidden layers have batch norms.

    Returns:
        The three Modules that `global_feature` takes.

    Example:
        >>> from mpc_bench import blocks
        >>> first, second, last = blocks.stacked_pointnets(16, outputs=128)
        >>> last
        Linear(in_features=64, out_features=128, bias=True)
    """
    first = mlp(3, width, 2 * width, bias=not norm, norm=norm)
    return first, nn.Sequential(*hidden_layer(4 * width, 4 * width, norm)), nn.Linear(4 * width, outputs)


def global_feature(first: nn.Module, second: nn.Module, last: nn.Module, points: Tensor) -> Tensor:
    """Runs PCN's encoder, whose layers `stacked_pointnets` makes.

    Args:
        first: The first PointNet's MLP, from (B, N, 3) to (B, N, C).
        second: The second PointNet's hidden layer. It takes each point's features joined with their maximum over the
            cloud, as (B, N, 2 * C).
        last: The linear layer before the last maximum.
        points: (B, N, 3) points.

    Returns:
        A (B, outputs) global feature.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> layers = blocks.stacked_pointnets(16, outputs=128)
        >>> blocks.global_feature(*layers, torch.rand(2, 100, 3)).shape
        torch.Size([2, 128])
    """
    features = first(points)
    pooled = max_over_points(features)[:, None].expand_as(features)
    return max_of_linear(last, second(torch.cat([features, pooled], dim=2)))
