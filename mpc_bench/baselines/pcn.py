"""PCN (Yuan et al. 2018): the points-only control."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from mpc_bench.baselines.network import Share
from mpc_bench.baselines.one_code import SMALL_ENCODER, FromOneCode, OneCodeSettings
from mpc_bench.baselines.schedules import common_preset, stepwise
from mpc_bench.blocks import ExactLinear
from mpc_bench.datasets.batches import Batch
from mpc_bench.ops.distances import chamfer_l1

_PATCH = [[-0.05, -0.05], [-0.05, 0.05], [0.05, -0.05], [0.05, 0.05]]
_FINE_WEIGHTS = {0: 0.01, 1 / 30: 0.1, 1 / 15: 0.5, 1 / 6: 1.0}  # by the share of the schedule at which each starts


class PCN(FromOneCode):
    Settings = OneCodeSettings
    patch: Tensor

    def __init__(self, settings: OneCodeSettings, points: int) -> None:
        super().__init__(settings, points)
        width, code = settings.width, settings.code_width
        seeds = math.ceil(points / len(_PATCH))
        self.coarse = nn.Sequential(
            nn.Linear(code, code), nn.ReLU(), nn.Linear(code, code), nn.ReLU(), ExactLinear(code, 3 * seeds)
        )
        # The folding's first layer, on (code, seed, grid), in three parts so that none is repeated for every point.
        self.from_code = nn.Linear(code, 4 * width)
        self.from_seed, self.from_patch = nn.Linear(3, 4 * width, bias=False), nn.Linear(2, 4 * width, bias=False)
        self.fold = nn.Sequential(nn.ReLU(), nn.Linear(4 * width, 4 * width), nn.ReLU(), ExactLinear(4 * width, 3))
        self.register_buffer("patch", torch.tensor(_PATCH), persistent=False)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        return common_preset(name, SMALL_ENCODER)

    def generate(self, partial: Tensor) -> tuple[Tensor, Tensor]:
        """The coarse and the fine cloud."""
        code = self.encode(partial)
        coarse = self.coarse(code).unflatten(1, (-1, 3))
        hidden = (self.from_code(code)[:, None] + self.from_seed(coarse))[:, :, None] + self.from_patch(self.patch)
        return coarse, (coarse[:, :, None] + self.fold(hidden)).flatten(1, 2)[:, : self.points]

    def forward(self, batch: Batch) -> Tensor:
        return self.generate(batch.partial)[1]

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        coarse, fine = self.generate(batch.partial)
        weight = stepwise(progress, _FINE_WEIGHTS)
        return {"coarse": chamfer_l1(coarse, complete).mean(), "fine": weight * chamfer_l1(fine, complete).mean()}
