"""CDPNet: Cross-Modal Dual Phases Network (Du et al., AAAI 2024). Equations, figures and tables are the paper's."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import blocks, chamfer_l1, ops
from mpc_bench.blocks import Count

GRAPH_NEIGHBOURS = 4  # in a patch generator's kNN graph
STYLE_GENERATORS = 3  # in each patch generator
ALPHAS = {0: 1.0, 50 / 150: 0.5}  # the coarse cloud's loss weight, from each fraction of the training on
ETA, LAMBDA, XI = 0.1, 0.1, 0.01
EMD_PART_POINTS = 2048  # the EMD of a denser output is computed in parts of this size, or of the input's if larger


class CoarseDecoder(nn.Module):
    """Phase I: (B, width, h, w) image features to one vector, and that to a 32 x 32 grid of points, (B, 1024, 3)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [
            blocks.GridPool(4),
            nn.Flatten(),
            nn.Linear(16 * width, 2 * width),
            nn.LayerNorm(2 * width),
            nn.Linear(2 * width, 16 * width),
            nn.Unflatten(1, (width, 4, 4)),
            nn.BatchNorm2d(width),
            nn.ReLU(),
        ]
        for inputs, outputs in pairwise([width, width, width // 2, width // 4]):
            layers += [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]
        self.layers = nn.Sequential(*layers)
        self.to_points = blocks.ExactLinear(width // 4, 3)

    def forward(self, features: Tensor) -> Tensor:
        return self.to_points(blocks.to_tokens(self.layers(features)))


class PatchSegmentation(nn.Module):
    """Phase I: the (B, N, 3) coarse cloud to (B, M, 3) key points and (B, M, width) patch features."""

    def __init__(self, patches: int, width: int) -> None:
        super().__init__()
        self.classify = blocks.mlp(3, width // 4, width // 2, patches)
        norm = blocks.PointNorm(width)
        nn.init.uniform_(norm.bias, -1, 1)  # otherwise every ReLU's boundary would pass through the centre
        self.describe = nn.Sequential(nn.Linear(3, width, bias=False), norm, nn.ReLU())

    def forward(self, coarse: Tensor) -> tuple[Tensor, Tensor]:
        log_probabilities = self.classify(coarse).transpose(1, 2).log_softmax(dim=1, dtype=torch.float32)  # (B, M, N)
        patches, count = log_probabilities.shape[1:]
        # Eq. 1 as a weighted mean. Log-probabilities keep it finite for a patch that no point is likely to join.
        key_points = (log_probabilities.softmax(dim=2)[..., None] * coarse[:, None]).sum(dim=2)
        members = log_probabilities.argmax(dim=1, keepdim=True) == torch.arange(patches, device=coarse.device)[:, None]
        return key_points, (members * (patches / count)) @ self.describe(coarse)  # sums, in units of an average patch


class DGCNN(nn.Module):
    """(B, N, 3) to (B, N, 4 * width), with a new kNN graph in feature space for each layer (Wang et al. 2019)."""

    def __init__(self, width: int, neighbours: int) -> None:
        super().__init__()
        widths = 3, width // 4, width // 4, width // 2, width
        self.layers = nn.ModuleList(blocks.EdgeConvolution(*pair, neighbours) for pair in pairwise(widths))
        self.join = nn.Sequential(*blocks.hidden_layer(2 * width, 4 * width, activation=blocks.leaky))

    def forward(self, points: Tensor) -> Tensor:
        levels = [points]
        for layer in self.layers:
            levels.append(layer(levels[-1]))
        return self.join(torch.cat(levels[1:], dim=2))


class FeatureFusion(nn.Module):
    """Figure 2a, Eqs. 2 and 3: image queries attend to the points' features. Gives the (B, width) style code."""

    def __init__(self, width: int, point_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key, self.value = nn.Linear(point_width, width, bias=False), nn.Linear(point_width, width, bias=False)

    def forward(self, image_tokens: Tensor, point_features: Tensor) -> Tensor:
        fused = blocks.attend(self.query(image_tokens), self.key(point_features), self.value(point_features), 1)  # F^A
        return fused.max(dim=1).values


class PatchLinear(blocks.BlockLinear):
    """A linear layer for each of the M patches, on channels-last features: (M, ..., in) to (M, ..., out)."""

    def forward(self, features: Tensor) -> Tensor:
        assert self.bias is not None
        return torch.baddbmm(self.bias.mT, features.flatten(1, -2), self.weight.mT).view(*features.shape[:-1], -1)


class ExactPatchLinear(PatchLinear):
    """Stays in float32 under mixed precision, since it gives coordinates."""

    def forward(self, features: Tensor) -> Tensor:
        with blocks.full_precision(features):
            return super().forward(features.float())


def patch_mlp(patches: int, inputs: int, hidden: int, outputs: int, exact: bool = False) -> nn.Sequential:
    """Three fully connected layers for each patch: (M, B, inputs) to (M, B, outputs)."""
    last = ExactPatchLinear if exact else PatchLinear
    return nn.Sequential(
        PatchLinear(patches, inputs, hidden),
        blocks.leaky(),
        PatchLinear(patches, hidden, hidden),
        blocks.leaky(),
        last(patches, hidden, outputs),
    )


class StyleGenerator(nn.Module):
    """Figure 3, Eqs. 4 and 5, with a skip connection, on (M, C, B, n). With no style, AdaIN is an instance norm."""

    def __init__(self, patches: int, channels: int, style_width: int | None) -> None:
        super().__init__()
        self.linear = blocks.BlockLinear(patches, channels, channels, bias=False)
        self.embed = PatchLinear(patches, style_width, 2 * channels) if style_width else None  # the style embedding
        self.adain = blocks.AdaIN()

    def forward(self, features: Tensor, style: Tensor | None) -> Tensor:
        hidden = self.linear(features.flatten(2)).view(features.shape)
        gamma = beta = None
        if self.embed is not None and style is not None:
            gamma, beta = self.embed(style.expand(len(features), -1, -1)).mT.contiguous()[..., None].chunk(2, dim=1)
        return features + functional.leaky_relu(self.adain(hidden, gamma, beta), 0.2)


class MultiPatchGenerator(nn.Module):
    """Figures 2b and 3: (B, M, inputs) patch features and a (B, width) style code to (B, M, points, 3).

    The M patch generators have their own weights, and run as one batched matrix product.

    Parts:
        expand: The fully connected layers that give each patch a local space of points.
        edge, center: The kNN graph's layer, on a point's neighbours and on the point itself.
        styles: The style generators.
        to_points: From their channels to coordinates.
    """

    def __init__(self, patches: int, points: int, inputs: int, width: int, channels: int, styled: bool) -> None:
        super().__init__()
        self.points, seed_width = points, max(8, channels // 8)
        self.expand = patch_mlp(patches, inputs, width, points * seed_width)
        self.edge, self.center = PatchLinear(patches, seed_width, channels), PatchLinear(patches, seed_width, channels)
        self.styles = nn.ModuleList(
            StyleGenerator(patches, channels, width if styled else None) for _ in range(STYLE_GENERATORS)
        )
        self.to_points = blocks.BlockLinear(patches, channels, 3)

    def forward(self, patch_features: Tensor, style: Tensor | None) -> Tensor:
        seeds = self.expand(patch_features.transpose(0, 1)).unflatten(2, (self.points, -1))  # (M, B, n, seed_width)
        local = seeds.flatten(0, 1)[..., :3]  # the first three channels are the patch's own space
        near = blocks.nearest_to(local, local, GRAPH_NEIGHBOURS)
        edges = ops.gather(self.edge(seeds).flatten(0, 1), near)
        pooled = blocks.max_over_neighbours(edges).unflatten(0, seeds.shape[:2])
        features = functional.leaky_relu(self.center(seeds) + pooled, 0.2).permute(0, 3, 1, 2).contiguous()  # F^E
        for layer in self.styles:
            features = layer(features, style)
        with blocks.full_precision(features):
            return self.to_points(features.float().flatten(2)).unflatten(2, features.shape[2:]).permute(2, 0, 3, 1)


class MLPGenerator(nn.Module):
    """The decoder of Table 4's first two rows: (B, M, inputs) to (B, M, points, 3), with no style."""

    def __init__(self, patches: int, points: int, inputs: int, width: int) -> None:
        super().__init__()
        self.expand = patch_mlp(patches, inputs, 2 * width, 3 * points, exact=True)

    def forward(self, patch_features: Tensor, style: None) -> Tensor:
        return self.expand(patch_features.transpose(0, 1)).unflatten(2, (-1, 3)).transpose(0, 1)


def rmse(errors: Tensor) -> Tensor:
    """The (B,) root mean square of (B, ...) errors. As a norm, it has a gradient of 0 and not NaN where all are 0."""
    return torch.linalg.vector_norm(errors.flatten(1), dim=1) / errors[0].numel() ** 0.5


class CDPNet(nn.Module):
    """CDPNet: phase I makes a coarse cloud from the image and segments it. Phase II makes each patch dense.

    Du et al., "CDPNet: Cross-Modal Dual Phases Network for Point Cloud Completion", AAAI 2024. We found no public code,
    and the paper gives no widths. The notes list our choices.

    Call it as `network(partial, image)`, with (B, N, 3) points and (B, 3, H, W) images from 0 to 1. It returns the
    (B, points, 3) completion. The image may be None if `dual_phases` is false. The loss is Eqs. 6 to 8: the earth
    mover's distance (EMD) of the dense and the coarse cloud, the Chamfer distance CD-L1 of the key points, a
    consistency term and the expansion penalty. Its batch normalisation needs at least 2 samples per batch in training.

    Args:
        points: The number of output points. For a denser output each generator makes more, and the coarse cloud stays
            at 1,024.
        patches: M, the number of patches and of patch generators (Table 3).
        dual_phases: Whether it has phase I (Table 4). Without it there is one patch, and the image is not used.
        patch_generator: Whether the patches come from the multi-patch generator or from plain MLPs (Table 4).
        fusion: Whether feature fusion gives the generator a style code (Table 4).
        merge_input: If true, the output is a farthest-point sample of the input and the dense cloud. If false, it is
            the dense cloud.
        width: The channels of the image features, patch features and style code. It is a multiple of 16, and at least
            32.
        image_size: Images are resized to this height and width, which is at least 32.
        image_weights: Pretrained ResNet-18 weights that a new run starts from: "imagenet", "hf:owner/name" or a file.
            With None, it starts from random weights.
        encoder_points: A larger input is reduced to this many points for the encoder, by farthest-point sampling.
        neighbours: The k of the DGCNN's kNN graphs.
        emd_rounds: The number of iterations of the auction algorithm, which approximates the EMD.
        generator_width: The channels of the style generators, at least 8.

    Parts:
        image_encoder: ResNet-18, from the image to F^I, (B, width, h, w).
        coarse_decoder: From F^I to the coarse cloud C, (B, 1024, 3).
        segmentation: From C to the key points Y, (B, M, 3), and the (B, M, width) patch features.
        point_encoder: The DGCNN, from (B, N, 3) to F^P, (B, N, 4 * width).
        fusion: From F^I, as (B, h * w, width) tokens, and F^P to the style code F^S, (B, width).
        norm: A batch norm of the patch features, each concatenated with the max-pooled F^P, as (B, M * 5 * width).
        generators: From those features, as (B, M, 5 * width), and F^S to the (B, M, points per patch, 3) patches of the
            dense cloud D.

    Notes:
        - The image encoder is DuInNet's. Its features are pooled to one latent vector before the transposed
          convolutions.
        - The coarse cloud's target is a farthest-point sample of the ground truth.
        - A key point's weights are normalised over the points, so it is a weighted mean. An empty patch has zero
          features.
        - A patch generator expands to 16 channels per point, builds its kNN graph on the first three, and has three
          adaptive instance norm (AdaIN) layers of 128 channels. Each normalises over one patch of one sample.
        - The expansion penalty sums the spanning-tree edges that are longer than 1.5 times their patch's mean. It has
          its exact gradient, whereas MSN uses the gradient of the squared length at one end of the edge.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import CDPNet
        >>> network = CDPNet(points=256, patches=2, width=32, image_size=32, neighbours=4, generator_width=8)
        >>> network(torch.rand(2, 256, 3) - 0.5, torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 256, 3])
    """

    smallest_batch = 2  # the patch features are normalised over the batch

    @staticmethod
    def presets(task: str) -> dict[str, Any]:
        network = {"merge_input": task != "denoise"}  # a noisy input must stay out of the output
        decay_at = tuple(epoch / 150 for epoch in range(20, 150, 20))
        sizes = {"width": 64, "image_size": 112, "encoder_points": 192, "neighbours": 10, "generator_width": 32}
        return {
            "paper": {"batch_size": 32, "epochs": 150, "decay": 0.7, "decay_at": decay_at, "network": network},
            "small": {"network": {**network, **sizes, "emd_rounds": 20}},
        }

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        patches: Count = 8,
        dual_phases: bool = True,
        patch_generator: bool = True,
        fusion: bool = True,
        merge_input: bool = True,
        width: int = 256,
        image_size: int = 224,
        image_weights: str | None = None,
        encoder_points: Count = 2048,
        neighbours: Count = 20,
        emd_rounds: Count = 50,
        generator_width: int = 128,
    ) -> None:
        super().__init__()
        blocks.require(patch_generator or not fusion, "fusion needs patch_generator")
        blocks.require(dual_phases or not patch_generator, "patch_generator needs dual_phases")
        blocks.require(width >= 32 and width % 16 == 0, "width must be a multiple of 16, and at least 32")
        blocks.require(image_size >= 32, "image_size must be at least 32")
        blocks.require(generator_width >= 8, "generator_width must be at least 8")
        self.points, self.encoder_points, self.emd_rounds = points, encoder_points, emd_rounds
        self.dual_phases, self.merge_input = dual_phases, merge_input
        self.uses_image = dual_phases
        self.image_weights = image_weights if dual_phases else None

        self.point_encoder = DGCNN(width, neighbours)
        if dual_phases:
            self.image_encoder = blocks.ImageEncoder(width // 4, image_size)
            self.coarse_decoder = CoarseDecoder(width)
            self.segmentation = PatchSegmentation(patches, width)
            inputs = 5 * width
            self.norm = nn.BatchNorm1d(patches * inputs)
        else:
            patches, inputs = 1, 4 * width
        self.fusion = FeatureFusion(width, 4 * width) if fusion else None
        patch_points = math.ceil(points / patches)
        self.generators: nn.Module = (
            MultiPatchGenerator(patches, patch_points, inputs, width, generator_width, styled=fusion)
            if patch_generator
            else MLPGenerator(patches, patch_points, inputs, width)
        )

    def load_initial_weights(self) -> None:
        if self.image_weights:
            self.image_encoder.load_pretrained(self.image_weights)

    def generate(self, partial: Tensor, image: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The patches of the dense cloud D, the coarse cloud C and the key points Y. C and Y need phase I."""
        point_features = self.point_encoder(blocks.farthest(partial, self.encoder_points))  # F^P
        geometry = blocks.max_over_neighbours(point_features[:, None])  # (B, 1, 4 * width)
        if not self.dual_phases:
            return self.generators(geometry, None), None, None
        image_features = self.image_encoder(image)  # F^I
        coarse = self.coarse_decoder(image_features)[:, : self.points]
        key_points, patch_features = self.segmentation(coarse)
        style = None if self.fusion is None else self.fusion(blocks.to_tokens(image_features), point_features)  # F^S
        joined = torch.cat([patch_features, geometry.expand(-1, patch_features.shape[1], -1)], dim=2)
        return self.generators(self.norm(joined.flatten(1)).view(joined.shape), style), coarse, key_points

    def forward(self, partial: Tensor, image: Tensor | None = None) -> Tensor:
        patches, _, _ = self.generate(partial, image)
        dense = patches.flatten(1, 2)[:, : self.points]
        return ops.merge(partial, dense, count=self.points) if self.merge_input else dense

    def emd(self, cloud: Tensor, target: Tensor, parts: int = 1) -> Tensor:
        target = blocks.exactly(target, cloud.shape[1])  # EMD needs clouds of equal size
        return blocks.auction_emd(cloud, target, rounds=self.emd_rounds, parts=parts).mean()

    def loss(self, partial: Tensor, image: Tensor | None, complete: Tensor, progress: Tensor) -> dict[str, Tensor]:
        """Eqs. 6 to 8."""
        patches, coarse, key_points = self.generate(partial, image)
        dense = patches.flatten(1, 2)[:, : self.points]
        parts = math.ceil(self.points / max(EMD_PART_POINTS, partial.shape[1]))
        terms = {"dense": self.emd(dense, complete, parts)}
        if coarse is None or key_points is None:
            return terms
        target = blocks.farthest(complete, coarse.shape[1], in_order=True)
        alpha = blocks.stepwise(progress, ALPHAS)
        return {
            **terms,
            "coarse": alpha * self.emd(coarse, target),
            "key_points": ETA * chamfer_l1(key_points, target).mean(),
            "consistency": LAMBDA * rmse(key_points - patches.mean(dim=2)).mean(),
            "expansion": XI * blocks.expansion_penalty(blocks.tree_edges(patches)).mean(),
        }
