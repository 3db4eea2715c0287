"""VRC-Net: Variational Relational Point Completion Network (Pan et al., CVPR 2021)."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import blocks, chamfer_l1, ops
from mpc_bench.blocks import Count

LEVELS = 4  # of RENet
POOLED_NEIGHBOURS = 10
EXPANSION_NEIGHBOURS = 4
CHANNELS_PER_WEIGHT = 8  # in self-attention
COARSE_WEIGHT, DENSE_WEIGHT, KL_WEIGHT = 10, 0.5, 20
# The output's loss weight. Each key is the fraction of the published epochs at which its weight starts.
OUTPUT_WEIGHTS = {0: 1.01, 0.05: 1.1, 0.15: 1.5, 0.3: 2.0}


class Gaussian(NamedTuple):
    """A diagonal Gaussian distribution of the latent vector."""

    mean: Tensor  # (B, latent_width)
    std: Tensor

    @classmethod
    def of(cls, features: Tensor) -> "Gaussian":
        """From a layer's (B, 2 * latent_width) outputs."""
        mean, spread = features.float().chunk(2, dim=1)
        return cls(mean, functional.softplus(spread))

    def sample(self) -> Tensor:
        return self.mean + self.std * torch.randn_like(self.mean)


def kl_divergence(p: Gaussian, q: Gaussian) -> Tensor:
    """KL(p, q), as a mean over the samples and dimensions."""
    ratio, shift = p.std / q.std, (p.mean - q.mean) / q.std
    return ((ratio.square() + shift.square() - 1) / 2 - ratio.log()).mean()


class PointSelfAttention(nn.Module):
    """Residual PSA on (B, N, width). An MLP on all k neighbours gives their attention weights, with no softmax."""

    def __init__(self, width: int, neighbours: int) -> None:
        super().__init__()
        relation, values = width // 16, width // 4
        self.neighbours, self.groups = neighbours, math.ceil(values / CHANNELS_PER_WEIGHT)
        self.own, self.theirs = nn.Linear(width, relation), nn.Linear(width, relation)
        self.value, self.out = nn.Linear(width, values), nn.Linear(values, width)
        self.weigh = nn.Sequential(
            nn.Linear((1 + neighbours) * relation, self.groups, bias=False),
            nn.ReLU(),
            nn.Linear(self.groups, neighbours * self.groups),
        )

    def forward(self, points: Tensor, features: Tensor) -> Tensor:
        near = blocks.nearest_to(points, points, self.neighbours)
        near = functional.pad(near, (0, self.neighbours - near.shape[2]))  # a tiny cloud has fewer than k
        rectified = features.relu()
        relations = torch.cat([self.own(rectified), ops.gather(self.theirs(rectified), near).flatten(2)], dim=2)
        weights = self.weigh(relations.relu()).unflatten(2, (self.neighbours, 1, self.groups))
        values = ops.gather(self.value(rectified), near).unflatten(3, (-1, self.groups))
        return features + self.out((weights * values).sum(dim=2).flatten(2).relu())


class ResidualPointSelectiveKernel(nn.Module):
    """R-PSK, (B, N, inputs) to (B, N, width). It has one neighbourhood size, so it needs no selection gates."""

    def __init__(self, inputs: int, width: int, neighbours: int) -> None:
        super().__init__()
        self.first, self.shortcut = nn.Linear(inputs, width, bias=False), nn.Linear(inputs, width, bias=False)
        self.attention, self.last = PointSelfAttention(width, neighbours), nn.Linear(width, width, bias=False)

    def forward(self, points: Tensor, features: Tensor) -> Tensor:
        return (self.last(self.attention(points, self.first(features)).relu()) + self.shortcut(features)).relu()


class EdgeAwareFeatureExpansion(nn.Module):
    """EFE: (B, N, inputs) to (B, N * ratio, width), from the edges of a kNN graph in feature space."""

    def __init__(self, inputs: int, width: int, ratio: int) -> None:
        super().__init__()
        self.ratio = ratio
        self.first, self.second = nn.Linear(2 * inputs, width), nn.Linear(width + 2 * inputs, ratio * width)
        self.last = nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        near = blocks.feature_neighbours(features, EXPANSION_NEIGHBOURS)
        own, theirs = features[:, :, None], ops.gather(features, near)
        hidden = blocks.joined_linear(self.first, own, theirs)
        edges = blocks.joined_linear(self.second, hidden.relu(), own.relu(), theirs.relu()).relu()
        children = self.last(edges.unflatten(3, (self.ratio, -1))).flatten(3)
        return blocks.max_over_neighbours(children).unflatten(2, (self.ratio, -1)).flatten(1, 2)


class RENet(nn.Module):
    """The Relational Enhancement Network, a U-Net from (B, N, 4) to (B, N * ratio, 3). Channel 4 flags input points."""

    def __init__(self, width: int, neighbours: int, thinning: int, ratio: int = 1) -> None:
        super().__init__()
        self.thinning = thinning
        widths = [width * 2**level for level in range(LEVELS)]
        self.down = nn.ModuleList(
            ResidualPointSelectiveKernel(each if level else 4, each, neighbours) for level, each in enumerate(widths)
        )
        global_width = 2 * widths[-1]
        self.to_code = nn.Linear(widths[-1], global_width)
        self.overall = nn.Sequential(
            nn.Linear(global_width, global_width // 2),
            nn.ReLU(),
            nn.Dropout(),
            nn.Linear(global_width // 2, global_width),
            nn.ReLU(),
            nn.Dropout(),
        )
        # One linear layer on both inputs, split so that the coarser level's part runs before the upsampling.
        self.from_skip = nn.ModuleList(nn.Linear(each, each) for each in widths)
        self.from_coarser = nn.ModuleList(nn.Linear(2 * each, each, bias=False) for each in widths)
        self.widen = nn.Linear(width, 4 * width)
        self.expand = EdgeAwareFeatureExpansion(4 * width, width, ratio) if ratio > 1 else nn.Identity()
        self.to_points = blocks.mlp(width if ratio > 1 else 4 * width, width, 3, norm=False, exact=True)

    def forward(self, points: Tensor) -> Tensor:
        clouds = [points[..., :3]]
        skips = [self.down[0](clouds[0], points)]
        # Every prefix of a farthest-point sample is such a sample too, so one sampling serves all levels.
        rows = blocks.farthest_rows(clouds[0], math.ceil(points.shape[1] / self.thinning))
        for kernel in list(self.down)[1:]:
            # Edge-preserved pooling: each centre's features, concatenated with the maximum over its neighbours.
            centers = ops.gather(clouds[-1], rows)
            near = blocks.nearest_to(centers, clouds[-1], POOLED_NEIGHBOURS)
            pooled = blocks.max_over_neighbours(ops.gather(skips[-1], near))
            skips.append(kernel(centers, torch.cat([ops.gather(skips[-1], rows), pooled], dim=2)))
            clouds.append(centers)
            rows = torch.arange(math.ceil(centers.shape[1] / self.thinning), device=rows.device).expand(len(rows), -1)

        features = self.overall(blocks.max_of_linear(self.to_code, skips[-1]))[:, None]
        for level in reversed(range(LEVELS)):
            features = self.from_coarser[level](features)
            if level < LEVELS - 1:
                features = blocks.interpolated(clouds[level], clouds[level + 1], features, power=1)
            features = (self.from_skip[level](skips[level]) + features).relu()
        return self.to_points(self.expand(self.widen(features)))


class VRCNet(nn.Module):
    """VRC-Net: a variational autoencoder (PMNet) makes a coarse cloud, and RENet refines it with self-attention.

    Pan et al., "Variational Relational Point Completion Network", CVPR 2021. PMNet's completion path starts from the
    partial cloud. Its reconstruction path starts from the ground truth, so it runs only in the loss.

    Call it as `network(partial)`, with (B, N, 3) points. It returns the (B, points, 3) completion. Inference uses the
    mean of the latent distribution. The loss is the Chamfer distance CD-L1 of the coarse cloud (weight 10), the refined
    cloud (0.5) and the output (rising from 1 to 2), plus 20 times two KL divergences.

    Args:
        points: The number of output points.
        width: The channels of the encoder's first layer. The other layers have 2 or 4 times as many.
        code_width: The size of the global feature.
        latent_width: The size of the latent vector.
        relation_width: The channels of RENet's first level. Each later level has twice as many.
        neighbours: The number of neighbours that each point attends to.
        input_share: The fraction of the input that RENet gets, by farthest-point sampling. From 0.5 to 1.
        thinning: The downsampling factor from each level of RENet to the next.
        rectify_feature: Whether the decoder gets the global feature after a ReLU, as in the authors' code.
        partial_points: The number of input points. The default is `points`.

    Parts:
        local, overall, to_code: PMNet's encoder, which both paths share. Override `encode` to replace it.
        deepen, from_partial: The completion path, from (B, code_width) to the prior's (B, 2 * latent_width) parameters.
        from_truth: The reconstruction path, from the ground truth's (B, code_width) global feature to the posterior's
            (B, 2 * latent_width) parameters.
        from_latent: Maps a (B, latent_width) latent vector to (B, code_width), which is added to the global feature.
        to_coarse: PMNet's decoder, from that sum to a coarse cloud with half as many points as the input.
        relations: RENet, from (B, N, 4) to (B, M, 3), where M is at least `points`.

    Notes:
        - With one neighbourhood size, the gates that select among sizes get no gradient. Their 349,600 parameters are
          left out, and so are 297,124 that the authors' code never uses at 2,048 points.
        - Without normalisation layers it learns slowly at first. So its initialisation preserves variance, and
          `from_latent` starts with small weights.
        - From 2,048 input points, the output is a farthest-point sample of 3,072 refined points. Edge-aware feature
          expansion makes 3 times as many for 8,192 points and 6 times for 16,384. There is no folding, as its author
          advises for 16,384.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import VRCNet
        >>> network = VRCNet(points=256, width=8, code_width=32, latent_width=8, relation_width=16, neighbours=4)
        >>> network(torch.rand(2, 256, 3) - 0.5).shape
        torch.Size([2, 256, 3])
    """

    presets = {
        "small": {
            "network": {
                "width": 16,
                "code_width": 256,
                "latent_width": 32,
                "relation_width": 16,
                "neighbours": 4,
                "input_share": 0.5,
                "thinning": 4,
            }
        }
    }

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        width: Count = 128,
        code_width: Count = 1024,
        latent_width: Count = 128,
        relation_width: Literal[16, 32, 64, 128, 256] = 64,
        neighbours: Count = 16,
        input_share: float = 1.0,
        thinning: Count = 2,
        rectify_feature: bool = True,
        partial_points: Count | None = None,
    ) -> None:
        super().__init__()
        blocks.require(0.5 <= input_share <= 1, "input_share must be from 0.5 to 1")
        sparse_points = min(points, partial_points or points)
        self.points, self.kept_points = points, math.ceil(input_share * sparse_points)
        self.rectify_feature = rectify_feature
        self.local, self.overall, self.to_code = blocks.stacked_pointnets(width, code_width, norm=False)
        self.deepen = blocks.Residual(code_width, code_width, code_width)
        self.from_partial = blocks.Residual(code_width, code_width, 2 * latent_width)
        self.from_truth = blocks.Residual(code_width, code_width, 2 * latent_width)
        self.from_latent = blocks.Residual(latent_width, latent_width, code_width)
        coarse_points = math.ceil(sparse_points / 2)
        self.to_coarse = blocks.mlp(code_width, code_width, code_width, 3 * coarse_points, norm=False, exact=True)
        ratio = math.ceil(points / (coarse_points + self.kept_points))
        self.relations = RENet(relation_width, neighbours, thinning, ratio)
        # Without norms, torch's default initialisation shrinks the features until the latent noise dominates them.
        for part in self.local, self.overall, self.to_code, self.relations:
            for layer in part.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
        blocks.start_small(*self.from_latent.parameters())

    def encode(self, cloud: Tensor) -> Tensor:
        """The (B, code_width) global feature."""
        return blocks.global_feature(self.local, self.overall, self.to_code, cloud)

    def prior(self, feature: Tensor) -> Gaussian:
        """From the partial cloud's global feature."""
        return Gaussian.of(self.from_partial(self.deepen(feature.relu()).relu()))

    def posterior(self, feature: Tensor) -> Gaussian:
        """From the ground truth's global feature."""
        return Gaussian.of(self.from_truth(feature.relu()))

    def decode(self, feature: Tensor, latent: Tensor, partial: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The coarse cloud, the refined cloud and the output. In the loss, each input has two latent vectors."""
        if self.rectify_feature:  # the ReLU in the authors' residual block works in place
            feature = feature.relu()
        coarse = self.to_coarse(feature + self.from_latent(latent.relu())).unflatten(1, (-1, 3))
        kept = blocks.exactly(partial, self.kept_points)
        dense = self.relations(blocks.flagged(coarse, kept.repeat(len(feature) // len(kept), 1, 1)))
        return coarse, dense, blocks.farthest(dense, self.points)

    def forward(self, partial: Tensor) -> Tensor:
        feature = self.encode(partial)
        return self.decode(feature, self.prior(feature).mean, partial)[-1]

    def loss(self, partial: Tensor, complete: Tensor, progress: Tensor) -> dict[str, Tensor]:
        """A latent vector is drawn on each path, and both are decoded as one batch."""
        feature = self.encode(partial)
        prior = self.prior(feature)
        posterior = self.posterior(self.encode(blocks.farthest(complete, partial.shape[1])))
        latents = torch.cat([prior.sample(), posterior.sample()])
        coarse, dense, output = self.decode(feature.repeat(2, 1), latents, partial)
        ground_truth = complete.repeat(2, 1, 1)
        standard = Gaussian(torch.zeros_like(posterior.mean), torch.ones_like(posterior.mean))
        target = Gaussian(posterior.mean.detach(), posterior.std.detach())
        return {
            "coarse": COARSE_WEIGHT * chamfer_l1(coarse, ground_truth).mean(),
            "dense": DENSE_WEIGHT * chamfer_l1(dense, ground_truth).mean(),
            "output": blocks.stepwise(progress, OUTPUT_WEIGHTS) * chamfer_l1(output, ground_truth).mean(),
            "divergence": KL_WEIGHT * (kl_divergence(standard, posterior) + kl_divergence(target, prior)),
        }
