"""AtlasNet (Groueix et al. 2018), as TopNet's authors run it for completion."""

import math
from typing import Annotated, Any

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from mpc_bench.baselines.network import BuiltIn, Needs, Share
from mpc_bench.baselines.schedules import common_preset
from mpc_bench.blocks import Patches, PointNet, farthest, hidden_layer
from mpc_bench.blocks.folding import start_large
from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import Record
from mpc_bench.ops.distances import chamfer


class AtlasNetSettings(Record):
    width: PositiveInt = 64
    code_width: PositiveInt = 1024
    encoder_points: PositiveInt = 2048
    patches: PositiveInt = 4
    patch_width: Annotated[int, Field(ge=8)] = 1026


class FromPatches(BuiltIn):
    """A network that begins by folding patches from one code of the partial. MSN is one too."""

    needs = Needs(image=False, smallest_batch=2)  # the code is normalised over the batch

    def __init__(self, settings: AtlasNetSettings, points: int, random: bool) -> None:
        super().__init__(settings, points)
        width, code = settings.width, settings.code_width
        self.encoder = nn.Sequential(PointNet(width, 2 * width, code), *hidden_layer(code, code))
        self.patches = Patches(
            settings.patches, math.ceil(points / settings.patches), code, settings.patch_width, random
        )
        start_large(self.patches.from_samples.weight)

    def fold(self, partial: Tensor) -> Tensor:
        """(B, patches, points of each, 3)."""
        return self.patches(self.encoder(farthest(partial, self.settings.encoder_points)))


class AtlasNet(FromPatches):
    Settings = AtlasNetSettings

    def __init__(self, settings: AtlasNetSettings, points: int) -> None:
        super().__init__(settings, points, random=False)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        return common_preset(name, {"width": 32, "code_width": 256, "encoder_points": 256, "patch_width": 64})

    def forward(self, batch: Batch) -> Tensor:
        return self.fold(batch.partial).flatten(1, 2)[:, : self.points]

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        return {"cd_l2": chamfer(self(batch), complete).mean()}
