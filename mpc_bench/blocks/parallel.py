"""Several small networks with their own weights, run side by side as batched products."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from mpc_bench.blocks.norms import BlockNorm


class BlockLinear(nn.Module):
    """G linear layers with their own weights, as one batched product: (G, in, n) to (G, out, n)."""

    def __init__(self, blocks: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)
        self.weight = nn.Parameter(torch.empty(blocks, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(blocks, outputs, 1).uniform_(-bound, bound)) if bias else None

    def forward(self, features: Tensor) -> Tensor:
        """An (in, n) input is shared by all blocks."""
        if features.ndim == 2:
            mapped = (self.weight.flatten(0, 1) @ features).unflatten(0, self.weight.shape[:2])
        else:
            mapped = torch.bmm(self.weight, features)
        return mapped if self.bias is None else mapped + self.bias


def block_layers(blocks: int, widths: Sequence[int]) -> nn.Sequential:
    """Linear, batch norm and ReLU layers for each of G blocks."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [BlockLinear(blocks, inputs, outputs, bias=False), BlockNorm(blocks * outputs)]
    return nn.Sequential(*layers)
