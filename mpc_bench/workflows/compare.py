"""Putting results side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mpc_bench import defaults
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
    label: str = defaults.TABLE_LABEL,
) -> Tables:
    """Put results side by side in tables, with each model's paired difference from the first.

    Results of one model with different seeds share a row, which gives their mean and standard deviation.

    Args:
        results: One or more results from `evaluate` or `benchmark`, or the paths of their JSON files.
        paper: Add the scores that the papers report on this dataset.
        by_category: Put the categories in rows and the models in columns.
        rename: New names for the rows of the tables, such as `{"Net": "Ours"}`.
        latex_names: LaTeX to use as a row's name in LaTeX tables, such as a name with a citation. It is not escaped.
        columns: What to keep: metrics (such as "cd", "cd_l1", "fs" or "dcd"), means ("mean", "sample_mean", "seen" or
            "unseen") and tasks. If you name none of one kind, that kind keeps its default.
        decimals: The number of decimals, once for all metrics or once for each. The default is 3.
        differences: Show each model's score minus the first model's, with its confidence interval.
        label: The LaTeX label of the first table. Each further table adds a word to it.

    Returns:
        The tables. `print` shows them as text, and a notebook shows them as tables. Their `save(path)` writes Markdown,
        LaTeX or CSV, for a name that ends in .md, .tex or .csv.

    Example:
        >>> import mpc_bench
        >>> results = [mpc_bench.evaluate(name, "data/modelnet-mpc", limit=2) for name in ("input", "mirror")]
        >>> tables = mpc_bench.compare(results, rename={"input": "Partial input"}, decimals=2)
        >>> tables.save("table.tex")
    """
    counts = [decimals] if isinstance(decimals, int) else decimals
    layout = Layout(rename or {}, as_list(columns), counts, differences, label, latex_names or {})
    return tabulate(results, layout, paper, by_category)


def tabulate(results: Results, layout: Layout, paper: bool, by_category: bool) -> Tables:
    comparison = Comparison(as_results(results), layout)
    return Tables(comparison.by_category(paper) if by_category else comparison.overview(paper))
