"""DuInNet (Liu, Hou, Wang, Xu, Wan and Guo, 2024). Section, equation and table numbers are the paper's."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from mpc_bench import blocks, chamfer_l1, ops
from mpc_bench.blocks import Count

BLOCKS = 16  # of the adaptive point generator
IMAGE_BLOCKS = {"supervised": 16, "denoise": 0, "zeroshot": 8}  # Table VII


class PointCloudEncoder(nn.Module):
    """Section III-B1: two set abstractions (SAb), each followed by a Point Transformer layer (PT)."""

    def __init__(self, width: int, centers: tuple[int, int], neighbours: int) -> None:
        super().__init__()
        self.abstraction1 = blocks.SetAbstraction(3, width // 2, centers[0], neighbours)
        self.transformer1 = blocks.PointTransformer(width // 2, width // 4, neighbours)
        self.abstraction2 = blocks.SetAbstraction(width // 2, width, centers[1], neighbours)
        self.transformer2 = blocks.PointTransformer(width, width // 4, neighbours)

    def forward(self, points: Tensor) -> Tensor:
        """(B, N, 3) to F_pc, (B, centers[1], width)."""
        points, features = self.abstraction1(points, points)
        features = self.transformer1(points, features)
        points, features = self.abstraction2(points, features)
        return self.transformer2(points, features)


class DualFeatureInteractorPath(nn.Module):
    """Section III-C and Fig. 2(b): one of the interactor's two paths. Each layer is Eqs. 1 to 4."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.first = blocks.Attention(width, heads)  # CA1
        self.middle = blocks.Attention(width, heads)  # SA
        self.last = blocks.Attention(width, heads)  # CA2

    def forward(self, own: Tensor, other: Tensor | None) -> Tensor:
        """Without an `other` modality, as in models A and B of Table VI, CA1 is also self-attention."""
        tokens = self.first(own, own if other is None else other)
        tokens = self.middle(tokens, tokens)
        return self.last(tokens, own)


class DuInNet(nn.Module):
    """DuInNet: a point path and an image path attend to each other's features, and each generates points in blocks.

    Liu et al., "DuInNet: Dual-Modality Feature Interaction for Point Cloud Completion", arXiv 2407.07374, 2024. We
    found no public code. The notes list our choices where the paper is silent.

    Call it as `network(partial, image)`, with (B, N, 3) points and (B, 3, H, W) images from 0 to 1. It returns the
    (B, points, 3) completion. The image may be None if `inputs` is "points". `generate` returns the generated points
    before they are merged with the input. The loss is the Chamfer distance CD-L1 of the generated and the merged cloud
    (Eq. 8).

    Args:
        points: The number of output points. The paper has only 2,048. For more, each block makes more, and the encoders
            stay the same.
        inputs: The modalities that it encodes: "both", or "image" or "points" for the ablations of Table VI.
        image_blocks: N_img, the number of generator blocks on the image path. A path with none is not built.
        point_blocks: N_pc, the number of generator blocks on the point path.
        merge_input: Whether the output is a farthest-point sample of the input and the generated points (Eq. 7).
        width: C, the channels of both modalities' features, a multiple of 16.
        heads: The number of attention heads.
        image_size: Images are resized to this height and width, which is at least 32.
        image_weights: Pretrained ResNet-18 weights that a new run starts from: "imagenet", "hf:owner/name" or a file.
            With None, it starts from random weights.
        centers: The number of points that each of the two set abstractions keeps.
        neighbours: The k of the point cloud encoder's kNN neighbourhoods.
        hidden_width: The channels of the generator's layers LBR1 to LBR3.
        map_width: The channels of LBR4 and LBR5.
        weight_width: The channels of LBR6.

    Parts:
        image_encoder: ResNet-18, from the image to (B, width, h, w). It is None if `inputs` is "points".
        point_encoder: From (B, N, 3) to (B, T, width). It is None if `inputs` is "image".
        interactor: The dual feature interactor, with the paths "points" and "image". Each takes its own (B, T, width)
            features and the other's (B, S, width), and gives (B, T, width).
        generator: The adaptive point generator, with the same paths. Each maps (B, T, width) to (B, M, 3).

    Notes:
        - A set abstraction has two layers, and the first is half as wide. A Point Transformer layer works in a residual
          bottleneck of 64 channels.
        - Attention divides by the square root of C, as in Eq. 2, and has no output projection. It uses layer norms, and
          its feed-forward layer is twice as wide.
        - The generator's blocks run as one batched matrix product. A bias that a norm or a softmax cancels is left out.
        - The loss's gradient is 0 where a distance is 0, as it is for the merged input points.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import DuInNet
        >>> network = DuInNet(points=256, width=16, image_size=32, centers=(32, 16), hidden_width=16)
        >>> network(torch.rand(2, 256, 3) - 0.5, torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 256, 3])
    """

    @staticmethod
    def presets(task: str) -> dict[str, Any]:
        for_task = {
            "image_blocks": IMAGE_BLOCKS[task],
            "point_blocks": BLOCKS - IMAGE_BLOCKS[task],
            "merge_input": task != "denoise",
        }
        encoders = {"width": 64, "image_size": 112, "centers": (128, 32)}
        generator = {"hidden_width": 64, "map_width": 16, "weight_width": 16}
        return {"paper": {"network": for_task}, "small": {"network": for_task | encoders | generator}}

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        inputs: Literal["both", "image", "points"] = "both",
        image_blocks: int = 8,
        point_blocks: int = 8,
        merge_input: bool = True,
        width: Count = 256,
        heads: Count = 4,
        image_size: Count = 224,
        image_weights: str | None = None,
        centers: tuple[Count, Count] = (512, 128),
        neighbours: Count = 16,
        hidden_width: Count = 512,
        map_width: Count = 64,
        weight_width: Count = 128,
    ) -> None:
        super().__init__()
        blocks.require(image_blocks >= 0, "image_blocks must be at least 0")
        blocks.require(point_blocks >= 0, "point_blocks must be at least 0")
        blocks.require(width % 16 == 0, "width must be a multiple of 16")
        blocks.require(image_size >= 32, "image_size must be at least 32")
        blocks.require(image_blocks + point_blocks > 0, "image_blocks and point_blocks cannot both be 0")
        if inputs == "image":
            blocks.require(
                point_blocks == 0 and not merge_input, "inputs = 'image' needs point_blocks = 0 and merge_input = false"
            )
        if inputs == "points":
            blocks.require(image_blocks == 0, "inputs = 'points' needs image_blocks = 0")
        blocks.require(width % heads == 0, "heads must divide width")
        self.points, self.merge_input, self.image_weights = points, merge_input, image_weights
        self.uses_image = inputs != "points"

        self.image_encoder = blocks.ImageEncoder(width // 4, image_size) if self.uses_image else None
        self.point_encoder = PointCloudEncoder(width, centers, neighbours) if inputs != "image" else None
        self.interactor, self.generator = nn.ModuleDict(), nn.ModuleDict()
        block_points = math.ceil(points / (point_blocks + image_blocks))
        map_widths = width, hidden_width, hidden_width, hidden_width, map_width
        for path, count in ("points", point_blocks), ("image", image_blocks):
            if count:
                self.interactor[path] = DualFeatureInteractorPath(width, heads)
                self.generator[path] = blocks.PointGenerator(count, block_points, map_widths, (map_width, weight_width))

    def load_initial_weights(self) -> None:
        if self.image_encoder is not None and self.image_weights:
            self.image_encoder.load_pretrained(self.image_weights)

    def generate(self, partial: Tensor, image: Tensor | None = None) -> Tensor:
        """The (B, points, 3) generated cloud, which is P_gen1 of Eq. 6."""
        features = {}
        if self.point_encoder is not None:
            features["points"] = self.point_encoder(partial)
        if self.image_encoder is not None:
            features["image"] = blocks.to_tokens(self.image_encoder(image))
        clouds = []
        for path, interactor in self.interactor.items():
            other = features.get("image" if path == "points" else "points")
            fused = interactor(features[path], other)
            clouds.append(self.generator[path](fused))  # Eq. 5
        return torch.cat(clouds, dim=1)[:, : self.points]

    def forward(self, partial: Tensor, image: Tensor | None = None) -> Tensor:
        generated = self.generate(partial, image)
        if not self.merge_input:
            return generated
        return ops.merge(partial, generated, count=self.points)  # P_gen2 of Eq. 7

    def loss(self, partial: Tensor, image: Tensor | None, complete: Tensor) -> dict[str, Tensor]:
        """Eq. 8."""
        generated = self.generate(partial, image)
        terms = {"generated": chamfer_l1(generated, complete).mean()}
        if self.merge_input:
            terms["merged"] = chamfer_l1(ops.merge(partial, generated, count=self.points), complete).mean()
        return terms
