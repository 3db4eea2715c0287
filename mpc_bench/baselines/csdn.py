"""CSDN: Cross-modal Shape-transfer Dual-refinement Network (Zhu et al., TVCG 2023)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import blocks, chamfer, ops
from mpc_bench.blocks import Count

# The published steps 1,000, 3,000 and 5,000, as fractions of the 300,000 of the `paper` schedule on ModelNet-MPC.
OUTPUT_WEIGHTS = {0: 0.01, 1 / 300: 0.1, 1 / 100: 1.0, 1 / 60: 2.0}


class DualRefinement(nn.Module):
    """Predicts an offset for each of the (B, N, 3) coarse points from its neighbours and (B, N, C) image features.

    Parts:
        local: The local refinement unit, on the (B, N, 2 k, 6) edges to neighbours in the partial and the coarse cloud.
        pictured: The global constraint unit, from the points and their pixels' features to (B, N, width).
        to_offsets: From the sum of both units to (B, N, 3).
    """

    def __init__(self, width: int, image_channels: int, neighbours: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        narrow, middle = max(8, width // 16), max(8, width // 4)
        edge_layers = blocks.mlp(6, narrow, middle, width, bias=False, activation=blocks.leaky)
        self.local = nn.Sequential(*edge_layers, blocks.PointNorm(width))
        self.pictured = blocks.Residual(3 + image_channels, 2 * width, width, norm=True)
        self.to_offsets = blocks.mlp(width, width // 2, middle, narrow, 3, exact=True)

    def forward(self, coarse: Tensor, partial: Tensor, pixel_features: Tensor) -> Tensor:
        neighbourhoods = [
            ops.gather(cloud, blocks.nearest_to(coarse, cloud, self.neighbours)) for cloud in (partial, coarse)
        ]
        offsets = torch.cat(neighbourhoods, dim=2) - coarse[:, :, None]
        edges = torch.cat([coarse[:, :, None].expand_as(offsets), offsets], dim=3)
        local = functional.leaky_relu(blocks.max_over_neighbours(self.local(edges)), 0.2)
        return coarse + self.to_offsets(local + self.pictured(coarse, pixel_features)).tanh()


class CSDN(nn.Module):
    """CSDN: shape fusion folds patches in the style of the image, and dual refinement corrects the coarse cloud.

    Zhu et al., "CSDN: Cross-modal Shape-transfer Dual-refinement Network for Point Cloud Completion", TVCG 2023. It is
    built as the paper describes it, and the notes list where the released code differs.

    Call it as `network(partial, image, camera)`, with (B, N, 3) points, (B, 3, H, W) images from 0 to 1 and (B, 3, 4)
    camera matrices. It returns the (B, points, 3) completion. `generate` also returns the folded patches. The loss is
    the Chamfer distance CD-L2 of the patches and of the output. The output's weight starts at 0.01, and becomes 0.1, 1
    and 2 after 1/300, 1/100 and 1/60 of the training.

    Args:
        points: The number of output points. A denser output has larger patches, which is our choice.
        width: The channels of the point encoder's first layers.
        code_width: The size of the global feature, at least 8. The patches' first layer has 2 channels more.
        image_width: The channels of the image encoder's first layer. Its last layer has 32 times as many.
        image_size: Images are resized to this height and width, which is at least 32.
        patches: The number of folded patches. Each has its own MLP.
        refiner_width: The output channels of each unit of the dual refinement, at least 16.
        neighbours: The number of neighbours that a coarse point has in the input. It has as many again in the coarse
            cloud.

    Parts:
        point_encoder: The PointNet, from (B, N, 3) points to the (B, code_width) global feature.
        pyramid: The image encoder, from the image to four (B, C, h, w) feature maps.
        to_style: From the last map's (B, C) mean to the (B, patches.style_width) shifts and scales of IPAdaIN.
        patches: Shape fusion, from the global feature and that style to (B, patches, points per patch, 3).
        refiner: Dual refinement, from the coarse cloud, the input and the image features at the coarse points to
            (B, points, 3).

    Notes:
        - In the released code, the first instance norm erases the global feature, so the patches ignore the input
          cloud. Here the global feature is added after that norm.
        - The released code trains the coarse cloud and scores the refined one, so its refiner never learns. Here the
          loss has both.
        - The released code projects without the camera's distance, so most points miss the image, and it rounds the
          bilinear weights to 0 or 1. Here the lookup is bilinear and differentiable, with the sample's own camera.
        - The image encoder has no normalisation layers, so it uses He initialisation. The style's scales start near 1.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import CSDN
        >>> network = CSDN(points=256, width=8, code_width=16, image_width=2, image_size=32, refiner_width=16)
        >>> partial, image = torch.rand(2, 256, 3) - 0.5, torch.rand(2, 3, 32, 32)
        >>> camera = torch.tensor([[32.0, 0, -16, 48], [0, -32, -16, 48], [0, 0, -1, 3]]).repeat(2, 1, 1)
        >>> network(partial, image, camera).shape
        torch.Size([2, 256, 3])
    """

    presets = {
        "small": {
            "network": {
                "width": 16,
                "code_width": 48,
                "image_width": 6,
                "image_size": 64,
                "refiner_width": 32,
                "neighbours": 2,
            }
        }
    }

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        width: Count = 64,
        code_width: int = 1024,
        image_width: Count = 16,
        image_size: int = 224,
        patches: Count = 4,
        refiner_width: int = 512,
        neighbours: Count = 16,
    ) -> None:
        super().__init__()
        blocks.require(code_width >= 8, "code_width must be at least 8")
        blocks.require(image_size >= 32, "image_size must be at least 32")
        blocks.require(refiner_width >= 16, "refiner_width must be at least 16")
        self.points = points
        self.point_encoder = blocks.PointNet(width, width, width, 2 * width, code_width)
        self.pyramid = blocks.ImagePyramid(image_width, image_size)
        self.patches = blocks.Patches(patches, math.ceil(points / patches), code_width, code_width + 2, random=True)
        self.to_style = blocks.mlp(self.pyramid.channels[-1], code_width, self.patches.style_width, norm=False)
        self.refiner = DualRefinement(refiner_width, sum(self.pyramid.channels), neighbours)

    def generate(self, partial: Tensor, image: Tensor, camera: Tensor) -> tuple[Tensor, Tensor]:
        """The points of the folded patches, and the output."""
        maps = self.pyramid(image)
        style = self.to_style(maps[-1].mean(dim=(2, 3)))
        folded = self.patches(self.point_encoder(partial), style).flatten(1, 2)
        coarse = ops.merge(folded, partial, count=self.points)
        return folded, self.refiner(coarse, partial, blocks.features_at(maps, coarse, camera, image))

    def forward(self, partial: Tensor, image: Tensor, camera: Tensor) -> Tensor:
        return self.generate(partial, image, camera)[1]

    def loss(
        self, partial: Tensor, image: Tensor, camera: Tensor, complete: Tensor, progress: Tensor
    ) -> dict[str, Tensor]:
        folded, output = self.generate(partial, image, camera)
        weight = blocks.stepwise(progress, OUTPUT_WEIGHTS)
        return {"patches": chamfer(folded, complete).mean(), "output": weight * chamfer(output, complete).mean()}
