"""The reference models: networks, each with its loss and presets, and baselines that need no training."""

from mpc_bench.baselines.duinnet import DuInNet
from mpc_bench.baselines.network import Network

NETWORKS: dict[str, type[Network]] = {"duinnet": DuInNet}
