"""Entries and the papers' tables, arranged as boards. A board is one benchmark key and one task."""

from collections.abc import Sequence
from typing import NamedTuple

from mpc_bench.leaderboard import guides
from mpc_bench.leaderboard.entries import Entry, Verification
from mpc_bench.leaderboard.guides import DataGuide
from mpc_bench.leaderboard.links import Link
from mpc_bench.leaderboard.reading import Leaderboard
from mpc_bench.protocol.catalogue import UNSEEN
from mpc_bench.protocol.datasets import SHAPENET_VIPC, ScoringRules
from mpc_bench.protocol.keys import full_key
from mpc_bench.protocol.published import PAPERS, Reported, reported
from mpc_bench.protocol.tasks import TASKS, withheld
from mpc_bench.records.datasets import DatasetInfo
from mpc_bench.records.models import with_trained_task
from mpc_bench.reports.scores import Shown, legend, mark_best, mean_scopes, number, seed_cells, usual_scores
from mpc_bench.reports.tables import Cell

_REPORTED = "Reported"  # the badge of a paper's own tables


class Row(NamedTuple):
    name: str
    detail: str
    links: list[Link]
    scores: dict[str, list[Cell]]  # under the board's headings, by `mean`, `groups/<name>` and `categories/<name>`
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
        if self.entry and self.entry.authors_weights:
            found.append("authors' weights")
        if self.entry and self.entry.declarations.has_extra_data:
            found.append("extra data")
        if self.entry and self.entry.declarations.has_pretraining:
            found.append("pre-trained")
        return found


class Board(NamedTuple):
    rows: list[Row]  # ranked
    unseen: Sequence[str]
    notes: Sequence[str] = ()
    rules: ScoringRules = ScoringRules()

    @property
    def shown(self) -> list[Shown]:
        return usual_scores(self.rules)

    @property
    def ranked_column(self) -> int:
        return list(self.rules.headings).index(self.rules.ranking)

    @property
    def legend(self) -> str:
        return legend(self.shown, self.rules)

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
    info: DatasetInfo | None = None  # if it has entries

    @property
    def fullest_task(self) -> str:
        return max(self.boards, key=lambda task: len(self.boards[task].rows))

    @property
    def is_empty(self) -> bool:
        return not any(board.rows for board in self.boards.values())

    @property
    def measured(self) -> bool:
        return self.badge != _REPORTED


def ranked(board: Board) -> Board:
    """The lowest mean distance comes first, and names settle a tie. In every column, the best score is made bold."""
    for scope in board.rows[0].scores:
        mark_best([row.scores[scope] for row in board.rows], board.shown)
    rows = sorted(board.rows, key=lambda row: (row.scores["mean"][board.ranked_column].values[0], row.name))
    return board._replace(rows=rows)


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
            boards[task] = ranked(Board(rows, own[0].unseen or (), rules=own[0].dataset))
        elif key == full_key():
            boards[task] = Board([], ())
    if key == full_key():
        about = "A default build from the checksummed ModelNet40 archive: a close variant of the authors' data."
        return BoardGroup(key[:12], "ModelNet-MPC", "Full dataset", about, boards, guides.full_dataset(key))

    info, label = entries[0].dataset, leaderboard.labels.get(key)
    title, sentences = info.describe(), info.notes()
    if label:
        title, sentences = label.title, [label.description, *sentences]
    return BoardGroup(key[:12], title, _badge(info), " ".join(sentences), boards, guides.data_guide(info, label), info)


def _badge(info: DatasetInfo) -> str:
    if info.is_the_authors:
        return "The authors' data"
    if info.origin == "vipc":
        return "ShapeNet-ViPC"
    if info.is_official:
        return "Published lists"
    return "Not the full dataset"


def _entry_row(entry: Entry, verification: Verification | None) -> Row:
    first = entry.runs[0]
    scopes = [*mean_scopes(first), *(f"categories/{name}" for name in first.categories)]
    scores = {
        scope: seed_cells(entry.runs, scope, usual_scores(entry.dataset), with_spread=scope == "mean")
        for scope in scopes
    }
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
    if entry.authors_weights:
        details.append("the authors' weights")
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
            rules = SHAPENET_VIPC.rules if dataset == "ShapeNet-ViPC" else ScoringRules()
            boards[task] = ranked(Board(list(map(_reported_row, found)), withheld(task, UNSEEN) or (), notes, rules))
    about = f"As printed in the {paper} paper, on its authors' data. Not measured here, and never ranked with entries."
    data = guides.VIPC if dataset == "ShapeNet-ViPC" else guides.AUTHORS
    return BoardGroup(f"{paper}-{dataset}".lower(), f"{paper} paper: {dataset}", _REPORTED, about, boards, data)


def _reported_row(row: Reported) -> Row:
    scores = {scope: list(map(number, pair)) for scope, pair in row.scores.items()}
    link = PAPERS[row.paper]
    links = [Link("source", link)] if link else []
    return Row(row.method, "see the note below" if row.note else "", links, scores)
