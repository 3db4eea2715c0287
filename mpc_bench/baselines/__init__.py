"""The built-in networks, with one file for each paper, and the baselines that need no training.

Each network is a plain `torch.nn.Module`, and its constructor's keyword arguments are its settings::

    from mpc_bench.baselines import SnowflakeNet

    complete = SnowflakeNet(width=32)(partial)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mpc_bench.errors import unknown

if TYPE_CHECKING:
    from mpc_bench.baselines.adapointr import AdaPoinTr as AdaPoinTr
    from mpc_bench.baselines.atlasnet import AtlasNet as AtlasNet
    from mpc_bench.baselines.cdpnet import CDPNet as CDPNet
    from mpc_bench.baselines.csdn import CSDN as CSDN
    from mpc_bench.baselines.duinnet import DuInNet as DuInNet
    from mpc_bench.baselines.egiinet import EGIInet as EGIInet
    from mpc_bench.baselines.foldingnet import FoldingNet as FoldingNet
    from mpc_bench.baselines.frustum import Frustum as Frustum
    from mpc_bench.baselines.grnet import GRNet as GRNet
    from mpc_bench.baselines.msn import MSN as MSN
    from mpc_bench.baselines.pcn import PCN as PCN
    from mpc_bench.baselines.pfnet import PFNet as PFNet
    from mpc_bench.baselines.pointr import PoinTr as PoinTr
    from mpc_bench.baselines.seedformer import SeedFormer as SeedFormer
    from mpc_bench.baselines.snowflakenet import SnowflakeNet as SnowflakeNet
    from mpc_bench.baselines.topnet import TopNet as TopNet
    from mpc_bench.baselines.vipc import ViPC as ViPC
    from mpc_bench.baselines.vrcnet import VRCNet as VRCNet
    from mpc_bench.baselines.xmfnet import XMFNet as XMFNet

#: Each network's name, which is also its file's, and the name of its class. Tables list them in this order.
NETWORKS = {
    "atlasnet": "AtlasNet",
    "foldingnet": "FoldingNet",
    "pcn": "PCN",
    "topnet": "TopNet",
    "pfnet": "PFNet",
    "msn": "MSN",
    "grnet": "GRNet",
    "vrcnet": "VRCNet",
    "pointr": "PoinTr",
    "snowflakenet": "SnowflakeNet",
    "seedformer": "SeedFormer",
    "adapointr": "AdaPoinTr",
    "vipc": "ViPC",
    "csdn": "CSDN",
    "xmfnet": "XMFNet",
    "egiinet": "EGIInet",
    "cdpnet": "CDPNet",
    "duinnet": "DuInNet",
    "frustum": "Frustum",
}


def network_class(name: str) -> Any:
    """Import the class of a built-in network.

    Args:
        name: The network's name on the command line, which is a key of `NETWORKS`.

    Returns:
        Its class, a subclass of `torch.nn.Module`.

    Example:
        >>> from mpc_bench.baselines import network_class
        >>> network_class("seedformer").__name__
        'SeedFormer'
    """
    if name not in NETWORKS:
        raise unknown("network", name, NETWORKS)
    return getattr(import_module(f"{__name__}.{name}"), NETWORKS[name])


def __getattr__(attribute: str) -> Any:
    """A network is imported only when it is used, so that listing them does not import torch."""
    for name, class_name in NETWORKS.items():
        if class_name == attribute:
            return network_class(name)
    raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *NETWORKS.values()})
