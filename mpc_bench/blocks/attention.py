"""Attention among tokens, and among neighbouring points."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks.neighbourhoods import nearest_to
from mpc_bench.blocks.pointwise import Residual, lift, mlp, stock_layers

_FEW_TOKENS = 1024  # up to here, the matrix of all attention weights is small enough to store


def attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    """Multi-head attention with no weights of its own: softmax(Q K^T / sqrt(C)) V.

    As in DuInNet and CDPNet, it scales by the whole width C, and not by the width of a head.

    Args:
        queries: (B, T, C) tokens.
        keys: (B, S, C) tokens.
        values: (B, S, C) tokens.
        heads: The number of heads, which must divide C.

    Returns:
        (B, T, C) tokens.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> context = torch.rand(2, 7, 16)
        >>> blocks.attend(torch.rand(2, 5, 16), context, context, heads=4).shape
        torch.Size([2, 5, 16])
    """
    return _by_heads((queries, keys, values), heads, scale=queries.shape[-1] ** -0.5)


def _by_heads(tokens: tuple[Tensor, ...], heads: int, scale: float | None = None, mask: Tensor | None = None) -> Tensor:
    q, k, v = (each.unflatten(-1, (heads, -1)).transpose(1, 2) for each in tokens)
    if q.is_cpu and q.dtype == torch.bfloat16 and k.shape[2] <= _FEW_TOKENS:
        # Here torch's fused attention takes 2 to 5 times as long as the two products.
        scale = q.shape[3] ** -0.5 if scale is None else scale
        logits = q * scale @ k.mT
        if mask is not None:
            logits = logits + torch.where(mask, 0, -torch.inf).to(logits.dtype)
        attended = logits.softmax(dim=3) @ v
    else:
        attended = functional.scaled_dot_product_attention(q, k, v, mask, scale=scale)
    return attended.transpose(1, 2).flatten(2)


class MultiHeadAttention(nn.Module):
    """The usual multi-head attention (Vaswani et al. 2017).

    `layer(queries, keys, values, mask=None)` takes (B, T, width) queries and (B, S, width) keys and values, and gives
    (B, T, width). A boolean (T, S) `mask` is true where a query may attend.

    Args:
        width: The channels of the tokens.
        heads: The number of heads, which must divide `width`.
        bias: Whether the projections of the queries and values have a bias.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> tokens, context = torch.rand(2, 5, 16), torch.rand(2, 7, 16)
        >>> blocks.MultiHeadAttention(16, heads=4)(tokens, context, context).shape
        torch.Size([2, 5, 16])
    """

    def __init__(self, width: int, heads: int, bias: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.value = nn.Linear(width, width, bias), nn.Linear(width, width, bias)
        self.key = nn.Linear(width, width, bias=False)  # the softmax would cancel it
        self.out = nn.Linear(width, width)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.out(_by_heads((self.query(queries), self.key(keys), self.value(values)), self.heads, mask=mask))


class NormedAttention(nn.Module):
    """Multi-head attention with a residual connection and a layer norm, and no feed-forward layer.

    `layer(queries, keys, values)` takes (B, T, width) queries and (B, S, width) keys and values. It gives
    LayerNorm(queries + attention) as (B, T, width).

    Args:
        width: The channels of the tokens.
        heads: The number of heads, which must divide `width`.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> tokens, context = torch.rand(2, 5, 16), torch.rand(2, 7, 16)
        >>> blocks.NormedAttention(16, heads=4)(tokens, context, context).shape
        torch.Size([2, 5, 16])
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention, self.norm = MultiHeadAttention(width, heads), nn.LayerNorm(width)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return self.norm(queries + self.attention(queries, keys, values))


class Attention(nn.Module):
    """DuInNet's attention layer (its Eqs. 1 to 4): `attend`, followed by a feed-forward layer.

    `layer(tokens, context)` takes (B, T, width) tokens and the (B, S, width) context that they attend to, and gives
    (B, T, width). For self-attention, pass the tokens as their own context.

    Args:
        width: The channels of the tokens.
        heads: The number of heads, which must divide `width`.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.Attention(16, heads=4)(torch.rand(2, 5, 16), torch.rand(2, 7, 16)).shape
        torch.Size([2, 5, 16])
    """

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
    """Vector attention over each point's nearest neighbours (Zhao et al. 2021), in a residual bottleneck.

    `layer(points, features)` takes (B, N, 3) points and their (B, N, width) features, and gives (B, N, width).

    Args:
        width: The channels of the features.
        inner: The channels of the bottleneck.
        neighbours: How many neighbours each point attends to, itself included.
        hidden: The hidden channels of the MLP that gives the attention weights, if not `inner`.
        own_values: Whether each neighbour brings the centre's value and not its own, as in SnowflakeNet.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> layer = blocks.PointTransformer(16, inner=8, neighbours=4)
        >>> layer(torch.rand(2, 50, 3), torch.rand(2, 50, 16)).shape
        torch.Size([2, 50, 16])
    """

    def __init__(
        self, width: int, inner: int, neighbours: int, *, hidden: int | None = None, own_values: bool = False
    ) -> None:
        super().__init__()
        self.neighbours, self.own_values = neighbours, own_values
        self.down, self.up = nn.Linear(width, inner), nn.Linear(inner, width)
        self.query, self.key, self.value = (nn.Linear(inner, inner, bias=False) for _ in range(3))
        self.position = mlp(3, inner, inner)
        self.weigh = mlp(inner, hidden or inner, inner, bias=False)

    def forward(self, points: Tensor, features: Tensor) -> Tensor:
        near = nearest_to(points, points, self.neighbours)
        inner = self.down(features)
        position = relative_positions(self.position, points, near)
        projected = self.query(inner), self.key(inner), self.value(inner)
        attended = vector_attention(self.weigh, *projected, position, near, own_values=self.own_values)
        return features + self.up(attended.squeeze(2))


class SkipTransformer(nn.Module):
    """SnowflakeNet's vector attention (Xiang et al. 2021), whose keys and queries are two features of the same points.

    With several children it is SeedFormer's upsample transformer (Zhou et al. 2022).

    `layer(points, keys, queries, near, seed_features=None)` takes (B, N, 3) points, (B, N, inputs) keys and queries,
    the (B, N, k) indices of each point's neighbours and, if it is guided, (B, N, width) seed features. It gives
    (B, N * children, width), with each point's children side by side.

    Args:
        width: The channels of the output.
        children: How many outputs each point has, each with attention weights of its own.
        inputs: The channels of the keys and queries, if not `width`.
        own_values: Whether each neighbour brings the centre's value and not its own, as in SnowflakeNet.
        guided: Whether it takes seed features, whose differences are added to the positional encoding.
        softmax: Whether the weights of a neighbourhood are normalised.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks, ops
        >>> points, keys, queries = torch.rand(2, 50, 3), torch.rand(2, 50, 16), torch.rand(2, 50, 16)
        >>> blocks.SkipTransformer(16, children=2)(points, keys, queries, ops.knn(points, points, 4)).shape
        torch.Size([2, 100, 16])
    """

    def __init__(
        self,
        width: int,
        children: int = 1,
        *,
        inputs: int | None = None,
        own_values: bool = False,
        guided: bool = False,
        softmax: bool = True,
    ) -> None:
        super().__init__()
        self.own_values, self.softmax = own_values, softmax
        inputs, inner = inputs or width, width // 2
        self.mix = Residual(2 * inputs, inputs, inputs)
        # The norm in `weigh` would cancel a bias of the first two, and a softmax that of its last layer.
        self.query, self.key = nn.Linear(inputs, inner, bias=False), nn.Linear(inputs, inner, bias=False)
        self.value, self.up = nn.Linear(inputs, inner), nn.Linear(inner, width)
        self.guide = nn.Linear(width, inner, bias=False) if guided else None
        self.position = mlp(3, inner, inner)
        self.weigh = mlp(inner, 4 * inner, children * inner, bias=not softmax)
        self.shortcut = nn.Identity() if inputs == width else nn.Linear(inputs, width, bias=False)

    def forward(
        self, points: Tensor, keys: Tensor, queries: Tensor, near: Tensor, seed_features: Tensor | None = None
    ) -> Tensor:
        mixed = self.mix(keys, queries)
        position = relative_positions(self.position, points, near)
        if self.guide is not None:
            guides = self.guide(seed_features)
            position = position + guides[:, :, None] + ops.gather(-guides, near)
        projected = self.query(queries), self.key(keys), self.value(mixed)
        attended = vector_attention(
            self.weigh, *projected, position, near, own_values=self.own_values, softmax=self.softmax
        )
        return (self.up(attended) + self.shortcut(mixed)[:, :, None]).flatten(1, 2)


def vector_attention(
    weigh: nn.Module,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    position: Tensor,
    near: Tensor,
    *,
    own_values: bool,
    softmax: bool = True,
) -> Tensor:
    """The sum over i's neighbours j of softmax(weigh(q_i - k_j + position_ij)) * (v_j + position_ij), for each channel.

    Queries, keys and values are (B, N, C), `position` is (B, N, k, C) and `near` (B, N, k). Where `weigh` gives
    children * C channels, the result is (B, N, children, C). With `own_values`, v_i stands in place of v_j.
    """
    logits = weigh(queries[:, :, None] + ops.gather(-keys, near) + position)
    logits = logits.unflatten(3, (-1, values.shape[2]))  # (B, N, k, children, C)
    values = values[:, :, None] if own_values else ops.gather(values, near)
    values = (values + position)[:, :, :, None]
    return softmax_mean(logits, values) if softmax else (logits * values).sum(dim=2)


def relative_positions(layers: nn.Module, points: Tensor, near: Tensor) -> Tensor:
    """(B, N, k, C): an `mlp` with one hidden layer, of each point minus each of its neighbours."""
    offsets, stock = points[:, :, None] - ops.gather(points, near), stock_layers(layers)
    if stock is None:
        return layers(offsets)
    first, norm, last = stock
    return last(lift(first, norm, offsets))


def softmax_mean(logits: Tensor, values: Tensor) -> Tensor:
    """Over the k of (B, N, k, ...). It divides after the sum, so that the weights need not be stored."""
    weights = (logits - logits.detach().amax(dim=2, keepdim=True)).exp()
    return (weights * values).sum(dim=2) / weights.sum(dim=2)
