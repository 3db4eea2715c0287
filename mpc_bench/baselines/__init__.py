"""The reference models: networks, each with its loss and presets, and baselines that need no training."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from mpc_bench.errors import unknown

if TYPE_CHECKING:
    from mpc_bench.baselines.network import BuiltIn

# Each built-in network's class, which is imported only when it is used.
NETWORKS = {
    "cdpnet": "mpc_bench.baselines.cdpnet:CDPNet",
    "duinnet": "mpc_bench.baselines.duinnet:DuInNet",
    "frustum": "mpc_bench.baselines.frustum:Frustum",
    "pcn": "mpc_bench.baselines.pcn:PCN",
}


def network_class(name: str) -> "type[BuiltIn]":
    if name not in NETWORKS:
        raise unknown("network", name, NETWORKS)
    return resolve_name(NETWORKS[name])
