"""EGIInet (Xu et al., ECCV 2024)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import blocks, chamfer_l1, ops
from mpc_bench.blocks import Count

TRANSFER_WEIGHT = 0.01
FUSION_NORM_EPS = 1e-6


def instance_norm(edges: Tensor) -> Tensor:
    """Instance normalisation of (B, N, k, C). On a CPU, torch's own loses precision with the channels last."""
    edges = edges.to(torch.promote_types(edges.dtype, torch.float32))
    centred = edges - edges.mean(dim=(1, 2), keepdim=True)
    return centred * (centred.square().mean(dim=(1, 2), keepdim=True) + 1e-5).rsqrt()


class PointTokenizerStage(nn.Module):
    """Farthest-point sampling, a ball query and an MLP, which give fewer points with new features."""

    def __init__(
        self,
        inputs: int,
        width: int,
        centers: int,
        radius: float,
        neighbours: int,
        sampling: blocks.Sampling = "distinct",
    ) -> None:
        super().__init__()
        self.centers, self.radius, self.neighbours, self.sampling = centers, radius, neighbours, sampling
        # The instance norms that follow these layers would cancel their biases.
        self.first = nn.Linear(3 + inputs, width, bias=False)
        self.second = nn.Linear(width, width, bias=False)
        self.third = nn.Linear(2 * width, 2 * width, bias=False)
        self.fourth = nn.Linear(2 * width, width, bias=False)

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """(B, N, 3) and (B, N, inputs) to (B, centers, 3) and (B, centers, width)."""
        kept = blocks.farthest_rows(points, self.centers, self.sampling)
        centers, joined = ops.gather(points, kept), torch.cat([points, features], dim=2)
        near = ops.within(centers, points, self.radius, min(self.neighbours, points.shape[1]))
        edges = ops.gather(joined, near) - ops.gather(joined, kept)[:, :, None]
        edges = self.second(instance_norm(self.first(edges)).relu())
        pooled = blocks.max_over_neighbours(edges)[:, :, None]
        edges = instance_norm(blocks.joined_linear(self.third, edges, pooled)).relu()
        return centers, blocks.max_over_neighbours(instance_norm(self.fourth(edges))).relu()


def gram_loss(one: Tensor, other: Tensor) -> Tensor:
    """The mean squared difference of the (width, width) Gram matrices, divided by the size of a sample."""
    one, other = one.float(), other.float()
    return functional.mse_loss(one.mT @ one, other.mT @ other) / one[0].numel()


class EGIInet(nn.Module):
    """EGIInet: one transformer encodes both modalities, and a feature transfer loss on Gram matrices aligns them.

    Xu et al., "Explicitly Guided Information Interaction Network for Cross-modal Point Cloud Completion", ECCV 2024.

    Call it as `network(partial, image)`, with (B, N, 3) points and (B, 3, H, W) images from 0 to 1. It returns the
    (B, points, 3) completion. As published, half of the output is a farthest-point sample of the input. A denser output
    holds the whole input, and the rest is generated. The loss is the Chamfer distance CD-L1, plus 0.01 times the
    feature transfer loss.

    Args:
        points: The number of output points.
        branches: The number of branches in the decoder. Each has its own weights.
        hidden_width: The channels of a branch's hidden layers.
        weight_width: The channels of the layer from which a branch computes its attention weights over the tokens.
        width: The channels of a token. It is a multiple of 4, and at least 16.
        heads: The number of attention heads.
        depth: The number of transformer blocks, which both modalities share. At least 2.
        image_size: Images are resized to this height and width, which is at least 32.
        side: The number of patches along the image's side. Each modality has T = side * side tokens.
        radius: The radius of the point tokenizer's ball queries.
        neighbours: The largest number of points in a ball query.
        block_eps: The epsilon of the transformer blocks' layer norms.
        sampling: The variant of farthest-point sampling. "distinct" never picks a point twice, and "pointnet2_batch"
            reproduces the authors' CUDA kernel.
        first_weights: The weight initialisation: "authors", or "ours", which initialises the fusion as plain linear
            layers.
        partial_points: The number of input points. The default is `points`. It must be at least T.

    Parts:
        groupings, to_point_tokens: The point tokenizer, which is three stages down to T centres, and a linear layer.
        to_image_tokens: The image tokenizer, from (B, 3, image_size, image_size) to (B, width, side, side).
        to_positions: The centres' position embedding, from (B, T, 3) to (B, T, width).
        blocks: Transformer blocks on (B, T, width). The first two thirds are the shared feature extractor (SFE), and
            the others are the shared feature transfer network (SFTnet).
        point_norm, image_norm, fusion: A layer norm for each modality, and cross-attention from (B, T, width) queries,
            keys and values to (B, T, width).
        decoder: XMFNet's decoder, from (B, T, width) features and the input cloud to (B, points, 3).

    Notes:
        - As published, only the keys of the fusion come from the image, and the values come from the points. That is
          why both modalities need the same number of tokens.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import EGIInet
        >>> network = EGIInet(points=256, width=16, heads=2, depth=2, hidden_width=16, image_size=32, side=4)
        >>> network(torch.rand(2, 256, 3) - 0.5, torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 256, 3])
    """

    presets = {
        "small": {
            "network": {
                "hidden_width": 64,
                "weight_width": 32,
                "width": 64,
                "heads": 4,
                "depth": 3,
                "image_size": 112,
                "side": 8,
                "radius": 0.2,
                "neighbours": 8,
                "first_weights": "ours",
            }
        }
    }

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        branches: Count = 8,
        hidden_width: Count = 512,
        weight_width: Count = 128,
        width: Count = 192,
        heads: Count = 12,
        depth: Count = 6,
        image_size: Count = 224,
        side: Count = 16,
        radius: float = 0.1,
        neighbours: Count = 32,
        block_eps: float = 1e-5,
        sampling: blocks.Sampling = "distinct",
        first_weights: blocks.FirstWeights = "authors",
        partial_points: Count | None = None,
    ) -> None:
        super().__init__()
        tokens, patch = side**2, image_size // side
        partial_points = partial_points or points
        blocks.require(width >= 16 and width % 4 == 0, "width must be a multiple of 4, and at least 16")
        blocks.require(depth >= 2, "depth must be at least 2")
        blocks.require(image_size >= 32, "image_size must be at least 32")
        blocks.require(side >= 2, "side must be at least 2")
        blocks.require(radius > 0, "radius must be greater than 0")
        blocks.require(block_eps > 0, "block_eps must be greater than 0")
        blocks.require(width % heads == 0, "heads must divide width")
        blocks.require(image_size % side == 0, "side must divide image_size")
        blocks.require(
            partial_points >= tokens,
            f"EGIInet pairs each of its {tokens} image patches with a point, and the input has only {partial_points}. "
            "Lower network.side, to a divisor of network.image_size",
        )
        self.points, self.image_size = points, image_size

        stages = zip(pairwise([3, width // 4, width // 2, width]), [4 * tokens, 2 * tokens, tokens], strict=True)
        self.groupings = nn.ModuleList(
            PointTokenizerStage(inputs, outputs, centers, radius, neighbours, sampling)
            for (inputs, outputs), centers in stages
        )
        self.to_point_tokens = nn.Linear(width, width)
        self.to_image_tokens = nn.Conv2d(3, width, patch, patch)
        self.to_positions = blocks.mlp(3, 2 * width // 3, width, norm=False, activation=nn.GELU)
        shape = blocks.BlockShape(width, heads, 4 * width, eps=block_eps)
        self.blocks = nn.ModuleList(blocks.EncoderBlock(shape) for _ in range(depth))
        self.point_norm = nn.LayerNorm(width, FUSION_NORM_EPS)
        self.image_norm = nn.LayerNorm(width, FUSION_NORM_EPS, bias=False)  # the softmax would cancel the keys' bias
        self.fusion = blocks.NormedAttention(width, heads)
        self.decoder = blocks.BranchDecoder(
            width,
            points,
            branches,
            hidden_width=hidden_width,
            map_width=width,
            weight_width=weight_width,
            partial_points=partial_points,
            sampling=sampling,
        )
        if first_weights == "authors":
            self.fusion.apply(blocks.start_as_torchs_attention)

    def transform(self, tokens: Tensor, positions: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """A modality's (B, T, width) features after the SFE, and after the SFTnet too."""
        outputs = []
        for block in self.blocks:
            tokens = block(tokens if positions is None else tokens + positions)
            outputs.append(tokens)
        return outputs[2 * len(outputs) // 3 - 1], tokens

    def encode(self, partial: Tensor, image: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The points' features after the SFE and after the SFTnet, followed by the image's."""
        centers = features = partial
        for stage in self.groupings:
            centers, features = stage(centers, features)
        patches = blocks.to_tokens(self.to_image_tokens(blocks.resized(image, self.image_size)))
        of_points = self.transform(self.to_point_tokens(features), self.to_positions(centers))
        return *of_points, *self.transform(patches)

    def decode(self, point_features: Tensor, image_features: Tensor, partial: Tensor) -> Tensor:
        """As published, only the keys come from the image, so each image patch is paired with one point."""
        tokens = self.point_norm(point_features)
        return self.decoder(self.fusion(tokens, self.image_norm(image_features), tokens), partial)

    def forward(self, partial: Tensor, image: Tensor) -> Tensor:
        _, point_transferred, _, image_transferred = self.encode(partial, image)
        return self.decode(point_transferred, image_transferred, partial)

    def loss(self, partial: Tensor, image: Tensor, complete: Tensor) -> dict[str, Tensor]:
        point_extracted, point_transferred, image_extracted, image_transferred = self.encode(partial, image)
        with blocks.full_precision(complete):  # the feature transfer loss (FT-loss)
            to_image = gram_loss(image_transferred, point_extracted)
            to_points = gram_loss(point_transferred, image_extracted)
            informational = to_image + to_points
            structural = functional.mse_loss(point_transferred.float(), point_extracted.float())
            transfer = structural + informational
        output = self.decode(point_transferred, image_transferred, partial)
        return {"cd_l1": chamfer_l1(output, complete).mean(), "transfer": TRANSFER_WEIGHT * transfer}
