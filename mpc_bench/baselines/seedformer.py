"""SeedFormer (Zhou et al. 2022): SnowflakeNet with seeds that keep features, and attention that upsamples."""

from typing import Any

from pydantic import PositiveInt
from torch import Tensor, nn

from mpc_bench.baselines.schedules import common_preset
from mpc_bench.baselines.snowflakenet.growing import SMALL_GROWING, Growing, GrowingSettings
from mpc_bench.baselines.snowflakenet.layers import (
    Displacement,
    Encoder,
    Queries,
    SeedHead,
    SkipTransformer,
    Surroundings,
)
from mpc_bench.blocks import interpolated, nearest_to

_SEEDS_PER_CENTER = 2


class SeedFormerSettings(GrowingSettings):
    neighbours: PositiveInt = 20
    squared_loss: bool = False


class _Stage(nn.Module):
    def __init__(self, width: int, factor: int) -> None:
        super().__init__()
        self.queries = Queries(width, context=width)
        self.transformer = SkipTransformer(width, guided=True)
        self.split = SkipTransformer(width, factor, guided=True)
        self.displacement = Displacement(width)

    def forward(self, around: Surroundings, keys: Tensor | None) -> tuple[Tensor, Tensor]:
        queries = self.queries(around.points, around.guides)
        of_parents = self.transformer(queries if keys is None else keys, queries, around)
        of_children = self.split(of_parents if keys is None else keys, of_parents, around)
        return self.displacement(around.points, of_parents, of_children)


class SeedFormer(Growing):
    Settings = SeedFormerSettings

    def __init__(self, settings: SeedFormerSettings, points: int) -> None:
        super().__init__(settings, points)
        width = settings.width
        self.encoder = Encoder(width, settings.centers, settings.neighbours, own_values=False)
        self.spread = SkipTransformer(width, _SEEDS_PER_CENTER, inputs=2 * width, softmax=False)
        self.seed_head = SeedHead(width)
        self.stages = nn.ModuleList(_Stage(width, factor) for factor in settings.factors)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        return common_preset(name, SMALL_GROWING)

    def grow(self, partial: Tensor) -> list[Tensor]:
        k = self.settings.neighbours
        centers, features, code = self.encoder(partial)
        features = self.spread(features, features, Surroundings(centers, nearest_to(centers, centers, k)))
        of_seeds, seeds = self.seed_head(features, code)
        clouds, points, keys = [seeds], self.first_parents(seeds, partial), None
        for stage in self.stages:
            guides = interpolated(points, seeds, of_seeds, power=2)
            points, keys = stage(Surroundings(points, nearest_to(points, points, k), guides), keys)
            clouds.append(points)
        return clouds
