"""MSN (Liu et al. 2020): AtlasNet's patches and the input, thinned to an even cloud, and then refined."""

import math
from typing import Annotated, Any, NamedTuple

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.baselines.atlasnet import AtlasNetSettings, FromPatches
from mpc_bench.baselines.expansion import expansion_penalty, mean_edge, tree_edges
from mpc_bench.baselines.network import Share
from mpc_bench.baselines.schedules import common_preset
from mpc_bench.blocks import PointNorm, flagged, hidden_layer, max_over_points, mlp, on_joined
from mpc_bench.blocks.pointwise import start_small
from mpc_bench.datasets.batches import Batch
from mpc_bench.ops.distances import emd

_EXPANSION_WEIGHT = 0.1
_REACH = math.sqrt(5)  # of a point's density, in mean edges of the patches' spanning trees


class MSNSettings(AtlasNetSettings):
    patches: PositiveInt = 16
    refiner_width: Annotated[int, Field(ge=8)] = 1024
    emd_rounds: PositiveInt = 50


class Stages(NamedTuple):
    coarse: Tensor  # (B, N, 3)
    edges: Tensor  # (B, patches, N / patches)
    output: Tensor


class _Refiner(nn.Module):
    """(B, N, 4) flagged points to their (B, N, 3) offsets."""

    def __init__(self, width: int, code: int) -> None:
        super().__init__()
        self.local = nn.Sequential(*hidden_layer(4, width))
        self.overall = mlp(width, 2 * width, code, bias=False).append(PointNorm(code))
        self.to_offsets = mlp(width + code, code // 2, code // 4, code // 8, 3, exact=True)
        start_small(*self.to_offsets[-1].parameters())

    def forward(self, points: Tensor) -> Tensor:
        local = self.local(points)
        return on_joined(self.to_offsets, local, max_over_points(self.overall(local))[:, None]).tanh()


class MSN(FromPatches):
    Settings = MSNSettings

    def __init__(self, settings: MSNSettings, points: int) -> None:
        super().__init__(settings, points, random=True)
        self.refiner = _Refiner(settings.width, settings.refiner_width)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        sizes = {"width": 16, "code_width": 256, "encoder_points": 256, "patch_width": 64}
        return common_preset(name, sizes | {"refiner_width": 64, "emd_rounds": 8})

    def generate(self, batch: Batch) -> Stages:
        patches = self.fold(batch.partial)
        coarse, edges = patches.flatten(1, 2)[:, : self.points], tree_edges(patches)
        joined = flagged(coarse, batch.partial)
        reach = _REACH * mean_edge(edges).mean(dim=1)
        even = ops.gather(joined, ops.sparsest(joined[..., :3], self.points, reach))
        return Stages(coarse, edges, even[..., :3] + self.refiner(even))

    def forward(self, batch: Batch) -> Tensor:
        return self.generate(batch).output

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        coarse, edges, output = self.generate(batch)
        return {
            "coarse": emd(coarse, complete, rounds=self.settings.emd_rounds).mean(),
            "output": emd(output, complete, rounds=self.settings.emd_rounds).mean(),
            "expansion": _EXPANSION_WEIGHT * expansion_penalty(edges).mean(),
        }
