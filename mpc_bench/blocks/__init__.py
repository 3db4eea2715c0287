"""The layers that networks share. Clouds are (B, N, 3), and features are (..., C) unless a block says otherwise."""

from mpc_bench.blocks.attention import Attention, MultiHeadAttention, NormedAttention, PointTransformer, attend
from mpc_bench.blocks.folding import Fold
from mpc_bench.blocks.generator import PointGenerator
from mpc_bench.blocks.neighbourhoods import (
    EdgeConvolution,
    EdgeLinear,
    SetAbstraction,
    exactly,
    farthest,
    farthest_rows,
    interpolated,
    nearest_to,
)
from mpc_bench.blocks.norms import PointNorm
from mpc_bench.blocks.parallel import BlockLinear, block_layers
from mpc_bench.blocks.patches import Patches
from mpc_bench.blocks.pointnet import PointNet
from mpc_bench.blocks.pointwise import (
    ExactLinear,
    Residual,
    flagged,
    full_precision,
    hidden_layer,
    max_of_linear,
    max_over_neighbours,
    max_over_points,
    mlp,
    on_joined,
)
from mpc_bench.blocks.pyramid import ImagePyramid, features_at
from mpc_bench.blocks.resnet import GridPool, ImageEncoder, to_tokens
from mpc_bench.blocks.transformer import BlockShape, DecoderBlock, EncoderBlock

__all__ = [
    "Attention",
    "BlockLinear",
    "BlockShape",
    "DecoderBlock",
    "EdgeConvolution",
    "EdgeLinear",
    "EncoderBlock",
    "ExactLinear",
    "Fold",
    "GridPool",
    "ImageEncoder",
    "ImagePyramid",
    "MultiHeadAttention",
    "NormedAttention",
    "Patches",
    "PointGenerator",
    "PointNet",
    "PointNorm",
    "PointTransformer",
    "Residual",
    "SetAbstraction",
    "attend",
    "block_layers",
    "exactly",
    "farthest",
    "farthest_rows",
    "features_at",
    "flagged",
    "full_precision",
    "hidden_layer",
    "interpolated",
    "max_of_linear",
    "max_over_neighbours",
    "max_over_points",
    "mlp",
    "nearest_to",
    "on_joined",
    "to_tokens",
]
