"""VRC-Net's Relational Enhancement Network: a U-Net on points, with one unit of self-attention at each level."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks import interpolated, max_of_linear, max_over_neighbours, mlp, nearest_to

_LEVELS = 4
_POOLED_NEIGHBOURS = 10
_SHARED_BY = 8  # channels that have one weight


class PointAttention(nn.Module):
    """Residual, on (B, N, width). A point's weights for its k neighbours follow from all of them, with no softmax."""

    def __init__(self, width: int, neighbours: int) -> None:
        super().__init__()
        relation, values = width // 16, width // 4
        self.neighbours, self.groups = neighbours, math.ceil(values / _SHARED_BY)
        self.own, self.theirs = nn.Linear(width, relation), nn.Linear(width, relation)
        self.value, self.out = nn.Linear(width, values), nn.Linear(values, width)
        self.weigh = nn.Sequential(
            nn.Linear((1 + neighbours) * relation, self.groups, bias=False),
            nn.ReLU(),
            nn.Linear(self.groups, neighbours * self.groups),
        )

    def forward(self, points: Tensor, features: Tensor) -> Tensor:
        near = nearest_to(points, points, self.neighbours)
        near = functional.pad(near, (0, self.neighbours - near.shape[2]))  # the weights need k, however few there are
        rectified = features.relu()
        relations = torch.cat([self.own(rectified), ops.gather(self.theirs(rectified), near).flatten(2)], dim=2)
        weights = self.weigh(relations.relu()).unflatten(2, (self.neighbours, 1, self.groups))
        values = ops.gather(self.value(rectified), near).unflatten(3, (-1, self.groups))
        return features + self.out((weights * values).sum(dim=2).flatten(2).relu())


class _Unit(nn.Module):
    def __init__(self, inputs: int, width: int, neighbours: int) -> None:
        super().__init__()
        self.first, self.shortcut = nn.Linear(inputs, width, bias=False), nn.Linear(inputs, width, bias=False)
        self.attention, self.last = PointAttention(width, neighbours), nn.Linear(width, width, bias=False)

    def forward(self, points: Tensor, features: Tensor) -> Tensor:
        return (self.last(self.attention(points, self.first(features)).relu()) + self.shortcut(features)).relu()


class RelationNet(nn.Module):
    """(B, N, 4) flagged points to (B, N, 3) new ones."""

    def __init__(self, width: int, neighbours: int, thinning: int) -> None:
        super().__init__()
        self.thinning = thinning
        widths = [width * 2**level for level in range(_LEVELS)]
        self.down = nn.ModuleList(_Unit(each if level else 4, each, neighbours) for level, each in enumerate(widths))
        code = 2 * widths[-1]
        self.to_code = nn.Linear(widths[-1], code)
        self.overall = nn.Sequential(
            nn.Linear(code, code // 2), nn.ReLU(), nn.Dropout(), nn.Linear(code // 2, code), nn.ReLU(), nn.Dropout()
        )
        # One linear layer on both, in two parts. That of the coarser level is applied before there are more points.
        self.from_skip = nn.ModuleList(nn.Linear(each, each) for each in widths)
        self.from_coarser = nn.ModuleList(nn.Linear(2 * each, each, bias=False) for each in widths)
        self.widen = nn.Linear(width, 4 * width)
        self.to_points = mlp(4 * width, width, 3, norm=False, exact=True)

    def forward(self, points: Tensor) -> Tensor:
        clouds = [points[..., :3]]
        skips = [self.down[0](clouds[0], points)]
        # The farthest points of the farthest points are their first few, so one search serves all levels.
        rows = ops.fps(clouds[0], math.ceil(points.shape[1] / self.thinning))
        for unit in list(self.down)[1:]:
            centers = ops.gather(clouds[-1], rows)
            pooled = max_over_neighbours(ops.gather(skips[-1], nearest_to(centers, clouds[-1], _POOLED_NEIGHBOURS)))
            skips.append(unit(centers, torch.cat([ops.gather(skips[-1], rows), pooled], dim=2)))
            clouds.append(centers)
            rows = torch.arange(math.ceil(centers.shape[1] / self.thinning), device=rows.device).expand(len(rows), -1)

        features = self.overall(max_of_linear(self.to_code, skips[-1]))[:, None]
        for level in reversed(range(_LEVELS)):
            features = self.from_coarser[level](features)
            if level < _LEVELS - 1:
                features = interpolated(clouds[level], clouds[level + 1], features, power=1)
            features = (self.from_skip[level](skips[level]) + features).relu()
        return self.to_points(self.widen(features))
