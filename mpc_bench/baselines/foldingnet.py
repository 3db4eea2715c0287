"""FoldingNet (Yang et al., CVPR 2018), in the version for completion by PoinTr's authors."""

from torch import Tensor, nn

from mpc_bench import blocks, chamfer
from mpc_bench.blocks import Count


class FoldingNet(nn.Module):
    """FoldingNet: two MLPs in turn fold a 2D grid into the shape, conditioned on the global feature (the codeword).

    Yang et al., "FoldingNet: Point Cloud Auto-encoder via Deep Grid Deformation", CVPR 2018. This is the version for
    completion in yuxumin/PoinTr, which has PCN's encoder in place of the paper's graph encoder.

    Call it as `network(partial)`, with (B, N, 3) points. It returns the (B, points, 3) completion. The loss is the
    Chamfer distance CD-L2.

    Args:
        points: The number of output points.
        width: The channels of the encoder's first layer. The other layers have 2 or 4 times as many.
        code_width: The size of the global feature.
        fold_width: The channels of the hidden layers of each folding MLP.

    Parts:
        local, overall, to_code: The encoder, which is two stacked PointNet layers. Override `encode` to replace it.
        fold: The folding-based decoder, from (B, code_width) to (B, points, 3).

    Notes:
        - The grid is not always square, because a square cannot have 2,048 points. It is 32 x 64 for 2,048 points,
          64 x 128 for 8,192, and 128 x 128 for 16,384, as in that repository.
        - The weights on the grid's coordinates are initialised with values of up to 2.5. With PyTorch's default scale
          the global feature dominates them, and the `small` preset has twice the CD after 200 steps.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import FoldingNet
        >>> network = FoldingNet(points=256, width=8, code_width=32, fold_width=16)
        >>> network(torch.rand(2, 256, 3) - 0.5).shape
        torch.Size([2, 256, 3])
    """

    presets = {"small": {"network": {"width": 16, "code_width": 128, "fold_width": 48}}}

    @blocks.checked
    def __init__(
        self, points: Count = 2048, width: Count = 128, code_width: Count = 1024, fold_width: Count = 512
    ) -> None:
        super().__init__()
        self.local, self.overall, self.to_code = blocks.stacked_pointnets(width, code_width)
        self.fold = blocks.Fold(code_width, (fold_width, fold_width), points, half_side=0.5)

    def encode(self, partial: Tensor) -> Tensor:
        """The (B, code_width) global feature."""
        return blocks.global_feature(self.local, self.overall, self.to_code, partial)

    def forward(self, partial: Tensor) -> Tensor:
        return self.fold(self.encode(partial))

    def loss(self, partial: Tensor, complete: Tensor) -> dict[str, Tensor]:
        return {"cd_l2": chamfer(self(partial), complete).mean()}
