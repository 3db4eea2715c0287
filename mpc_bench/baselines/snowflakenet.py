"""SnowflakeNet (Xiang et al., ICCV 2021)."""

import math

import torch
from torch import Tensor, nn

from mpc_bench import blocks
from mpc_bench.blocks import Count


class FeatureExtractor(blocks.FeatureExtractor):
    """Set abstractions and point transformers, of which SnowflakeNet keeps only the global feature."""

    def forward(self, points: Tensor) -> Tensor:  # type: ignore[override]
        """(B, N, 3) to (B, 4 * width)."""
        _, _, global_feature = super().forward(points)
        return global_feature


class SnowflakePointDeconv(nn.Module):
    """Snowflake point deconvolution (SPD): it splits each parent point into `factor` children.

    Parts:
        queries: The PointNet that gives each parent's feature.
        transformer: The skip-transformer, which combines that with the previous SPD's displacement feature.
        narrow, split: The point-wise splitting.
        displacement: The MLPs that give each child's displacement feature and its displacement.
    """

    def __init__(self, width: int, factor: int, neighbours: int) -> None:
        super().__init__()
        self.factor, self.neighbours = factor, neighbours
        self.queries = blocks.ParentQueries(width, conditioning=4 * width)
        self.transformer = blocks.SkipTransformer(width, own_values=True)
        self.narrow = blocks.mlp(width, width // 2, width // 4, norm=False)
        self.split = nn.Linear(width // 4, factor * width, bias=False)
        self.displacement = blocks.ChildDisplacement(width)

    def forward(self, parents: Tensor, global_feature: Tensor, keys: Tensor | None) -> tuple[Tensor, Tensor]:
        """The children, and their displacement features, which are the next SPD's `keys`. The first SPD has none."""
        near = blocks.nearest_to(parents, parents, self.neighbours)
        queries = self.queries(parents, global_feature)
        shape_context = self.transformer(parents, queries if keys is None else keys, queries, near)  # (B, N, width)
        child_features = self.split(self.narrow(shape_context)).unflatten(2, (self.factor, -1)).flatten(1, 2)
        return self.displacement(parents, shape_context, child_features)


class SnowflakeNet(nn.Module):
    """SnowflakeNet: seeds are decoded from a global feature and merged with the input. Each stage splits every point.

    Xiang et al., "SnowflakeNet: Point Cloud Completion by Snowflake Point Deconvolution with Skip-Transformer", ICCV
    2021.

    Call it as `network(partial)`, with (B, N, 3) points. It returns the (B, points, 3) completion. `generate(partial)`
    returns the seeds and every stage's cloud. The loss is the Chamfer distance of each of those, plus the partial
    matching loss from the input to the output.

    Args:
        points: The number of output points.
        width: The channels of each point's feature, a multiple of 4. The global feature has 4 times as many, which is
            the attribute `feature_width`.
        centers: The number of points that each of the encoder's two set abstractions keeps.
        neighbours: The number of neighbours in the point transformers and skip-transformers.
        factors: The upsampling factor of each stage. As published, the default is (1, 2, 2) for 2,048 points, and from
            2,048 input points it is (1, 4, 4) for 8,192 and (1, 4, 8) for 16,384.
        squared_loss: Whether the loss is CD-L2 (true) or CD-L1 (false). The default follows the authors: CD-L1 for
            16,384 points or more from a smaller input, as on PCN, and otherwise CD-L2.
        seeds: The number of seed points.
        sampling: The variant of farthest-point sampling. "distinct" never picks a point twice, and "pointnet2_ops"
            reproduces the authors' CUDA kernel.
        partial_points: The number of input points. The default is `points`.

    Parts:
        encoder: The feature extractor, from (B, N, 3) to the (B, feature_width) global feature.
        spread, spread_bias: The seed generator's point-wise splitting, from (B, feature_width) to (B, seeds * width).
        seed_head: The rest of the seed generator, from (B, seeds, width) and (B, 1, feature_width) to (B, seeds, 3)
            seeds and their features.
        stages: A `SnowflakePointDeconv` for each factor. It takes (B, n, 3) parents, the (B, 1, feature_width) global
            feature and (B, n, width) keys or None, and gives (B, n * factor, 3) children and their keys.

    Notes:
        - Whatever `sampling` is, the loss samples the ground truth with the "distinct" rule, so that it does not skip
          the middle of an object.
        - As in the authors' code, the attention layers use the centre point's value for each of its neighbours, and not
          the neighbour's own value.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import SnowflakeNet
        >>> network = SnowflakeNet(points=256, width=8, centers=(32, 16), neighbours=4, seeds=32)
        >>> network(torch.rand(2, 256, 3) - 0.5).shape
        torch.Size([2, 256, 3])
    """

    presets = {"small": {"network": {"width": 32, "centers": (128, 64), "neighbours": 6, "seeds": 128}}}

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        width: Count = 128,
        centers: tuple[Count, Count] = (512, 128),
        neighbours: Count = 16,
        factors: tuple[Count, ...] | None = None,
        squared_loss: bool | None = None,
        seeds: Count = 256,
        sampling: blocks.Sampling = "distinct",
        partial_points: Count | None = None,
    ) -> None:
        super().__init__()
        blocks.require(width >= 8 and width % 4 == 0, "width must be a multiple of 4, and at least 8")
        blocks.require(factors != (), "factors must not be empty")
        factors = factors or blocks.published_factors(points, partial_points)
        if squared_loss is None:
            squared_loss = points < 16384 or partial_points in (None, points)
        self.sampling = sampling
        self.points, self.squared_loss, self.feature_width = points, squared_loss, 4 * width
        self.seed_count, self.parent_count = seeds, math.ceil(points / math.prod(factors))
        self.encoder: nn.Module = FeatureExtractor(width, centers, neighbours, own_values=True, sampling=sampling)
        # This equals a transposed convolution of length 1, and is initialised as torch initialises that layer.
        self.spread = nn.Linear(self.feature_width, seeds * width, bias=False)
        bound = (seeds * width) ** -0.5
        nn.init.uniform_(self.spread.weight, -bound, bound)
        self.spread_bias = nn.Parameter(torch.zeros(width))
        self.seed_head = blocks.SeedGenerator(width)
        self.stages = nn.ModuleList(SnowflakePointDeconv(width, factor, neighbours) for factor in factors)

    def generate(self, partial: Tensor) -> list[Tensor]:
        """The seeds, and the cloud after each stage. The last is the output."""
        global_feature = self.encoder(partial)
        features = self.spread(global_feature).unflatten(1, (self.seed_count, -1)) + self.spread_bias
        global_feature = global_feature[:, None]  # one for all points
        seeds, _ = self.seed_head(features, global_feature)
        clouds, keys = [seeds], None
        cloud = blocks.exactly(torch.cat([seeds, partial], dim=1), self.parent_count, self.sampling)
        for stage in self.stages:
            cloud, keys = stage(cloud, global_feature, keys)
            clouds.append(cloud)
        return [*clouds[:-1], cloud[:, : self.points]]

    def forward(self, partial: Tensor) -> Tensor:
        return self.generate(partial)[-1]

    def loss(self, partial: Tensor, complete: Tensor) -> dict[str, Tensor]:
        return blocks.multi_stage_loss(self.generate(partial), partial, complete, squared=self.squared_loss)
