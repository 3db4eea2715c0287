"""What is each part of `frustum` worth? Short runs with one part changed, scored on the validation objects."""

from pathlib import Path
from typing import Any

import torch
from common import arguments, head, row

import mpc_bench

CHANGES: dict[str, dict[str, Any]] = {
    "whole": {"network": {"seed_sets": 4}},
    "one-seed-set": {},
    "search": {"network": {"search_width": 24}},
    "no-image": {"network": {"image": False}},
    "cameras-frame": {"network": {"own_frame": False}},
    "no-mirrors": {"network": {"mirrors": False}},
    "input-not-kept": {"network": {"keep_input": False}},
    "adamw": {"optimizer": "adamw"},
}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/ablations"))
    given = parser.parse_args()
    torch.set_num_threads(1)
    head("Variant", "CD", "FS")
    for name, change in list(CHANGES.items())[: 1 if given.quick else None]:
        settings = {"preset": "small", "steps": 1 if given.quick else 500, "device": "cpu"} | change
        settings["network"] = {"seed_sets": 1} | change.get("network", {})
        run = mpc_bench.train("frustum", given.data, out=given.work / ("quick" if given.quick else name), **settings)
        mean = mpc_bench.evaluate(run, given.data, split="val", device="cpu").mean
        row(name, 1000 * mean.cd_l2, f"{mean.fscore:.3f}")
