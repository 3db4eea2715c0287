import torch

import mpc_bench


class Holder(torch.nn.Module):
    def __init__(self, points=8):
        super().__init__()
        self.first = mpc_bench.load_model("pcn")
        self.second = mpc_bench.load_model("own", network="own.py:Net")
        self.extra = torch.nn.Parameter(torch.rand(points, 3))

    def forward(self, partial, image):
        cloud = self.second(self.first(partial), image)
        return torch.cat([self.extra.expand(len(cloud), -1, -1), cloud[:, len(self.extra) :]], dim=1)
