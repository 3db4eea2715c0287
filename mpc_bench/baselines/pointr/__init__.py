"""PoinTr (Yu et al. 2021): it predicts centres, and folds a small patch around each."""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.baselines.network import BuiltIn, Needs, Share
from mpc_bench.baselines.pointr.translator import SMALL_TRANSLATOR, Style, Translator, TranslatorSettings
from mpc_bench.baselines.schedules import common_preset
from mpc_bench.blocks import Fold, farthest
from mpc_bench.blocks.pointwise import leaky
from mpc_bench.datasets.batches import Batch
from mpc_bench.ops.distances import chamfer_l1


class PoinTrSettings(TranslatorSettings):
    fold_width: Annotated[int, Field(ge=2)] = 256


class PoinTr(BuiltIn):
    Settings = PoinTrSettings
    needs = Needs(image=False)

    def __init__(self, settings: PoinTrSettings, points: int) -> None:
        super().__init__(settings, points)
        style = Style(
            token_hidden=settings.width,
            norm=True,
            activation=leaky,
            center_activation=nn.ReLU,
            repeats_positions=True,
            bias=False,
            eps=1e-5,
        )
        self.translator = Translator(settings, style)
        hidden = settings.fold_width, settings.fold_width // 2
        self.fold = Fold(settings.width, hidden, math.ceil(points / settings.queries), half_side=1)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        return common_preset(name, SMALL_TRANSLATOR | {"fold_width": 32})

    def generate(self, partial: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted centres, and their patches followed by the whole input."""
        encoded = self.translator.encode(partial)
        centers = encoded.predicted
        patches = centers[:, :, None] + self.fold(self.translator.decode(encoded, centers))
        return centers, torch.cat([patches.flatten(1, 2), partial], dim=1)

    def forward(self, batch: Batch) -> Tensor:
        return ops.merge(self.generate(batch.partial)[1], count=self.points)

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        centers, dense = self.generate(batch.partial)
        coarse = torch.cat([centers, farthest(batch.partial, self.settings.queries)], dim=1)
        return {"coarse": chamfer_l1(coarse, complete).mean(), "dense": chamfer_l1(dense, complete).mean()}
