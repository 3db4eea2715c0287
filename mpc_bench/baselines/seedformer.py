"""SeedFormer (Zhou et al., ECCV 2022)."""

import math

import torch
from torch import Tensor, nn

from mpc_bench import blocks
from mpc_bench.blocks import Count

SEEDS_PER_CENTER = 2


class UpsampleTransformer(blocks.SkipTransformer):
    """Vector attention that gives `factor` features for each point, each by weights of its own over the neighbours.

    In an upsample layer, seed features guide it. Where it `makes_seeds` there are none yet, it reads the encoder's
    wider features, and it has no softmax, so that a seed can lie outside the neighbourhood that it comes from.
    """

    def __init__(self, width: int, factor: int, makes_seeds: bool = False) -> None:
        inputs = 2 * width if makes_seeds else width
        super().__init__(width, factor, inputs=inputs, guided=not makes_seeds, softmax=not makes_seeds)


class UpsampleLayer(nn.Module):
    """Splits each parent point into `factor` children, guided by the features of the nearest seeds.

    Parts:
        queries: The PointNet that gives each parent's feature.
        transformer: An upsample transformer that joins that with the last layer's, and keeps the number of points.
        split: The upsample transformer that gives each child's feature.
        displacement: The MLPs that give each child's displacement, and the next layer's keys.
    """

    def __init__(self, width: int, factor: int, neighbours: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.queries = blocks.ParentQueries(width, conditioning=width)
        self.transformer = UpsampleTransformer(width, 1)
        self.split = UpsampleTransformer(width, factor)
        self.displacement = blocks.ChildDisplacement(width)

    def forward(
        self, parents: Tensor, seeds: Tensor, seed_features: Tensor, keys: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The children, and their features, which are the next layer's `keys`. The first layer has none."""
        interpolated = blocks.interpolated(parents, seeds, seed_features, power=2, detach=False)  # (B, N, width)
        near = blocks.nearest_to(parents, parents, self.neighbours)
        queries = self.queries(parents, interpolated)
        features = self.transformer(parents, queries if keys is None else keys, queries, near, interpolated)
        child_features = self.split(parents, features if keys is None else keys, features, near, interpolated)
        return self.displacement(parents, features, child_features)


class SeedFormer(nn.Module):
    """Patch seeds, each a point with a feature, are made from the input's patches and guide each upsample layer.

    Zhou et al., "SeedFormer: Patch Seeds based Point Cloud Completion with Upsample Transformer", ECCV 2022.

    Args:
        points: How many points it makes.
        width: The channels of each point's feature. The patches have twice as many, and the global feature 4 times.
        centers: How many points each of the encoder's two set abstractions keeps. Each of the last gives two seeds.
        neighbours: The size of a neighbourhood in the point transformers and upsample transformers.
        factors: Into how many children each upsample layer splits a point. By default (1, 2, 2) for 2,048 points,
            (1, 4, 4) for 8,192 from 2,048, and (1, 4, 8) for 16,384.
        squared_loss: Whether the loss is of squared distances (CD-L2), or of plain ones (CD-L1).
        sampling: The rule of farthest-point sampling. The authors' kernel is "pointnet2_ops".
        partial_points: How many its input has, if not as many.

    Parts:
        encoder: The feature extractor. (B, N, 3) to (B, T, 3) patch centres, their (B, T, 2 * width) features and a
            (B, 4 * width) global feature.
        spread: The seed generator's `UpsampleTransformer`. The centres, their features as keys and as queries, and
            (B, T, k) neighbours, to (B, 2 * T, width).
        seed_head: The rest of the seed generator. That and (B, 1, 4 * width) to the patch seeds: (B, 2 * T, 3) points
            and (B, 2 * T, width) features.
        stages: An `UpsampleLayer` for each factor. (B, n, 3) parents, the patch seeds and (B, n, width) keys or None,
            to (B, n * factor, 3) children and their keys.
    """

    presets = {"small": {"network": {"width": 32, "centers": (128, 64), "neighbours": 6}}}

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        width: Count = 128,
        centers: tuple[Count, Count] = (512, 128),
        neighbours: Count = 20,
        factors: tuple[Count, ...] | None = None,
        squared_loss: bool = False,
        sampling: blocks.Sampling = "distinct",
        partial_points: Count | None = None,
    ) -> None:
        super().__init__()
        blocks.require(width >= 8 and width % 4 == 0, "width must be a multiple of 4, and at least 8")
        blocks.require(factors != (), "factors must not be empty")
        factors = factors or blocks.published_factors(points, partial_points)
        self.points, self.neighbours, self.squared_loss = points, neighbours, squared_loss
        self.parent_count, self.sampling = math.ceil(points / math.prod(factors)), sampling
        self.encoder = blocks.FeatureExtractor(width, centers, neighbours, sampling=sampling)
        self.spread = UpsampleTransformer(width, SEEDS_PER_CENTER, makes_seeds=True)
        self.seed_head = blocks.SeedGenerator(width)
        self.stages = nn.ModuleList(UpsampleLayer(width, factor, neighbours) for factor in factors)

    def generate(self, partial: Tensor) -> list[Tensor]:
        """The seeds, and the cloud after each upsample layer. The last is the output."""
        centers, features, global_feature = self.encoder(partial)
        features = self.spread(centers, features, features, blocks.nearest_to(centers, centers, self.neighbours))
        seeds, seed_features = self.seed_head(features, global_feature[:, None])
        clouds, keys = [seeds], None
        cloud = blocks.exactly(torch.cat([seeds, partial], dim=1), self.parent_count, self.sampling)
        for stage in self.stages:
            cloud, keys = stage(cloud, seeds, seed_features, keys)
            clouds.append(cloud)
        return [*clouds[:-1], cloud[:, : self.points]]

    def forward(self, partial: Tensor) -> Tensor:
        return self.generate(partial)[-1]

    def loss(self, partial: Tensor, complete: Tensor) -> dict[str, Tensor]:
        return blocks.multi_stage_loss(self.generate(partial), partial, complete, squared=self.squared_loss)
