"""Attention among tokens, and among neighbouring points."""

from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks.pointwise import layers_of, lift, mlp


def attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    """softmax(Q K^T / sqrt(C)) V on (B, T, C) tokens. Both papers scale by the whole width, not a head's."""
    q, k, v = (tokens.unflatten(-1, (heads, -1)).transpose(1, 2) for tokens in (queries, keys, values))
    return functional.scaled_dot_product_attention(q, k, v, scale=queries.shape[-1] ** -0.5).transpose(1, 2).flatten(2)


class Attention(nn.Module):
    """(B, T, C) tokens attend to (B, S, C) context, then pass a feed-forward layer: Eqs. 1 to 4 of DuInNet."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.value = nn.Linear(width, width), nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)  # the softmax would cancel it
        self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        query = self.query(tokens)  # Eq. 1
        mixed = self.norm1(query + attend(query, self.key(context), self.value(context), self.heads))  # Eqs. 2 and 3
        return self.norm2(mixed + self.feed_forward(mixed))  # Eq. 4


class PointTransformer(nn.Module):
    """Vector attention over each point's neighbours (Zhao et al. 2021), in a residual bottleneck."""

    def __init__(self, width: int, inner: int, neighbours: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.down, self.up = nn.Linear(width, inner), nn.Linear(inner, width)
        self.query, self.key, self.value = (nn.Linear(inner, inner, bias=False) for _ in range(3))
        self.position = mlp(3, inner, inner)
        self.weigh = mlp(inner, inner, inner, bias=False)

    def forward(self, points: Tensor, features: Tensor) -> Tensor:
        near = ops.knn(points, points, min(self.neighbours, points.shape[1]))
        inner = self.down(features)
        first, norm, last = layers_of(self.position)
        position = last(lift(first, norm, points[:, :, None] - ops.gather(points, near)))  # (B, N, k, C)
        logits = self.weigh(self.query(inner)[:, :, None] + ops.gather(-self.key(inner), near) + position)
        values = ops.gather(self.value(inner), near) + position
        # A softmax that divides after the sum, so that the weights need not be stored.
        weights = (logits - logits.detach().amax(dim=2, keepdim=True)).exp()
        return features + self.up((weights * values).sum(dim=2) / weights.sum(dim=2))
