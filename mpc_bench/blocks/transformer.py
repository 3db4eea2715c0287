"""Pre-norm transformer blocks on (B, T, C) tokens, which a graph layer makes PoinTr's geometry-aware blocks."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench.blocks.attention import MultiHeadAttention
from mpc_bench.blocks.neighbourhoods import EdgeLinear, max_over_edges
from mpc_bench.blocks.pointwise import mlp


class BlockShape(NamedTuple):
    """The sizes of an `EncoderBlock` or a `DecoderBlock`, as a named tuple.

    Args:
        width: The channels of the tokens.
        heads: The number of attention heads, which must divide `width`.
        hidden: The hidden channels of the feed-forward layer.
        bias: Whether the projections of the queries and values have a bias.
        eps: The epsilon of the layer norms.

    Example:
        >>> from mpc_bench import blocks
        >>> blocks.BlockShape(width=384, heads=6, hidden=768)
        BlockShape(width=384, heads=6, hidden=768, bias=True, eps=1e-05)
    """

    width: int
    heads: int
    hidden: int
    bias: bool = True
    eps: float = 1e-5


class GeometryAwareAttention(nn.Module):
    """Multi-head attention from (B, T, C) tokens to a (B, S, C) context, merged with an edge convolution if it has one.

    `near` has the (B, T, k) indices of each token's neighbours in the context, and without it there is only attention.
    A (T, S) `mask` is true where a token may attend.
    """

    def __init__(self, shape: BlockShape, has_graph: bool) -> None:
        super().__init__()
        self.attention = MultiHeadAttention(shape.width, shape.heads, shape.bias)
        self.graph = EdgeLinear(shape.width, shape.width) if has_graph else None
        self.merge = nn.Linear(2 * shape.width, shape.width) if has_graph else None

    def forward(
        self, tokens: Tensor, context: Tensor, near: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        attended = self.attention(tokens, context, context, mask)
        if self.graph is None or self.merge is None or near is None:
            return attended
        local = functional.leaky_relu(max_over_edges(self.graph, tokens, context, near), 0.2)
        return self.merge(torch.cat([attended, local], dim=2))


class EncoderBlock(nn.Module):
    """A pre-norm transformer block, as in a ViT: self-attention, and then a feed-forward layer.

    `layer(tokens, near=None, mask=None)` takes (B, T, width) tokens, and keeps their shape. `near` has the (B, T, k)
    indices of each token's neighbours. A boolean (T, T) `mask` is true where a token may attend.

    Args:
        shape: Its sizes.
        has_graph: Whether it is PoinTr's geometry-aware block, which merges the attention with an edge convolution over
            `near`. Without `near` there is only attention.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.EncoderBlock(blocks.BlockShape(16, heads=4, hidden=32))(torch.rand(2, 10, 16)).shape
        torch.Size([2, 10, 16])
    """

    def __init__(self, shape: BlockShape, has_graph: bool = False) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(shape.width, shape.eps), nn.LayerNorm(shape.width, shape.eps)
        self.mixer = GeometryAwareAttention(shape, has_graph)
        self.feed_forward = mlp(shape.width, shape.hidden, shape.width, norm=False, activation=nn.GELU)

    def forward(self, tokens: Tensor, near: Tensor | None = None, mask: Tensor | None = None) -> Tensor:
        return self.feed(self.mix(tokens, near, mask))

    def mix(self, tokens: Tensor, near: Tensor | None, mask: Tensor | None) -> Tensor:
        normal = self.norm1(tokens)
        return tokens + self.mixer(normal, normal, near, mask)

    def feed(self, tokens: Tensor) -> Tensor:
        return tokens + self.feed_forward(self.norm2(tokens))


class DecoderBlock(nn.Module):
    """A pre-norm transformer block with self-attention, cross-attention to a memory, and a feed-forward layer.

    `layer(tokens, memory, near=None, near_in_memory=None, mask=None)` takes (B, T, width) tokens and a (B, S, width)
    memory, and gives (B, T, width). `near` and `mask` are for the self-attention, as in `EncoderBlock`.
    `near_in_memory` has the (B, T, k) indices of each token's neighbours in the memory.

    Args:
        shape: Its sizes.
        has_graph: Whether it is PoinTr's geometry-aware block, which merges each attention with an edge convolution
            over the neighbours that it is given.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> layer = blocks.DecoderBlock(blocks.BlockShape(16, heads=4, hidden=32))
        >>> layer(torch.rand(2, 10, 16), torch.rand(2, 7, 16)).shape
        torch.Size([2, 10, 16])
    """

    def __init__(self, shape: BlockShape, has_graph: bool = False) -> None:
        super().__init__()
        self.own, self.mixer = EncoderBlock(shape, has_graph), GeometryAwareAttention(shape, has_graph)
        self.norm, self.memory_norm = nn.LayerNorm(shape.width, shape.eps), nn.LayerNorm(shape.width, shape.eps)

    def forward(
        self,
        tokens: Tensor,
        memory: Tensor,
        near: Tensor | None = None,
        near_in_memory: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        tokens = self.own.mix(tokens, near, mask)
        return self.own.feed(tokens + self.mixer(self.norm(tokens), self.memory_norm(memory), near_in_memory))
