"""Putting results side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mpc_bench.reports.comparison import Comparison
from mpc_bench.reports.formats import save_tables
from mpc_bench.reports.layout import Layout
from mpc_bench.reports.tables import Table, to_markdown, to_terminal
from mpc_bench.workflows.arguments import PathLike, Results, as_list, as_results


@dataclass(frozen=True)
class Tables:
    """They print as text, and a notebook shows them as tables."""

    tables: Sequence[Table]

    def __repr__(self) -> str:
        return to_terminal(self.tables)

    def _repr_markdown_(self) -> str:
        return to_markdown(self.tables)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """As Markdown, LaTeX or CSV, by the suffix, and otherwise as text."""
        save_tables(self.tables, Path(path), overwrite)


def compare(
    results: Results,
    *,
    paper: bool = False,
    by_category: bool = False,
    rename: Mapping[str, str] | None = None,
    latex_names: Mapping[str, str] | None = None,
    columns: Sequence[str] = (),
    decimals: int | Sequence[int] = (),
    differences: bool = True,
    label: str = Layout.label,
) -> Tables:
    """Tables of results, or of their files, with each model's paired difference from the first."""
    counts = [decimals] if isinstance(decimals, int) else decimals
    layout = Layout(rename or {}, as_list(columns), counts, differences, label, latex_names or {})
    return tabulate(results, layout, paper, by_category)


def tabulate(results: Results, layout: Layout, paper: bool, by_category: bool) -> Tables:
    comparison = Comparison(as_results(results), layout)
    return Tables(comparison.by_category(paper) if by_category else comparison.overview(paper))
