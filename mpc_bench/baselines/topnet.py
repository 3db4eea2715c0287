"""TopNet (Tchapmi et al., CVPR 2019), in the version by PoinTr's authors."""

import math

from torch import Tensor, nn

from mpc_bench import blocks, chamfer
from mpc_bench.blocks import Count

NODE_WIDTH = 8  # the feature channels of each node of the tree
ROOT_CHILDREN = 2


def branching(points: int, levels: int) -> list[int]:
    """The number of children per node at each level after the root. They are powers of two, with the larger last."""
    doublings = max(0, math.ceil(math.log2(points / ROOT_CHILDREN)))
    return [2 ** ((doublings + level) // (levels - 1)) for level in range(levels - 1)]


def child_nodes(outputs: Tensor, width: int) -> Tensor:
    """A level's (B, N, children * width) outputs as (B, N * children, width) nodes."""
    return outputs.tanh().unflatten(2, (-1, width)).flatten(1, 2)


class TopNet(nn.Module):
    """TopNet: the decoder is a rooted tree whose leaves are the points. An MLP per level splits nodes into children.

    Tchapmi et al., "TopNet: Structural Point Cloud Decoder", CVPR 2019. This is the version in yuxumin/PoinTr.

    Call it as `network(partial)`, with (B, N, 3) points. It returns the (B, points, 3) completion. The loss is the
    Chamfer distance CD-L2. Its batch normalisation needs at least 2 samples per batch in training.

    Args:
        points: The number of output points. If no tree has exactly that many leaves, the next larger tree's output is
            truncated.
        width: The channels of the encoder's first layer. The other layers have 2 or 4 times as many.
        code_width: The size of the global feature, at least 16.
        levels: The depth of the tree, from 2 to 16. The original code has 6.

    Parts:
        local, overall, to_code: The encoder, which is PCN's. Override `encode` to replace it.
        root: The first level, from (B, 1, code_width) to (B, 1, 2 * 8).
        levels: The inner levels. Each takes the nodes concatenated with the global feature, (B, N, 8 + code_width), and
            gives (B, N, children * 8).
        leaves: The last level, from the same input to (B, N, children * 3).

    Notes:
        - As in that repository, 3 of the 8 levels have 4 children per node for 2,048 points, 5 levels for 8,192 and 6
          levels for 16,384. The other levels have 2.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import TopNet
        >>> network = TopNet(points=256, width=8, code_width=32, levels=4)
        >>> network(torch.rand(2, 256, 3) - 0.5).shape
        torch.Size([2, 256, 3])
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
