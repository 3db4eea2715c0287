"""SeedFormer (Zhou et al., ECCV 2022)."""

import math

import torch
from torch import Tensor, nn

from mpc_bench import blocks
from mpc_bench.blocks import Count

SEEDS_PER_CENTER = 2


class UpsampleTransformer(blocks.SkipTransformer):
    """Vector attention that gives `factor` features for each point, each with its own attention weights.

    In an upsample layer, the seed features guide it. With `makes_seeds` it is part of the seed generator. It then
    reads the encoder's wider features and has no softmax, so that a seed can lie outside its own neighbourhood.
    """

    def __init__(self, width: int, factor: int, makes_seeds: bool = False) -> None:
        inputs = 2 * width if makes_seeds else width
        super().__init__(width, factor, inputs=inputs, guided=not makes_seeds, softmax=not makes_seeds)


class UpsampleLayer(nn.Module):
    """Splits each parent point into `factor` children, guided by the features of the nearest seeds.

    Parts:
        queries: The PointNet that gives each parent's feature.
        transformer: An upsample transformer with a factor of 1, which combines that with the previous layer's features.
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
    """SeedFormer: Patch Seeds, which are points with features, are made from the input and guide each upsample layer.

    Zhou et al., "SeedFormer: Patch Seeds based Point Cloud Completion with Upsample Transformer", ECCV 2022.

    Call it as `network(partial)`, with (B, N, 3) points. It returns the (B, points, 3) completion. `generate(partial)`
    returns the seeds and every stage's cloud. The loss is the Chamfer distance of each of those, plus the partial
    matching loss from the input to the output.

    Args:
        points: The number of output points.
        width: The channels of each point's feature, a multiple of 4. The patch features have twice as many, and the
            global feature 4 times as many.
        centers: The number of points that each of the encoder's two set abstractions keeps. Each centre of the second
            gives two seeds.
        neighbours: The number of neighbours in the point transformers and upsample transformers.
        factors: The upsampling factor of each stage. As published, the default is (1, 2, 2) for 2,048 points, and from
            2,048 input points it is (1, 4, 4) for 8,192 and (1, 4, 8) for 16,384.
        squared_loss: Whether the loss is CD-L2 (true) or CD-L1 (false).
        sampling: The variant of farthest-point sampling. "distinct" never picks a point twice, and "pointnet2_ops"
            reproduces the authors' CUDA kernel.
        partial_points: The number of input points. The default is `points`.

    Parts:
        encoder: The feature extractor, from (B, N, 3) to (B, T, 3) patch centres, their (B, T, 2 * width) features and
            the (B, 4 * width) global feature.
        spread: The seed generator's `UpsampleTransformer`. It takes the centres, their features as keys and as queries,
            and (B, T, k) neighbour indices, and gives (B, 2 * T, width).
        seed_head: The rest of the seed generator, from that and the (B, 1, 4 * width) global feature to the Patch
            Seeds, which are (B, 2 * T, 3) points and (B, 2 * T, width) features.
        stages: An `UpsampleLayer` for each factor. It takes (B, n, 3) parents, the Patch Seeds and (B, n, width) keys
            or None, and gives (B, n * factor, 3) children and their keys.

    Notes:
        - Whatever `sampling` is, the loss samples the ground truth with the "distinct" rule, so that it does not skip
          the middle of an object.
        - The config `seedformer/recipe` lowers the learning rate every 20 epochs and not every epoch, because the
          `exponential` schedule would also lower it during the warm-up.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import SeedFormer
        >>> network = SeedFormer(points=256, width=8, centers=(32, 16), neighbours=4)
        >>> network(torch.rand(2, 256, 3) - 0.5).shape
        torch.Size([2, 256, 3])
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
