"""The layers that the built-in networks share, from which you can build your own.

These conventions hold for every block:

- Clouds are (B, N, 3). Features are channels-last, (..., C), except in images, `BlockLinear` and `AdaIN`.
- A block computes what its submodules say, so you may replace a layer, add one or hook it. A block takes its fast path
  only while its layers are the stock ones.
- A replacement gets channels-last features, so a `GroupNorm` in an `mlp` needs a wrapper that moves the axis.
- `nn.SyncBatchNorm.convert_sync_batchnorm` works on every block.

Three names are types for a network's settings, which `checked` enforces:

- `Count` is an int of at least 1.
- `Sampling` is a rule of farthest-point sampling. "distinct" is that of `ops.fps`, which takes no row twice.
  "pointnet2_ops" and "pointnet2_batch" are those of the CUDA kernels in published code, which repeat one point once the
  distinct ones run out. The first of them also skips points within 0.032 of the origin.
- `FirstWeights` is "authors" or "ours", and chooses a network's weight initialisation.
"""

from mpc_bench.blocks import cells
from mpc_bench.blocks.attention import (
    Attention,
    MultiHeadAttention,
    NormedAttention,
    PointTransformer,
    SkipTransformer,
    attend,
)
from mpc_bench.blocks.folding import Fold, start_large
from mpc_bench.blocks.generator import BranchDecoder, PointGenerator
from mpc_bench.blocks.losses import expansion_penalty, mean_edge, stepwise, tree_edges
from mpc_bench.blocks.neighbourhoods import (
    EdgeConvolution,
    EdgeLinear,
    Sampling,
    SetAbstraction,
    exactly,
    farthest,
    farthest_rows,
    feature_neighbours,
    interpolated,
    max_over_edges,
    nearest_to,
)
from mpc_bench.blocks.norms import AdaIN, PointNorm
from mpc_bench.blocks.parallel import BlockLinear, block_layers
from mpc_bench.blocks.patches import Patches
from mpc_bench.blocks.pointnet import PointNet, global_feature, stacked_pointnets
from mpc_bench.blocks.pointwise import (
    ExactLinear,
    Residual,
    flagged,
    full_precision,
    hidden_layer,
    joined_linear,
    leaky,
    max_of_linear,
    max_of_mlp,
    max_over_neighbours,
    max_over_points,
    mlp,
    on_joined,
    start_small,
)
from mpc_bench.blocks.proxies import GeometryAwareTransformer, PointProxies
from mpc_bench.blocks.pyramid import ImagePyramid, features_at
from mpc_bench.blocks.resnet import GridPool, ImageEncoder, resized, to_tokens
from mpc_bench.blocks.settings import Count, checked, require
from mpc_bench.blocks.starts import FirstWeights, start_as_torchs_attention, start_normal
from mpc_bench.blocks.transformer import BlockShape, DecoderBlock, EncoderBlock
from mpc_bench.blocks.upsampling import (
    ChildDisplacement,
    FeatureExtractor,
    ParentQueries,
    SeedGenerator,
    multi_stage_loss,
    published_factors,
)
from mpc_bench.ops.distances import auction_emd, nearest_offsets

__all__ = [
    "AdaIN",
    "Attention",
    "BlockLinear",
    "BlockShape",
    "BranchDecoder",
    "ChildDisplacement",
    "Count",
    "DecoderBlock",
    "EdgeConvolution",
    "EdgeLinear",
    "EncoderBlock",
    "ExactLinear",
    "FeatureExtractor",
    "FirstWeights",
    "Fold",
    "GeometryAwareTransformer",
    "GridPool",
    "ImageEncoder",
    "ImagePyramid",
    "MultiHeadAttention",
    "NormedAttention",
    "ParentQueries",
    "Patches",
    "PointGenerator",
    "PointNet",
    "PointNorm",
    "PointProxies",
    "PointTransformer",
    "Residual",
    "Sampling",
    "SeedGenerator",
    "SetAbstraction",
    "SkipTransformer",
    "attend",
    "auction_emd",
    "block_layers",
    "cells",
    "checked",
    "exactly",
    "expansion_penalty",
    "farthest",
    "farthest_rows",
    "feature_neighbours",
    "features_at",
    "flagged",
    "full_precision",
    "global_feature",
    "hidden_layer",
    "interpolated",
    "joined_linear",
    "leaky",
    "max_of_linear",
    "max_of_mlp",
    "max_over_edges",
    "max_over_neighbours",
    "max_over_points",
    "mean_edge",
    "mlp",
    "multi_stage_loss",
    "nearest_offsets",
    "nearest_to",
    "on_joined",
    "published_factors",
    "require",
    "resized",
    "stacked_pointnets",
    "start_as_torchs_attention",
    "start_large",
    "start_normal",
    "start_small",
    "stepwise",
    "to_tokens",
    "tree_edges",
]
