"""TopNet (Tchapmi et al., CVPR 2019), as PoinTr's authors run it."""

import math

from torch import Tensor, nn

from mpc_bench import blocks, chamfer
from mpc_bench.blocks import Count

NODE_WIDTH = 8  # the features of each node of the tree
ROOT_CHILDREN = 2


def branching(points: int, levels: int) -> list[int]:
    """The children of a node at each level after the first: powers of two, as even as can be, the larger last."""
    doublings = max(0, math.ceil(math.log2(points / ROOT_CHILDREN)))
    return [2 ** ((doublings + level) // (levels - 1)) for level in range(levels - 1)]


def child_nodes(outputs: Tensor, width: int) -> Tensor:
    """A level's (B, N, children * width) outputs as (B, N * children, width) nodes."""
    return outputs.tanh().unflatten(2, (-1, width)).flatten(1, 2)


class TopNet(nn.Module):
    """The decoder is a rooted tree whose leaves are the points. Each level's MLP splits every node into its children.

    Tchapmi et al., "TopNet: Structural Point Cloud Decoder", CVPR 2019.

    Args:
        points: How many points it makes. A tree with more leaves is cut short.
        width: The channels of the encoder's first layer. The others have 2 or 4 times as many.
        code_width: The size of the global feature, at least 16.
        levels: The depth of the tree, from 2 to 16.

    Parts:
        local, overall, to_code: The encoder, which is PCN's. Override `encode` to replace all of it.
        root: The first level, (B, 1, code_width) to (B, 1, 2 * 8).
        levels: The inner levels, each from nodes beside the global feature, (B, N, 8 + code_width), to
            (B, N, children * 8).
        leaves: The last level, from the same to (B, N, children * 3).
    """

    presets = {"small": {"network": {"width": 16, "code_width": 256}}}
    smallest_batch = 2  # the root is normalised over the batch

    @blocks.checked
    def __init__(self, points: Count = 2048, width: Count = 128, code_width: int = 1024, levels: int = 8) -> None:
        super().__init__()
        blocks.require(code_width >= 16, "code_width must be at least 16")
        blocks.require(2 <= levels <= 16, "levels must be from 2 to 16")
        self.points = points
        self.local, self.overall, self.to_code = blocks.stacked_pointnets(width, code_width)
        inputs = NODE_WIDTH + code_width
        hidden = inputs // 2, inputs // 4, inputs // 8
        *inner, leaves = branching(points, levels)
        self.root = blocks.mlp(code_width, code_width // 4, code_width // 16, ROOT_CHILDREN * NODE_WIDTH)
        self.levels = nn.ModuleList(blocks.mlp(inputs, *hidden, children * NODE_WIDTH) for children in inner)
        self.leaves = blocks.mlp(inputs, *hidden, leaves * 3, exact=True)

    def encode(self, partial: Tensor) -> Tensor:
        """The (B, code_width) global feature."""
        return blocks.global_feature(self.local, self.overall, self.to_code, partial)

    def forward(self, partial: Tensor) -> Tensor:
        feature = self.encode(partial)[:, None]
        nodes = child_nodes(self.root(feature), NODE_WIDTH)
        for level in self.levels:
            nodes = child_nodes(blocks.on_joined(level, nodes, feature), NODE_WIDTH)
        return child_nodes(blocks.on_joined(self.leaves, nodes, feature), 3)[:, : self.points]

    def loss(self, partial: Tensor, complete: Tensor) -> dict[str, Tensor]:
        return {"cd_l2": chamfer(self(partial), complete).mean()}
