"""CSDN (Zhu et al. 2023), as its paper describes it: docs/zoo.md lists where the released code does not."""

import math
from typing import Annotated, Any

from pydantic import Field, PositiveInt
from torch import Tensor

from mpc_bench import ops
from mpc_bench.baselines.csdn.refiner import Refiner
from mpc_bench.baselines.network import BuiltIn, Needs, Share
from mpc_bench.baselines.schedules import common_preset, stepwise
from mpc_bench.blocks import ImagePyramid, Patches, PointNet, features_at, mlp
from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import Record
from mpc_bench.ops.distances import chamfer

# The published steps 1,000, 3,000 and 5,000, as shares of the 300,000 of the `paper` schedule on ModelNet-MPC.
_OUTPUT_WEIGHTS = {0: 0.01, 1 / 300: 0.1, 1 / 100: 1.0, 1 / 60: 2.0}


class CSDNSettings(Record):
    width: PositiveInt = 64
    code_width: Annotated[int, Field(ge=8)] = 1024
    image_width: PositiveInt = 16
    image_size: Annotated[int, Field(ge=32)] = 224
    patches: PositiveInt = 4
    refiner_width: Annotated[int, Field(ge=16)] = 512
    neighbours: PositiveInt = 16


class CSDN(BuiltIn):
    Settings = CSDNSettings
    needs = Needs(camera=True)

    def __init__(self, settings: CSDNSettings, points: int) -> None:
        super().__init__(settings, points)
        width, code = settings.width, settings.code_width
        self.point_encoder = PointNet(width, width, width, 2 * width, code)
        self.pyramid = ImagePyramid(settings.image_width, settings.image_size)
        self.patches = Patches(settings.patches, math.ceil(points / settings.patches), code, code + 2, random=True)
        self.to_style = mlp(self.pyramid.channels[-1], code, self.patches.style_width, norm=False)
        self.refiner = Refiner(settings.refiner_width, sum(self.pyramid.channels), settings.neighbours)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        sizes = {"width": 16, "code_width": 48, "image_width": 6, "image_size": 64}
        return common_preset(name, sizes | {"refiner_width": 32, "neighbours": 2})

    def generate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The patches' points, and the output."""
        assert batch.camera is not None
        maps = self.pyramid(batch.image)
        style = self.to_style(maps[-1].mean(dim=(2, 3)))
        folded = self.patches(self.point_encoder(batch.partial), style).flatten(1, 2)
        coarse = ops.merge(folded, batch.partial, count=self.points)
        return folded, self.refiner(coarse, batch.partial, features_at(maps, coarse, batch.camera, batch.image))

    def forward(self, batch: Batch) -> Tensor:
        return self.generate(batch)[1]

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        folded, output = self.generate(batch)
        weight = stepwise(progress, _OUTPUT_WEIGHTS)
        return {"patches": chamfer(folded, complete).mean(), "output": weight * chamfer(output, complete).mean()}
