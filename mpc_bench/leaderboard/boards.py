"""Entries and the papers' tables, arranged as boards. A board is one benchmark key and one task."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mpc_bench.leaderboard import guides
from mpc_bench.leaderboard.entries import Entry, Verification
from mpc_bench.leaderboard.guides import DataGuide
from mpc_bench.leaderboard.links import Link
from mpc_bench.leaderboard.pairing import gaps_to
from mpc_bench.leaderboard.reading import Leaderboard
from mpc_bench.protocol.catalogue import UNSEEN
from mpc_bench.protocol.datasets import SHAPENET_VIPC, ScoringRules
from mpc_bench.protocol.keys import full_key
from mpc_bench.protocol.published import PAPERS, Reported, reported
from mpc_bench.protocol.tasks import TASKS, withheld
from mpc_bench.records.datasets import DatasetInfo
from mpc_bench.records.intervals import Interval
from mpc_bench.records.methods import METHODS, OUR_NETWORK
from mpc_bench.records.models import with_trained_task
from mpc_bench.reports.scores import Shown, legend, mark_best, mean_scopes, number, seed_cells, shown_as, usual_scores
from mpc_bench.reports.tables import Cell

_REPORTED = "Reported"  # the badge of a paper's own tables


class Row(NamedTuple):
    name: str
    detail: str
    links: list[Link]
    scores: dict[str, list[Cell]]  # under the board's headings, by `mean`, `groups/<name>` and `categories/<name>`
    entry: Entry | None = None  # None for a paper's row
    verification: Verification | None = None
    further: dict[str, list[Cell]] = {}  # as `scores`, under the board's further headings, for the means alone
    is_best: bool = False  # of several entries
    behind: Interval | None = None  # of its ranked distance minus the best entry's

    @property
    def lead(self) -> str:
        """Its mark, if it is the best or not clearly behind that."""
        if self.is_best:
            return "best"
        return "≈ best" if self.behind and self.behind[0] <= 0 else ""

    @property
    def paper(self) -> Link | None:
        """Of a built-in network. A submitter's own is among the links."""
        network = self.entry.network if self.entry else None
        if network is None or network == OUR_NETWORK:
            return None
        return Link(METHODS[network].paper, METHODS[network].link)

    @property
    def implementation(self) -> str:
        assert self.entry is not None
        if self.entry.authors_weights:
            return "authors' weights"
        if self.entry.artifacts[0].kind == "builtin":
            return "baseline"
        return "re-implementation" if self.paper or self.entry.reimplementation else "original"

    @property
    def inputs(self) -> str:
        read = self.entry.inputs if self.entry else None
        return ", ".join("cloud" if name == "partial" else name for name in read) if read else "unknown"

    @property
    def gflops(self) -> str:
        flops = self.entry.flops if self.entry else None
        return "unknown" if flops is None else f"{flops / 1e9:,.2f}"

    @property
    def parameters(self) -> str:
        count = self.entry.parameters if self.entry else None
        return "unknown" if count is None else f"{count:,}"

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
    further: list[Shown] = []  # the scores that any entry has beyond the dataset's headings

    @property
    def shown(self) -> list[Shown]:
        return usual_scores(self.rules)

    @property
    def ranked_column(self) -> int:
        return list(self.rules.headings).index(self.rules.ranking)

    @property
    def legend(self) -> str:
        return legend(self.shown, self.rules)

    @property
    def further_legend(self) -> str:
        return legend(self.further, self.rules)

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
    credits: Mapping[str, str] = {}  # of the objects whose completions may be shown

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
    for scope in board.rows[0].further:
        mark_best([row.further[scope] for row in board.rows], board.further)
    rows = sorted(board.rows, key=lambda row: (row.scores["mean"][board.ranked_column].values[0], row.name))
    return board._replace(rows=rows)


def _with_leads(board: Board) -> Board:
    """A ranked board of entries, with how far each is behind the first."""
    best, *others = board.rows
    if not others:
        return board
    objects = {place: row.entry.objects for place, row in enumerate(board.rows) if row.entry and row.entry.objects}
    gaps: dict[int, Interval] = {}
    if 0 in objects and len(objects) > 1:
        of_the_best = objects.pop(0)
        gaps = dict(zip(objects, gaps_to(of_the_best, list(objects.values()), board.rules) or (), strict=False))
    rows = [best._replace(is_best=True), *(row._replace(behind=gaps.get(place)) for place, row in enumerate(others, 1))]
    notes = []
    if len(gaps) < len(others):
        count = f"{len(others) - len(gaps)} of the {len(others)} other entries" if gaps else "the others"
        notes.append(
            f"Whether {count} are clearly behind the best is unknown. That needs scores by object, which older entries "
            "lack, and enough test objects."
        )
    return board._replace(rows=rows, notes=notes)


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
            rules = own[0].dataset
            extras = sorted({name for entry in own for run in entry.runs for name in run.extra})
            further = [shown_as(key, rules) for key in (*rules.metrics, *extras) if key not in rules.headings]
            rows = [_entry_row(entry, leaderboard.verified.get(entry.place), further) for entry in own]
            boards[task] = _with_leads(ranked(Board(rows, own[0].unseen or (), rules=rules, further=further)))
        elif key == full_key():
            boards[task] = Board([], ())
    if key == full_key():
        about = "A default build from the checksummed ModelNet40 archive: a close variant of the authors' data."
        return BoardGroup(key[:12], "ModelNet-MPC", "Full dataset", about, boards, guides.full_dataset(key))

    info, label = entries[0].dataset, leaderboard.labels.get(key)
    title, sentences = info.describe(), info.notes()
    if label:
        title, sentences = label.title, [label.description, *sentences]
    guide, credits = guides.data_guide(info, label), label.credits if label else {}
    return BoardGroup(key[:12], title, _badge(info), " ".join(sentences), boards, guide, info, credits)


def _badge(info: DatasetInfo) -> str:
    if info.is_the_authors:
        return "The authors' data"
    if info.origin == "vipc":
        return "ShapeNet-ViPC"
    if info.is_official:
        return "Published lists"
    return "Not the full dataset"


def _entry_row(entry: Entry, verification: Verification | None, further: Sequence[Shown]) -> Row:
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
    more = {scope: seed_cells(entry.runs, scope, further, with_spread=scope == "mean") for scope in mean_scopes(first)}
    return Row(name, _details(entry), links, scores, entry, verification, more)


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
