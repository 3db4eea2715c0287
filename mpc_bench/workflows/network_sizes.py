"""Each built-in network's inputs, parameters and FLOPs. Counting them all takes 10 seconds, so they are stored.

A test checks the file against the networks. After changing one, write it again:

    python -m mpc_bench.workflows.network_sizes
"""

import csv
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mpc_bench.baselines import NETWORKS
from mpc_bench.protocol import TASKS
from mpc_bench.records.costs import Cost
from mpc_bench.records.datasets import SampleFormat

if TYPE_CHECKING:
    from mpc_bench.runtime.world import World

PRESETS = "paper", "small"
_FILE = Path(__file__).with_suffix(".csv")


class Size(NamedTuple):
    inputs: str
    cost: Cost


Sizes = dict[tuple[str, str, str], Size]  # by network, preset and task


def stored_sizes() -> Sizes:
    with _FILE.open(encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    return {(name, preset, task): Size(inputs, Cost(*map(int, counts))) for name, preset, task, inputs, *counts in rows}


def measured_size(name: str, preset: str, task: str, timed_in: "World | None" = None) -> Size:
    import torch

    from mpc_bench.datasets.specimen import specimens
    from mpc_bench.loading.costs import count_cost, measure_cost
    from mpc_bench.loading.networks import make_model
    from mpc_bench.loading.presets import resolve_settings

    device = timed_in.device if timed_in else torch.device("meta")  # counting needs only shapes
    settings = resolve_settings({"model": name, "preset": preset, "task": task})
    with nullcontext() if timed_in else device:
        model = make_model(settings, SampleFormat(), device=device)
    batch = specimens(1, SampleFormat(), device).batch
    used = {"points": True, "image": model.needs.image, "camera": model.needs.camera}
    inputs = ", ".join(each for each, is_used in used.items() if is_used)
    return Size(inputs, measure_cost(model, batch, timed_in) if timed_in else count_cost(model, batch))


def measured_sizes() -> Sizes:
    """Few networks depend on the task, and the others are counted once."""
    from mpc_bench.loading.presets import resolve_settings

    sizes: Sizes = {}
    for name in NETWORKS:
        by_settings: dict[str, Size] = {}
        for preset in PRESETS:
            for task in TASKS:
                network = repr(resolve_settings({"model": name, "preset": preset, "task": task}).network)
                if network not in by_settings:
                    by_settings[network] = measured_size(name, preset, task)
                sizes[name, preset, task] = by_settings[network]
    return sizes


if __name__ == "__main__":
    table = [[*key, size.inputs, size.cost.parameters, size.cost.flops] for key, size in measured_sizes().items()]
    with _FILE.open("w", encoding="utf-8", newline="") as out:
        header = ["network", "preset", "task", "inputs", "parameters", "flops"]
        csv.writer(out, lineterminator="\n").writerows([header, *table])
