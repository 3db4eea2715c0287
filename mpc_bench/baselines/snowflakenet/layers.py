"""The layers that SnowflakeNet and SeedFormer share. Their widths are multiples of one, which is 128 in the papers."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.blocks import PointTransformer, Residual, SetAbstraction, max_over_points, mlp, on_joined
from mpc_bench.blocks.attention import relative_positions, softmax_mean
from mpc_bench.blocks.pointwise import max_of_mlp

_GROUPED_NEIGHBOURS = 16


class Encoded(NamedTuple):
    centers: Tensor  # (B, T, 3)
    features: Tensor  # (B, T, 2 * width)
    code: Tensor  # (B, 1, 4 * width)


class Encoder(nn.Module):
    def __init__(self, width: int, centers: tuple[int, int], neighbours: int, own_values: bool) -> None:
        super().__init__()
        self.abstractions, self.transformers = nn.ModuleList(), nn.ModuleList()
        for inputs, outputs, count in (3, width, centers[0]), (width, 2 * width, centers[1]):
            self.abstractions.append(SetAbstraction(inputs, outputs, count, _GROUPED_NEIGHBOURS, norm=False))
            self.transformers.append(
                PointTransformer(outputs, width // 2, neighbours, hidden=2 * width, own_values=own_values)
            )
        self.to_code = mlp(3 + 2 * width, 4 * width, 4 * width, norm=False)

    def forward(self, points: Tensor) -> Encoded:
        features = points
        for abstraction, transformer in zip(self.abstractions, self.transformers, strict=True):
            points, features = abstraction(points, features)
            features = transformer(points, features)
        return Encoded(points, features, max_of_mlp(self.to_code, torch.cat([points, features], dim=2))[:, None])


class SeedHead(nn.Module):
    """From (B, S, width) features and the code to the seeds' own features and their (B, S, 3) places."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = Residual(5 * width, width, width), Residual(5 * width, width, width)
        self.middle = Residual(width, width // 2, width)
        self.to_points = mlp(width, width // 2, 3, norm=False, exact=True)

    def forward(self, features: Tensor, code: Tensor) -> tuple[Tensor, Tensor]:
        features = self.last(self.middle(self.first(features, code)), code)
        return features, self.to_points(features)


class Surroundings(NamedTuple):
    points: Tensor  # (B, N, 3)
    near: Tensor  # (B, N, k) indices of each point's neighbours
    guides: Tensor | None = None  # (B, N, width): in SeedFormer, the seeds' features at each point


class SkipTransformer(nn.Module):
    """Vector attention between two (B, N, inputs) features of the same points. It gives (B, N * children, width).

    With several children it is SeedFormer's upsample transformer: each child has weights of its own.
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

    def forward(self, keys: Tensor, queries: Tensor, around: Surroundings) -> Tensor:
        near, mixed = around.near, self.mix(keys, queries)
        position = relative_positions(self.position, around.points, near)
        if self.guide is not None:
            guides = self.guide(around.guides)
            position = position + guides[:, :, None] + ops.gather(-guides, near)
        logits = self.weigh(self.query(queries)[:, :, None] + ops.gather(-self.key(keys), near) + position)
        values = self.value(mixed)[:, :, None] if self.own_values else ops.gather(self.value(mixed), near)
        values = (values + position)[:, :, :, None]
        logits = logits.unflatten(3, (-1, values.shape[-1]))  # (B, N, k, children, inner)
        attended = softmax_mean(logits, values) if self.softmax else (logits * values).sum(dim=2)
        return (self.up(attended) + self.shortcut(mixed)[:, :, None]).flatten(1, 2)


class Queries(nn.Module):
    """A stage's (B, N, width) queries, from its points and from a context for all of them or for each."""

    def __init__(self, width: int, context: int) -> None:
        super().__init__()
        self.embed = mlp(3, width // 2, width, norm=False)
        self.join = mlp(2 * width + context, 2 * width, width, norm=False)

    def forward(self, points: Tensor, context: Tensor) -> Tensor:
        features = self.embed(points)
        return on_joined(self.join, features, max_over_points(features)[:, None], context)


class Displacement(nn.Module):
    """Moves each child away from its parent. Gives the children's points, and the next stage's keys."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_keys = Residual(2 * width, width, width)
        self.to_offsets = mlp(width, width // 2, 3, norm=False, exact=True)

    def forward(self, parents: Tensor, of_parents: Tensor, of_children: Tensor) -> tuple[Tensor, Tensor]:
        keys = self.to_keys(of_children.unflatten(1, (parents.shape[1], -1)), of_parents[:, :, None])
        points = parents[:, :, None] + self.to_offsets(keys.relu()).tanh()
        return points.flatten(1, 2), keys.flatten(1, 2)
