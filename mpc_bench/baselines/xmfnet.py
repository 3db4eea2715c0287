"""XMFNet (Aiello, Valsesia and Magli, NeurIPS 2022)."""

from torch import Tensor, nn

from mpc_bench import blocks, ops
from mpc_bench.blocks import Count

POOLING_NEIGHBOURS = 16, 6
FIRST_SCORE = 0.5  # if all scores began below 0, their ReLU would hide the cloud for good


class SAGPool(nn.Module):
    """Self-attention graph pooling: it keeps the points with the highest scores, which also scale their features."""

    def __init__(self, width: int, kept: int, neighbours: int) -> None:
        super().__init__()
        self.kept, self.neighbours = kept, neighbours
        self.score = blocks.EdgeLinear(width, 1)
        nn.init.constant_(self.score.center.bias, FIRST_SCORE)

    def forward(self, features: Tensor) -> Tensor:
        """(B, N, width) to (B, kept, width)."""
        near = blocks.feature_neighbours(features, self.neighbours)
        scores = blocks.max_over_edges(self.score, features, features, near)
        # They are ranked before the ReLU, so that zeros do not tie.
        best = scores[..., 0].topk(min(self.kept, features.shape[1]), dim=1).indices
        return ops.gather(features * scores.relu().tanh(), best)


def start_every_layer_normal(layer: nn.Module) -> None:
    if isinstance(layer, nn.Linear | nn.Conv2d | blocks.BlockLinear):
        nn.init.normal_(layer.weight, 0, 0.02)
    elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
        nn.init.normal_(layer.weight, 1, 0.02)


class XMFNet(nn.Module):
    """Point features attend to image features. Branches decode them to half of the output, and the rest is the input.

    Aiello et al., "Cross-modal Learning for Image-Guided Point Cloud Shape Completion", NeurIPS 2022.

    Args:
        points: How many points it makes.
        branches: Of the decoder. Each has its own weights.
        hidden_width: The channels of a branch's hidden layers.
        weight_width: Those of the layer from which a branch weighs the tokens.
        width: The channels of both modalities' features.
        heads: Of each attention layer.
        image_size: The side that images are resized to.
        image_weights: ResNet-18 weights that a new run starts from: "imagenet", "hf:owner/name" or a file.
        encoder_points: A larger partial is thinned to this many points for the encoder.
        centers: How many points each pooling layer keeps.
        neighbours: The k of each edge convolution.
        raw_pixels: Whether the image stays in [0, 1], as the authors have it, and is not standardised as for ImageNet.
        sampling: The rule of farthest-point sampling. The authors' kernel is "pointnet2_batch".
        first_weights: The "authors", or "ours", which are normal in the decoder's linear layers too.
        partial_points: How many its input has, if not as many.

    Parts:
        point_encoder: Edge convolutions and graph pooling, (B, N, 3) to (B, centers[1], width).
        image_encoder: ResNet-18, (B, 3, H, W) to (B, width, h, w).
        attentions: The modality fusion: cross, self, cross, self and cross attention. Each takes (B, T, width) queries
            and (B, S, width) keys and values, and gives (B, T, width).
        decoder: (B, T, width) features and the partial to (B, points, 3).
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
            part.apply(start_every_layer_normal)
        if first_weights == "authors":  # whose rule passes over linear layers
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
