"""The decoder that XMFNet and EGIInet share: branches make half of the output, and the input gives the rest."""

import math

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.blocks import PointGenerator
from mpc_bench.documents import Record

SMALL_BRANCHES = {"hidden_width": 64, "weight_width": 32}


class BranchSettings(Record):
    branches: PositiveInt = 8
    hidden_width: PositiveInt = 512
    weight_width: PositiveInt = 128


class Branches(nn.Module):
    def __init__(self, settings: BranchSettings, width: int, mapped: int, points: int) -> None:
        super().__init__()
        self.points, self.generated = points, points // 2
        hidden, weights = settings.hidden_width, settings.weight_width
        each = math.ceil(self.generated / settings.branches)
        widths = (width, hidden, hidden, hidden, mapped), (math.ceil(weights / 2), weights)
        self.generator = PointGenerator(settings.branches, each, *widths)

    def forward(self, tokens: Tensor, partial: Tensor) -> Tensor:
        kept = ops.merge(partial, count=self.points - self.generated)
        return torch.cat([self.generator(tokens)[:, : self.generated], kept], dim=1)
