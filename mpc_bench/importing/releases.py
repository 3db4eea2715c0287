"""How each network's authors save checkpoints, and their settings for each dataset that tensor shapes do not show."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mpc_bench.importing.grnet import GRNET
from mpc_bench.importing.pointr import ADAPOINTR, POINTR
from mpc_bench.importing.snowflakenet import SEEDFORMER, SNOWFLAKENET
from mpc_bench.importing.transfer import Converter
from mpc_bench.importing.xmfnet import EGIINET, XMFNET
from mpc_bench.protocol import Padding


class Config(NamedTuple):
    points: int  # of its ground truth
    padding: Padding | None  # of the authors' test loader. None is the dataset's own, as on ShapeNet-55
    settings: Mapping[str, Any] = {}


class Release(NamedTuple):
    converter: Converter
    containers: tuple[str, ...]  # the keys under which the authors' code reads the state dict
    own_key: str  # a key that identifies the network, since no other network here has it
    trained_on: Mapping[str, Config]


_CROPPED = dict.fromkeys(["shapenet55", "shapenet34"], Config(8192, None))
_PROJECTED = dict.fromkeys(
    ["projected-shapenet55", "projected-shapenet34"], Config(8192, "zeros", {"centers": [256, 128]})
)
_PCN = {"pcn": Config(16384, "zeros")}
_VIPC = {"vipc": Config(2048, "vipc_kernel")}

RELEASES = {
    "pointr": Release(POINTR, ("base_model", "model"), "base_model.encoder.0.attn.qkv.weight", _PCN | _CROPPED),
    "adapointr": Release(
        ADAPOINTR, ("base_model", "model"), "base_model.query_ranking.0.weight", _PCN | _CROPPED | _PROJECTED
    ),
    "snowflakenet": Release(
        SNOWFLAKENET,
        ("model",),
        "decoder.decoder_coarse.ps.weight",
        {"pcn": Config(16384, "resampled")} | _CROPPED,
    ),
    "seedformer": Release(
        SEEDFORMER,
        ("model",),
        "seed_generator.uptrans.conv_key.weight",
        {"pcn": Config(16384, "repeat")} | _CROPPED,
    ),
    "grnet": Release(GRNET, ("grnet",), "dconv10.0.weight", _PCN),
    "xmfnet": Release(XMFNET, ("model_state_dict", "model"), "pc_encoder.pool1.score_layer.weight", _VIPC),
    "egiinet": Release(EGIINET, ("model",), "encoder.im_to_token.proj.weight", _VIPC),
}
