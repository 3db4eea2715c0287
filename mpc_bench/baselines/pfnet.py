"""PF-Net (Huang et al. 2020): the cloud at three resolutions in, three levels of detail out, and a critic."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.baselines.network import BuiltIn, Needs, Share
from mpc_bench.baselines.schedules import common_preset, stepwise
from mpc_bench.blocks import ExactLinear, farthest, farthest_rows, hidden_layer, max_over_points, mlp
from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import Record
from mpc_bench.ops.distances import chamfer

_CENTERS = 64  # at the first level. The second has twice as many.
_SHAPE_WEIGHT = 0.95 * 50
_LEVEL_WEIGHTS = {0: 0.01, 30 / 201: 0.05, 80 / 201: 0.1}  # the published epochs, as shares of its schedule


class PFNetSettings(Record):
    width: Annotated[int, Field(ge=4)] = 64
    code_width: Annotated[int, Field(ge=8)] = 1024
    encoder_points: Annotated[int, Field(ge=4)] = 2048
    critic_points: PositiveInt = 2048
    adversarial_weight: NonNegativeFloat = 0.05


class _Maxima(nn.Module):
    """The Combined MLP: (B, N, 3) to the maxima over the points of its last `kept` layers, side by side."""

    def __init__(self, widths: Sequence[int], kept: int) -> None:
        super().__init__()
        self.kept = kept
        self.layers = nn.ModuleList(nn.Sequential(*hidden_layer(*pair)) for pair in pairwise([3, *widths]))

    def forward(self, points: Tensor) -> Tensor:
        levels = [points]
        for layer in self.layers:
            levels.append(layer(levels[-1]))
        return torch.cat([max_over_points(level) for level in levels[-self.kept :]], dim=1)


class _Pyramid(nn.Module):
    """A (B, inputs) code to clouds of 64, 128 and 128 * children points, each made of offsets from the one before."""

    def __init__(self, inputs: int, code: int, children: int) -> None:
        super().__init__()
        widths = inputs, code, code // 2, code // 4
        self.narrow = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.to_centers = ExactLinear(code // 4, 3 * _CENTERS)
        self.to_second = _offsets(code // 2, _CENTERS, code // 8, mlp(code // 8, 3 * 2, exact=True))
        last = mlp(code // 2, code // 2, code // 4, 3 * children, norm=False, exact=True)
        self.to_third = _offsets(code, 2 * _CENTERS, code // 2, last)

    def forward(self, code: Tensor) -> list[Tensor]:
        codes = [code]
        for layer in self.narrow:
            codes.append(layer(codes[-1]).relu())
        _, wide, middle, narrow = codes
        clouds = [self.to_centers(narrow).unflatten(1, (-1, 3))]
        for offsets in self.to_second(middle), self.to_third(wide):
            children = clouds[-1][:, None] + offsets.unflatten(2, (-1, 3)).transpose(1, 2)
            clouds.append(children.flatten(1, 2))  # every parent's first child, then every parent's second
        return clouds


def _offsets(inputs: int, parents: int, width: int, layers: nn.Module) -> nn.Module:
    """A code to `width` features for each parent, and those through `layers`."""
    return nn.Sequential(nn.Linear(inputs, parents * width), nn.ReLU(), nn.Unflatten(1, (parents, width)), layers)


class PFNet(BuiltIn):
    Settings = PFNetSettings
    needs = Needs(image=False, smallest_batch=2)  # the critic normalises over the batch

    def __init__(self, settings: PFNetSettings, points: int) -> None:
        super().__init__(settings, points)
        width = settings.width
        widths = width, width, 2 * width, 4 * width, 8 * width, 16 * width
        self.scales = nn.ModuleList(_Maxima(widths, kept=4) for _ in range(3))
        self.mix = nn.Sequential(*hidden_layer(3, 1), nn.Flatten())
        self.pyramid = _Pyramid(sum(widths[-4:]), settings.code_width, math.ceil(points / (2 * _CENTERS)))
        judge = mlp(sum(widths[1:4]), 4 * width, 2 * width, width // 4, 1)
        self.critic = nn.Sequential(_Maxima(widths[:4], kept=3), judge)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        return common_preset(name, {"width": 8, "code_width": 128, "encoder_points": 512, "critic_points": 512})

    def generate(self, batch: Batch) -> list[Tensor]:
        """The three levels. The last is the output."""
        # Any first few of these are the farthest few.
        ordered = ops.gather(batch.partial, farthest_rows(batch.partial, self.settings.encoder_points))
        count = ordered.shape[1]
        codes = [scale(ordered[:, : math.ceil(count / 2**level)]) for level, scale in enumerate(self.scales)]
        *coarse, fine = self.pyramid(self.mix(torch.stack(codes, dim=2)))
        return [*coarse, fine[:, : self.points]]

    def forward(self, batch: Batch) -> Tensor:
        return self.generate(batch)[-1]

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        first, second, output = self.generate(batch)
        targets = ops.gather(complete, farthest_rows(complete, 2 * _CENTERS))
        weight = _SHAPE_WEIGHT * stepwise(progress, _LEVEL_WEIGHTS)
        return {
            "output": _SHAPE_WEIGHT * chamfer(output, complete).mean(),
            "first_level": weight * chamfer(first, targets[:, :_CENTERS]).mean(),
            "second_level": 2 * weight * chamfer(second, targets).mean(),
            **self._contest(output, complete),
        }

    def _contest(self, output: Tensor, complete: Tensor) -> dict[str, Tensor]:
        """Each term reaches only one side's weights, so one optimiser takes the steps of two."""
        made, real = (farthest(cloud, self.settings.critic_points) for cloud in (output, complete))
        frozen = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        fooled = functional_call(self.critic, frozen, (made,))
        return {
            "adversarial": self.settings.adversarial_weight * _surprise(fooled),
            "critic": _surprise(self.critic(real)) + _surprise(-self.critic(made.detach())),
        }


def _surprise(logits: Tensor) -> Tensor:
    """The binary cross-entropy, if the right answer is yes."""
    return functional.softplus(-logits.float()).mean()
