"""Scores as the papers print them: CD x 1000 and FS, by category, with the means below."""

from collections.abc import Sequence
from typing import NamedTuple

from mpc_bench.records.averaging import Averages, Scores, over_seeds
from mpc_bench.records.intervals import FEWEST_OBJECTS
from mpc_bench.records.results import Result
from mpc_bench.reports.tables import Cell, Column, Table


class Shown(NamedTuple):
    """A score that tables show."""

    name: str
    key: str
    factor: int
    higher_is_better: bool

    def of(self, scores: Scores) -> float:
        return self.factor * getattr(scores, self.key)


SHOWN = Shown("CD", "cd_l2", 1000, higher_is_better=False), Shown("FS", "fscore", 1, higher_is_better=True)
LEGEND = "CD is cd_l2 × 1000, lower is better. FS is the F-score at a squared distance of 0.001."
NO_INTERVAL = f"A mean over fewer than {FEWEST_OBJECTS} objects has none, since it would miss the true mean too often."
_MEANS = {"mean": "Mean", "groups/seen": "Mean (seen)", "groups/unseen": "Mean (unseen)"}
_DECIMALS = 3


def scopes(result: Averages, unseen: Sequence[str]) -> list[list[str]]:
    """The rows of the paper's tables, in sections. Zeroshot has its seen, then its unseen categories."""
    if result.groups is None:
        return [[f"categories/{name}" for name in result.categories], ["mean"]]
    sections = []
    for group in result.groups:
        names = [name for name in result.categories if (name in unseen) == (group == "unseen")]
        sections += [[f"categories/{name}" for name in names], [f"groups/{group}"]]
    return [*sections, ["mean"]]


def mean_scopes(averages: Averages) -> list[str]:
    return ["mean", *(f"groups/{group}" for group in averages.groups or ())]


def scope_name(scope: str) -> str:
    return _MEANS.get(scope) or scope.partition("/")[2]


def number(value: float | None) -> Cell:
    return Cell() if value is None else Cell(f"{value:.{_DECIMALS}f}", (value,))


def seed_cells(seeds: Sequence[Averages], scope: str, with_spread: bool = True) -> list[Cell]:
    """One for each of SHOWN: the mean over the seeds, with its standard deviation if there are several."""
    mean, spread = over_seeds([seed.at(scope) for seed in seeds])
    if spread is None or not with_spread:
        return [number(shown.of(mean)) for shown in SHOWN]
    pairs = [(shown.of(mean), shown.of(spread)) for shown in SHOWN]
    return [Cell(f"{middle:.{_DECIMALS}f} ± {width:.{_DECIMALS}f}", (middle, width)) for middle, width in pairs]


def mark_best(rivals: Sequence[list[Cell]]) -> None:
    """Make bold, in place, the best of each column of SHOWN. Scores that print alike tie. One alone wins nothing."""
    if len(rivals) < 2:
        return
    for column, shown in enumerate(SHOWN):
        printed = [round(cells[column].values[0], _DECIMALS) for cells in rivals]
        best = max(printed) if shown.higher_is_better else min(printed)
        for cells, value in zip(rivals, printed, strict=True):
            cells[column] = cells[column]._replace(bold=value == best)


def interval_text(bounds: Sequence[float] | None, factor: float = 1, sign: str = "") -> str:
    return f"[{factor * bounds[0]:{sign}.3f}, {factor * bounds[1]:{sign}.3f}]" if bounds else ""


def heading(result: Result) -> str:
    text = f"{result.task}, {result.dataset.describe()}"
    if result.whole_test_set:
        return text
    if result.split == "test":
        return f"{text}, part of the test set"
    return f"{text}, the {result.split} set"


def result_table(result: Result) -> Table:
    intervals = result.sound_intervals
    sections = scopes(result, result.dataset.unseen)
    columns = [Column("Category", numeric=False), Column("Samples"), *(Column(shown.name) for shown in SHOWN)]
    if intervals:
        columns += [Column(f"{shown.name} 95%") for shown in SHOWN]
    if result.resampled:
        columns += [Column(f"Resampled {shown.name}") for shown in SHOWN]

    def row(scope: str) -> list[Cell]:
        samples = getattr(result.at(scope), "samples", result.samples)
        cells = [Cell(scope_name(scope)), Cell(f"{samples:,}"), *seed_cells([result], scope)]
        cells = [cell._replace(bold=scope in _MEANS) for cell in cells]
        if intervals:
            cells += [Cell(interval_text(intervals.get(scope, {}).get(shown.key), shown.factor)) for shown in SHOWN]
        if result.resampled:
            cells += seed_cells([result.resampled], scope)
        return cells

    notes = [LEGEND, "95% intervals resample objects."]
    if any(scope not in intervals for section in sections for scope in section):
        notes[-1] += f" {NO_INTERVAL}"
    if result.resampled:
        notes.append("Resampled is a second sampling of the true surface.")
    for name, extra in result.extra.items():
        bounds = extra.interval if result.interval_method == "bootstrap-t" else None
        notes.append(f"{name}: {extra.mean:.4f} {interval_text(bounds)}".rstrip() + f" ({extra.convention})")
    if result.started_from:
        notes.append(f"Fine-tuned from {started_from(result)}.")
    rows = [[row(scope) for scope in section] for section in sections]
    return Table(f"{result.title()}: {heading(result)}", columns, rows, notes + result.notes)


def started_from(result: Result) -> str:
    return ", and that from ".join(
        f"{start.model} ({start.task}, weights {start.weights_sha256[:8]})" for start in result.started_from
    )
