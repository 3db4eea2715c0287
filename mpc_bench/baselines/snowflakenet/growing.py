"""The frame that SnowflakeNet and SeedFormer share: seeds, then stages that split each point into children."""

import math
from typing import Annotated

from pydantic import Field, PositiveInt
from torch import Tensor

from mpc_bench import ops
from mpc_bench.baselines.network import BuiltIn, Needs, Share
from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import Record
from mpc_bench.ops.distances import chamfer, chamfer_l1, nearest_offsets

SMALL_GROWING = {"width": 32, "centers": (128, 64), "neighbours": 6}


class GrowingSettings(Record):
    width: Annotated[int, Field(ge=8, multiple_of=4)] = 128
    centers: tuple[PositiveInt, PositiveInt] = (512, 128)
    neighbours: PositiveInt = 16
    factors: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (1, 2, 2)
    squared_loss: bool = True


class Growing(BuiltIn):
    needs = Needs(image=False)

    def grow(self, partial: Tensor) -> list[Tensor]:
        """The seeds, and the cloud after each stage."""
        raise NotImplementedError

    def first_parents(self, seeds: Tensor, partial: Tensor) -> Tensor:
        return ops.merge(seeds, partial, count=math.ceil(self.points / math.prod(self.settings.factors)))

    def forward(self, batch: Batch) -> Tensor:
        return self.grow(batch.partial)[-1][:, : self.points]

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        """Each cloud against equally many true points, and the input against the output, one way."""
        *earlier, output = self.grow(batch.partial)
        output = output[:, : self.points]
        distance = chamfer if self.settings.squared_loss else chamfer_l1
        # The first n points of a farthest-point sample are such a sample too.
        spread = ops.merge(complete, count=min(self.points, max(cloud.shape[1] for cloud in earlier)))
        terms = {}
        for number, cloud in enumerate(earlier):
            terms[f"stage_{number}" if number else "seeds"] = distance(cloud, spread[:, : cloud.shape[1]]).mean()
        gaps = nearest_offsets(batch.partial, output)[0].norm(dim=2)
        terms["output"] = distance(output, complete).mean()
        terms["input"] = (gaps.square() if self.settings.squared_loss else gaps).mean()
        return terms
