"""The leaderboard as one static page, and as Markdown."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from mpc_bench.files import refuse_existing, write_atomically
from mpc_bench.leaderboard import guides, profiles
from mpc_bench.leaderboard.boards import Board, BoardGroup
from mpc_bench.leaderboard.links import Link
from mpc_bench.reports.rendering import render_page
from mpc_bench.reports.tables import Column, markdown_rows, markdown_text


def write_site(datasets: Sequence[BoardGroup], out: Path, overwrite: bool, repository: str | None) -> list[Path]:
    """An earlier build of the pages is replaced, unless someone has edited it."""
    pages = {out / "index.html": site_page(datasets, repository), out / "leaderboard.md": site_markdown(datasets)}
    for path in pages:
        if not (path.is_file() and _is_as_built(path.read_bytes())):
            refuse_existing(path, overwrite)
    for path, text in pages.items():
        write_atomically(path, text.encode() + _seal(text.encode()))
    return list(pages)


def _seal(content: bytes) -> bytes:
    return f"\n<!-- Built by mpc-bench: {hashlib.sha256(content).hexdigest()[:16]} -->\n".encode()


def _is_as_built(content: bytes) -> bool:
    content = content.replace(b"\r\n", b"\n")  # as git may have checked it out
    return content.endswith(_seal(content[: -len(_seal(b""))]))


def site_page(datasets: Sequence[BoardGroup], repository: str | None) -> str:
    return render_page(
        "mpc_bench.leaderboard",
        "site.html",
        datasets=datasets,
        repository=repository,
        all_rules=[board.rules for dataset in datasets for board in dataset.boards.values()],
        profile_of=profiles.profile_of,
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
    columns += [Column(name, numeric=False) for name in ("Status", "Details", "Links")]
    rows = [
        [
            markdown_text(row.name),
            *(cell.text for scope in scopes for cell in row.scores[scope]),
            row.status,
            markdown_text(row.detail),
            ", ".join(map(_markdown_link, row.links)),
        ]
        for row in board.rows
    ]
    return "\n".join([*markdown_rows(columns, rows), "", markdown_text(board.legend)])


def _markdown_link(link: Link) -> str:
    if link.live:
        return f"[{link.label}]({quote(link.target, safe=':/?#@!&+,;=%')})"
    return f"{link.label}: {markdown_text(link.target)}"
