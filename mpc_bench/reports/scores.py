"""Scores as the papers print them: under their dataset's headings, by category, with the means below."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from mpc_bench.protocol import FSCORE_THRESHOLD, METRICS
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.protocol.extra_metrics import extra_metric
from mpc_bench.records.averaging import WITHOUT_DUPLICATES, Averages, ModelAverages, Scores
from mpc_bench.records.intervals import FEWEST_OBJECTS
from mpc_bench.records.results import Result
from mpc_bench.reports.latex import escaped
from mpc_bench.reports.tables import Cell, Column, Table


class Shown(NamedTuple):
    """A score that tables show."""

    name: str
    key: str
    factor: int
    higher_is_better: bool
    meaning: str
    decimals: int = 3

    @property
    def word(self) -> str:
        """In a page's address."""
        return {"cd_l2": "cd", "fscore": "fs"}.get(self.key, self.key)

    @property
    def latex(self) -> str:
        """Its heading as papers have it. Empty where that is its name."""
        if self.key in ("cd_l1", "cd_l2"):
            return rf"CD-$\ell_{self.key[-1]}$"
        return "F-Score" if self.name == "FS" else ""

    def column(self, group: str = "", ending: str = "", parts: tuple[str, ...] = ("sd",)) -> Column:
        arrow = r"$\uparrow$" if self.higher_is_better else r"$\downarrow$"
        latex = f"{self.latex or escaped(self.name)}{ending or f' {arrow}'}"
        return Column(self.name + ending, group, parts, latex=latex)

    @property
    def best_first(self) -> str:
        return "descending" if self.higher_is_better else "ascending"

    def of(self, scores: Scores) -> float | None:
        value = getattr(scores, self.key)
        return None if value is None else self.factor * value


# The heading of a score that a dataset's tables do not usually show, and what each distance is.
_HEADINGS = {"cd_l2": "CD-L2", "cd_l1": "CD-L1"}
_DISTANCES = {
    "cd_l2": "the L2 Chamfer distance × {scale}",
    "cd_l1": "the L1 Chamfer distance × {scale}",
    "cd_s": "the L2 Chamfer distance × {scale} with 25% of the object removed",
    "cd_m": "the same with 50% removed",
    "cd_h": "the same with 75% removed",
    "fidelity": "the mean squared distance × {scale} from the input to the output",
    "mmd": "the smallest L2 Chamfer distance × {scale} from the output to any of PCN's cars",
}


def shown_as(key: str, rules: ScoringRules) -> Shown:
    """One of METRICS, or an optional metric by its name."""
    if key not in METRICS:
        extra = extra_metric(key)
        if extra.is_distance:
            return Shown(extra.heading, extra.name, rules.scale, False, f"{rules.scale} × {extra.convention}")
        return Shown(extra.heading, extra.name, 1, extra.threshold is not None, extra.convention)
    name, threshold = rules.headings.get(key) or _HEADINGS.get(key, key), rules.fscore_threshold
    if key != "fscore":
        return Shown(name, key, rules.scale, False, _DISTANCES[key].format(scale=rules.scale))
    within = (
        f"a squared distance of {threshold:g}" if threshold == FSCORE_THRESHOLD else f"a distance of {threshold**0.5:g}"
    )
    return Shown(name, key, 1, True, f"the F-score at {within}")


def usual_scores(rules: ScoringRules, extras: Iterable[str] = ()) -> list[Shown]:
    """The columns of the dataset's tables, and then those of the optional metrics."""
    return [shown_as(key, rules) for key in dict.fromkeys([*rules.headings, *extras])]


def legend(shown: Sequence[Shown], rules: ScoringRules) -> str:
    sentences = [f"{score.name} is {score.meaning}." for score in shown]
    higher = [score.name for score in shown if score.higher_is_better]
    if len(higher) == len(shown):
        sentences.append("Higher is better.")
    else:
        sentences.append(f"Lower is better, except for {' and '.join(higher)}." if higher else "Lower is better.")
    return " ".join([*sentences, f"Means are over {rules.average}."])


def caption_legend(shown: Sequence[Shown], rules: ScoringRules) -> str:
    """As `legend`, under the headings of a LaTeX table, whose arrows say which way is better."""
    sentences = []
    for score in shown:
        if score.key in ("cd_l1", "cd_l2"):
            sentences.append(f"CD is the Chamfer distance × {rules.scale}.")
        elif score.key == "fscore":
            sentences.append(f"The F-Score is {score.meaning.removeprefix('the F-score ')}.")
        else:
            sentences.append(f"{score.name} is {score.meaning}.")
    return " ".join([*dict.fromkeys(sentences), f"Means are over {rules.average}."])


def samples_in_a_paper(results: Sequence[Result]) -> str:
    """Such as "the test set of PCN", for results on one dataset. It does not spell out the recipe."""
    dataset = results[0].dataset
    name = dataset.describe(with_recipe=False)
    if name[0].isdigit():
        name = f"a dataset of {name}"
    if any(result.split != "test" for result in results):
        return f"the {_SPLITS[results[0].split]} set of {name}"
    return (
        f"the test set of {name}"
        if all(result.whole_test_set for result in results)
        else f"part of the test set of {name}"
    )


TASK_TITLES = {"supervised": "Supervised", "denoise": "Denoising", "zeroshot": "Zero-shot"}
_SPLITS = {"test": "test", "val": "validation", "train": "training", "trainval": "training and validation"}
NO_INTERVAL = f"A mean over fewer than {FEWEST_OBJECTS} objects gets no interval, since that would be unreliable."
_MEANS = {
    "mean": "Mean",
    "sample_mean": "Mean over samples",
    "groups/seen": "Mean (seen)",
    "groups/unseen": "Mean (unseen)",
}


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


def with_duplicates_left_out(result: ModelAverages, scope: str) -> list[str]:
    """The scope, and for a mean that duplicates are a part of, also that mean without them."""
    without = WITHOUT_DUPLICATES + scope
    if scope in _MEANS and result.has(without) and result.samples_at(without) < result.samples_at(scope):
        return [scope, without]
    return [scope]


def scope_name(scope: str) -> str:
    if scope.startswith(WITHOUT_DUPLICATES):
        return f"{scope_name(scope.removeprefix(WITHOUT_DUPLICATES))} without duplicates"
    return _MEANS.get(scope) or scope.partition("/")[2]


def table_scopes(result: Result) -> list[list[str]]:
    """As `scopes`, with each mean followed by that without duplicates."""
    sections = [
        [shown for scope in section for shown in with_duplicates_left_out(result, scope)]
        for section in scopes(result, result.dataset.unseen)
    ]
    sections[-1] += other_mean(result)
    return sections


def other_mean(result: Result) -> list[str]:
    """Some papers take the mean over samples where the protocol's is over categories."""
    sizes = {scores.samples for scores in result.categories.values()}
    return ["sample_mean"] if result.dataset.average == "categories" and len(sizes) > 1 else []


def number(value: float | None, decimals: int = 3) -> Cell:
    return Cell() if value is None else Cell(f"{value:.{decimals}f}", (value,))


def seed_cells(seeds: Sequence[Averages], scope: str, shown: Sequence[Shown], with_spread: bool = True) -> list[Cell]:
    """One for each score: the mean over the seeds, with its standard deviation if there are several.

    They are blank if a seed lacks the score or the scope, as an old result may.
    """
    cells = []
    for score in shown:
        found = [seed.score_at(score.key, scope) for seed in seeds]
        values = [score.factor * value for value in found if value is not None]
        if len(values) < len(seeds):
            cells.append(Cell())
        elif len(values) == 1 or not with_spread:
            cells.append(number(fmean(values), score.decimals))
        else:
            middle, width = fmean(values), float(np.std(values, ddof=1))
            cells.append(Cell(f"{middle:.{score.decimals}f} ± {width:.{score.decimals}f}", (middle, width)))
    return cells


def mark_best(rivals: Sequence[list[Cell]], shown: Sequence[Shown]) -> None:
    """Mark, in place, the best and the second of each column. Scores that print alike tie. The last wins nothing."""
    for column, score in enumerate(shown):
        if len(rivals) < 2 or not all(cells[column].values for cells in rivals):
            continue
        printed = [round(cells[column].values[0], score.decimals) for cells in rivals]
        best, second = sorted(printed, reverse=score.higher_is_better)[:2]
        for cells, value in zip(rivals, printed, strict=True):
            is_second = len(rivals) > 2 and value == second != best
            cells[column] = cells[column]._replace(bold=value == best, second=is_second)


def interval_text(bounds: Sequence[float] | None, factor: float = 1, sign: str = "", decimals: int = 3) -> str:
    return f"[{factor * bounds[0]:{sign}.{decimals}f}, {factor * bounds[1]:{sign}.{decimals}f}]" if bounds else ""


def heading(result: Result) -> str:
    text = f"{result.task}, {result.dataset.describe()}"
    if result.whole_test_set:
        return text
    if result.split == "test":
        return f"{text}, part of the test set"
    return f"{text}, the {result.split} set"


def result_table(result: Result) -> Table:
    intervals, usual = result.sound_intervals, usual_scores(result.dataset)
    every = usual_scores(result.dataset, result.extra)
    columns = [Column("Category", numeric=False), Column("Samples"), *(Column(shown.name) for shown in every)]
    if result.turning_alone:
        columns += [Column(f"Turning alone {shown.name}") for shown in usual]
    if intervals:
        columns += [Column(f"{shown.name} 95%") for shown in usual]
    if result.resampled:
        columns += [Column(f"Resampled {shown.name}") for shown in usual]

    def row(scope: str) -> list[Cell]:
        samples = result.samples_at(scope)
        cells = [Cell(scope_name(scope)), Cell(f"{samples:,}"), *seed_cells([result], scope, every)]
        cells = [cell._replace(bold=scope in _MEANS) for cell in cells]
        if result.turning_alone:
            cells += seed_cells([result.turning_alone], scope, usual)
        if intervals:
            cells += [Cell(interval_text(intervals.get(scope, {}).get(shown.key), shown.factor)) for shown in usual]
        if result.resampled:
            cells += seed_cells([result.resampled], scope, usual)
        return cells

    rows = [[row(scope) for scope in section] for section in table_scopes(result)]
    return Table(f"{result.title()}: {heading(result)}", columns, rows, result_notes([result]))


def result_notes(seeds: Sequence[Result]) -> list[str]:
    result = seeds[0]
    notes = [legend(usual_scores(result.dataset, result.extra), result.dataset)]
    if result.dataset.has_intervals:
        notes.append("The 95% confidence intervals are a bootstrap over objects.")
        rows = [scope for section in scopes(result, result.dataset.unseen) for scope in section]
        if any(scope not in result.sound_intervals for scope in rows):
            notes[-1] += f" {NO_INTERVAL}"
    if result.resampled:
        notes.append(
            "Resampled is the score of a second sampling of the ground truth's surface. It is a floor: "
            "a model that found the surface exactly would score about that, and not 0."
        )
    for name, extra in result.extra.items():
        if extra.interval and len(seeds) == 1 and result.interval_method == "bootstrap-t":
            shown = shown_as(name, result.dataset)
            notes.append(f"The mean {shown.name} has the 95% interval {interval_text(extra.interval, shown.factor)}.")
    if result.started_from:
        notes.append(f"Fine-tuned from {started_from(result)}.")
    return notes + turning_notes([result]) + result.notes


def turning_alone(seeds: Sequence[Result]) -> list[ModelAverages]:
    """That of every seed, or else none."""
    found = [seed.turning_alone for seed in seeds if seed.turning_alone]
    return found if len(found) == len(seeds) else []


def turning_notes(results: Sequence[Result]) -> list[str]:
    notes = []
    if any(result.turning_alone for result in results):
        notes.append(
            "Each view also turns the clouds. Turning alone takes the best or worst of the same turns, "
            "but keeps each sample's usual image."
        )
    if any(result.tried_every_view and not result.turning_alone for result in results):
        notes.append(
            "A best-view or worst-view result of an earlier release mixes the image's effect with that of turning the "
            "clouds. Evaluate it again to see what the turning alone gives."
        )
    return notes


def started_from(result: Result) -> str:
    return ", and that from ".join(
        f"{start.model} ({start.task}, weights {start.weights_sha256[:8]})" for start in result.started_from
    )
