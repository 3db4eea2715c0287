"""Do the small networks learn? Each trains on one thread on procedural shapes, and is scored on held-out ones.

Finished runs under --work are kept, so they can be trained side by side with --only and then reported together.
"""

import shutil
import time
from pathlib import Path

import torch
from common import arguments, head, procedural_dataset, row

import mpc_bench
from mpc_bench.baselines import NETWORKS
from mpc_bench.records.names import TRAINING_FREE
from mpc_bench.records.runs import read_run
from mpc_bench.runtime.world import alone
from mpc_bench.workflows.drawing import Gallery


def small_run(work: Path, quick: bool, model: str, **settings: object) -> Path:
    out = work / "-".join([model, *map(str, settings.values())])
    data, cost = procedural_dataset(work, quick), out / "cpu-seconds.txt"
    if not cost.exists():
        shutil.rmtree(out, ignore_errors=True)  # the time of a resumed run would be only part of its cost
        began = time.process_time()
        mpc_bench.train(model, data, out=out, preset="small", max_steps=1 if quick else None, device="cpu", **settings)
        cost.write_text(f"{time.process_time() - began:.0f}")
    return out


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs/learning"))
    parser.add_argument("--only", choices=NETWORKS)
    given = parser.parse_args()
    torch.set_num_threads(1)
    data = procedural_dataset(given.work, given.quick)
    runs = {name: small_run(given.work, given.quick, name) for name in ([given.only] if given.only else NETWORKS)}
    models = {name: str(runs.get(name, name)) for name in (*TRAINING_FREE, *runs)}
    head("Model", "Parameters", "Steps", "CPU-minutes", "CD", "FS")
    for name, model in models.items():
        result = mpc_bench.evaluate(model, data, device="cpu")
        cost = "", "", ""
        if name in runs:
            minutes = int((runs[name] / "cpu-seconds.txt").read_text()) / 60
            cost = f"{result.parameters:,}", f"{read_run(runs[name]).steps:,}", f"{minutes:.1f}"
        row(name, *cost, 1000 * result.mean.cd_l2, f"{result.mean.fscore:.3f}")
    row("resampling score", "", "", "", 1000 * result.resampled.mean.cd_l2, f"{result.resampled.mean.fscore:.3f}")
    del models["input"]
    with alone("cpu") as world:
        gallery = Gallery(list(models.values()), data, rows=5, labels=list(models))
        gallery.draw(given.work / "completions.png", world, overwrite=True)
