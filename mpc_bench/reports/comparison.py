"""Several results side by side. Seeds of one model become one row, and only like is ranked with like."""

from collections.abc import Sequence

import numpy as np

from mpc_bench.errors import UserError
from mpc_bench.protocol.published import Reported, reported
from mpc_bench.protocol.tasks import TASKS
from mpc_bench.records.averaging import ObjectTotals
from mpc_bench.records.results import Result
from mpc_bench.records.seeds import check_seeds
from mpc_bench.reports import scores
from mpc_bench.reports.scores import SHOWN
from mpc_bench.reports.tables import Cell, Column, Table

_Seeds = list[Result]
_BLANK = [Cell() for _ in SHOWN]


class Comparison:
    def __init__(self, results: Sequence[Result]) -> None:
        self.first = results[0]
        self.titles = list(dict.fromkeys(result.title() for result in results))
        self.tasks: dict[str, dict[str, _Seeds]] = {}  # by task, then by title
        for result in sorted(results, key=lambda result: TASKS.index(result.task)):
            self.tasks.setdefault(result.task, {}).setdefault(result.title(), []).append(result)
            _require_like(self.first, self._first_of(result.task), result)
        for models in self.tasks.values():
            for seeds in models.values():
                check_seeds(seeds)

    def overview(self, paper: bool = False) -> list[Table]:
        differences = self.differences()
        return [self.summary(paper), differences] if differences else [self.summary(paper)]

    def summary(self, paper: bool = False) -> Table:
        """Models in rows, and each task's means in columns."""
        places = [(task, scope) for task in self.tasks for scope in scores.mean_scopes(self._first_of(task))]
        columns = [Column("Model", numeric=False)]
        rows = {title: [Cell(title)] for title in self.titles}
        for task, scope in places:
            columns += _score_columns(f"{task} {scope.partition('/')[2]}".strip())
            ranked = self._ranked(task, scope)
            for title, row in rows.items():
                row += ranked.get(title, _BLANK)
        whole = all(self._first_of(task).whole_test_set for task in self.tasks)
        title = self.first.dataset.describe() + ("" if whole else ", not on the whole test set")
        table = Table(title, columns, [list(rows.values())], self._notes(paper))
        if paper:
            table.sections.append([])
            for name, by_task in self._reported().items():
                cells = [cell for task, scope in places for cell in _reported_cells(by_task.get(task), scope)]
                table.sections[-1].append([Cell(name), *cells])
        return table

    def by_category(self, paper: bool = False) -> list[Table]:
        """For each task, categories in rows and models in columns."""
        return [self._by_category(task, paper) for task in self.tasks]

    def differences(self) -> Table | None:
        """Each model against the first one of its task, sample by sample."""
        columns = [Column("Model", numeric=False)]
        rows = {title: [Cell(title)] for title in self.titles}
        for task, models in self.tasks.items():
            if len(models) < 2:
                continue
            columns += [Column(f"{shown.name} difference", task, ("low", "high")) for shown in SHOWN]
            reference = next(iter(models))
            for title, row in rows.items():
                if title == reference:
                    row += [Cell("reference") for _ in SHOWN]
                elif title in models:
                    row += _paired(models[title], models[reference])
                else:
                    row += _BLANK
        if len(columns) == 1:
            return None
        note = "Each model minus the reference, on the same samples. The 95% intervals resample objects, not seeds."
        if any(len(cell.values) == 1 for row in rows.values() for cell in row):
            note += f" {scores.NO_INTERVAL}"
        return Table("Paired differences", columns, [list(rows.values())], [note])

    def _by_category(self, task: str, paper: bool) -> Table:
        theirs = {}
        if paper:
            theirs = {name: by_task[task] for name, by_task in self._reported().items() if task in by_task}
        columns = [Column("Category", numeric=False)]
        for title in [*self.tasks[task], *theirs]:
            columns += _score_columns(f"{task} {title}" if len(self.tasks) > 1 else title)

        def row(scope: str) -> list[Cell]:
            groups = [*self._ranked(task, scope).values(), *(_reported_cells(item, scope) for item in theirs.values())]
            return [Cell(scores.scope_name(scope)), *(cell for cells in groups for cell in cells)]

        sections = scores.scopes(self._first_of(task), self.first.dataset.unseen)
        rows = [[row(scope) for scope in section] for section in sections]
        return Table(scores.heading(self._first_of(task)), columns, rows, self._notes(paper))

    def _first_of(self, task: str) -> Result:
        return next(iter(self.tasks[task].values()))[0]

    def _ranked(self, task: str, scope: str) -> dict[str, list[Cell]]:
        """The cells of each model of the task, with the best in bold. Controls do not compete."""
        models = self.tasks[task]
        cells = {title: scores.seed_cells(seeds, scope) for title, seeds in models.items()}
        scores.mark_best([cells[title] for title, seeds in models.items() if not seeds[0].control])
        return cells

    def _reported(self) -> dict[str, dict[str, Reported]]:
        """The papers' rows for this kind of data, by title and then by task."""
        is_vipc = self.first.dataset.origin == "vipc"
        found: dict[str, dict[str, Reported]] = {}
        for row in reported():
            if row.dataset == ("ShapeNet-ViPC" if is_vipc else "ModelNet-MPC") and row.task in self.tasks:
                title = f"{row.method} (reported by {row.paper})" if is_vipc else f"{row.method} (reported)"
                found.setdefault(title, {})[row.task] = row
        return found

    def _notes(self, paper: bool) -> list[str]:
        notes = [scores.LEGEND]
        models = [item for by_title in self.tasks.values() for item in by_title.items()]
        counts = sorted({f"{title}: {len(seeds)}" for title, seeds in models if len(seeds) > 1})
        if counts:
            notes.append(f"± is the standard deviation over seeds ({'; '.join(counts)}).")
        notes += dict.fromkeys(note for _, seeds in models for note in seeds[0].notes)
        if not paper:
            return notes
        if self.first.dataset.is_the_authors or self.first.dataset.origin == "vipc":
            notes.append("Reported rows are as the papers print them.")
        else:
            notes.append("Reported rows are as the papers print them, on the authors' data, and are not ranked here.")
        return notes + [row.note for by_task in self._reported().values() for row in by_task.values() if row.note]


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


def _score_columns(group: str) -> list[Column]:
    return [Column(shown.name, group, ("sd",)) for shown in SHOWN]


def _reported_cells(row: Reported | None, scope: str) -> list[Cell]:
    key = scope.replace("groups/", "mean_").removeprefix("categories/")
    if row is None or key not in row.scores:
        return _BLANK
    return [scores.number(value) for value in row.scores[key]]


def _paired(seeds: _Seeds, reference: _Seeds) -> list[Cell]:
    def per_sample(results: _Seeds) -> np.ndarray:
        by_seed = [[shown.factor * result.arrays[shown.key] for shown in SHOWN] for result in results]
        return np.mean(by_seed, axis=0).T

    totals = ObjectTotals(reference[0].arrays["id"], per_sample(seeds) - per_sample(reference))
    means, intervals = totals.headline(reference[0].dataset.average)
    if not intervals:
        return [Cell(f"{mean:+.3f}", (mean,)) for mean in means.tolist()]
    return [
        Cell(f"{mean:+.3f} {scores.interval_text(bounds, sign='+')}", (mean, *bounds))
        for mean, bounds in zip(means.tolist(), intervals, strict=True)
    ]
