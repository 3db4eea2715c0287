"""FoldingNet (Yang et al. 2018), as PoinTr's authors run it for completion."""

from typing import Any

from pydantic import PositiveInt
from torch import Tensor

from mpc_bench.baselines.network import Share
from mpc_bench.baselines.one_code import SMALL_ENCODER, FromOneCode, OneCodeSettings
from mpc_bench.baselines.schedules import common_preset
from mpc_bench.blocks import Fold
from mpc_bench.datasets.batches import Batch
from mpc_bench.ops.distances import chamfer


class FoldingNetSettings(OneCodeSettings):
    fold_width: PositiveInt = 512


class FoldingNet(FromOneCode):
    Settings = FoldingNetSettings

    def __init__(self, settings: FoldingNetSettings, points: int) -> None:
        super().__init__(settings, points)
        self.fold = Fold(settings.code_width, (settings.fold_width, settings.fold_width), points, half_side=0.5)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        return common_preset(name, SMALL_ENCODER | {"code_width": 128, "fold_width": 48})

    def forward(self, batch: Batch) -> Tensor:
        return self.fold(self.encode(batch.partial))

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        return {"cd_l2": chamfer(self(batch), complete).mean()}
