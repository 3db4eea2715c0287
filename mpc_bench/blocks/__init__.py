"""The layers that networks share. Clouds are (B, N, 3), and features are (..., C) unless a block says otherwise."""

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
