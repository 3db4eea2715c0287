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
    """The image encoder of ViPC and CSDN, a plain CNN of seven convolutions with no norm.

    `layer(image)` takes (B, 3, H, W) images, and gives a list of the last four (B, C, h, w) feature maps. Their sides
    are 1/4, 1/8, 1/16 and 1/32 of `size`, and `layer.channels` lists their C.

    Args:
        width: The channels of the first convolution. The four maps have 4, 8, 16 and 32 times as many.
        size: The side to which the images are resized, in pixels.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> maps = blocks.ImagePyramid(2, size=64)(torch.rand(1, 3, 100, 100))
        >>> [tuple(each.shape) for each in maps]
        [(1, 8, 16, 16), (1, 16, 8, 8), (1, 32, 4, 4), (1, 64, 2, 2)]
    """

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
    """Pixel-aligned features: samples feature maps bilinearly where the camera sees each point.

    A point outside the image gets the features of the image's border.

    Args:
        maps: (B, C, h, w) feature maps of the whole image, whose channels and sizes may differ.
        points: (B, N, 3) points.
        camera: (B, 3, 4) cameras, as `mpc_bench.project` takes them.
        image: The (B, 3, H, W) images that the cameras project into. Only their size is used.

    Returns:
        (B, N, C) features, with the channels of all maps concatenated.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> image, maps = torch.rand(1, 3, 64, 64), [torch.rand(1, 8, 16, 16), torch.rand(1, 16, 8, 8)]
        >>> camera = torch.tensor([[[60.0, 0, 32, 96], [0, 60, 32, 96], [0, 0, 1, 3]]])
        >>> blocks.features_at(maps, torch.rand(1, 50, 3), camera, image).shape
        torch.Size([1, 50, 24])
    """
    columns, rows = project(points, camera).unbind(dim=2)
    height, width = image.shape[2:]
    places = torch.stack([columns * (2 / width) - 1, rows * (2 / height) - 1], dim=2)[:, None]
    with full_precision(points):
        found = [sample_bilinear(each.float(), places)[:, :, 0] for each in maps]
    return torch.cat(found, dim=1).mT
