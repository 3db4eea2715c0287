"""How well do the small networks learn in so many minutes of one core? And how do they do on other data?

Run it on an idle core. Finished runs under --work are kept, so --only can train them side by side.
"""

from pathlib import Path
from typing import Any

import torch
from common import arguments, head, row

import mpc_bench
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.records.names import TRAINING_FREE
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run

FRUSTUM = resolve_settings({"model": "frustum", "preset": "small"})
MUON = FRUSTUM.model_dump(include={"optimizer", "learning_rate", "weight_decay", "schedule"})
RUNS: dict[str, dict[str, Any]] = {
    **{f"duinnet-{seed}": {"model": "duinnet", "seed": seed} for seed in (0, 1)},
    **{f"duinnet-muon-{seed}": {"model": "duinnet", "seed": seed, **MUON} for seed in (0, 1)},
    **{f"frustum-{seed}": {"model": "frustum", "seed": seed} for seed in (0, 1)},
    **{
        f"{model}-{task}": {"model": model, "task": task}
        for task in ("denoise", "zeroshot")
        for model in ("duinnet", "frustum")
    },
}


def cell(result: Result) -> str:
    groups = result.groups or {"": result.mean}
    return ", ".join(f"{name} {1000 * mean.cd_l2:.2f} / {mean.fscore:.3f}".strip() for name, mean in groups.items())


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help="to train and test on")
    parser.add_argument("other", type=Path, help="to test on as well")
    parser.add_argument("--work", type=Path, default=Path("runs/learning"))
    parser.add_argument("--only", nargs="+", choices=[*TRAINING_FREE, *RUNS], default=[*TRAINING_FREE, *RUNS])
    given = parser.parse_args()
    torch.set_num_threads(1)
    head("Model", "Parameters", "Steps", f"CD / FS on {given.data.name}", f"On {given.other.name}")
    for name in ["mirror", "frustum-0"] if given.quick else given.only:
        model, steps = name, ""
        if name in RUNS:
            settings = {"preset": "small", "minutes": 10, "max_steps": 1 if given.quick else None} | RUNS[name]
            model = mpc_bench.train(data=given.data, out=given.work / name, device="cpu", **settings)
            steps = f"{read_run(model).steps:,}"
        here, there = (mpc_bench.evaluate(model, data, device="cpu") for data in (given.data, given.other))
        row(name, f"{here.parameters:,}", steps, cell(here), cell(there))
