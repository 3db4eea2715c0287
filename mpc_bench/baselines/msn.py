"""MSN: Morphing and Sampling Network (Liu et al., AAAI 2020)."""

import math

import torch
from torch import Tensor, nn

from mpc_bench import blocks, ops
from mpc_bench.blocks import Count

EXPANSION_WEIGHT = 0.1
DENSITY_REACH = math.sqrt(5)  # of a point's density, in mean edges of the surface elements' spanning trees


def is_inner_end(parents: Tensor) -> Tensor:
    """(T, n) for trees with their roots in row 0: whether a point is nearer to its tree's centre than its parent is.

    The centre lies on the path from the root to the deepest point, half of the tree's diameter before that point.
    """
    rows = torch.arange(parents.shape[1], device=parents.device).expand_as(parents)
    jumps = [parents]  # each point's 1st, 2nd, 4th and so on ancestor, or the root
    for _ in range((parents.shape[1] - 1).bit_length() - 1):
        jumps.append(jumps[-1].gather(1, jumps[-1]))

    def edges_to_root(counted: Tensor) -> Tensor:
        sums = (counted & (parents != rows)).long()
        for jump in jumps:
            sums = sums + sums.gather(1, jump)
        return sums

    depths = edges_to_root(parents != rows)
    height, deepest = depths.max(dim=1, keepdim=True)
    below, ancestors = height - depths, deepest.expand_as(parents)
    for bit, jump in enumerate(jumps):  # the deepest point's ancestor at each point's own depth
        ancestors = torch.where(below // 2**bit % 2 == 1, jump.gather(1, ancestors), ancestors)
    is_on_path = ancestors == rows
    diameter = (height + depths - 2 * edges_to_root(is_on_path)).amax(dim=1, keepdim=True)
    above = diameter - below - 1
    return is_on_path & ((below > above) | ((below == above) & (rows < parents)))  # of two centres, the first


def edges_from_leaves(elements: Tensor) -> Tensor:
    """`blocks.tree_edges`, with the gradient of the authors' kernel: that of the squared length, at the leaf end."""
    points = elements.flatten(0, 1).contiguous()
    parents = ops.spanning_tree(points)
    theirs, is_inner = ops.gather(points, parents), is_inner_end(parents)[..., None]
    offsets = torch.where(is_inner, theirs - points.detach(), points - theirs.detach())
    squared = offsets.square().sum(dim=2).view(elements.shape[:3])
    return squared.detach().sqrt() + (squared - squared.detach())


class ResidualNetwork(nn.Module):
    """A PointNet from (B, N, 4) points, whose last channel is 1 for those of the input, to their (B, N, 3) offsets."""

    def __init__(self, width: int, global_width: int) -> None:
        super().__init__()
        self.local = nn.Sequential(*blocks.hidden_layer(4, width))
        self.overall = blocks.mlp(width, 2 * width, global_width, bias=False).append(blocks.PointNorm(global_width))
        hidden = global_width // 2, global_width // 4, global_width // 8
        self.to_offsets = blocks.mlp(width + global_width, *hidden, 3, exact=True)
        blocks.start_small(*self.to_offsets[-1].parameters())

    def forward(self, points: Tensor) -> Tensor:
        local = self.local(points)
        global_feature = blocks.max_over_points(self.overall(local))
        return blocks.on_joined(self.to_offsets, local, global_feature[:, None]).tanh()


class MSN(nn.Module):
    """Squares are morphed into surface elements. These and the input are sampled to an even cloud, which is refined.

    Liu et al., "Morphing and Sampling Network for Dense Point Cloud Completion", AAAI 2020.

    Args:
        points: How many points it makes.
        width: The channels of the first layer, in the encoder and in the residual network.
        code_width: The size of the global feature.
        encoder_points: The encoder sees at most this many of the input, chosen by farthest-point sampling.
        patches: How many surface elements there are, each with its own weights.
        patch_width: The channels of an element's first layer, at least 8. Each later layer has half as many.
        refiner_width: The size of the residual network's own global feature, at least 8.
        emd_rounds: The rounds of the auction that pairs points for the loss.
        authors_penalty: Whether the expansion penalty has the authors' gradient, and not its true one.
        part_points: A larger cloud is sampled, and paired for the loss, in parts of at most this many points, since
            both cost the square of their number. With None, it is always whole.

    Parts:
        encoder: (B, N, 3) to the (B, code_width) global feature.
        patches: The morphing-based decoder, from that to (B, patches, points of each, 3).
        refiner: The residual network, (B, points, 4) to (B, points, 3) offsets.
    """

    presets = {
        "small": {
            "network": {
                "width": 16,
                "code_width": 256,
                "encoder_points": 256,
                "patch_width": 64,
                "refiner_width": 64,
                "emd_rounds": 8,
                "part_points": 2048,
            }
        }
    }
    smallest_batch = 2  # the global feature is normalised over the batch

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        width: Count = 64,
        code_width: Count = 1024,
        encoder_points: Count = 2048,
        patches: Count = 16,
        patch_width: int = 1026,
        refiner_width: int = 1024,
        emd_rounds: Count = 50,
        authors_penalty: bool = True,
        part_points: Count | None = 8192,
    ) -> None:
        super().__init__()
        blocks.require(patch_width >= 8, "patch_width must be at least 8")
        blocks.require(refiner_width >= 8, "refiner_width must be at least 8")
        self.points, self.encoder_points, self.emd_rounds = points, encoder_points, emd_rounds
        self.authors_penalty, self.parts = authors_penalty, math.ceil(points / (part_points or points))
        pointnet = blocks.PointNet(width, 2 * width, code_width)
        self.encoder = nn.Sequential(pointnet, *blocks.hidden_layer(code_width, code_width))
        self.patches = blocks.Patches(patches, math.ceil(points / patches), code_width, patch_width, random=True)
        blocks.start_large(self.patches.from_samples.weight)
        self.refiner = ResidualNetwork(width, refiner_width)

    def generate(self, partial: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The coarse cloud, the (B, patches, points of each) edges of its elements' spanning trees, and the output."""
        elements = self.patches(self.encoder(blocks.farthest(partial, self.encoder_points)))
        coarse = elements.flatten(1, 2)[:, : self.points]
        edges = edges_from_leaves(elements) if self.authors_penalty else blocks.tree_edges(elements)
        merged = blocks.flagged(coarse, partial)
        reach = DENSITY_REACH * blocks.mean_edge(edges).mean(dim=1)
        sampled = self.sample(merged, reach)
        return coarse, edges, sampled[..., :3] + self.refiner(sampled)

    def sample(self, merged: Tensor, reach: Tensor) -> Tensor:
        """Minimum density sampling, (B, N, 4) to (B, points, 4)."""
        reach = reach * math.sqrt(self.parts)  # a part's points lie that much farther apart
        sampled = []
        for first in range(self.parts):
            part, count = merged[:, first :: self.parts], math.ceil((self.points - first) / self.parts)
            sampled.append(ops.gather(part, ops.sparsest(part[..., :3], count, reach)))
        return torch.cat(sampled, dim=1)

    def forward(self, partial: Tensor) -> Tensor:
        return self.generate(partial)[-1]

    def emd(self, cloud: Tensor, target: Tensor) -> Tensor:
        return blocks.auction_emd(cloud, target, rounds=self.emd_rounds, parts=self.parts).mean()

    def loss(self, partial: Tensor, complete: Tensor) -> dict[str, Tensor]:
        coarse, edges, output = self.generate(partial)
        target = blocks.exactly(complete, self.points)  # EMD pairs clouds of one size
        return {
            "coarse": self.emd(coarse, target),
            "output": self.emd(output, target),
            "expansion": EXPANSION_WEIGHT * blocks.expansion_penalty(edges).mean(),
        }
