"""Several results side by side. Seeds of one model become one row, and only like is ranked with like."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpc_bench.errors import UserError
from mpc_bench.protocol.published import Reported, reported
from mpc_bench.protocol.tasks import TASKS
from mpc_bench.records.averaging import WITHOUT_DUPLICATES, ModelAverages, ObjectTotals, average_without
from mpc_bench.records.datasets import DatasetInfo
from mpc_bench.records.methods import row_names, unshown_settings
from mpc_bench.records.results import TURNING_ALONE, Result
from mpc_bench.records.seeds import check_seeds, seeds_text
from mpc_bench.reports import scores
from mpc_bench.reports.latex import escaped
from mpc_bench.reports.layout import Layout
from mpc_bench.reports.scores import TASK_TITLES, Shown
from mpc_bench.reports.tables import MODEL_COLUMN, Cell, Column, Table

_Seeds = list[Result]


class _Line(NamedTuple):
    """A row of scores: those of a title's results, or what turning the clouds alone gave them."""

    title: str
    is_turning: bool = False


class Comparison:
    def __init__(self, results: Sequence[Result], layout: Layout | None = None) -> None:
        self.layout = layout or Layout()
        names, shared = row_names(results)
        self.names = self.layout.renamed(names)  # what the tables call each title
        self._latex_names = self.layout.in_latex(names)
        results = [result for result in results if self.layout.keeps_task(result.task)]
        if not results:
            raise UserError("No result is of a task that --columns names.")
        sentences = [shared] if shared else []
        self._shared_settings = " ".join(sentences + unshown_settings(results, self.names)) or None
        extras = list(dict.fromkeys(name for result in results for name in result.extra))
        self.first, self._shown = results[0], self.layout.scores(results[0].dataset, extras)
        self.titles = list(dict.fromkeys(result.title() for result in results))
        self.tasks: dict[str, dict[str, _Seeds]] = {}  # by task, then by title
        for result in sorted(results, key=lambda result: TASKS.index(result.task)):
            self.tasks.setdefault(result.task, {}).setdefault(result.title(), []).append(result)
            _require_like(self.first, self._first_of(result.task), result)
        for models in self.tasks.values():
            for seeds in models.values():
                check_seeds(seeds)
            _share_duplicates(list(models.values()))

    def overview(self, paper: bool = False) -> list[Table]:
        differences = self.differences() if self.layout.differences else None
        return [self.summary(paper), differences] if differences else [self.summary(paper)]

    def summary(self, paper: bool = False) -> Table:
        """Models in rows, and each task's means in columns."""
        places = [
            (task, scope)
            for task in self.tasks
            for mean in self.layout.scopes(scores.mean_scopes(self._first_of(task)))
            for scope in scores.with_duplicates_left_out(self._fullest_of(task), mean)
        ]
        columns, rows = [MODEL_COLUMN], self._empty_rows()
        for task, scope in places:
            columns += self._score_columns(_column_group(task, scope), _group_in_a_paper(task, scope))
            ranked = self._ranked(task, scope)
            for line, row in rows.items():
                row += ranked.get(line, self._blank())
        whole = all(self._first_of(task).whole_test_set for task in self.tasks)
        title = self.first.dataset.describe()
        if all(self._first_of(task).split == "val" for task in self.tasks):
            title += ", scored on the validation set"
        elif not whole:
            title += ", scored on part of the test set"
        table = Table(title, columns, [list(rows.values())], self._notes(paper), self.layout.label)
        table.caption = self._caption("Results", list(self.tasks), paper)
        if paper:
            table.sections.append([])
            for name, by_task in self._reported().items():
                cells = [cell for task, scope in places for cell in self._reported_cells(by_task.get(task), scope)]
                table.sections[-1].append([Cell(name), *cells])
        return table

    def by_category(self, paper: bool = False) -> list[Table]:
        """For each task, categories in rows and models in columns."""
        return [self._by_category(task, paper) for task in self.tasks]

    def differences(self) -> Table | None:
        """Each model against the first one of its task, sample by sample."""
        columns, rows = [MODEL_COLUMN], self._empty_rows()
        for task, models in self.tasks.items():
            if len(models) < 2:
                continue
            columns += [
                shown.column(task, " difference", ("low", "high"))._replace(group_latex=TASK_TITLES[task])
                for shown in self._shown
            ]
            lines = self._lines(task)
            reference = next(iter(lines))
            for line, row in rows.items():
                if line == reference:
                    row += [Cell("reference") for _ in self._shown]
                elif line in lines:
                    gaps = self._per_sample(task, line) - self._per_sample(task, reference)
                    row += _paired(gaps, self._first_of(task), self._shown)
                else:
                    row += self._blank()
        if len(columns) == 1:
            return None
        note = "Each model minus the reference, on the same samples."
        if self.first.dataset.has_intervals:
            note += " The 95% confidence intervals are a bootstrap over objects, not over seeds."
            if any(len(cell.values) == 1 for row in rows.values() for cell in row):
                note += f" {scores.NO_INTERVAL}"
        return Table("Paired differences", columns, [list(rows.values())], [note], f"{self.layout.label}-differences")

    def _by_category(self, task: str, paper: bool) -> Table:
        theirs = {}
        if paper:
            theirs = {name: by_task[task] for name, by_task in self._reported().items() if task in by_task}
        columns = [Column("Category", numeric=False)]
        for name in [*map(self._name, self._lines(task)), *map(Cell, theirs)]:
            group = f"{task} {name.text}" if len(self.tasks) > 1 else name.text
            columns += self._score_columns(group, name.latex or escaped(name.text))

        def row(scope: str) -> list[Cell]:
            groups = list(self._ranked(task, scope).values())
            groups += [self._reported_cells(item, scope) for item in theirs.values()]
            return [Cell(scores.scope_name(scope)), *(cell for cells in groups for cell in cells)]

        sections = scores.table_scopes(self._fullest_of(task))
        rows = [[row(scope) for scope in section] for section in sections]
        label = f"{self.layout.label}-{task}" if len(self.tasks) > 1 else self.layout.label
        caption = self._caption(f"{TASK_TITLES[task]} results by category", [task], paper)
        return Table(scores.heading(self._first_of(task)), columns, rows, self._notes(paper), label, caption)

    def _lines(self, task: str) -> dict[_Line, Sequence[ModelAverages]]:
        """Each with its seeds."""
        lines: dict[_Line, Sequence[ModelAverages]] = {}
        for title, seeds in self.tasks[task].items():
            lines[_Line(title)] = seeds
            if turned := scores.turning_alone(seeds):
                lines[_Line(title, is_turning=True)] = turned
        return lines

    def name_cell(self, title: str, ending: str = "") -> Cell:
        latex = self._latex_names.get(title)
        return Cell(self.names[title] + ending, latex=latex + ending if latex else "")

    def _name(self, line: _Line) -> Cell:
        return self.name_cell(line.title, ", turning alone" if line.is_turning else "")

    def _per_sample(self, task: str, line: _Line) -> np.ndarray:
        """(samples, shown scores), averaged over the seeds."""
        prefix = TURNING_ALONE if line.is_turning else ""
        keys = [shown.key for shown in self._shown]
        return np.mean([seed.per_sample(prefix, keys) for seed in self.tasks[task][line.title]], axis=0)

    def _empty_rows(self) -> dict[_Line, list[Cell]]:
        lines = {line for task in self.tasks for line in self._lines(task)}
        in_order = sorted(lines, key=lambda line: (self.titles.index(line.title), line.is_turning))
        return {line: [self._name(line)] for line in in_order}

    def _score_columns(self, group: str, group_latex: str) -> list[Column]:
        return [shown.column(group)._replace(group_latex=group_latex) for shown in self._shown]

    def _blank(self) -> list[Cell]:
        return [Cell() for _ in self._shown]

    def _reported_cells(self, row: Reported | None, scope: str) -> list[Cell]:
        if row is None or scope not in row.scores:
            return self._blank()
        printed = dict(zip(("cd_l2", "fscore"), row.scores[scope], strict=True))
        return [scores.number(printed.get(shown.key), shown.decimals) for shown in self._shown]

    def _first_of(self, task: str) -> Result:
        return next(iter(self.tasks[task].values()))[0]

    def _fullest_of(self, task: str) -> Result:
        """A result that has the scores without duplicates, if any has."""
        results = (result for seeds in self.tasks[task].values() for result in seeds)
        return next((result for result in results if result.without_duplicates), self._first_of(task))

    def _ranked(self, task: str, scope: str) -> dict[_Line, list[Cell]]:
        """The cells of each model of the task, with the best in bold. Controls do not compete."""
        models = self.tasks[task]
        cells = {line: scores.seed_cells(seeds, scope, self._shown) for line, seeds in self._lines(task).items()}
        scores.mark_best([cells[line] for line in cells if not models[line.title][0].control], self._shown)
        return cells

    def _reported(self) -> dict[str, dict[str, Reported]]:
        """The papers' rows for this kind of data, by title and then by task."""
        require_reported_rows(self.first.dataset)
        is_vipc = self.first.dataset.origin == "vipc"
        found: dict[str, dict[str, Reported]] = {}
        for row in reported():
            if row.dataset == ("ShapeNet-ViPC" if is_vipc else "ModelNet-MPC") and row.task in self.tasks:
                title = f"{row.method} (reported by {row.paper})" if is_vipc else f"{row.method} (reported)"
                found.setdefault(title, {})[row.task] = row
        return found

    def _caption(self, subject: str, tasks: Sequence[str], paper: bool) -> str:
        """What a reader of a paper needs. The settings and the other notes are for its authors to word."""
        dataset, firsts = self.first.dataset, [self._first_of(task) for task in tasks]
        sentences = [f"{subject} on {scores.samples_in_a_paper(firsts)}.", scores.caption_legend(self._shown, dataset)]
        return " ".join(sentences + self._spread_notes() + (self._reported_notes() if paper else []))

    def _spread_notes(self) -> list[str]:
        models = [item for by_title in self.tasks.values() for item in by_title.items()]
        counts = sorted({(self.names[title], seeds_text(seeds)) for title, seeds in models if len(seeds) > 1})
        if len({count for _, count in counts}) == 1:
            return [f"± is the standard deviation over {counts[0][1]}."]
        if counts:
            return [f"± is the standard deviation over seeds ({'; '.join(f'{n}: {c}' for n, c in counts)})."]
        return []

    def _reported_notes(self) -> list[str]:
        if self.first.dataset.is_the_authors or self.first.dataset.origin == "vipc":
            return ["Reported rows are as the papers print them."]
        return ["Reported rows are as the papers print them, on the authors' data, and are not ranked here."]

    def _notes(self, paper: bool) -> list[str]:
        notes = [scores.legend(self._shown, self.first.dataset)]
        if self._shared_settings:
            notes.append(self._shared_settings)
        notes += self._spread_notes()
        results = [seed for models in self.tasks.values() for seeds in models.values() for seed in seeds]
        notes += scores.turning_notes(results)
        notes += dict.fromkeys(note for result in results for note in result.notes)
        if any(self._fullest_of(seed.task).without_duplicates and not seed.without_duplicates for seed in results):
            notes.append("A result of an earlier release has a score without duplicates only beside its .samples.npz.")
        if not paper:
            return notes
        notes += self._reported_notes()
        return notes + [row.note for by_task in self._reported().values() for row in by_task.values() if row.note]


def require_reported_rows(dataset: DatasetInfo) -> None:
    if dataset.origin in ("pcn", "shapenet", "kitti", "pairs"):
        raise UserError("--paper has rows only for ModelNet-MPC and ShapeNet-ViPC. Leave it out.")


def _column_group(task: str, scope: str) -> str:
    group = "over samples" if scope == "sample_mean" else scope.removeprefix(WITHOUT_DUPLICATES).partition("/")[2]
    words = task, group, "without duplicates" if scope.startswith(WITHOUT_DUPLICATES) else ""
    return " ".join(filter(None, words))


def _group_in_a_paper(task: str, scope: str) -> str:
    details = _column_group(task, scope).removeprefix(task).strip().replace("n without", "n, without")
    return f"{TASK_TITLES[task]} ({details})" if details else TASK_TITLES[task]


def _share_duplicates(rows: Sequence[_Seeds]) -> None:
    """Results before format version 3 name no duplicates. They take, in place, those of another on the same samples."""
    duplicates = next((seed.duplicates for seeds in rows for seed in seeds if seed.duplicates), None)
    if not duplicates:
        return
    for seeds in rows:
        for place, seed in enumerate(seeds):
            if seed.duplicates is None:
                seeds[place] = _told_of(duplicates, seed)


def _told_of(duplicates: dict[str, str], result: Result) -> Result:
    try:
        ids, values = result.arrays["id"], result.per_sample()
    except UserError:  # a table without differences needs no .samples.npz
        return result
    without = average_without(duplicates, ids, values, result.unseen, result.dataset.average)
    known = {"duplicates": duplicates, "duplicate_objects": len(duplicates), "without_duplicates": without}
    return result.model_copy(update=known)


def _require_like(first: Result, first_of_task: Result, result: Result) -> None:
    if not result.dataset.is_same(first.dataset):
        raise UserError(
            f"{first.title()} and {result.title()} have different benchmark keys or objects, and cannot be ranked.\n"
            f"One is on {first.dataset.describe()} ({first.benchmark_key[:12]}), the other on "
            f"{result.dataset.describe()} ({result.benchmark_key[:12]}). Evaluate both on one dataset."
        )
    if result.selection != first_of_task.selection:
        raise UserError(
            f"{first_of_task.title()} and {result.title()} were scored on different {result.task} samples.\n"
            "Evaluate both with the same --split, --categories and --limit."
        )


def _paired(gaps: np.ndarray, result: Result, shown: Sequence[Shown]) -> list[Cell]:
    """From (samples, shown scores) differences on the samples of `result`."""
    totals = ObjectTotals(result.arrays["id"], gaps * [score.factor for score in shown])
    means, intervals = totals.headline(result.dataset)
    cells = []
    for column, (score, mean) in enumerate(zip(shown, means.tolist(), strict=True)):
        if math.isnan(mean):
            cells.append(Cell())
            continue
        bounds = intervals.get(column, ())
        interval = scores.interval_text(bounds, sign="+", decimals=score.decimals)
        cells.append(Cell(f"{mean:+.{score.decimals}f} {interval}".rstrip(), (mean, *bounds)))
    return cells
