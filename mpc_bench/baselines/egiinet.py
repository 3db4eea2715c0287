"""EGIInet (Xu et al. 2024): one transformer encodes both modalities, and a loss on Gram matrices links them."""

from itertools import pairwise
from typing import Annotated, Any, NamedTuple, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.baselines.branching import SMALL_BRANCHES, Branches, BranchSettings
from mpc_bench.baselines.network import BuiltIn, Share
from mpc_bench.baselines.schedules import common_preset
from mpc_bench.blocks import (
    BlockShape,
    EncoderBlock,
    NormedAttention,
    farthest_rows,
    full_precision,
    max_over_neighbours,
    mlp,
    to_tokens,
)
from mpc_bench.blocks.pointwise import joined_linear
from mpc_bench.blocks.resnet import resized
from mpc_bench.datasets.batches import Batch
from mpc_bench.errors import UserError
from mpc_bench.ops.distances import chamfer_l1

_TRANSFER_WEIGHT = 0.01
_EPS = 1e-6


class EGIInetSettings(BranchSettings):
    width: Annotated[int, Field(ge=16, multiple_of=4)] = 192
    heads: PositiveInt = 12
    depth: Annotated[int, Field(ge=2)] = 6
    image_size: Annotated[int, Field(ge=32)] = 224
    side: Annotated[int, Field(ge=2)] = 16  # in patches. Either modality has its square in tokens
    radius: PositiveFloat = 0.1
    neighbours: PositiveInt = 32

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % self.heads or self.image_size % self.side:
            raise ValueError("heads must divide width, and side must divide image_size")
        return self


class _Grouping(nn.Module):
    """One stage of the point tokeniser: from points and their features to fewer centres and theirs."""

    def __init__(self, inputs: int, width: int, radius: float, neighbours: int) -> None:
        super().__init__()
        self.radius, self.neighbours = radius, neighbours
        # A norm follows each of them, directly or after the next, and would cancel a bias.
        self.first, self.second = nn.Linear(3 + inputs, width, bias=False), nn.Linear(width, width, bias=False)
        self.third, self.fourth = nn.Linear(2 * width, 2 * width, bias=False), nn.Linear(2 * width, width, bias=False)

    def forward(self, points: Tensor, features: Tensor, count: int) -> tuple[Tensor, Tensor]:
        kept = farthest_rows(points, count)
        centers, joined = ops.gather(points, kept), torch.cat([points, features], dim=2)
        near = ops.within(centers, points, self.radius, min(self.neighbours, points.shape[1]))
        edges = ops.gather(joined, near) - ops.gather(joined, kept)[:, :, None]
        edges = self.second(_normal(self.first(edges)).relu())
        edges = _normal(joined_linear(self.third, edges, max_over_neighbours(edges)[:, :, None])).relu()
        return centers, max_over_neighbours(_normal(self.fourth(edges))).relu()


def _normal(edges: Tensor) -> Tensor:
    """An instance norm of (B, N, k, C), as a group norm, which unlike it keeps the channels last."""
    return functional.group_norm(edges.permute(0, 3, 1, 2), edges.shape[3]).permute(0, 2, 3, 1)


class _Encoded(NamedTuple):
    """A modality's (B, T, width) tokens."""

    early: Tensor  # after two thirds of the blocks
    late: Tensor


class EGIInet(BuiltIn):
    Settings = EGIInetSettings

    def __init__(self, settings: EGIInetSettings, points: int) -> None:
        super().__init__(settings, points)
        width, patch, self.tokens = settings.width, settings.image_size // settings.side, settings.side**2
        if points < self.tokens:
            raise UserError(
                f"egiinet pairs each of its {self.tokens} image patches with a point, and these clouds have only "
                f"{points}. Lower network.side, to a divisor of network.image_size."
            )
        self.groupings = nn.ModuleList(
            _Grouping(*pair, settings.radius, settings.neighbours)
            for pair in pairwise([3, width // 4, width // 2, width])
        )
        self.to_point_tokens, self.to_image_tokens = nn.Linear(width, width), nn.Conv2d(3, width, patch, patch)
        self.to_positions = mlp(3, 2 * width // 3, width, norm=False, activation=nn.GELU)
        shape = BlockShape(width, settings.heads, 4 * width, eps=_EPS)
        self.blocks = nn.ModuleList(EncoderBlock(shape) for _ in range(settings.depth))
        self.point_norm = nn.LayerNorm(width, _EPS)
        self.image_norm = nn.LayerNorm(width, _EPS, bias=False)  # it gives only keys, so the softmax would cancel one
        self.fusion = NormedAttention(width, settings.heads)
        self.decoder = Branches(settings, width, width, points)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        sizes = {"width": 64, "heads": 4, "depth": 3, "image_size": 112, "side": 8, "radius": 0.2, "neighbours": 8}
        return common_preset(name, SMALL_BRANCHES | sizes)

    def forward(self, batch: Batch) -> Tensor:
        return self._decode(*self._encode(batch), batch.partial)

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        points, image = self._encode(batch)
        with full_precision(complete):
            across = _gram_gap(image.late, points.early) + _gram_gap(points.late, image.early)
            transfer = functional.mse_loss(points.late.float(), points.early.float()) + across
        return {
            "cd_l1": chamfer_l1(self._decode(points, image, batch.partial), complete).mean(),
            "transfer": _TRANSFER_WEIGHT * transfer,
        }

    def _encode(self, batch: Batch) -> tuple[_Encoded, _Encoded]:
        centers = features = batch.partial
        for grouping, multiple in zip(self.groupings, (4, 2, 1), strict=True):
            centers, features = grouping(centers, features, multiple * self.tokens)
        patches = to_tokens(self.to_image_tokens(resized(batch.image, self.settings.image_size)))
        return self._transform(self.to_point_tokens(features), self.to_positions(centers)), self._transform(patches)

    def _transform(self, tokens: Tensor, positions: Tensor | None = None) -> _Encoded:
        outputs = []
        for block in self.blocks:
            tokens = block(tokens if positions is None else tokens + positions)
            outputs.append(tokens)
        return _Encoded(outputs[2 * len(outputs) // 3 - 1], tokens)

    def _decode(self, points: _Encoded, image: _Encoded, partial: Tensor) -> Tensor:
        tokens = self.point_norm(points.late)
        return self.decoder(self.fusion(tokens, self.image_norm(image.late), tokens), partial)


def _gram_gap(one: Tensor, other: Tensor) -> Tensor:
    """The mean squared difference of the (width, width) Gram matrices, over the number of values in a sample."""
    one, other = one.float(), other.float()
    return functional.mse_loss(one.mT @ one, other.mT @ other) / one[0].numel()
