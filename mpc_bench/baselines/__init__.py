"""The reference models: networks, each with its loss and presets, and baselines that need no training."""

from mpc_bench.baselines.cdpnet import CDPNet
from mpc_bench.baselines.duinnet import DuInNet
from mpc_bench.baselines.network import Network
from mpc_bench.baselines.pcn import PCN

NETWORKS: dict[str, type[Network]] = {"cdpnet": CDPNet, "duinnet": DuInNet, "pcn": PCN}
