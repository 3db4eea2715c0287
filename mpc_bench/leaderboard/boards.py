"""Entries and the papers' tables, arranged as boards. A board is one benchmark key and one task."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mpc_bench.leaderboard.checks import Leaderboard
from mpc_bench.leaderboard.entries import Entry, over_runs
from mpc_bench.protocol.catalogue import UNSEEN
from mpc_bench.protocol.keys import full_key
from mpc_bench.protocol.published import PAPERS, Reported, reported
from mpc_bench.protocol.tasks import TASKS
from mpc_bench.reports.scores import SHOWN, scores_at
from mpc_bench.reports.tables import Cell


class Link(NamedTuple):
    label: str
    target: str

    @property
    def live(self) -> bool:
        """Any other kind of address is shown as text."""
        return re.fullmatch(r"https?://[^\s<>\"'`\\]+", self.target, re.IGNORECASE) is not None


class Row(NamedTuple):
    name: str
    detail: str
    status: str
    links: list[Link]
    parameters: int | None
    scores: dict[str, list[Cell]]  # CD and FS by `mean`, `groups/<name>` and `categories/<name>`


@dataclass
class Board:
    rows: list[Row]
    unseen: Sequence[str]
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rows.sort(key=lambda row: (row.scores["mean"][0].values, row.name))

    def scopes(self, kind: str) -> list[str]:
        found = {scope for row in self.rows for scope in row.scores if scope.startswith(kind)}
        return sorted(found, key=lambda scope: (scope.partition("/")[2] in self.unseen, scope))

    def is_best(self, row: Row, scope: str, column: int) -> bool:
        values = [other.scores[scope][column].values[0] or 0 for other in self.rows]
        return len(values) > 1 and row.scores[scope][column].values[0] == (max if column else min)(values)


class Dataset(NamedTuple):
    """The boards of one benchmark key, or of one paper's tables on one dataset."""

    anchor: str
    title: str
    badge: str
    description: str
    boards: dict[str, Board]

    @property
    def measured(self) -> bool:
        return self.badge != "Reported"


def arrange(leaderboard: Leaderboard) -> list[Dataset]:
    by_key: dict[str, list[Entry]] = {full_key(): []}
    for entry in leaderboard.entries:
        by_key.setdefault(entry.dataset.benchmark_key, []).append(entry)
    papers = dict.fromkeys((row.paper, row.dataset) for row in reported())
    return [_measured(key, entries, leaderboard) for key, entries in by_key.items()] + [
        _reported(*pair) for pair in papers
    ]


def _measured(key: str, entries: list[Entry], leaderboard: Leaderboard) -> Dataset:
    boards = {}
    for task in TASKS:
        rows = [_entry_row(entry, entry.place in leaderboard.verified) for entry in entries if entry.task == task]
        if rows or key == full_key():
            boards[task] = Board(rows, entries[0].dataset.unseen if rows and task == "zeroshot" else ())
    if key == full_key():
        about = "A default build from the checksummed ModelNet40 archive: a close variant of the authors' data."
        return Dataset(key[:12], "ModelNet-MPC", "Full dataset", f"{about} Benchmark key {key[:12]}.", boards)
    info, label = entries[0].dataset, leaderboard.labels.get(key)
    badge = (
        "The authors' data"
        if info.is_the_authors
        else "ShapeNet-ViPC"
        if info.origin == "vipc"
        else "Not the full dataset"
    )
    about = " ".join([*([label.description] if label else []), *info.notes(), f"Benchmark key {key[:12]}."])
    return Dataset(key[:12], label.title if label else info.describe(), badge, about, boards)


def _entry_row(entry: Entry, verified: bool) -> Row:
    first, declared = entry.runs[0], entry.declarations
    scores = {}
    for scope in (
        "mean",
        *(f"groups/{name}" for name in first.groups or ()),
        *(f"categories/{name}" for name in first.categories),
    ):
        mean, spread = over_runs([found for run in entry.runs if (found := scores_at(run, scope))])
        scores[scope] = [
            Cell(
                f"{factor * getattr(mean, key):.3f}"
                + (f" ± {factor * getattr(spread, key):.3f}" if spread and scope == "mean" else ""),
                (factor * getattr(mean, key),),
            )
            for _, key, factor in SHOWN
        ]
    details = [", ".join(entry.authors)]
    details += [f"{len(entry.runs)} seeds"] * (len(entry.runs) > 1) + ["one model per category"] * (
        declared.models != "one"
    )
    for name, text in ("extra data", declared.extra_data), ("pre-training", declared.pretraining):
        details += [f"{name}: {text}"] * (text.lower() != "none")
    links = [Link(label, target) for label, target in entry.links.items()]
    links += dict.fromkeys(Link(a.kind, a.link) for run in entry.runs for a in run.artifacts if a.kind != "builtin")
    return Row(entry.name, "; ".join(details), "verified" if verified else "submitted", links, entry.parameters, scores)


def _reported(paper: str, dataset: str) -> Dataset:
    boards = {}
    for task in TASKS:
        if found := [row for row in reported() if (row.paper, row.dataset, row.task) == (paper, dataset, task)]:
            notes = [row.note for row in found if row.note]
            boards[task] = Board(list(map(_reported_row, found)), UNSEEN if task == "zeroshot" else (), notes)
    about = f"As printed in the {paper} paper, on its authors' data. Not measured here, and never ranked with entries."
    return Dataset(f"{paper}-{dataset}".lower(), f"{paper} paper: {dataset}", "Reported", about, boards)


def _reported_row(row: Reported) -> Row:
    scopes = {"mean": "mean", "mean_seen": "groups/seen", "mean_unseen": "groups/unseen"}
    scores = {
        scopes.get(name, f"categories/{name}"): [Cell(f"{value:.3f}", (value,)) for value in pair]
        for name, pair in row.scores.items()
    }
    link = PAPERS[row.paper]
    return Row(
        row.method,
        "see the note below" if row.note else "",
        "reported",
        [Link("source", link)] if link else [],
        None,
        scores,
    )
