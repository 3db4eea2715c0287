"""Weight initialisations that several papers' implementations have in place of torch's."""

from typing import Literal

from torch import nn

from mpc_bench.blocks.attention import MultiHeadAttention

FirstWeights = Literal["authors", "ours"]


def start_normal(*parts: nn.Module, deviation: float) -> None:
    """Initialises every linear layer with normally distributed weights and a bias of zeros, in place.

    Args:
        *parts: The Modules whose linear layers are initialised.
        deviation: The standard deviation of the weights.

    Example:
        >>> from mpc_bench import blocks
        >>> layers = blocks.mlp(3, 16, 2)
        >>> blocks.start_normal(layers, deviation=0.02)
        >>> layers[-1].bias.tolist()
        [0.0, 0.0]
    """
    for layer in nn.ModuleList(parts).modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, 0, deviation)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def start_as_torchs_attention(layer: nn.Module) -> None:
    """Initialises a `MultiHeadAttention` as torch initialises its `nn.MultiheadAttention`. Pass it to `Module.apply`.

    The biases become zeros, and the three input projections get Xavier initialisation as if they were one matrix.

    Args:
        layer: Any Module. Only a `MultiHeadAttention` is changed.

    Example:
        >>> from mpc_bench import blocks
        >>> layer = blocks.NormedAttention(4, heads=2).apply(blocks.start_as_torchs_attention)
        >>> layer.attention.out.bias.tolist()
        [0.0, 0.0, 0.0, 0.0]
    """
    if isinstance(layer, MultiHeadAttention):
        for projection in layer.query, layer.key, layer.value:
            nn.init.xavier_uniform_(projection.weight, gain=0.5**0.5)
        for projection in layer.query, layer.value, layer.out:
            if projection.bias is not None:
                nn.init.zeros_(projection.bias)
