"""The leaderboard as one static page, and as Markdown."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from mpc_bench.files import is_sealed, refuse_existing, sealed, write_atomically
from mpc_bench.leaderboard import guides, profiles
from mpc_bench.leaderboard.boards import Board, BoardGroup, Row
from mpc_bench.leaderboard.comparisons import comparison_of
from mpc_bench.leaderboard.links import Link
from mpc_bench.records.intervals import FEWEST_OBJECTS
from mpc_bench.reports.rendering import render_page
from mpc_bench.reports.scores import legend
from mpc_bench.reports.tables import Column, markdown_rows, markdown_text


def write_site(datasets: Sequence[BoardGroup], out: Path, overwrite: bool, repository: str | None) -> list[Path]:
    """An earlier build of the pages is replaced, unless someone has edited it."""
    pages = {out / "index.html": site_page(datasets, repository), out / "leaderboard.md": site_markdown(datasets)}
    for path in pages:
        if not (path.is_file() and is_sealed(path.read_bytes())):
            refuse_existing(path, overwrite)
    for path, text in pages.items():
        write_atomically(path, sealed(text.encode()))
    return list(pages)


def site_page(datasets: Sequence[BoardGroup], repository: str | None) -> str:
    return render_page(
        "mpc_bench.leaderboard",
        "site.html",
        datasets=datasets,
        repository=repository,
        all_rules=[board.rules for dataset in datasets for board in dataset.boards.values()],
        profile_of=profiles.profile_of,
        comparison_of=comparison_of,
        fewest_objects=FEWEST_OBJECTS,
        submission_steps=guides.submission_steps,
    )


def site_markdown(datasets: Sequence[BoardGroup]) -> str:
    blocks = ["# mpc-bench leaderboard"]
    for dataset in datasets:
        blocks += [f"## {markdown_text(dataset.title)}", f"**{dataset.badge}.** {markdown_text(dataset.description)}"]
        if dataset.data.key:
            blocks[-1] += f" Benchmark key {dataset.data.key[:12]}."
        for task, board in dataset.boards.items():
            blocks += [f"### {task}", _markdown_board(board), *map(markdown_text, board.notes)]
    return "\n\n".join(blocks) + "\n"


def _markdown_board(board: Board) -> str:
    if not board.rows:
        return "No entries yet."
    scopes = ["mean", *board.scopes("groups/")]
    columns = [Column("Model", numeric=False)]
    columns += [Column(shown.name, scope.partition("/")[2]) for scope in scopes for shown in board.shown]
    columns += [Column(shown.name) for shown in board.further]
    columns += [Column(name, numeric=False) for name in ("Status", "Details", "Links")]
    rows = [
        [
            markdown_text(row.name),
            *(cell.text for scope in scopes for cell in row.scores[scope]),
            *(cell.text for cell in row.further.get("mean", ())),
            ", ".join(filter(None, [row.status, row.lead])),
            markdown_text(_markdown_details(row)),
            ", ".join(map(_markdown_link, [*filter(None, [row.paper]), *row.links])),
        ]
        for row in board.rows
    ]
    return "\n".join(
        [*markdown_rows(columns, rows), "", markdown_text(legend(board.shown + board.further, board.rules))]
    )


def _markdown_details(row: Row) -> str:
    if row.entry is None:
        return row.detail
    return f"{row.detail}; {row.implementation}; inputs: {row.inputs}; GFLOPs: {row.gflops}"


def _markdown_link(link: Link) -> str:
    if not link.target:
        return link.label
    if link.live:
        return f"[{link.label}]({quote(link.target, safe=':/?#@!&+,;=%')})"
    return f"{link.label}: {markdown_text(link.target)}"
