"""Pre-norm transformer blocks on (B, T, C) tokens, with PoinTr's graph layer beside an attention where wanted."""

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


class Links(NamedTuple):
    """Which tokens of its context each token draws on."""

    near: Tensor | None = None  # (B, T, k) indices, for a graph layer
    mask: Tensor | None = None  # (T, S), true where it may attend


_TO_ALL = Links()


class _Mixer(nn.Module):
    def __init__(self, shape: BlockShape, has_graph: bool) -> None:
        super().__init__()
        self.attention = MultiHeadAttention(shape.width, shape.heads, shape.bias)
        self.graph = EdgeLinear(shape.width, shape.width) if has_graph else None
        self.merge = nn.Linear(2 * shape.width, shape.width) if has_graph else None

    def forward(self, tokens: Tensor, context: Tensor, links: Links) -> Tensor:
        attended = self.attention(tokens, context, context, links.mask)
        if self.graph is None or self.merge is None or links.near is None:
            return attended
        local = functional.leaky_relu(max_over_edges(self.graph, tokens, context, links.near), 0.2)
        return self.merge(torch.cat([attended, local], dim=2))


class EncoderBlock(nn.Module):
    """Self-attention, then a feed-forward layer, as in a ViT."""

    def __init__(self, shape: BlockShape, has_graph: bool = False) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(shape.width, shape.eps), nn.LayerNorm(shape.width, shape.eps)
        self.mixer = _Mixer(shape, has_graph)
        self.feed_forward = mlp(shape.width, shape.hidden, shape.width, norm=False, activation=nn.GELU)

    def forward(self, tokens: Tensor, links: Links = _TO_ALL) -> Tensor:
        return self.feed(self.mix(tokens, links))

    def mix(self, tokens: Tensor, links: Links) -> Tensor:
        normal = self.norm1(tokens)
        return tokens + self.mixer(normal, normal, links)

    def feed(self, tokens: Tensor) -> Tensor:
        return tokens + self.feed_forward(self.norm2(tokens))


class DecoderBlock(nn.Module):
    """An encoder's block, with attention to a (B, S, C) memory between its halves."""

    def __init__(self, shape: BlockShape, has_graph: bool = False) -> None:
        super().__init__()
        self.own, self.mixer = EncoderBlock(shape, has_graph), _Mixer(shape, has_graph)
        self.norm, self.memory_norm = nn.LayerNorm(shape.width, shape.eps), nn.LayerNorm(shape.width, shape.eps)

    def forward(self, tokens: Tensor, memory: Tensor, links: Links = _TO_ALL, to_memory: Links = _TO_ALL) -> Tensor:
        tokens = self.own.mix(tokens, links)
        return self.own.feed(tokens + self.mixer(self.norm(tokens), self.memory_norm(memory), to_memory))
