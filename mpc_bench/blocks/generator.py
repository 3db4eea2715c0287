"""The decoder of XMFNet, EGIInet and DuInNet: each block's points are weighted means over the tokens."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mpc_bench.blocks.neighbourhoods import Sampling, exactly
from mpc_bench.blocks.parallel import BlockLinear, block_layers
from mpc_bench.blocks.pointwise import full_precision
from mpc_bench.blocks.stock import is_stock


class PointGenerator(nn.Module):
    """The decoder of XMFNet and DuInNet (its Section III-D), whose points are weighted means over the tokens.

    `layer(tokens)` takes (B, T, map_widths[0]) tokens, and gives (B, blocks * points, 3).

    Args:
        blocks: The number of branches, each with weights of its own.
        points: How many points each branch makes.
        map_widths: The channels of the MLP that maps each token, from its input on.
        weigh_widths: The channels of the hidden layers that turn a mapped token into its weight for each point.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> layer = blocks.PointGenerator(blocks=4, points=32, map_widths=(16, 16, 8), weigh_widths=(8, 16))
        >>> layer(torch.rand(2, 10, 16)).shape
        torch.Size([2, 128, 3])
    """

    def __init__(self, blocks: int, points: int, map_widths: Sequence[int], weigh_widths: Sequence[int]) -> None:
        super().__init__()
        # The names in the comments are those of the DuInNet paper.
        self.map = block_layers(blocks, map_widths)  # LBR1 to LBR4
        self.weigh = block_layers(blocks, [map_widths[-1], *weigh_widths])  # LBR5 and LBR6
        self.to_weights = BlockLinear(blocks, weigh_widths[-1], points, bias=False)  # the softmax would cancel a bias
        self.to_points = BlockLinear(blocks, map_widths[-1], 3)  # Linear2

    def forward(self, tokens: Tensor) -> Tensor:
        per_sample = tokens.shape[:2]
        mapped = self.map(tokens.flatten(0, 1).T)  # Step 1: (G, mapped, B * T)
        logits = self.to_weights(self.weigh(mapped)).unflatten(2, per_sample)  # Step 2: (G, points, B, T)
        with full_precision(tokens):  # Step 3
            weights = logits.softmax(dim=3, dtype=torch.float32)
            if not is_stock(self.to_points, BlockLinear):
                means = torch.einsum("gpbt,gcbt->gcbp", weights, mapped.float().unflatten(2, per_sample))
                return self.to_points(means.flatten(2)).unflatten(2, means.shape[2:]).permute(2, 0, 3, 1).flatten(1, 2)
            # The weights sum to 1, so Linear2 may come first, which leaves 3 channels to mix in place of 64.
            anchors = self.to_points(mapped.float()).unflatten(2, per_sample)  # (G, 3, B, T)
            if torch.compiler.is_compiling():  # then this joins the softmax's kernel, and the weights are never stored
                mixed = torch.stack([(weights * axis[:, None]).sum(dim=3) for axis in anchors.unbind(1)], dim=3)
                return mixed.permute(2, 0, 1, 3).flatten(1, 2)
            return (weights.permute(2, 0, 1, 3) @ anchors.permute(2, 0, 3, 1)).flatten(1, 2)


class BranchDecoder(nn.Module):
    """The decoder of XMFNet and EGIInet: branches generate half of the output, and the partial cloud gives the rest.

    Where the partial cloud has fewer points than that, the branches generate more.

    `layer(tokens, partial)` takes (B, T, width) tokens and the (B, N, 3) partial cloud. It gives (B, points, 3), with
    the generated points first.

    Args:
        width: The channels of the tokens.
        points: How many points the output has.
        branches: The number of branches in its `PointGenerator`.
        hidden_width: The hidden channels of the MLP that maps each token.
        map_width: The output channels of that MLP.
        weight_width: The channels of the last hidden layer that gives the tokens' weights.
        partial_points: How many points the partial cloud has, if not `points`.
        sampling: The rule of farthest-point sampling by which the partial cloud is thinned.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> layer = blocks.BranchDecoder(16, points=128, branches=4, hidden_width=16, map_width=8, weight_width=8)
        >>> layer(torch.rand(2, 10, 16), torch.rand(2, 128, 3)).shape
        torch.Size([2, 128, 3])
    """

    def __init__(
        self,
        width: int,
        points: int,
        branches: int,
        *,
        hidden_width: int,
        map_width: int,
        weight_width: int,
        partial_points: int | None = None,
        sampling: Sampling = "distinct",
    ) -> None:
        super().__init__()
        self.points, self.sampling = points, sampling
        self.generated = max(points // 2, points - (partial_points or points))
        map_widths = width, hidden_width, hidden_width, hidden_width, map_width
        weigh_widths = math.ceil(weight_width / 2), weight_width
        self.generator = PointGenerator(branches, math.ceil(self.generated / branches), map_widths, weigh_widths)

    def forward(self, tokens: Tensor, partial: Tensor) -> Tensor:
        kept = exactly(partial, self.points - self.generated, self.sampling)
        return torch.cat([self.generator(tokens)[:, : self.generated], kept], dim=1)
