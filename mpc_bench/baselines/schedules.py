"""The training settings that the presets share, and weights that change along a schedule."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mpc_bench.baselines.network import Share

PRESETS = ("paper", "small")

# The DuInNet paper trains every network on ModelNet-MPC like this.
BENCHMARK_SCHEDULE = {
    "batch_size": 128,
    "epochs": 120,
    "learning_rate": 1e-4,
    "decay": 0.1,
    "decay_at": (25 / 120, 75 / 120),
}
# Short, with a high rate that warms up and drops twice. Every published network has it, so that they compare.
SMALL_SCHEDULE = {
    "batch_size": 16,
    "steps": 2500,
    "learning_rate": 2e-3,
    "warmup": 0.03,
    "decay": 0.3,
    "decay_at": (0.7, 0.9),
}


def common_preset(name: str, small_sizes: Mapping[str, Any]) -> dict[str, Any]:
    """For a network whose settings default to its published sizes."""
    return BENCHMARK_SCHEDULE if name == "paper" else SMALL_SCHEDULE | {"network": small_sizes}


def stepwise(progress: Share, values: Mapping[float, float]) -> Tensor:
    """The value of the last start that `progress` has reached. An `if` on it would stall a GPU, and split the graph."""
    progress = torch.as_tensor(progress)
    current = torch.zeros_like(progress, dtype=torch.float32)
    for start, value in values.items():
        current = torch.where(progress >= start, value, current)
    return current
