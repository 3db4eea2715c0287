"""The reference models: networks, each with its loss and presets, and baselines that need no training."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from mpc_bench.errors import unknown

if TYPE_CHECKING:
    from mpc_bench.baselines.network import BuiltIn

# Each built-in network's class, which is imported only when it is used. Tables list them in this order.
NETWORKS = {
    "atlasnet": "mpc_bench.baselines.atlasnet:AtlasNet",
    "foldingnet": "mpc_bench.baselines.foldingnet:FoldingNet",
    "pcn": "mpc_bench.baselines.pcn:PCN",
    "topnet": "mpc_bench.baselines.topnet:TopNet",
    "pfnet": "mpc_bench.baselines.pfnet:PFNet",
    "msn": "mpc_bench.baselines.msn:MSN",
    "grnet": "mpc_bench.baselines.grnet:GRNet",
    "vrcnet": "mpc_bench.baselines.vrcnet:VRCNet",
    "pointr": "mpc_bench.baselines.pointr:PoinTr",
    "snowflakenet": "mpc_bench.baselines.snowflakenet:SnowflakeNet",
    "seedformer": "mpc_bench.baselines.seedformer:SeedFormer",
    "adapointr": "mpc_bench.baselines.adapointr:AdaPoinTr",
    "vipc": "mpc_bench.baselines.vipc:ViPC",
    "csdn": "mpc_bench.baselines.csdn:CSDN",
    "xmfnet": "mpc_bench.baselines.xmfnet:XMFNet",
    "egiinet": "mpc_bench.baselines.egiinet:EGIInet",
    "cdpnet": "mpc_bench.baselines.cdpnet:CDPNet",
    "duinnet": "mpc_bench.baselines.duinnet:DuInNet",
    "frustum": "mpc_bench.baselines.frustum:Frustum",
}


def network_class(name: str) -> "type[BuiltIn]":
    if name not in NETWORKS:
        raise unknown("network", name, NETWORKS)
    return resolve_name(NETWORKS[name])
