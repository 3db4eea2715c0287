"""A network that uses the camera: each point looks at the image where it lands, and is then moved by what it sees.

mpc-bench train --config examples/projecting.toml --task zeroshot
"""

import torch
from torch import nn
from torch.nn import functional

import mpc_bench
from mpc_bench import blocks, ops


class Projecting(nn.Module):
    def __init__(self, width: int = 64):
        super().__init__()
        self.image = blocks.ImageEncoder(width // 4, size=112)  # gives (B, width, 7, 7)
        self.lift = blocks.mlp(3 + 1 + width, width, width)
        self.move = blocks.mlp(2 * width, 2 * width, width, 4 * 3)  # four offsets for each seed

    def look(self, points, image, camera):
        """(B, N, 1 + width): how dark the image is at each point's pixel, and the encoder's features there."""
        pixels = mpc_bench.project(points, camera)
        grid = (2 * pixels / image.shape[-1] - 1)[:, None]  # from -1 to 1 across the image
        maps = 1 - image[:, :1], self.image(image)
        seen = [functional.grid_sample(features, grid, align_corners=False) for features in maps]
        return torch.cat(seen, dim=1)[:, :, 0].mT

    def generate(self, partial, image, camera):
        seeds = ops.merge(partial, -partial, count=partial.shape[1] // 4)  # a first guess at the hidden side
        own = self.lift(torch.cat([seeds, self.look(seeds, image, camera)], dim=2))
        overall = own.amax(dim=1, keepdim=True).expand_as(own)
        offsets = self.move(torch.cat([own, overall], dim=2)).unflatten(2, (4, 3))
        return (seeds[:, :, None] + 0.2 * offsets).flatten(1, 2)

    def forward(self, partial, image, camera):
        return ops.merge(partial, self.generate(partial, image, camera), count=partial.shape[1])

    def loss(self, partial, image, complete, progress, camera):
        return mpc_bench.chamfer_l1(self.generate(partial, image, camera), complete)
