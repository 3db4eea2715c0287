"""The small DGCNN that turns a cloud into point proxies: a few centres, each with the features of its surroundings."""

from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks import EdgeLinear, farthest_rows, max_over_neighbours, nearest_to

GROUPS = 4


class _GroupedEdges(nn.Module):
    """An edge convolution with a group norm."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = EdgeLinear(inputs, outputs, bias=False), nn.GroupNorm(GROUPS, outputs)

    def forward(self, centers: Tensor, context: Tensor, near: Tensor) -> Tensor:
        edges = self.norm(self.linear(centers, context, near).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return functional.leaky_relu(max_over_neighbours(edges), 0.2)


class Proxies(nn.Module):
    """(B, N, 3) to (B, centers[1], 3) centres and their (B, centers[1], 4 * width) features."""

    def __init__(self, width: int, centers: tuple[int, int], neighbours: int) -> None:
        super().__init__()
        self.centers, self.neighbours = centers, neighbours
        self.embed = nn.Linear(3, 8)
        self.within = nn.ModuleList([_GroupedEdges(8, width), _GroupedEdges(2 * width, 2 * width)])
        self.down = nn.ModuleList([_GroupedEdges(width, 2 * width), _GroupedEdges(2 * width, 4 * width)])

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        features = self.embed(points)
        for within, down, count in zip(self.within, self.down, self.centers, strict=True):
            near = nearest_to(points, points, self.neighbours)
            features = within(features, features, near)
            kept = farthest_rows(points, count)
            features = down(ops.gather(features, kept), features, ops.gather(near, kept))
            points = ops.gather(points, kept)
        return points, features
