"""The converters of XMFNet and EGIInet, from diegovalsesia/XMFnet and WHU-USI3DV/EGIInet."""

import torch

from mpc_bench.errors import ContentError
from mpc_bench.importing.transfer import Converter, Sizes, Transfer

_IMAGE_SIZE = 224
_KEPT_POINTS = 1024  # of the input, in the output
_RESNET = {"conv1": "0", "bn1": "1", "layer1": "4", "layer2": "5", "layer3": "6"}  # torchvision's names, and theirs


def _xmfnet_sizes(file: Transfer, _: int) -> Sizes:
    points, settings = _decoder_sizes(file)
    return Sizes(points, settings | {"raw_pixels": True})


def _xmfnet_weights(file: Transfer) -> None:
    for number, place in enumerate([0, 1, 3, 5], start=1):
        file.edge_linear(f"point_encoder.{place}", f"pc_encoder.conv{number}.0")
        file.same(f"point_encoder.{place}.norm", f"pc_encoder.conv{number}.1")
    file.edge_linear("point_encoder.2.score", "pc_encoder.pool1.score_layer")
    file.edge_linear("point_encoder.4.score", "pc_encoder.pool2.score_layer")
    file.linear("point_encoder.6", "pc_encoder.conv5.0")
    file.same("point_encoder.7", "pc_encoder.conv5.1")
    file.mark_dead("pc_encoder.bn?.*")  # aliases of the norms above

    for name in file.wanted:
        if name.startswith("image_encoder.") and name.endswith(".weight"):
            _, first, *others, _ = name.split(".")
            file.same(name.removesuffix(".weight"), ".".join(["im_encoder.base", _RESNET[first], *others]))

    for number, theirs in enumerate(["cross_attn1", "self_attn1", "cross_attn2", "self_attn2", "cross_attn3"]):
        _normed_attention(file, f"attentions.{number}", theirs, f"layer_norm{number + 1}")
    _decoder(file)


def _egiinet_sizes(file: Transfer, _: int) -> Sizes:
    points, settings = _decoder_sizes(file)
    side = _IMAGE_SIZE // file.size("encoder.im_to_token.proj", 2)
    return Sizes(points, settings | {"depth": file.count("encoder.blocks"), "side": side})


def _egiinet_weights(file: Transfer) -> None:
    for number in range(3):
        ours, theirs = f"groupings.{number}", f"encoder.pc_to_token.convs.{number}"
        file.linear(f"{ours}.first", f"{theirs}.0.0.0")
        file.linear(f"{ours}.second", f"{theirs}.0.1.0")
        file.bias(f"{theirs}.0.1.0")  # the instance norm after the next layer cancels it
        file.linear(f"{ours}.third", f"{theirs}.1.0.0", rotate=file.size(f"{theirs}.0.1.0"))
        file.linear(f"{ours}.fourth", f"{theirs}.1.1.0")
    file.linear("to_point_tokens", "encoder.proj")
    file.same("to_image_tokens", "encoder.im_to_token.proj")
    file.mlp("to_positions", ["encoder.pc_pos_embed.0.0", "encoder.pc_pos_embed.1"])
    for number in range(file.count("encoder.blocks")):
        file.transformer_block(f"blocks.{number}", f"encoder.blocks.{number}")
    file.same("point_norm", "encoder.pc_norm")
    file.same("image_norm", "encoder.im_norm")
    file.bias("encoder.im_norm")  # it only shifts the keys, so the softmax cancels it
    _normed_attention(file, "fusion", "encoder.cross_layer", "encoder.cross_norm")
    _decoder(file)


def _normed_attention(file: Transfer, ours: str, attention: str, norm: str) -> None:
    file.attention(f"{ours}.attention", [f"{attention}.in_proj_"], f"{attention}.out_proj")
    file.same(f"{ours}.norm", norm)


def _decoder_sizes(file: Transfer) -> Sizes:
    branches = file.count("decoder.featmap")
    settings = {
        "branches": branches,
        "width": file.size("decoder.featmap.0.fc1", 1),
        "hidden_width": file.size("decoder.featmap.0.fc1"),
        "weight_width": file.size("decoder.pointgen.0.conv2"),
        "sampling": "pointnet2_batch",
    }
    generated = branches * file.size("decoder.pointgen.0.conv3")
    if generated != _KEPT_POINTS:
        raise ContentError(f"its branches make {generated:,} points, and ours can only make {_KEPT_POINTS:,} of them.")
    return Sizes(generated + _KEPT_POINTS, settings)


def _decoder(file: Transfer) -> None:
    """They have a module for each branch, and we one layer for all branches."""
    branches = range(file.count("decoder.featmap"))

    def stacked(part: str, key: str) -> torch.Tensor:
        return torch.stack([file.take(f"decoder.{part}.{branch}.{key}") for branch in branches])

    for ours, part, linear, depth in ("map", "featmap", "fc", 4), ("weigh", "pointgen", "conv", 2):
        for number in range(1, depth + 1):
            layer, norm = (f"decoder.generator.{ours}.{2 * number - back}" for back in (2, 1))
            file.put(f"{layer}.weight", stacked(part, f"{linear}{number}.weight").flatten(2))
            for name in "weight", "bias", "running_mean", "running_var":
                file.put(f"{norm}.{name}", stacked(part, f"bn{number}.{name}").flatten())
            file.put(f"{norm}.num_batches_tracked", stacked(part, f"bn{number}.num_batches_tracked")[0])
            file.ours[f"{norm}.running_mean"] -= stacked(part, f"{linear}{number}.bias").flatten()
    file.put("decoder.generator.to_weights.weight", stacked("pointgen", "conv3.weight").flatten(2))
    stacked("pointgen", "conv3.bias")  # a softmax cancels it
    file.put("decoder.generator.to_points.weight", stacked("pointgen", "conv4.weight").flatten(2))
    file.put("decoder.generator.to_points.bias", stacked("pointgen", "conv4.bias")[..., None])


XMFNET = Converter(_xmfnet_sizes, _xmfnet_weights)
EGIINET = Converter(_egiinet_sizes, _egiinet_weights)
