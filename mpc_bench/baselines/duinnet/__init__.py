"""A re-implementation of DuInNet (Liu et al. 2024, arXiv 2407.07374). Equation and table numbers are the paper's."""

import math
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.baselines.duinnet.interactor import InteractorPath
from mpc_bench.baselines.duinnet.point_encoder import PointEncoder
from mpc_bench.baselines.network import BuiltIn, Needs, Share
from mpc_bench.baselines.schedules import BENCHMARK_SCHEDULE, SMALL_SCHEDULE
from mpc_bench.blocks import ImageEncoder, PointGenerator, to_tokens
from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import Record
from mpc_bench.ops.distances import chamfer_l1

_IMAGE_BLOCKS = {"supervised": 16, "denoise": 0, "zeroshot": 8}  # of 16; Table VII


class DuInNetSettings(Record):
    inputs: Literal["both", "image", "points"] = "both"
    image_blocks: NonNegativeInt = 8
    point_blocks: NonNegativeInt = 8
    merge_input: bool = True
    width: Annotated[int, Field(ge=16, multiple_of=16)] = 256
    heads: PositiveInt = 4
    image_size: Annotated[int, Field(ge=32)] = 224
    image_weights: str | None = None
    centers: tuple[PositiveInt, PositiveInt] = (512, 128)
    neighbours: PositiveInt = 16
    hidden_width: PositiveInt = 512
    map_width: PositiveInt = 64
    weight_width: PositiveInt = 128

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.image_blocks + self.point_blocks:
            raise ValueError("image_blocks and point_blocks cannot both be 0")
        if self.inputs == "image" and (self.point_blocks or self.merge_input):
            raise ValueError("inputs = 'image' needs point_blocks = 0 and merge_input = false")
        if self.inputs == "points" and self.image_blocks:
            raise ValueError("inputs = 'points' needs image_blocks = 0")
        if self.width % self.heads:
            raise ValueError("heads must divide width")
        return self


class DuInNet(BuiltIn):
    Settings = DuInNetSettings

    def __init__(self, settings: DuInNetSettings, points: int) -> None:
        super().__init__(settings, points)
        width, has_image = settings.width, settings.inputs != "points"
        self.needs = Needs(image=has_image, pretrained=settings.image_weights if has_image else None)
        self.image_encoder = ImageEncoder(width // 4, settings.image_size) if has_image else None
        self.point_encoder = (
            PointEncoder(width, settings.centers, settings.neighbours) if settings.inputs != "image" else None
        )
        block_points = math.ceil(points / (settings.point_blocks + settings.image_blocks))
        hidden, mapped = settings.hidden_width, settings.map_width
        widths = (width, hidden, hidden, hidden, mapped), (mapped, settings.weight_width)
        self.interactor, self.generator = nn.ModuleDict(), nn.ModuleDict()
        for path, blocks in ("points", settings.point_blocks), ("image", settings.image_blocks):
            if blocks:
                self.interactor[path] = InteractorPath(width, settings.heads)
                self.generator[path] = PointGenerator(blocks, block_points, *widths)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        blocks = _IMAGE_BLOCKS[task]
        network = {"image_blocks": blocks, "point_blocks": 16 - blocks, "merge_input": task != "denoise"}
        if name == "paper":
            return BENCHMARK_SCHEDULE | {"network": network}
        sizes = {"width": 64, "image_size": 112, "centers": (128, 32), "neighbours": 16}
        return SMALL_SCHEDULE | {"network": network | sizes | {"hidden_width": 64, "map_width": 16, "weight_width": 16}}

    def load_pretrained(self) -> None:
        if self.image_encoder and self.settings.image_weights:
            self.image_encoder.load_pretrained(self.settings.image_weights)

    def generate(self, batch: Batch) -> Tensor:
        """P_gen1 of Eq. 6."""
        tokens = {}
        if self.point_encoder:
            tokens["points"] = self.point_encoder(batch.partial)
        if self.image_encoder:
            tokens["image"] = to_tokens(self.image_encoder(batch.image))
        clouds = []
        for path, interact in self.interactor.items():
            other = tokens.get("image" if path == "points" else "points")
            clouds.append(self.generator[path](interact(tokens[path], other)))
        return torch.cat(clouds, dim=1)[:, : self.points]

    def forward(self, batch: Batch) -> Tensor:
        generated = self.generate(batch)
        if not self.settings.merge_input:
            return generated
        return ops.merge(batch.partial, generated, count=self.points)  # Eq. 7

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        """Eq. 8."""
        generated = self.generate(batch)
        terms = {"generated": chamfer_l1(generated, complete).mean()}
        if self.settings.merge_input:
            terms["merged"] = chamfer_l1(ops.merge(batch.partial, generated, count=self.points), complete).mean()
        return terms
