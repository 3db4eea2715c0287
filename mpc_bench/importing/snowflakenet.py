"""The converters of SnowflakeNet and SeedFormer, from AllenXiangX/SnowflakeNet and hrzhou2/seedformer."""

import math

from torch import Tensor

from mpc_bench.importing.transfer import Converter, Sizes, Transfer

_FIRST_PARENTS = 512  # no tensor's shape shows this, and it is the same in every config


def _snowflakenet_sizes(file: Transfer, _: int) -> Sizes:
    factors = [file.size(f"decoder.uppers.{number}.ps", 2) for number in range(file.count("decoder.uppers"))]
    points, settings = _shared_sizes(file, factors)
    return Sizes(points, settings | {"seeds": file.size("decoder.decoder_coarse.ps", 2)})


def _snowflakenet_weights(file: Transfer) -> None:
    _feature_extractor(file)
    file.put("spread.weight", _transposed(file, "decoder.decoder_coarse.ps"))
    file.put("spread_bias", file.bias("decoder.decoder_coarse.ps"))
    _seed_head(file, "decoder.decoder_coarse")
    for number in range(file.count("decoder.uppers")):
        ours, theirs = f"stages.{number}", f"decoder.uppers.{number}"
        _ends_of_stage(file, ours, theirs)
        _skip_transformer(file, f"{ours}.transformer", f"{theirs}.skip_transformer")
        file.mlp(f"{ours}.narrow", f"{theirs}.mlp_ps.mlp")
        file.put(f"{ours}.split.weight", _transposed(file, f"{theirs}.ps"))


def _seedformer_sizes(file: Transfer, _: int) -> Sizes:
    stages = range(file.count("up_layers"))
    return _shared_sizes(file, [file.size(f"up_layers.{number}.uptrans2.attn_mlp.3", 2) for number in stages])


def _seedformer_weights(file: Transfer) -> None:
    _feature_extractor(file)
    _skip_transformer(file, "spread", "seed_generator.uptrans", splits=True)
    _seed_head(file, "seed_generator")
    for number in range(file.count("up_layers")):
        ours, theirs = f"stages.{number}", f"up_layers.{number}"
        _ends_of_stage(file, ours, theirs)
        _skip_transformer(file, f"{ours}.transformer", f"{theirs}.uptrans1")
        _skip_transformer(file, f"{ours}.split", f"{theirs}.uptrans2", splits=True)


def _shared_sizes(file: Transfer, factors: list[int]) -> Sizes:
    width = file.size("feat_extractor.transformer_1.linear_end")
    return Sizes(_FIRST_PARENTS * math.prod(factors), {"width": width, "factors": factors, "sampling": "pointnet2_ops"})


def _feature_extractor(file: Transfer) -> None:
    mlps = "encoder.abstractions.0.mlp", "encoder.abstractions.1.mlp", "encoder.to_code"
    for number, ours in enumerate(mlps, start=1):
        file.mlp(ours, [f"feat_extractor.sa_module_{number}.mlp_conv.{layer}.conv" for layer in (0, 1)])
    file.mark_dead("feat_extractor.sa_module_?.mlp_conv.?.bn.*")
    for number in 0, 1:
        ours, theirs = f"encoder.transformers.{number}", f"feat_extractor.transformer_{number + 1}"
        file.linear(f"{ours}.down", f"{theirs}.linear_start")
        file.linear(f"{ours}.up", f"{theirs}.linear_end")
        _vector_attention(file, ours, theirs)
        # The neighbours' weights sum to 1, so the values' bias passes through.
        file.ours[f"{ours}.up.bias"] += file.matrix(f"{theirs}.linear_end") @ file.bias(f"{theirs}.conv_value")


def _skip_transformer(file: Transfer, ours: str, theirs: str, splits: bool = False) -> None:
    _residual(file, f"{ours}.mix", f"{theirs}.mlp_v")
    _vector_attention(file, ours, theirs, splits)
    file.linear(f"{ours}.up", f"{theirs}.conv_end")
    if f"{ours}.guide.weight" in file.wanted:
        file.linear(f"{ours}.guide", f"{theirs}.conv_upfeat")
        file.bias(f"{theirs}.conv_upfeat")  # only differences of its outputs are used
    if f"{ours}.shortcut.weight" in file.wanted:
        file.linear(f"{ours}.shortcut", f"{theirs}.residual_layer")
        file.ours[f"{ours}.up.bias"] += file.bias(f"{theirs}.residual_layer")


def _vector_attention(file: Transfer, ours: str, theirs: str, splits: bool = False) -> None:
    """Where it `splits`, the last layer of its weights is a transposed convolution."""
    for name in "query", "key", "value":
        file.linear(f"{ours}.{name}", f"{theirs}.conv_{name}")
    file.mlp(f"{ours}.position", f"{theirs}.pos_mlp")

    first, norm, last = (f"{theirs}.attn_mlp.{number}" for number in (0, 1, 3))
    difference = file.bias(f"{theirs}.conv_query") - file.bias(f"{theirs}.conv_key")
    file.linear(f"{ours}.weigh.0", first)
    file.norm(f"{ours}.weigh.1", norm, file.matrix(first) @ difference + file.bias(first))
    weight, bias = _transposed(file, last) if splits else file.matrix(last), file.bias(last)
    file.put(f"{ours}.weigh.3.weight", weight)
    if f"{ours}.weigh.3.bias" in file.wanted:  # else a softmax cancels it
        file.put(f"{ours}.weigh.3.bias", bias.repeat(len(weight) // len(bias)))


def _seed_head(file: Transfer, theirs: str) -> None:
    for number, name in enumerate(["first", "middle", "last"], start=1):
        _residual(file, f"seed_head.{name}", f"{theirs}.mlp_{number}")
    file.mlp("seed_head.to_points", f"{theirs}.mlp_4")


def _ends_of_stage(file: Transfer, ours: str, theirs: str) -> None:
    file.mlp(f"{ours}.queries.embed", f"{theirs}.mlp_1.mlp")
    file.mlp(f"{ours}.queries.join", f"{theirs}.mlp_2.mlp")
    _residual(file, f"{ours}.displacement.to_keys", f"{theirs}.mlp_delta_feature")
    file.mlp(f"{ours}.displacement.to_offsets", f"{theirs}.mlp_delta.mlp")


def _residual(file: Transfer, ours: str, theirs: str) -> None:
    file.mlp(f"{ours}.layers", [f"{theirs}.conv_1", f"{theirs}.conv_2"])
    file.linear(f"{ours}.shortcut", f"{theirs}.conv_shortcut")
    file.ours[f"{ours}.shortcut.bias"] += file.bias(f"{theirs}.conv_2")


def _transposed(file: Transfer, layer: str) -> Tensor:
    """A transposed convolution's (inputs, outputs, children) weights, as (children * outputs, inputs)."""
    return file.take(f"{layer}.weight").flatten(2).permute(2, 1, 0).flatten(0, 1)


SNOWFLAKENET = Converter(_snowflakenet_sizes, _snowflakenet_weights)
SEEDFORMER = Converter(_seedformer_sizes, _seedformer_weights)
