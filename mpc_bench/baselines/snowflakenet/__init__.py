"""SnowflakeNet (Xiang et al. 2021)."""

from typing import Any

import torch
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
from mpc_bench.blocks import mlp, nearest_to


class SnowflakeNetSettings(GrowingSettings):
    seeds: PositiveInt = 256


class _Stage(nn.Module):
    """The paper's snowflake point deconvolution."""

    def __init__(self, width: int, factor: int) -> None:
        super().__init__()
        self.queries = Queries(width, context=4 * width)
        self.transformer = SkipTransformer(width, own_values=True)
        self.narrow = mlp(width, width // 2, width // 4, norm=False)
        self.split = nn.Linear(width // 4, factor * width, bias=False)
        self.displacement = Displacement(width)

    def forward(self, around: Surroundings, keys: Tensor | None, code: Tensor) -> tuple[Tensor, Tensor]:
        queries = self.queries(around.points, code)
        of_parents = self.transformer(queries if keys is None else keys, queries, around)
        of_children = self.split(self.narrow(of_parents)).unflatten(2, (-1, of_parents.shape[2])).flatten(1, 2)
        return self.displacement(around.points, of_parents, of_children)


class SnowflakeNet(Growing):
    Settings = SnowflakeNetSettings

    def __init__(self, settings: SnowflakeNetSettings, points: int) -> None:
        super().__init__(settings, points)
        width = settings.width
        self.encoder = Encoder(width, settings.centers, settings.neighbours, own_values=True)
        # A transposed convolution of one position, with the small first weights that torch gives such a layer.
        self.spread = nn.Linear(4 * width, settings.seeds * width, bias=False)
        bound = (settings.seeds * width) ** -0.5
        nn.init.uniform_(self.spread.weight, -bound, bound)
        self.spread_bias = nn.Parameter(torch.zeros(width))
        self.seed_head = SeedHead(width)
        self.stages = nn.ModuleList(_Stage(width, factor) for factor in settings.factors)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        return common_preset(name, SMALL_GROWING | {"seeds": 128})

    def grow(self, partial: Tensor) -> list[Tensor]:
        code = self.encoder(partial).code
        features = self.spread(code[:, 0]).unflatten(1, (self.settings.seeds, -1)) + self.spread_bias
        _, seeds = self.seed_head(features, code)
        clouds, points, keys = [seeds], self.first_parents(seeds, partial), None
        for stage in self.stages:
            points, keys = stage(Surroundings(points, nearest_to(points, points, self.settings.neighbours)), keys, code)
            clouds.append(points)
        return clouds
