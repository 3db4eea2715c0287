"""A network of one's own, with its own loss.

mpc-bench train --model examples/tiny_network.py:TinyNetwork --preset small --model-arg width=64
"""

import torch
from torch import nn

import mpc_bench
from mpc_bench import ops


class TinyNetwork(nn.Module):
    def __init__(self, width: int = 128, points: int = 2048):
        super().__init__()
        self.cloud = nn.Sequential(nn.Linear(3, width), nn.ReLU(), nn.Linear(width, width))
        self.image = nn.Sequential(nn.AdaptiveAvgPool2d(14), nn.Flatten(), nn.Linear(3 * 14 * 14, width))
        self.decode = nn.Sequential(nn.Linear(2 * width, 4 * width), nn.ReLU(), nn.Linear(4 * width, 3 * points))

    def generate(self, partial, image):
        global_feature = torch.cat([self.cloud(partial).amax(dim=1), self.image(1 - image)], dim=1)
        return self.decode(global_feature).unflatten(1, (-1, 3))

    def forward(self, partial, image):
        return ops.merge(partial, self.generate(partial, image), count=partial.shape[1])

    def loss(self, partial, image, complete, progress):
        """Optional. Without it, the trainer takes `chamfer_l1` of `forward`."""
        generated = self.generate(partial, image)
        return {"l1": mpc_bench.chamfer_l1(generated, complete), "l2": mpc_bench.chamfer(generated, complete)}
