"""Section III-B1: two set-abstraction layers, each followed by a Point Transformer layer."""

from torch import Tensor, nn

from mpc_bench.blocks import PointTransformer, SetAbstraction


class PointEncoder(nn.Module):
    """(B, N, 3) to (B, centers[1], width)."""

    def __init__(self, width: int, centers: tuple[int, int], neighbours: int) -> None:
        super().__init__()
        self.abstraction1 = SetAbstraction(3, width // 2, centers[0], neighbours)
        self.transformer1 = PointTransformer(width // 2, width // 4, neighbours)
        self.abstraction2 = SetAbstraction(width // 2, width, centers[1], neighbours)
        self.transformer2 = PointTransformer(width, width // 4, neighbours)

    def forward(self, points: Tensor) -> Tensor:
        points, features = self.abstraction1(points, points)
        points, features = self.abstraction2(points, self.transformer1(points, features))
        return self.transformer2(points, features)
