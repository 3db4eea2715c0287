"""Where one CPU training step of each small network goes, on one thread."""

import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from common import add_networks, arguments, chosen_networks, head, procedural_dataset, row

import mpc_bench
from mpc_bench.datasets.batches import read_batch
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.runtime.world import join_world
from mpc_bench.training.budget import plan_steps
from mpc_bench.training.trainer import Trainer

KINDS = {
    "Point kernels": ("mpc_bench::",),
    "Products and convolutions": ("mm", "conv", "attention"),
    "Norms and softmax": ("norm", "softmax"),
    "Copies and fills": ("copy", "fill", "cat", "zero", "clone"),
}


def kind_of(op: str) -> str | None:
    name = op.replace("scatter", "")  # which has "cat" in it
    return next((kind for kind, words in KINDS.items() if any(word in name for word in words)), None)


if __name__ == "__main__":
    parser = arguments(__doc__)
    add_networks(parser)
    given = parser.parse_args()
    torch.set_num_threads(1)
    head("Network", "ms a step", *KINDS, "Other torch ops", "Loading and Python")
    with join_world("cpu") as world, tempfile.TemporaryDirectory() as folder:
        dataset = mpc_bench.load(procedural_dataset(Path(folder), given.quick)).dataset
        for name in chosen_networks(given, usual=["cdpnet", "duinnet", "pcn"]):
            trainer = Trainer(resolve_settings({"model": name, "preset": "small"}), dataset, world)
            plan, steps = plan_steps(trainer.samples, trainer.budget, 0, world), 1 if given.quick else 5
            batches = (read_batch(trainer.samples, choices, world.device) for choices in plan)
            for step in range(1 if given.quick else 200):  # an untrained network's auction is far longer
                trainer.step(next(batches), step, 0.5)
            with torch.profiler.profile() as profile:
                began = time.perf_counter()
                for step in range(steps):
                    trainer.step(next(batches), step, 0.95)
                seconds = time.perf_counter() - began
            shares: Counter[str | None] = Counter()
            for event in profile.key_averages():
                shares[kind_of(event.key)] += event.self_cpu_time_total / 1e6 / seconds
            parts = [*(shares[kind] for kind in [*KINDS, None]), 1 - shares.total()]
            row(name, round(1000 * seconds / steps), *(f"{part:.0%}" for part in parts))
