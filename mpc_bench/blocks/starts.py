"""First weights that several papers' code has in place of torch's."""

from typing import Literal

from torch import nn

from mpc_bench.blocks.attention import MultiHeadAttention

FirstWeights = Literal["authors", "ours"]


def start_normal(*parts: nn.Module, deviation: float) -> None:
    """Every linear layer in those parts gets normal weights, and a bias of zeros."""
    for layer in nn.ModuleList(parts).modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, 0, deviation)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def start_as_torchs_attention(layer: nn.Module) -> None:
    """For `Module.apply`. `nn.MultiheadAttention` has zero biases, and Xavier's rule on its projections as one."""
    if isinstance(layer, MultiHeadAttention):
        for projection in layer.query, layer.key, layer.value:
            nn.init.xavier_uniform_(projection.weight, gain=0.5**0.5)
        for projection in layer.query, layer.value, layer.out:
            if projection.bias is not None:
                nn.init.zeros_(projection.bias)
