"""What SnowflakeNet and SeedFormer share: they make seeds, and then split each point into children, stage by stage.

All channels are multiples of one `width`, which is 128 in both papers.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mpc_bench.blocks.attention import PointTransformer
from mpc_bench.blocks.neighbourhoods import Sampling, SetAbstraction, farthest
from mpc_bench.blocks.pointwise import Residual, max_of_mlp, max_over_points, mlp, on_joined
from mpc_bench.ops.distances import chamfer, chamfer_l1, nearest_offsets

_GROUPED_NEIGHBOURS = 16
_FIRST_PARENTS = 512


def published_factors(points: int, partial_points: int | None) -> tuple[int, int, int]:
    """The upsampling factors of SnowflakeNet and SeedFormer: into how many children each stage splits a point.

    For large outputs only the last factor grows, so `multi_stage_loss` never samples more than 2,048 points of the
    ground truth.

    Args:
        points: How many points the output has.
        partial_points: How many points the input has, or None for as many as the output.

    Returns:
        A factor for each of the three stages. They are (1, 2, 2) for 2,048 points or as many as the input has, (1, 4,
        4) for 8,192 and (1, 4, 8) for 16,384.

    Example:
        >>> from mpc_bench import blocks
        >>> blocks.published_factors(16384, partial_points=2048)
        (1, 4, 8)
    """
    if partial_points is None or partial_points == points:
        return 1, 2, 2
    last = math.ceil(points / (4 * min(_FIRST_PARENTS, partial_points)))
    return (1, 2, 2) if last == 1 else (1, 4, last)


class FeatureExtractor(nn.Module):
    """The encoder of SnowflakeNet and SeedFormer.

    It has two set abstractions, each followed by a point transformer, and a third that pools all centres.

    `layer(points)` takes (B, N, 3) points. It gives (B, centers[1], 3) centres, their (B, centers[1], 2 * width)
    features and a (B, 4 * width) global feature.

    Args:
        width: The channels of the first set abstraction, which are 128 in both papers.
        centers: How many centres each of the first two set abstractions has.
        neighbours: How many neighbours the point transformers attend to.
        own_values: Whether each neighbour brings the centre's value and not its own, as in SnowflakeNet.
        sampling: The rule of farthest-point sampling.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> layer = blocks.FeatureExtractor(8, centers=(32, 16), neighbours=4)
        >>> [tuple(each.shape) for each in layer(torch.rand(2, 100, 3))]
        [(2, 16, 3), (2, 16, 16), (2, 32)]
    """

    def __init__(
        self,
        width: int,
        centers: tuple[int, int],
        neighbours: int,
        own_values: bool = False,
        sampling: Sampling = "distinct",
    ) -> None:
        super().__init__()
        self.abstractions, self.transformers = nn.ModuleList(), nn.ModuleList()
        for inputs, outputs, count in (3, width, centers[0]), (width, 2 * width, centers[1]):
            self.abstractions.append(
                SetAbstraction(inputs, outputs, count, _GROUPED_NEIGHBOURS, norm=False, sampling=sampling)
            )
            self.transformers.append(
                PointTransformer(outputs, width // 2, neighbours, hidden=2 * width, own_values=own_values)
            )
        self.to_code = mlp(3 + 2 * width, 4 * width, 4 * width, norm=False)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = points
        for abstraction, transformer in zip(self.abstractions, self.transformers, strict=True):
            points, features = abstraction(points, features)
            features = transformer(points, features)
        return points, features, max_of_mlp(self.to_code, torch.cat([points, features], dim=2))


class SeedGenerator(nn.Module):
    """The residual MLPs that place the seeds of SnowflakeNet and SeedFormer, which are their coarse cloud.

    The layer before them, which makes a feature for each seed, differs between the two and is not part of this block.

    `layer(features, global_feature)` takes (B, S, width) features and a (B, 1, 4 * width) global feature. It gives
    (B, S, 3) seeds and their (B, S, width) features.

    Args:
        width: The channels of a seed's feature.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> seeds, features = blocks.SeedGenerator(8)(torch.rand(2, 32, 8), torch.rand(2, 1, 32))
        >>> seeds.shape, features.shape
        (torch.Size([2, 32, 3]), torch.Size([2, 32, 8]))
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = Residual(5 * width, width, width), Residual(5 * width, width, width)
        self.middle = Residual(width, width // 2, width)
        self.to_points = mlp(width, width // 2, 3, norm=False, exact=True)

    def forward(self, features: Tensor, global_feature: Tensor) -> tuple[Tensor, Tensor]:
        features = self.last(self.middle(self.first(features, global_feature)), global_feature)
        return self.to_points(features), features


class ParentQueries(nn.Module):
    """The PointNet that begins an upsampling stage, and gives the queries of its `SkipTransformer`.

    `layer(parents, conditioning)` takes (B, N, 3) points, and (B, N, conditioning) or (B, 1, conditioning) features. It
    gives (B, N, width) queries.

    Args:
        width: The channels of the queries.
        conditioning: The channels of the features that it is conditioned on, such as a global feature.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.ParentQueries(8, conditioning=32)(torch.rand(2, 50, 3), torch.rand(2, 1, 32)).shape
        torch.Size([2, 50, 8])
    """

    def __init__(self, width: int, conditioning: int) -> None:
        super().__init__()
        self.embed = mlp(3, width // 2, width, norm=False)
        self.join = mlp(2 * width + conditioning, 2 * width, width, norm=False)

    def forward(self, parents: Tensor, conditioning: Tensor) -> Tensor:
        features = self.embed(parents)
        return on_joined(self.join, features, max_over_points(features)[:, None], conditioning)


class ChildDisplacement(nn.Module):
    """The MLPs that end an upsampling stage, and move each child away from its parent, by at most 1 on each axis.

    `layer(parents, parent_features, child_features)` takes (B, N, 3) points, their (B, N, width) features, and
    (B, M, width) features in which each parent's children lie side by side. It gives the (B, M, 3) children and their
    (B, M, width) displacement features, which are the next stage's keys.

    Args:
        width: The channels of all features.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> layer = blocks.ChildDisplacement(8)
        >>> children, keys = layer(torch.rand(2, 50, 3), torch.rand(2, 50, 8), torch.rand(2, 100, 8))
        >>> children.shape, keys.shape
        (torch.Size([2, 100, 3]), torch.Size([2, 100, 8]))
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_keys = Residual(2 * width, width, width)
        self.to_offsets = mlp(width, width // 2, 3, norm=False, exact=True)

    def forward(self, parents: Tensor, parent_features: Tensor, child_features: Tensor) -> tuple[Tensor, Tensor]:
        keys = self.to_keys(child_features.unflatten(1, (parents.shape[1], -1)), parent_features[:, :, None])
        children = parents[:, :, None] + self.to_offsets(keys.relu()).tanh()
        return children.flatten(1, 2), keys.flatten(1, 2)


def multi_stage_loss(clouds: Sequence[Tensor], partial: Tensor, complete: Tensor, squared: bool) -> dict[str, Tensor]:
    """The loss of SnowflakeNet and SeedFormer: a Chamfer distance for each stage, and the partial matching loss.

    The output is compared with the whole ground truth. Each earlier cloud is compared with a farthest-point sample of
    the ground truth of its own size. Partial matching is the one-way distance from the input to the output.

    Args:
        clouds: The seeds, then each stage's cloud, and the output last. Each is (B, M, 3), with an M of its own.
        partial: The (B, N, 3) input.
        complete: The (B, M, 3) ground truth.
        squared: Whether the distances are squared, as in `chamfer`, or not, as in `chamfer_l1`.

    Returns:
        A dict of scalar terms, named `seeds`, `stage_1` and so on, `output`, and `input` for partial matching.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> clouds = [torch.rand(2, count, 3) for count in (16, 32, 64)]
        >>> list(blocks.multi_stage_loss(clouds, torch.rand(2, 40, 3), torch.rand(2, 64, 3), squared=False))
        ['seeds', 'stage_1', 'output', 'input']
    """
    *earlier, output = clouds
    distance = chamfer if squared else chamfer_l1
    # The first n points of a farthest-point sample are such a sample too.
    most = min(output.shape[1], max(cloud.shape[1] for cloud in earlier))
    ground_truth = farthest(complete, most, in_order=True)
    terms = {}
    for number, cloud in enumerate(earlier):
        terms[f"stage_{number}" if number else "seeds"] = distance(cloud, ground_truth[:, : cloud.shape[1]]).mean()
    gaps = nearest_offsets(partial, output)[0].norm(dim=2)
    terms["output"] = distance(output, complete).mean()
    terms["input"] = (gaps.square() if squared else gaps).mean()
    return terms
