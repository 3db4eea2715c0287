"""The per-category tables of the DuInNet and CDPNet papers, as printed."""

import csv
from functools import cache
from importlib.resources import files
from typing import NamedTuple

PAPERS = {"DuInNet": "https://arxiv.org/abs/2407.07374", "CDPNet": None}
_MEANS = {"mean": "mean", "mean_seen": "groups/seen", "mean_unseen": "groups/unseen"}

# The printed means on ModelNet-MPC that do not follow from their own category rows, by task and method.
_INCONSISTENT = {
    ("denoise", "PCN"): "CD",
    ("denoise", "PoinTr"): "FS",
    ("denoise", "AdaPoinTr"): "FS",
    ("supervised", "XMFNet"): "FS",
}


class Reported(NamedTuple):
    paper: str
    dataset: str
    task: str
    method: str
    # (CD x 1000, FS) by scope: mean, groups/<name> or categories/<name>
    scores: dict[str, tuple[float, float]]

    @property
    def note(self) -> str | None:
        metric = _INCONSISTENT.get((self.task, self.method)) if self.dataset == "ModelNet-MPC" else None
        if metric is None:
            return None
        return f"{self.method}'s mean {metric} on {self.task} is as printed, but does not follow from its categories."


@cache
def reported() -> list[Reported]:
    found: dict[tuple[str, str, str, str], dict[str, tuple[float, float]]] = {}
    for row in csv.DictReader(files("mpc_bench.protocol").joinpath("published.csv").read_text("utf-8").splitlines()):
        scores = found.setdefault((row["paper"], row["dataset"], row["task"], row["method"]), {})
        scope = _MEANS.get(row["category"], f"categories/{row['category']}")
        scores[scope] = float(row["cd_l2_x1000"]), float(row["fscore"])
    return [Reported(*key, scores) for key, scores in found.items()]
