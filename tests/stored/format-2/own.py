import torch

import mpc_bench


class Net(torch.nn.Module):
    def __init__(self, width=2):
        super().__init__()
        self.layers = mpc_bench.blocks.mlp(3, width, 3)

    def forward(self, partial, image):
        return partial + self.layers(partial) * image.mean(dim=(1, 2, 3))[:, None, None]

    def loss(self, partial, image, complete, progress):
        return {"cd": (1 + progress) * mpc_bench.chamfer(self(partial, image), complete)}
