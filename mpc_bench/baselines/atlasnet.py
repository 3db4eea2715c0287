"""AtlasNet (Groueix et al. 2018), as TopNet's authors run it for completion."""

import math
from typing import Annotated, Any

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from mpc_bench.baselines.network import BuiltIn, Needs, Share
from mpc_bench.baselines.schedules import common_preset
from mpc_bench.blocks import Patches, PointNet, hidden_layer
from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import Record
from mpc_bench.ops.distances import chamfer


class AtlasNetSettings(Record):
    width: PositiveInt = 64
    code_width: Annotated[int, Field(ge=8)] = 1024
    patches: PositiveInt = 4


def atlas_encoder(settings: AtlasNetSettings) -> nn.Module:
    """(B, N, 3) to (B, code_width). MSN has it too."""
    width, code = settings.width, settings.code_width
    return nn.Sequential(PointNet(width, 2 * width, code), *hidden_layer(code, code))


class AtlasNet(BuiltIn):
    Settings = AtlasNetSettings
    needs = Needs(image=False, smallest_batch=2)  # the code is normalised over the batch

    def __init__(self, settings: AtlasNetSettings, points: int) -> None:
        super().__init__(settings, points)
        self.encoder = atlas_encoder(settings)
        self.patches = Patches(
            settings.patches, math.ceil(points / settings.patches), settings.code_width, random=False
        )

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        return common_preset(name, {"width": 32, "code_width": 64})

    def forward(self, batch: Batch) -> Tensor:
        return self.patches(self.encoder(batch.partial)).flatten(1, 2)[:, : self.points]

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        return {"cd_l2": chamfer(self(batch), complete).mean()}
