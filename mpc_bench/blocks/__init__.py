"""The layers that networks share. Clouds are (B, N, 3), and features are channels-last: (..., C)."""

from mpc_bench.blocks.attention import Attention, PointTransformer, attend
from mpc_bench.blocks.neighbourhoods import EdgeConvolution, SetAbstraction
from mpc_bench.blocks.parallel import BlockLinear, block_layers
from mpc_bench.blocks.pointwise import ExactLinear, PointNorm, full_precision, max_of_linear, max_over_neighbours, mlp
from mpc_bench.blocks.resnet import GridPool, ImageEncoder, to_tokens

__all__ = [
    "Attention",
    "BlockLinear",
    "EdgeConvolution",
    "ExactLinear",
    "GridPool",
    "ImageEncoder",
    "PointNorm",
    "PointTransformer",
    "SetAbstraction",
    "attend",
    "block_layers",
    "full_precision",
    "max_of_linear",
    "max_over_neighbours",
    "mlp",
    "to_tokens",
]
