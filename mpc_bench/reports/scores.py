"""Scores as the papers print them: CD x 1000 and FS, by category, with the means below."""

from collections.abc import Mapping, Sequence

from mpc_bench.harness.averaging import Averages, Scores
from mpc_bench.harness.results import Result
from mpc_bench.reports.tables import Cell, Column, Table

SHOWN = (("CD", "cd_l2", 1000), ("FS", "fscore", 1))  # the column, the key, and the factor
LEGEND = "CD is cd_l2 × 1000, lower is better. FS is the F-score at a squared distance of 0.001."
_MEANS = {"mean": "Mean", "groups/seen": "Mean (seen)", "groups/unseen": "Mean (unseen)"}


def scopes(result: Averages, unseen: Sequence[str]) -> list[list[str]]:
    """The rows of the paper's tables, in sections. Zeroshot has its seen, then its unseen categories."""
    if result.groups is None:
        return [[f"categories/{name}" for name in result.categories], ["mean"]]
    sections = []
    for group in result.groups:
        names = [name for name in result.categories if (name in unseen) == (group == "unseen")]
        sections += [[f"categories/{name}" for name in names], [f"groups/{group}"]]
    return [*sections, ["mean"]]


def scope_name(scope: str) -> str:
    return _MEANS.get(scope) or scope.partition("/")[2]


def scores_at(averages: Averages, scope: str) -> Scores | None:
    kind, _, name = scope.partition("/")
    return (getattr(averages, kind) or {}).get(name) if name else getattr(averages, kind)


def number(value: float | None) -> Cell:
    return Cell() if value is None else Cell(f"{value:.3f}", (value,))


def interval_text(bounds: Sequence[float] | None, factor: float = 1, sign: str = "") -> str:
    return f"[{factor * bounds[0]:{sign}.3f}, {factor * bounds[1]:{sign}.3f}]" if bounds else ""


def heading(result: Result) -> str:
    part = "" if result.whole_test_set else f", {'part of ' * (result.split == 'test')}the {result.split} set"
    return f"{result.task}, {result.dataset.describe()}{part}"


def result_table(result: Result) -> Table:
    columns = [Column("Category", numeric=False), Column("Samples"), Column("CD"), Column("FS")]
    columns += [Column("CD 95%"), Column("FS 95%")]
    columns += [Column("Resampled CD"), Column("Resampled FS")] if result.resampled else []

    def row(scope: str) -> list[Cell]:
        scores = scores_at(result, scope)
        bounds: Mapping[str, Sequence[float]] = result.intervals.get(scope, {})
        cells = [Cell(scope_name(scope)), Cell(f"{getattr(scores, 'samples', result.samples):,}")]
        cells += [number(factor * getattr(scores, key)) for _, key, factor in SHOWN]
        cells = [cell._replace(bold=scope in _MEANS) for cell in cells]
        cells += [Cell(interval_text(bounds.get(key), factor)) for _, key, factor in SHOWN]
        if result.resampled:
            cells += [number(factor * getattr(scores_at(result.resampled, scope), key)) for _, key, factor in SHOWN]
        return cells

    notes = [
        LEGEND,
        "Intervals resample objects." + " Resampled is a second sampling of the true surface." * bool(result.resampled),
    ]
    for name, extra in result.extra.items():
        notes.append(f"{name}: {extra.mean:.4f} {interval_text(extra.interval)} ({extra.convention})")
    sections = [list(map(row, section)) for section in scopes(result, result.dataset.unseen)]
    return Table(f"{result.title()}: {heading(result)}", columns, sections, notes + result.notes)
