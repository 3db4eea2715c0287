"""ViPC (Zhang et al. 2021): a cloud from the image fills the partial in, and a refiner doubles the result."""

import math
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.baselines.network import BuiltIn, Needs, Share
from mpc_bench.baselines.schedules import common_preset
from mpc_bench.blocks import ExactLinear, ImagePyramid, PointNet, features_at, full_precision, mlp, on_joined, to_tokens
from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import Record
from mpc_bench.ops.distances import AUCTION_EPS, chamfer, nearest_offsets

_GRID = [[-0.2, 0.2], [0.2, -0.2]]
_MOST_SHIFT = 0.02  # of a point that the input confirms
_EMD_WEIGHT = 0.2  # the published 1e-4 on a sum over 2,048 points


class ViPCSettings(Record):
    width: Annotated[int, Field(ge=16, multiple_of=4)] = 64
    code_width: Annotated[int, Field(ge=2)] = 1024
    image_width: PositiveInt = 16
    image_size: Annotated[int, Field(ge=32)] = 224
    emd_rounds: PositiveInt = 50


class _ImageToPoints(nn.Module):
    """The paper's modality transfer. Each pixel of a map with an eighth of the image's side is a point."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.pyramid = ImagePyramid(width, size)
        self.decoder = nn.Sequential(
            nn.ConvTranspose2d(32 * width, 16 * width, 5, 2, 2, output_padding=1),
            nn.ConvTranspose2d(16 * width, 8 * width, 5, 2, 2, output_padding=1),
            nn.ConvTranspose2d(8 * width, 4 * width, 3, 2, 1, output_padding=1),
            nn.Conv2d(4 * width, 2 * width, 3, 2, 1),
        )
        self.to_points = nn.Conv2d(2 * width, 3, 3, 1, 1)

    def forward(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = self.pyramid(image)
        features = self.decoder(maps[-1])
        with full_precision(features):
            return to_tokens(self.to_points(features.float())), maps


class _Refiner(nn.Module):
    """Gives two offsets for each of an even number of points, from what is known of each and of all."""

    grid: Tensor

    def __init__(self, inputs: int, width: int, code: int) -> None:
        super().__init__()
        self.embed = mlp(2 + inputs, code, 2 * width, width, norm=False)
        self.contract = mlp(2 * width, width, 2 * width, norm=False)
        self.expand = nn.Linear(width, width)
        self.to_offsets = nn.Sequential(
            nn.Linear(width, code // 2), nn.Linear(code // 2, code // 2), ExactLinear(code // 2, 6)
        )
        self.register_buffer("grid", torch.tensor(_GRID), persistent=False)

    def forward(self, of_each: Tensor, of_all: Tensor) -> Tensor:
        """(B, N, 2, 3)."""
        pairs = of_each.unflatten(1, (-1, 2))
        features = on_joined(self.embed, pairs, self.grid, of_all[:, None, None]).relu()
        mixed = self.contract(features.flatten(2)).relu().view(features.shape)
        return self.to_offsets(features + self.expand(mixed).relu()).flatten(1, 2).unflatten(2, (2, 3))


class ViPC(BuiltIn):
    Settings = ViPCSettings
    needs = Needs(camera=True)

    def __init__(self, settings: ViPCSettings, points: int) -> None:
        super().__init__(settings, points)
        width, code = settings.width, settings.code_width
        self.image_to_points = _ImageToPoints(settings.image_width, settings.image_size)
        self.partial_encoder = PointNet(width, width, width, 2 * width, code)
        self.guess_encoder = PointNet(width, width, width, 2 * width, code)
        self.refiner = _Refiner(3 + sum(self.image_to_points.pyramid.channels) + 2 * code, width, code)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        return common_preset(
            name, {"width": 16, "code_width": 64, "image_width": 4, "image_size": 96, "emd_rounds": 10}
        )

    def generate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The cloud that is guessed from the image, and the output."""
        assert batch.camera is not None
        guess, maps = self.image_to_points(batch.image)
        # The authors train that part first and then freeze it, so nothing that follows may teach it.
        frozen, maps = guess.detach(), [each.detach() for each in maps]
        coarse = ops.merge(frozen, batch.partial, count=2 * math.ceil(self.points / 4))
        of_each = torch.cat([coarse, features_at(maps, coarse, batch.camera, batch.image)], dim=2)
        of_all = torch.cat([self.partial_encoder(batch.partial), self.guess_encoder(frozen)], dim=1)
        first, second = self.refiner(of_each, of_all).unbind(dim=2)
        first = torch.where(is_confirmed(coarse, batch.partial), first.clamp(-_MOST_SHIFT, _MOST_SHIFT), first)
        return guess, torch.cat([coarse + first, coarse + second], dim=1)[:, : self.points]

    def forward(self, batch: Batch) -> Tensor:
        return self.generate(batch)[1]

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        guess, output = self.generate(batch)
        partners = ops.gather(complete, ops.match(output, complete, AUCTION_EPS, self.settings.emd_rounds))
        return {
            "from_image": chamfer(guess, complete).mean(),
            "cd_l2": chamfer(output, complete).mean(),
            "emd": _EMD_WEIGHT * (output - partners).square().sum(dim=2).mean(),
        }


def is_confirmed(coarse: Tensor, partial: Tensor) -> Tensor:
    """(B, N, 1): whether a point lies nearer to the input than its cloud's points usually lie to each other."""
    front, back = coarse.chunk(2, dim=1)
    spacing = nearest_offsets(front, back)[0].square().sum(dim=2, keepdim=True).mean(dim=1, keepdim=True)
    return nearest_offsets(coarse, partial)[0].square().sum(dim=2, keepdim=True) <= spacing
