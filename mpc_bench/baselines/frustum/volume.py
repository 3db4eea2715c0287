"""The first stage, a 3D U-Net on patches of voxels, which predicts where the missing surface lies."""

import torch
from torch import Tensor, nn

from mpc_bench.baselines.frustum.grid import PATCH
from mpc_bench.blocks import start_small
from mpc_bench.blocks.mps import ConvTranspose3d

_CELLS = PATCH**3


class VolumeNet(nn.Module):
    def __init__(
        self, side: int, channels: int, conditioning_width: int, width: int, depth: int, mirrors: bool
    ) -> None:
        """`side` counts patches. The conditioning describes a whole sample."""
        super().__init__()
        self.side = side
        self.embed = nn.Linear(channels * _CELLS, width, bias=False)
        self.place = nn.Embedding(side**3, width)
        self.from_facts = nn.Linear(conditioning_width, width, bias=False)
        self.before = nn.Sequential(*residual_blocks(width, depth), *([MirrorMixing(width)] if mirrors else []))
        self.down = nn.Conv3d(width, 2 * width, 2, stride=2)
        self.overall = nn.Sequential(
            nn.LayerNorm(2 * width), nn.Linear(2 * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 2 * width)
        )
        self.coarse = nn.Sequential(*residual_blocks(2 * width, 2 * depth))
        self.up = ConvTranspose3d(2 * width, width, 2, stride=2, bias=False)
        self.after = nn.Sequential(*residual_blocks(width, depth), nn.BatchNorm3d(width))
        self.to_logits = nn.Linear(width, _CELLS)
        self.shortcut = nn.Linear(channels * _CELLS, _CELLS, bias=False)
        start_small(self.place.weight, self.shortcut.weight)

    def forward(self, patches: Tensor, conditioning: Tensor) -> tuple[Tensor, Tensor]:
        """From (B, patches, inputs) and (B, 1, conditioning_width), each patch's features and its cells' logits."""
        embedded = self.embed(patches)
        positions = self.place(torch.arange(self.side**3, device=patches.device))
        embedded = embedded + positions.to(embedded.dtype) + self.from_facts(conditioning)
        fine = self.before(embedded.unflatten(1, 3 * (self.side,)).movedim(4, 1))  # channels stay last in memory
        coarse = self.down(fine)
        coarse = coarse + self.overall(coarse.mean(dim=(2, 3, 4)))[..., None, None, None]
        features = self.after(fine + self.up(self.coarse(coarse))).movedim(1, 4).flatten(1, 3)
        return features, self.to_logits(features) + self.shortcut(patches)


class MirrorMixing(nn.Module):
    """Mixes each patch with its mirror images: in either vertical plane, in both, and through the centre."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm3d(width)
        self.tell, self.hear = nn.Linear(width, width, bias=False), nn.Linear(2 * width, width)
        self.last = nn.Linear(width, width, bias=False)
        start_small(self.last.weight)

    def forward(self, volume: Tensor) -> Tensor:
        own = self.norm(volume).movedim(1, 4)
        messages = self.tell(own).chunk(4, dim=4)
        mirrored = [part.flip(axes) for part, axes in zip(messages, ([1], [3], [1, 3], [1, 2, 3]), strict=True)]
        return volume + self.last(self.hear(torch.cat([own, *mirrored], dim=4)).relu()).movedim(4, 1)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.mix = nn.BatchNorm3d(width), nn.Conv3d(width, width, 3, padding=1)
        self.last = nn.Linear(width, width, bias=False)
        start_small(self.last.weight)

    def forward(self, volume: Tensor) -> Tensor:
        return volume + self.last(self.mix(self.norm(volume)).relu().movedim(1, 4)).movedim(4, 1)


def residual_blocks(width: int, count: int) -> list[nn.Module]:
    return [ResidualBlock(width) for _ in range(count)]
