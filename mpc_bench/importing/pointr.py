"""The converters of PoinTr and AdaPoinTr, from yuxumin/PoinTr."""

from typing import Any

from mpc_bench.errors import ContentError
from mpc_bench.importing.transfer import PARTIAL_POINTS, Converter, Sizes, Transfer

_SQUARE_PATCHES = 4, 16, 64, 256, 1024  # the sizes at which our grid is the authors'


def _pointr_sizes(file: Transfer, points: int) -> Sizes:
    settings = _shared_sizes(file, "base_model.encoder", "base_model.decoder")
    queries = file.size("base_model.coarse_pred.2") // 3
    if (points - PARTIAL_POINTS) / queries not in _SQUARE_PATCHES:
        raise ContentError(
            f"its {queries} square patches and the input cannot make that dataset's {points:,} points. "
            "The authors have 224 patches for PCN, and 96 for ShapeNet-55 and ShapeNet-34."
        )
    return Sizes(points, settings | {"queries": queries, "fold_width": file.size("foldingnet.folding1.0")})


def _pointr_weights(file: Transfer) -> None:
    encoder, decoder = "base_model.encoder", "base_model.decoder"
    _shared_weights(file, encoder, decoder, cross_attention="attn")
    _graph(file, "encoder.0.mixer", f"{encoder}.0.knn_map.0", f"{encoder}.0.merge_map")
    _graph(file, "decoder.0.own.mixer", f"{decoder}.0.knn_map.0", f"{decoder}.0.merge_map")
    _graph(file, "decoder.0.mixer", f"{decoder}.0.knn_map_cross.0", f"{decoder}.0.merge_map_cross")
    file.mark_dead("base_model.??coder.[1-9]*.knn_map*", "base_model.??coder.[1-9]*.merge_map*")

    file.mlp("fold.first", "foldingnet.folding1")
    file.mlp("fold.second", "foldingnet.folding2")
    of_coordinates = file.matrix("foldingnet.folding2.0")[:, :3]
    file.ours["fold.second.1.running_mean"] -= of_coordinates @ file.bias("foldingnet.folding1.6")


def _adapointr_sizes(file: Transfer, _: int) -> Sizes:
    settings = _shared_sizes(file, "base_model.encoder.blocks.blocks", "base_model.decoder.blocks.blocks")
    queries = file.size("base_model.coarse_pred.2") // 3
    settings |= {"queries": queries, "hidden_width": file.size("decode_head.layer.fc1")}
    return Sizes(queries * (file.size("decode_head.layer.fc2") // 3), settings)


def _adapointr_weights(file: Transfer) -> None:
    encoder, decoder = "base_model.encoder.blocks.blocks", "base_model.decoder.blocks.blocks"
    _shared_weights(file, encoder, decoder, cross_attention="cross_attn")
    _graph(file, "encoder.0.mixer", f"{encoder}.0.local_attn.knn_map.0", f"{encoder}.0.merge_map")
    for ours, kind in ("decoder.0.own.mixer", "self"), ("decoder.0.mixer", "cross"):
        _graph(file, ours, f"{decoder}.0.local_{kind}_attn.knn_map.0", f"{decoder}.0.{kind}_attn_merge_map")
    file.mark_dead("base_model.encoder.norm.*")

    file.mlp("scorer", "base_model.query_ranking")
    file.bias("base_model.query_ranking.4")  # like the sigmoid after it, it keeps the scores' order
    file.mlp("to_offsets", ["decode_head.layer.fc1", "decode_head.layer.fc2"], rotate=file.size("reduce_map"))


def _shared_sizes(file: Transfer, encoder: str, decoder: str) -> dict[str, Any]:
    return {
        "width": file.size("reduce_map"),
        "code_width": file.size("base_model.coarse_pred.0"),
        "encoder_depth": file.count(encoder),
        "decoder_depth": file.count(decoder),
        "proxy_width": file.size("base_model.grouper.layer1.0"),
        "position_width": file.size("base_model.pos_embed.0"),
        "sampling": "pointnet2_ops",
    }


def _shared_weights(file: Transfer, encoder: str, decoder: str, cross_attention: str) -> None:
    """The `translator`, without its graph layers. Where the authors put a global feature first, we put it last."""
    code_width = file.size("base_model.coarse_pred.0")
    file.linear("translator.proxies.embed", "base_model.grouper.input_trans")
    for number, ours in enumerate(["within.0", "down.0", "within.1", "down.1"], start=1):
        file.edge_linear(f"translator.proxies.{ours}.linear", f"base_model.grouper.layer{number}.0")
        file.same(f"translator.proxies.{ours}.norm", f"base_model.grouper.layer{number}.1")
    file.mlp("translator.to_tokens", "base_model.input_proj")
    file.mlp("translator.to_positions", "base_model.pos_embed")
    file.mlp("translator.to_code", "base_model.increase_dim")
    file.mlp("translator.to_centers", "base_model.coarse_pred")
    file.mlp("translator.to_queries", "base_model.mlp_query", rotate=code_width)
    file.mlp("translator.to_second_code", "increase_dim")
    file.linear("translator.reduce", "reduce_map", rotate=code_width)

    for number in range(file.count(encoder)):
        file.transformer_block(f"translator.encoder.{number}", f"{encoder}.{number}")
    for number in range(file.count(decoder)):
        ours, theirs = f"translator.decoder.{number}", f"{decoder}.{number}"
        file.transformer_block(f"{ours}.own", theirs, attention="self_attn")
        file.same(f"{ours}.norm", f"{theirs}.norm_q")
        file.same(f"{ours}.memory_norm", f"{theirs}.norm_v")
        projections = [f"{theirs}.{cross_attention}.{letter}_map." for letter in "qkv"]
        file.attention(f"{ours}.mixer.attention", projections, f"{theirs}.{cross_attention}.proj")


def _graph(file: Transfer, ours: str, edges: str, merge: str) -> None:
    file.edge_linear(f"translator.{ours}.graph", edges)
    file.linear(f"translator.{ours}.merge", merge)


POINTR = Converter(_pointr_sizes, _pointr_weights)
ADAPOINTR = Converter(_adapointr_sizes, _adapointr_weights)
