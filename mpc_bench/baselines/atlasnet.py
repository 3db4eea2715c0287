"""AtlasNet (Groueix et al., CVPR 2018), as TopNet's authors run it for completion."""

import math

from torch import Tensor, nn

from mpc_bench import blocks, chamfer
from mpc_bench.blocks import Count


class AtlasNet(nn.Module):
    """A PointNet gives a global feature, by which each of several MLPs bends a square into a patch of the surface.

    Groueix et al., "A Papier-Mâché Approach to Learning 3D Surface Generation", CVPR 2018.

    Args:
        points: How many points it makes.
        width: The channels of the encoder's first layer. The second has twice as many.
        code_width: The size of the global feature.
        encoder_points: A larger input is thinned to this many by farthest-point sampling.
        patches: How many squares it bends, each with its own weights.
        patch_width: The channels of a patch's first layer, at least 8. Each later layer has half as many.

    Parts:
        encoder: (B, N, 3) to the (B, code_width) global feature.
        patches: The decoder, from that to (B, patches, points of each, 3).
    """

    presets = {"small": {"network": {"width": 32, "code_width": 256, "encoder_points": 256, "patch_width": 64}}}
    smallest_batch = 2  # the global feature is normalised over the batch

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        width: Count = 64,
        code_width: Count = 1024,
        encoder_points: Count = 2048,
        patches: Count = 4,
        patch_width: int = 1026,
    ) -> None:
        super().__init__()
        blocks.require(patch_width >= 8, "patch_width must be at least 8")
        self.points, self.encoder_points = points, encoder_points
        pointnet = blocks.PointNet(width, 2 * width, code_width)
        self.encoder = nn.Sequential(pointnet, *blocks.hidden_layer(code_width, code_width))
        self.patches = blocks.Patches(patches, math.ceil(points / patches), code_width, patch_width, random=False)
        blocks.start_large(self.patches.from_samples.weight)

    def forward(self, partial: Tensor) -> Tensor:
        feature = self.encoder(blocks.farthest(partial, self.encoder_points))
        return self.patches(feature).flatten(1, 2)[:, : self.points]

    def loss(self, partial: Tensor, complete: Tensor) -> dict[str, Tensor]:
        return {"cd_l2": chamfer(self(partial), complete).mean()}
