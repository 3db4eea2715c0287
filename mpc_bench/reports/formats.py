"""Each way to write tables, by its name and by its files' suffix."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mpc_bench.files import write_new
from mpc_bench.reports.latex import to_latex
from mpc_bench.reports.tables import Table, to_csv, to_markdown, to_terminal

FORMATS: dict[str, Callable[[Sequence[Table]], str]] = {
    "terminal": to_terminal,
    "markdown": to_markdown,
    "latex": to_latex,
    "csv": to_csv,
}
BY_SUFFIX = {".md": "markdown", ".tex": "latex", ".csv": "csv"}


def save_tables(tables: Sequence[Table], path: Path, overwrite: bool, kind: str | None = None) -> None:
    """Without a `kind`, as the suffix says, and otherwise as text."""
    kind = kind or BY_SUFFIX.get(path.suffix.lower(), "terminal")
    write_new(path, FORMATS[kind](tables).encode(), overwrite)
