"""MSN: Morphing and Sampling Network (Liu et al., AAAI 2020)."""

import math

import torch
from torch import Tensor, nn

from mpc_bench import blocks, ops
from mpc_bench.blocks import Count

EXPANSION_WEIGHT = 0.1
BANDWIDTH = math.sqrt(5)  # of minimum density sampling's Gaussian, in mean edge lengths of the spanning trees


def is_inner_end(parents: Tensor) -> Tensor:
    """A (T, n) mask of the points that are nearer to their spanning tree's centre than their parent is.

    `parents` holds T trees, each with its root in row 0. The centre lies on the path from the root to the deepest
    point, half of the tree's diameter before that point. Pointer jumping finds it in log(n) steps.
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
    """The spanning trees' edge lengths. As in the authors' kernel, the gradient is the square's, at the leaf end."""
    points = elements.flatten(0, 1).contiguous()
    parents = ops.spanning_tree(points)
    parent_points, is_inner = ops.gather(points, parents), is_inner_end(parents)[..., None]
    offsets = torch.where(is_inner, parent_points - points.detach(), points - parent_points.detach())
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
    """MSN: squares are morphed into surface elements, which are merged with the input, sampled evenly and refined.

    Liu et al., "Morphing and Sampling Network for Dense Point Cloud Completion", AAAI 2020.

    Call it as `network(partial)`, with (B, N, 3) points. It returns the (B, points, 3) completion. `generate(partial)`
    also returns the coarse cloud. The loss is the earth mover's distance (EMD) of the coarse cloud and of the output,
    plus 0.1 times the expansion penalty. Its batch normalisation needs at least 2 samples per batch in training.

    Args:
        points: The number of output points.
        width: The channels of the first layer, in the encoder and in the residual network.
        code_width: The size of the global feature.
        encoder_points: A larger input is reduced to this many points for the encoder, by farthest-point sampling.
        patches: The number of surface elements. Each has its own MLP.
        patch_width: The channels of the first layer of an element's MLP, at least 8. Each later layer has half as many.
        refiner_width: The size of the residual network's own global feature, at least 8.
        emd_rounds: The number of iterations of the auction algorithm, which approximates the EMD.
        authors_penalty: If true, the expansion penalty has the gradient of the authors' CUDA kernel. That moves only
            the end of an edge that is farther from the spanning tree's centre, by twice the offset. If false, the
            penalty has its exact gradient.
        part_points: A larger cloud is split into parts of at most this many points for sampling and for the EMD,
            because both have quadratic cost. With None, it is never split.

    Parts:
        encoder: The PointNet, from (B, N, 3) points to the (B, code_width) global feature.
        patches: The morphing-based decoder, from the global feature to (B, patches, points per patch, 3).
        refiner: The residual network, from (B, points, 4) to (B, points, 3) offsets.

    Notes:
        - Minimum density sampling uses a kernel that is within 0.002 of a Gaussian, and gives the same result on every
          device.
        - The residual network's last layer is initialised with small weights.
        - The weights on the 2D grid's coordinates are initialised with values of up to 2.5, so that the feature beside
          them does not dominate.
        - The 16 elements grow with `points`. For 8,192 points they have the published 512 points each.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import MSN
        >>> network = MSN(points=256, width=8, code_width=32, patches=4, patch_width=16, refiner_width=16)
        >>> network(torch.rand(2, 256, 3) - 0.5).shape
        torch.Size([2, 256, 3])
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
        sampled = self.sample(merged, BANDWIDTH * blocks.mean_edge(edges).mean(dim=1))
        return coarse, edges, sampled[..., :3] + self.refiner(sampled)

    def sample(self, merged: Tensor, bandwidth: Tensor) -> Tensor:
        """Minimum density sampling, (B, N, 4) to (B, points, 4)."""
        bandwidth = bandwidth * math.sqrt(self.parts)  # a part's points lie that much farther apart
        sampled = []
        for first in range(self.parts):
            part, count = merged[:, first :: self.parts], math.ceil((self.points - first) / self.parts)
            sampled.append(ops.gather(part, ops.sparsest(part[..., :3], count, bandwidth)))
        return torch.cat(sampled, dim=1)

    def forward(self, partial: Tensor) -> Tensor:
        return self.generate(partial)[-1]

    def emd(self, cloud: Tensor, target: Tensor) -> Tensor:
        return blocks.auction_emd(cloud, target, rounds=self.emd_rounds, parts=self.parts).mean()

    def loss(self, partial: Tensor, complete: Tensor) -> dict[str, Tensor]:
        coarse, edges, output = self.generate(partial)
        target = blocks.exactly(complete, self.points)  # EMD needs clouds of equal size
        return {
            "coarse": self.emd(coarse, target),
            "output": self.emd(output, target),
            "expansion": EXPANSION_WEIGHT * blocks.expansion_penalty(edges).mean(),
        }
