"""TopNet (Tchapmi et al. 2019), as PoinTr's authors run it: a tree whose leaves are the points."""

import math
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn

from mpc_bench.baselines.network import Needs, Share
from mpc_bench.baselines.one_code import SMALL_ENCODER, FromOneCode, OneCodeSettings
from mpc_bench.baselines.schedules import common_preset
from mpc_bench.blocks import mlp, on_joined
from mpc_bench.datasets.batches import Batch
from mpc_bench.ops.distances import chamfer

_NODE = 8  # features
_FIRST_NODES = 2


class TopNetSettings(OneCodeSettings):
    code_width: Annotated[int, Field(ge=16)] = 1024
    levels: Annotated[int, Field(ge=2, le=16)] = 8


def branching(points: int, levels: int) -> list[int]:
    """The children of a node at each level after the first: powers of two, as even as can be, the larger last."""
    doublings = max(0, math.ceil(math.log2(points / _FIRST_NODES)))
    return [2 ** ((doublings + level) // (levels - 1)) for level in range(levels - 1)]


class TopNet(FromOneCode):
    Settings = TopNetSettings
    needs = Needs(image=False, smallest_batch=2)  # the root is normalised over the batch

    def __init__(self, settings: TopNetSettings, points: int) -> None:
        super().__init__(settings, points)
        code, joined = settings.code_width, settings.code_width + _NODE
        hidden = joined // 2, joined // 4, joined // 8
        *inner, leaves = branching(points, settings.levels)
        self.root = mlp(code, code // 4, code // 16, _FIRST_NODES * _NODE)
        self.levels = nn.ModuleList(mlp(joined, *hidden, children * _NODE) for children in inner)
        self.leaves = mlp(joined, *hidden, leaves * 3, exact=True)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        return common_preset(name, SMALL_ENCODER)

    def forward(self, batch: Batch) -> Tensor:
        code = self.encode(batch.partial)[:, None]
        nodes = _children(self.root(code), _NODE)
        for level in self.levels:
            nodes = _children(on_joined(level, nodes, code), _NODE)
        return _children(on_joined(self.leaves, nodes, code), 3)[:, : self.points]

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        return {"cd_l2": chamfer(self(batch), complete).mean()}


def _children(outputs: Tensor, width: int) -> Tensor:
    """(B, N, children * width) to (B, N * children, width)."""
    return outputs.tanh().unflatten(2, (-1, width)).flatten(1, 2)
