"""Entries and the papers' tables, arranged as boards. A board is one benchmark key and one task."""

from collections.abc import Sequence
from typing import NamedTuple

from mpc_bench.leaderboard import guides
from mpc_bench.leaderboard.entries import Entry, Verification
from mpc_bench.leaderboard.guides import DataGuide
from mpc_bench.leaderboard.links import Link
from mpc_bench.leaderboard.reading import Leaderboard
from mpc_bench.protocol.catalogue import UNSEEN
from mpc_bench.protocol.keys import full_key
from mpc_bench.protocol.published import PAPERS, Reported, reported
from mpc_bench.protocol.tasks import TASKS, withheld
from mpc_bench.records.datasets import DatasetInfo
from mpc_bench.records.models import with_trained_task
from mpc_bench.reports.scores import mark_best, mean_scopes, number, seed_cells
from mpc_bench.reports.tables import Cell

_REPORTED = "Reported"  # the badge of a paper's own tables


class Row(NamedTuple):
    name: str
    detail: str
    links: list[Link]
    scores: dict[str, list[Cell]]  # CD and FS by `mean`, `groups/<name>` and `categories/<name>`
    entry: Entry | None = None  # None for a paper's row
    verification: Verification | None = None

    @property
    def status(self) -> str:
        if self.entry is None:
            return "reported"
        return "verified" if self.verification else "unverified"

    @property
    def advantages(self) -> list[str]:
        """What it had beyond the task's training objects."""
        found = []
        if self.entry and self.entry.declarations.has_extra_data:
            found.append("extra data")
        if self.entry and self.entry.declarations.has_pretraining:
            found.append("pre-trained")
        return found


class Board(NamedTuple):
    rows: list[Row]  # ranked
    unseen: Sequence[str]
    notes: Sequence[str] = ()

    def scopes(self, kind: str) -> list[str]:
        """Those that start with `kind`, the seen before the unseen."""
        found = [scope for scope in self.rows[0].scores if scope.startswith(kind)]
        return sorted(found, key=lambda scope: (scope.partition("/")[2] in self.unseen, scope))


class BoardGroup(NamedTuple):
    """The boards of one benchmark key, or of one paper's tables on one dataset."""

    anchor: str
    title: str
    badge: str
    description: str
    boards: dict[str, Board]  # by task
    data: DataGuide

    @property
    def fullest_task(self) -> str:
        return max(self.boards, key=lambda task: len(self.boards[task].rows))

    @property
    def is_empty(self) -> bool:
        return not any(board.rows for board in self.boards.values())

    @property
    def measured(self) -> bool:
        return self.badge != _REPORTED


def rank(rows: Sequence[Row]) -> list[Row]:
    """The lowest mean CD comes first, and names settle a tie. In every column, the best score is made bold."""

    def mean_cd_and_name(row: Row) -> tuple[float, str]:
        cd, _ = row.scores["mean"]
        return cd.values[0], row.name

    for scope in rows[0].scores if rows else ():
        mark_best([row.scores[scope] for row in rows])
    return sorted(rows, key=mean_cd_and_name)


def arrange(leaderboard: Leaderboard) -> list[BoardGroup]:
    """The full dataset first, even while it is empty, then the other keys, then the papers' tables.

    The page opens on the first that is not empty.
    """
    by_key: dict[str, list[Entry]] = {full_key(): []}
    for entry in leaderboard.entries:
        by_key.setdefault(entry.dataset.benchmark_key, []).append(entry)
    groups = [_measured(key, entries, leaderboard) for key, entries in by_key.items()]
    for paper, dataset in dict.fromkeys((row.paper, row.dataset) for row in reported()):
        groups.append(_reported(paper, dataset))
    return groups


def _measured(key: str, entries: list[Entry], leaderboard: Leaderboard) -> BoardGroup:
    boards = {}
    for task in TASKS:
        own = [entry for entry in entries if entry.task == task]
        if own:
            rows = [_entry_row(entry, leaderboard.verified.get(entry.place)) for entry in own]
            boards[task] = Board(rank(rows), own[0].unseen or ())
        elif key == full_key():
            boards[task] = Board([], ())
    if key == full_key():
        about = "A default build from the checksummed ModelNet40 archive: a close variant of the authors' data."
        return BoardGroup(key[:12], "ModelNet-MPC", "Full dataset", about, boards, guides.full_dataset(key))

    info, label = entries[0].dataset, leaderboard.labels.get(key)
    title, sentences = info.describe(), info.notes()
    if label:
        title, sentences = label.title, [label.description, *sentences]
    return BoardGroup(key[:12], title, _badge(info), " ".join(sentences), boards, guides.data_guide(info, label))


def _badge(info: DatasetInfo) -> str:
    if info.is_the_authors:
        return "The authors' data"
    if info.origin == "vipc":
        return "ShapeNet-ViPC"
    return "Not the full dataset"


def _entry_row(entry: Entry, verification: Verification | None) -> Row:
    first = entry.runs[0]
    scopes = [*mean_scopes(first), *(f"categories/{name}" for name in first.categories)]
    scores = {scope: seed_cells(entry.runs, scope, with_spread=scope == "mean") for scope in scopes}
    links = [Link(label, target) for label, target in entry.links.items()]
    artifacts = [artifact for artifact in entry.artifacts if artifact.kind != "builtin"]
    links += dict.fromkeys(Link(artifact.kind, artifact.link) for artifact in artifacts)
    name = with_trained_task(entry.name, entry.other_task())
    return Row(name, _details(entry), links, scores, entry, verification)


def _details(entry: Entry) -> str:
    declared = entry.declarations
    details = [", ".join(entry.authors)]
    if len(entry.runs) > 1:
        details.append(f"{len(entry.runs)} seeds")
    if declared.models == "per-category":
        details.append("one model per category")
    if declared.has_extra_data:
        details.append(f"extra data: {declared.extra_data}")
    if declared.has_pretraining:
        details.append(f"pre-training: {declared.pretraining}")
    return "; ".join(details)


def _reported(paper: str, dataset: str) -> BoardGroup:
    boards = {}
    for task in TASKS:
        found = [row for row in reported() if (row.paper, row.dataset, row.task) == (paper, dataset, task)]
        if found:
            notes = [row.note for row in found if row.note]
            boards[task] = Board(rank([_reported_row(row) for row in found]), withheld(task, UNSEEN) or (), notes)
    about = f"As printed in the {paper} paper, on its authors' data. Not measured here, and never ranked with entries."
    data = guides.VIPC if dataset == "ShapeNet-ViPC" else guides.AUTHORS
    return BoardGroup(f"{paper}-{dataset}".lower(), f"{paper} paper: {dataset}", _REPORTED, about, boards, data)


def _reported_row(row: Reported) -> Row:
    scores = {scope: list(map(number, pair)) for scope, pair in row.scores.items()}
    link = PAPERS[row.paper]
    links = [Link("source", link)] if link else []
    return Row(row.method, "see the note below" if row.note else "", links, scores)
