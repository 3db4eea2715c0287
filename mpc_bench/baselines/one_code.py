"""PCN's encoder, which FoldingNet, TopNet and VRC-Net have too."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mpc_bench.baselines.network import BuiltIn, Needs
from mpc_bench.blocks import hidden_layer, max_of_linear, max_over_points, mlp
from mpc_bench.documents import Record

SMALL_ENCODER = {"width": 16, "code_width": 256}


class OneCodeSettings(Record):
    width: PositiveInt = 128
    code_width: PositiveInt = 1024


class FromOneCode(BuiltIn):
    """A network that decodes the whole cloud from one code of the partial, made by two stacked PointNets."""

    needs = Needs(image=False)

    def __init__(self, settings: OneCodeSettings, points: int, norm: bool = True) -> None:
        super().__init__(settings, points)
        width = settings.width
        self.local = mlp(3, width, 2 * width, bias=not norm, norm=norm)
        self.overall = nn.Sequential(*hidden_layer(4 * width, 4 * width, norm))
        self.to_code = nn.Linear(4 * width, settings.code_width)

    def encode(self, partial: Tensor) -> Tensor:
        """(B, code_width)."""
        local = self.local(partial)
        pooled = max_over_points(local)[:, None].expand_as(local)
        return max_of_linear(self.to_code, self.overall(torch.cat([local, pooled], dim=2)))
