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
    """(1, 2, 2) for 2,048 points or as many as the input has, (1, 4, 4) for 8,192 and (1, 4, 8) for 16,384.

    Only the last factor grows, so `multi_stage_loss` never samples more than 2,048 points of a larger ground truth.
    """
    if partial_points is None or partial_points == points:
        return 1, 2, 2
    last = math.ceil(points / (4 * min(_FIRST_PARENTS, partial_points)))
    return (1, 2, 2) if last == 1 else (1, 4, last)


class FeatureExtractor(nn.Module):
    """Two set abstractions, each followed by a point transformer over `neighbours`, and a third over all centres."""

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
        """(B, N, 3) to (B, T, 3) centres, their (B, T, 2 * width) features and a (B, 4 * width) global feature."""
        features = points
        for abstraction, transformer in zip(self.abstractions, self.transformers, strict=True):
            points, features = abstraction(points, features)
            features = transformer(points, features)
        return points, features, max_of_mlp(self.to_code, torch.cat([points, features], dim=2))


class SeedGenerator(nn.Module):
    """The seed generator's residual MLPs. They follow the layer that makes a feature for each seed, which differs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = Residual(5 * width, width, width), Residual(5 * width, width, width)
        self.middle = Residual(width, width // 2, width)
        self.to_points = mlp(width, width // 2, 3, norm=False, exact=True)

    def forward(self, features: Tensor, global_feature: Tensor) -> tuple[Tensor, Tensor]:
        """(B, S, width) and (B, 1, 4 * width) to (B, S, 3) seeds and their (B, S, width) features."""
        features = self.last(self.middle(self.first(features, global_feature)), global_feature)
        return self.to_points(features), features


class ParentQueries(nn.Module):
    """The PointNet that begins a stage, and gives the queries of its transformer."""

    def __init__(self, width: int, conditioning: int) -> None:
        super().__init__()
        self.embed = mlp(3, width // 2, width, norm=False)
        self.join = mlp(2 * width + conditioning, 2 * width, width, norm=False)

    def forward(self, parents: Tensor, conditioning: Tensor) -> Tensor:
        """(B, N, 3) and (B, N or 1, conditioning) to (B, N, width)."""
        features = self.embed(parents)
        return on_joined(self.join, features, max_over_points(features)[:, None], conditioning)


class ChildDisplacement(nn.Module):
    """The MLPs that end a stage, and move each child away from its parent."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_keys = Residual(2 * width, width, width)
        self.to_offsets = mlp(width, width // 2, 3, norm=False, exact=True)

    def forward(self, parents: Tensor, parent_features: Tensor, child_features: Tensor) -> tuple[Tensor, Tensor]:
        """The (B, M, 3) children and their (B, M, width) displacement features, which are the next stage's keys.

        It takes (B, N, 3), (B, N, width) and (B, M, width), in which each parent's children lie side by side.
        """
        keys = self.to_keys(child_features.unflatten(1, (parents.shape[1], -1)), parent_features[:, :, None])
        children = parents[:, :, None] + self.to_offsets(keys.relu()).tanh()
        return children.flatten(1, 2), keys.flatten(1, 2)


def multi_stage_loss(clouds: Sequence[Tensor], partial: Tensor, complete: Tensor, squared: bool) -> dict[str, Tensor]:
    """The Chamfer distances of the seeds and of each stage's cloud, and the partial matching loss, named `input`.

    The output, which is the last cloud, is compared with the whole ground truth, and each other with as many of its
    points as it has itself. Partial matching is the distance from the input to the output, one way.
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
