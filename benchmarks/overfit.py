"""Can each paper-sized network learn 4 samples by heart, to within 3 times their resampling score?"""

import time
from pathlib import Path

import numpy as np
from common import add_networks, arguments, chosen_networks, head, row

import mpc_bench
from mpc_bench.datasets.batches import read_batch
from mpc_bench.loading.modes import evaluating
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.runtime.world import join_world
from mpc_bench.training.trainer import Trainer
from mpc_bench.workflows.figure import choose_samples

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path)
    add_networks(parser)
    parser.add_argument("--steps", type=int, default=400, help="the most that each may take")
    parser.add_argument("--copies", type=int, default=1, help="of each sample in the batch")
    parser.add_argument("--device")
    given = parser.parse_args()
    samples = mpc_bench.load(given.data, "zeroshot", "train")
    of_four_categories = choose_samples(samples, [], 4)
    choices = list(dict.fromkeys(of_four_categories + samples.interleaved(4)))[:4]
    reference = 1000 * np.mean([samples.dataset.resampled(choice.id)[0] for choice in choices])
    print(f"{', '.join(map(str, choices))}: resampling score {reference:.2f}")
    head("Network", "Parameters", "Steps", "Minutes", "CD", "Times the resampling score")
    with join_world(given.device) as world:
        labelled = read_batch(samples, choices * given.copies, world.device)
        for name in chosen_networks(given):
            schedule = {
                "steps": given.steps,
                "learning_rate": 5e-4,
                "warmup": 0.02,
                "decay": 0.3,
                "decay_at": (0.7, 0.9),
            }
            names = {
                "model": name,
                "task": "zeroshot",
                "batch_size": len(labelled.complete),
                "preset": "small" if given.quick else "paper",
            }
            trainer, began = Trainer(resolve_settings(schedule, names), samples.dataset, world), time.monotonic()
            for step in range(1, given.steps + 1):
                trainer.step(labelled, step, (step - 1) / given.steps)
                if given.quick or step % 10 == 0 or step == given.steps:
                    with evaluating(trainer.model, world.device):
                        score = 1000 * mpc_bench.chamfer(trainer.model(labelled.batch), labelled.complete).mean().item()
                    if given.quick or score <= 3 * reference:
                        break
            size = sum(parameter.numel() for parameter in trainer.network.parameters())
            row(name, f"{size:,}", step, f"{(time.monotonic() - began) / 60:.1f}", score, score / reference)
