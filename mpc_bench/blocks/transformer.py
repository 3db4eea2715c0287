"""Pre-norm transformer blocks on (B, T, C) tokens, which a graph layer makes PoinTr's geometry-aware blocks."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench.blocks.attention import MultiHeadAttention
from mpc_bench.blocks.neighbourhoods import EdgeLinear, max_over_edges
from mpc_bench.blocks.pointwise import mlp


class BlockShape(NamedTuple):
    width: int
    heads: int
    hidden: int  # of the feed-forward layer
    bias: bool = True  # on queries and values
    eps: float = 1e-5  # of the norms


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
    """Self-attention, then a feed-forward layer, as in a ViT. `near` and `mask` are `GeometryAwareAttention`'s."""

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
    """An encoder's block, with cross-attention to a (B, S, C) memory between its halves.

    `near` and `mask` are for the self-attention, and `near_in_memory` has each token's neighbours in the memory.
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
