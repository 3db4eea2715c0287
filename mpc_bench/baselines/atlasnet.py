"""AtlasNet (Groueix et al., CVPR 2018), in the version for completion by TopNet's authors."""

import math

from torch import Tensor, nn

from mpc_bench import blocks, chamfer
from mpc_bench.blocks import Count


class AtlasNet(nn.Module):
    """AtlasNet: a PointNet encodes the input, and each of several MLPs deforms a 2D square into a surface patch.

    Groueix et al., "A Papier-Mâché Approach to Learning 3D Surface Generation", CVPR 2018. This is the version for
    completion in lynetcha/completion3d.

    Call it as `network(partial)`, with (B, N, 3) points. It returns the (B, points, 3) completion. The loss is the
    Chamfer distance CD-L2. Its batch normalisation needs at least 2 samples per batch in training.

    Args:
        points: The number of output points.
        width: The channels of the encoder's first layer. The second layer has twice as many.
        code_width: The size of the global feature.
        encoder_points: A larger input is reduced to this many points for the encoder, by farthest-point sampling.
        patches: The number of surface patches. Each has its own MLP.
        patch_width: The channels of the first layer of a patch's MLP, at least 8. Each later layer has half as many.

    Parts:
        encoder: The PointNet, from (B, N, 3) points to the (B, code_width) global feature.
        patches: The decoder, from the global feature to (B, patches, points per patch, 3).

    Notes:
        - A patch's grid is not always square, because four squares cannot have 2,048 points. The grids are 16 x 32 for
          2,048 points. For 8,192 and 16,384 points we chose 32 x 64 and 64 x 64.
        - The weights on the 2D grid's coordinates are initialised with values of up to 2.5, so that the feature beside
          them does not dominate.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import AtlasNet
        >>> network = AtlasNet(points=256, width=8, code_width=32, patch_width=16)
        >>> network(torch.rand(2, 256, 3) - 0.5).shape
        torch.Size([2, 256, 3])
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
