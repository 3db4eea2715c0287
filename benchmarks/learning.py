"""Do the small networks learn? Each trains on one thread on procedural shapes, and is scored on held-out ones.

Finished runs under --work are kept, so they can be trained side by side with --only and then reported together.
"""

import time
from pathlib import Path

import torch
from common import arguments, head, procedural_dataset, row

import mpc_bench
from mpc_bench.harness.models import TRAINING_FREE, open_model
from mpc_bench.harness.runs import read_run
from mpc_bench.harness.settings import resolve_settings
from mpc_bench.harness.training import train
from mpc_bench.harness.world import World, join_world
from mpc_bench.reports.figures import completions_figure
from mpc_bench.reports.gallery import choose_samples, gallery_rows

NETWORKS = "pcn", "cdpnet", "duinnet"


def small_run(work: Path, world: World, quick: bool, model: str, **settings: object) -> Path:
    out = work / "-".join([model, *map(str, settings.values())])
    chosen = resolve_settings({"model": model, "preset": "small", **settings})
    source, cost = mpc_bench.load(procedural_dataset(work, quick)).dataset, out / "cpu-seconds.txt"
    if not cost.exists():
        began = time.process_time()
        train(chosen, source, out, world, max_steps=1 if quick else None, overwrite=True)
        cost.write_text(f"{time.process_time() - began:.0f}")
    return out


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs/learning"))
    parser.add_argument("--only", choices=NETWORKS)
    given = parser.parse_args()
    torch.set_num_threads(1)
    data = procedural_dataset(given.work, given.quick)
    with join_world("cpu") as world:
        runs = {
            name: small_run(given.work, world, given.quick, name) for name in ([given.only] if given.only else NETWORKS)
        }
        samples = mpc_bench.load(data)
        models = {name: open_model(runs.get(name, name), samples) for name in (*TRAINING_FREE, *runs)}
        head("Model", "Parameters", "Steps", "CPU-minutes", "CD", "FS")
        for name, model in models.items():
            result = mpc_bench.evaluate(model, data, device="cpu")
            cost = "", "", ""
            if name in runs:
                minutes = int((runs[name] / "cpu-seconds.txt").read_text()) / 60
                cost = f"{result.parameters:,}", f"{read_run(runs[name]).steps:,}", f"{minutes:.1f}"
            row(name, *cost, 1000 * result.mean.cd_l2, f"{result.mean.fscore:.3f}")
        row("resampling score", "", "", "", 1000 * result.resampled.mean.cd_l2, f"{result.resampled.mean.fscore:.3f}")
        shown = list(models)[1:]
        rows = gallery_rows(
            samples, choose_samples(samples, [], 5), [models[name] for name in shown], world, (35, 20), shown
        )
        (given.work / "completions.png").write_bytes(completions_figure(rows, "png"))
