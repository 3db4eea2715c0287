"""The leaderboard as one static page, and as Markdown."""

from collections.abc import Sequence
from urllib.parse import quote

from mpc_bench.leaderboard.boards import Board, Dataset, Link
from mpc_bench.reports.pages import render_page
from mpc_bench.reports.scores import LEGEND, SHOWN
from mpc_bench.reports.tables import Column, markdown_rows, markdown_text


def site_page(datasets: Sequence[Dataset]) -> str:
    return render_page("mpc_bench.leaderboard", "site.html", datasets=datasets, legend=LEGEND)


def site_markdown(datasets: Sequence[Dataset]) -> str:
    blocks = ["# mpc-bench leaderboard", LEGEND]
    for dataset in datasets:
        blocks += [f"## {markdown_text(dataset.title)}", f"**{dataset.badge}.** {markdown_text(dataset.description)}"]
        for task, board in dataset.boards.items():
            blocks += [f"### {task}", _markdown_board(board), *map(markdown_text, board.notes)]
    return "\n\n".join(blocks) + "\n"


def _markdown_board(board: Board) -> str:
    if not board.rows:
        return "No entries yet."
    scopes = ["mean", *board.scopes("groups/")]
    columns = [Column("Model", numeric=False)]
    columns += [Column(name, scope.partition("/")[2]) for scope in scopes for name, _, _ in SHOWN]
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
    return "\n".join(markdown_rows(columns, rows))


def _markdown_link(link: Link) -> str:
    if link.live:
        return f"[{link.label}]({quote(link.target, safe=':/?#@!&+,;=%')})"
    return f"{link.label}: {markdown_text(link.target)}"
