"""FoldingNet (Yang et al., CVPR 2018), as PoinTr's authors run it for completion."""

from torch import Tensor, nn

from mpc_bench import blocks, chamfer
from mpc_bench.blocks import Count


class FoldingNet(nn.Module):
    """A flat grid is folded twice, each time by an MLP that also sees the global feature (the paper's codeword).

    Yang et al., "FoldingNet: Point Cloud Auto-encoder via Deep Grid Deformation", CVPR 2018. The encoder is PCN's, as
    in yuxumin/PoinTr, and not the paper's graph encoder.

    Args:
        points: How many points it makes.
        width: The channels of the encoder's first layer. The others have 2 or 4 times as many.
        code_width: The size of the global feature.
        fold_width: The channels of each folding's hidden layers.

    Parts:
        local, overall, to_code: The encoder's two PointNet layers. Override `encode` to replace all of it.
        fold: The folding-based decoder, (B, code_width) to (B, points, 3).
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
