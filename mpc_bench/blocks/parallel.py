"""Several small networks with their own weights, run side by side as batched products."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from mpc_bench.blocks.norms import BlockNorm


class BlockLinear(nn.Module):
    """Several linear layers with their own weights, computed as one batched matrix product.

    `layer(features)` takes (blocks, inputs, n) features, or (inputs, n) features that all blocks share. It gives
    (blocks, outputs, n).

    Args:
        blocks: The number of linear layers.
        inputs: The input channels of each.
        outputs: The output channels of each.
        bias: Whether they have a bias.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.BlockLinear(4, 8, 16)(torch.rand(4, 8, 50)).shape
        torch.Size([4, 16, 50])
    """

    def __init__(self, blocks: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)
        self.weight = nn.Parameter(torch.empty(blocks, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(blocks, outputs, 1).uniform_(-bound, bound)) if bias else None

    def forward(self, features: Tensor) -> Tensor:
        if features.ndim == 2:
            mapped = (self.weight.flatten(0, 1) @ features).unflatten(0, self.weight.shape[:2])
        else:
            mapped = torch.bmm(self.weight, features)
        return mapped if self.bias is None else mapped + self.bias


def block_layers(blocks: int, widths: Sequence[int]) -> nn.Sequential:
    """Several MLPs with their own weights, side by side. Each layer is a `BlockLinear`, a batch norm and a ReLU.

    Args:
        blocks: The number of MLPs. Each has its own batch statistics.
        widths: The channels of the input, and then of each layer.

    Returns:
        Layers from (blocks, widths[0], n) or shared (widths[0], n) features to (blocks, widths[-1], n).

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.block_layers(4, [8, 32, 16])(torch.rand(8, 50)).shape
        torch.Size([4, 16, 50])
    """
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [BlockLinear(blocks, inputs, outputs, bias=False), BlockNorm(blocks * outputs)]
    return nn.Sequential(*layers)
