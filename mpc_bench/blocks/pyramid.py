"""The plain image encoder of ViPC and CSDN, and looking its features up where points lie in the image."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mpc_bench.blocks.mps import sample_bilinear
from mpc_bench.blocks.pointwise import full_precision
from mpc_bench.blocks.resnet import resized
from mpc_bench.blocks.stock import relu_after
from mpc_bench.ops.cameras import project

# Each layer's multiple of the first one's width, its kernel and its stride.
_LAYERS = (1, 3, 1), (1, 3, 1), (2, 3, 2), (4, 3, 2), (8, 3, 2), (16, 5, 2), (32, 5, 2)
_TAPS = 4


class ImagePyramid(nn.Module):
    """Seven convolutions with no norm. (B, 3, H, W) images give the last four maps, of 1/4 to 1/32 of `size`."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.size, self.layers = size, nn.ModuleList()
        inputs = 3
        for multiple, kernel, stride in _LAYERS:
            layer = nn.Conv2d(inputs, multiple * width, kernel, stride, kernel // 2)
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")  # torch's default lets the image fade out
            self.layers.append(layer)
            inputs = multiple * width
        self.channels = [multiple * width for multiple, _, _ in _LAYERS[-_TAPS:]]

    def forward(self, image: Tensor) -> list[Tensor]:
        maps = [resized(image, self.size).contiguous(memory_format=torch.channels_last)]
        for layer in self.layers:
            maps.append(relu_after(layer, nn.Conv2d, maps[-1]))
        return maps[-_TAPS:]


def features_at(maps: Sequence[Tensor], points: Tensor, camera: Tensor, image: Tensor) -> Tensor:
    """(B, N, C): all channels of the (B, C_i, h, w) maps of `image`, bilinear, where `camera` sees each point."""
    columns, rows = project(points, camera).unbind(dim=2)
    height, width = image.shape[2:]
    places = torch.stack([columns * (2 / width) - 1, rows * (2 / height) - 1], dim=2)[:, None]
    with full_precision(points):
        found = [sample_bilinear(each.float(), places)[:, :, 0] for each in maps]
    return torch.cat(found, dim=1).mT
