"""XMFNet (Aiello, Valsesia and Magli, NeurIPS 2022)."""

from torch import Tensor, nn

from mpc_bench import blocks, ops
from mpc_bench.blocks import Count

POOLING_NEIGHBOURS = 16, 6
INITIAL_SCORE = 0.5  # if all scores started below 0, their ReLU would never let a gradient through


class SAGPool(nn.Module):
    """Self-attention graph pooling: it keeps the points with the highest scores, which also scale their features."""

    def __init__(self, width: int, kept: int, neighbours: int) -> None:
        super().__init__()
        self.kept, self.neighbours = kept, neighbours
        self.score = blocks.EdgeLinear(width, 1)
        nn.init.constant_(self.score.center.bias, INITIAL_SCORE)

    def forward(self, features: Tensor) -> Tensor:
        """(B, N, width) to (B, kept, width)."""
        near = blocks.feature_neighbours(features, self.neighbours)
        scores = blocks.max_over_edges(self.score, features, features, near)
        # They are ranked before the ReLU, so that zeros do not tie.
        best = scores[..., 0].topk(min(self.kept, features.shape[1]), dim=1).indices
        return ops.gather(features * scores.relu().tanh(), best)


def init_normal(layer: nn.Module) -> None:
    if isinstance(layer, nn.Linear | nn.Conv2d | blocks.BlockLinear):
        nn.init.normal_(layer.weight, 0, 0.02)
    elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
        nn.init.normal_(layer.weight, 1, 0.02)


class XMFNet(nn.Module):
    """XMFNet: point features attend to image features, and parallel branches decode them to the missing points.

    Aiello et al., "Cross-modal Learning for Image-Guided Point Cloud Shape Completion", NeurIPS 2022.

    Call it as `network(partial, image)`, with (B, N, 3) points and (B, 3, H, W) images from 0 to 1. It returns the
    (B, points, 3) completion. As published, half of the output is a farthest-point sample of the input. A denser output
    holds the whole input, and the rest is generated. It defines no `loss`, so it trains with the default, the Chamfer
    distance CD-L1.

    Args:
        points: The number of output points.
        branches: The number of branches in the decoder. Each has its own weights.
        hidden_width: The channels of a branch's hidden layers.
        weight_width: The channels of the layer from which a branch computes its attention weights over the tokens.
        width: The channels of both modalities' features, a multiple of 16.
        heads: The number of attention heads.
        image_size: Images are resized to this height and width, which is at least 32.
        image_weights: Pretrained ResNet-18 weights that a new run starts from: "imagenet", "hf:owner/name" or a file.
            With None, it starts from random weights.
        encoder_points: A larger input is reduced to this many points for the encoder, by farthest-point sampling.
        centers: The number of points that each of the two graph pooling layers keeps.
        neighbours: The k of each edge convolution's kNN graph.
        raw_pixels: If true, pixels stay between 0 and 1, as in the authors' code. If false, they are standardised as
            for ImageNet, which `image_weights` needs.
        sampling: The variant of farthest-point sampling. "distinct" never picks a point twice, and "pointnet2_batch"
            reproduces the authors' CUDA kernel.
        first_weights: The weight initialisation: "authors", or "ours", which draws the decoder's linear layers from a
            normal distribution too.
        partial_points: The number of input points. The default is `points`.

    Parts:
        point_encoder: Edge convolutions and graph pooling, from (B, N, 3) to (B, centers[1], width).
        image_encoder: ResNet-18, from the image to (B, width, h, w).
        attentions: The modality fusion, which is cross-, self-, cross-, self- and cross-attention. Each layer takes
            (B, T, width) queries and (B, S, width) keys and values, and gives (B, T, width).
        decoder: From (B, T, width) features and the input cloud to (B, points, 3).

    Notes:
        - Graph pooling ranks the scores before their ReLU, so that zeros do not tie.
        - The scores' bias is initialised to 0.5. If all scores started below 0, the point encoder would never get a
          gradient.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import XMFNet
        >>> network = XMFNet(points=256, width=16, hidden_width=16, weight_width=8, image_size=32, centers=(32, 16))
        >>> network(torch.rand(2, 256, 3) - 0.5, torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 256, 3])
    """

    presets = {
        "small": {
            "network": {
                "hidden_width": 64,
                "weight_width": 32,
                "width": 64,
                "image_size": 112,
                "encoder_points": 256,
                "centers": (128, 64),
                "neighbours": 10,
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
        width: Count = 256,
        heads: Count = 4,
        image_size: Count = 224,
        image_weights: str | None = None,
        encoder_points: Count = 2048,
        centers: tuple[Count, Count] = (512, 128),
        neighbours: Count = 20,
        raw_pixels: bool = False,
        sampling: blocks.Sampling = "distinct",
        first_weights: blocks.FirstWeights = "authors",
        partial_points: Count | None = None,
    ) -> None:
        super().__init__()
        blocks.require(width % 16 == 0, "width must be a multiple of 16")
        blocks.require(image_size >= 32, "image_size must be at least 32")
        blocks.require(width % heads == 0, "heads must divide width")
        self.points, self.encoder_points, self.image_weights = points, encoder_points, image_weights
        self.sampling = sampling

        self.point_encoder = nn.Sequential(
            blocks.EdgeConvolution(3, width // 4, neighbours),
            blocks.EdgeConvolution(width // 4, width // 4, neighbours),
            SAGPool(width // 4, centers[0], POOLING_NEIGHBOURS[0]),
            blocks.EdgeConvolution(width // 4, width // 2, neighbours),
            SAGPool(width // 2, centers[1], POOLING_NEIGHBOURS[1]),
            blocks.EdgeConvolution(width // 2, width, neighbours),
            nn.Linear(width, width, bias=False),
            blocks.PointNorm(width),
            blocks.leaky(),
        )
        self.image_encoder = blocks.ImageEncoder(width // 4, image_size, raw_pixels)
        self.attentions = nn.ModuleList(blocks.NormedAttention(width, heads) for _ in range(5))
        self.decoder = blocks.BranchDecoder(
            width,
            points,
            branches,
            hidden_width=hidden_width,
            map_width=width // 4,
            weight_width=weight_width,
            partial_points=partial_points,
            sampling=sampling,
        )
        for part in self.point_encoder, self.image_encoder, self.decoder:
            part.apply(init_normal)
        if first_weights == "authors":  # their initialisation skips linear layers
            self.attentions.apply(blocks.start_as_torchs_attention)
            for layer in self.decoder.generator.map:
                if isinstance(layer, blocks.BlockLinear):
                    bound = layer.weight.shape[2] ** -0.5
                    nn.init.uniform_(layer.weight, -bound, bound)

    def load_initial_weights(self) -> None:
        if self.image_weights:
            self.image_encoder.load_pretrained(self.image_weights)

    def fuse(self, tokens: Tensor, image_tokens: Tensor) -> Tensor:
        """The point tokens, after they have attended to the image's and to each other."""
        cross1, self1, cross2, self2, cross3 = self.attentions
        tokens = cross1(tokens, image_tokens, image_tokens)
        early = self1(tokens, tokens, tokens)
        tokens = cross2(early, image_tokens, image_tokens)
        tokens = self2(tokens, tokens, tokens)
        return cross3(tokens, early, early)

    def forward(self, partial: Tensor, image: Tensor) -> Tensor:
        tokens = self.point_encoder(blocks.farthest(partial, self.encoder_points, sampling=self.sampling))
        image_tokens = blocks.to_tokens(self.image_encoder(image))
        return self.decoder(self.fuse(tokens, image_tokens), partial)
