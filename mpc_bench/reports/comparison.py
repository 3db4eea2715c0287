"""Several results side by side. Seeds of one model become one row, and only like is ranked with like."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from mpc_bench.errors import UserError
from mpc_bench.harness.averaging import ObjectTotals
from mpc_bench.harness.results import Result, check_seeds
from mpc_bench.protocol.published import Reported, reported
from mpc_bench.protocol.tasks import TASKS
from mpc_bench.reports.scores import LEGEND, SHOWN, heading, interval_text, number, scope_name, scopes, scores_at
from mpc_bench.reports.tables import Cell, Column, Table

_Seeds = list[Result]


class Comparison:
    def __init__(self, results: Sequence[Result]) -> None:
        self.first = results[0]
        self.titles = list(dict.fromkeys(result.title() for result in results))
        self.tasks: dict[str, dict[str, _Seeds]] = {task: {} for task in TASKS if any(r.task == task for r in results)}
        for result in results:
            peer = next(other for other in results if other.task == result.task)
            if result.benchmark_key != self.first.benchmark_key:
                raise UserError(
                    f"{self.first.title()} and {result.title()} have different benchmark keys and cannot be ranked.\n"
                    f"One is on {self.first.dataset.describe()} ({self.first.benchmark_key[:12]}), the other on "
                    f"{result.dataset.describe()} ({result.benchmark_key[:12]}). Evaluate both on one dataset."
                )
            if result.selection != peer.selection:
                raise UserError(
                    f"{peer.title()} and {result.title()} were scored on different {result.task} samples.\n"
                    "Evaluate both with the same --split, --categories and --limit."
                )
            self.tasks[result.task].setdefault(result.title(), []).append(result)
        for models in self.tasks.values():
            for seeds in models.values():
                check_seeds(seeds)

    def summary(self, paper: bool = False) -> Table:
        places = [(task, scope) for task in self.tasks for scope in self._means(task)]
        columns = [Column("Model", numeric=False)]
        for task, scope in places:
            columns += [Column(name, f"{task} {scope.partition('/')[2]}".strip(), ("sd",)) for name, _, _ in SHOWN]
        rows = [[Cell(title)] for title in self.titles]
        for task, scope in places:
            for row, cells in zip(rows, self._ranked(task, scope, self.titles), strict=True):
                row += cells
        table = Table(self._title(), columns, [rows], self._notes())
        if paper:
            table.sections.append(
                [[Cell(name), *self._reported_cells(found, places)] for name, found in self._reported().items()]
            )
            table.notes += self._paper_notes()
        return table

    def by_category(self, paper: bool = False) -> list[Table]:
        tables = []
        for task, models in self.tasks.items():
            theirs = {name: found for name, found in self._reported().items() if paper and task in found}
            columns = [Column("Category", numeric=False)]
            for title in *models, *theirs:
                columns += [Column(name, f"{task} " * (len(self.tasks) > 1) + title, ("sd",)) for name, _, _ in SHOWN]
            sections: list[list[list[Cell]]] = []
            for section in scopes(self._any(task), self.first.dataset.unseen):
                sections.append([])
                for scope in section:
                    cells = self._ranked(task, scope, list(models))
                    cells += [self._reported_cells(found, [(task, scope)]) for found in theirs.values()]
                    sections[-1].append([Cell(scope_name(scope)), *(cell for pair in cells for cell in pair)])
            tables.append(
                Table(heading(self._any(task)), columns, sections, self._notes() + self._paper_notes() * paper)
            )
        return tables

    def differences(self) -> Table | None:
        """Each model against the first one of its task, sample by sample."""
        columns, rows = [Column("Model", numeric=False)], {title: [Cell(title)] for title in self.titles}
        for task, models in self.tasks.items():
            if len(models) < 2:
                continue
            columns += [Column(f"{name} difference", task, ("low", "high")) for name, _, _ in SHOWN]
            base = next(iter(models.values()))
            for title, row in rows.items():
                if models.get(title) is base:
                    row += [Cell("reference")] * len(SHOWN)
                else:
                    row += _paired(models[title], base) if title in models else [Cell()] * len(SHOWN)
        note = "Each model minus the reference, on the same samples. The 95% intervals resample objects, not seeds."
        return Table("Paired differences", columns, [list(rows.values())], [note]) if len(columns) > 1 else None

    def _any(self, task: str) -> Result:
        return next(iter(self.tasks[task].values()))[0]

    def _means(self, task: str) -> list[str]:
        return ["mean", *(f"groups/{group}" for group in self._any(task).groups or ())]

    def _title(self) -> str:
        whole = all(self._any(task).whole_test_set for task in self.tasks)
        return self.first.dataset.describe() + ("" if whole else ", not on the whole test set")

    def _notes(self) -> list[str]:
        counts = {f"{title}: {len(s)}" for models in self.tasks.values() for title, s in models.items() if len(s) > 1}
        seeds = [f"± is the standard deviation over seeds ({'; '.join(sorted(counts))})."] if counts else []
        return [LEGEND, *seeds, *self.first.notes]

    def _ranked(self, task: str, scope: str, titles: Sequence[str]) -> list[list[Cell]]:
        """A CD and an FS cell for each title, with the best in bold. Controls do not compete."""
        models = self.tasks[task]
        rows = [
            [_over_seeds(models.get(title, []), scope, key, factor) for _, key, factor in SHOWN] for title in titles
        ]
        rivals = [
            row for title, row in zip(titles, rows, strict=True) if title in models and not models[title][0].control
        ]
        for column, pick in enumerate((min, max) if len(rivals) > 1 else ()):
            best = pick(rivals, key=lambda row: row[column].values[0] or 0)
            best[column] = best[column]._replace(bold=True)
        return rows

    def _reported(self) -> dict[str, dict[str, Reported]]:
        dataset = "ShapeNet-ViPC" if self.first.dataset.origin == "vipc" else "ModelNet-MPC"
        found: dict[str, dict[str, Reported]] = {}
        for row in reported():
            if row.dataset == dataset and row.task in self.tasks:
                source = f" by {row.paper}" * (dataset == "ShapeNet-ViPC")
                found.setdefault(f"{row.method} (reported{source})", {})[row.task] = row
        return found

    def _reported_cells(self, found: dict[str, Reported], places: Sequence[tuple[str, str]]) -> list[Cell]:
        cells: list[Cell] = []
        for task, scope in places:
            key = scope.replace("groups/", "mean_").removeprefix("categories/")
            cells += map(number, found[task].scores.get(key, (None, None)) if task in found else (None, None))
        return cells

    def _paper_notes(self) -> list[str]:
        same = self.first.dataset.is_the_authors or self.first.dataset.origin == "vipc"
        lead = "Reported rows are as the papers print them" + (
            "." if same else ", on the authors' data, and are not ranked here."
        )
        return [lead, *(row.note for found in self._reported().values() for row in found.values() if row.note)]


def _over_seeds(seeds: _Seeds, scope: str, key: str, factor: float) -> Cell:
    values = [factor * getattr(scores_at(result, scope), key) for result in seeds]
    if len(values) < 2:
        return number(values[0] if values else None)
    mean, spread = float(np.mean(values)), float(np.std(values, ddof=1))
    return Cell(f"{mean:.3f} ± {spread:.3f}", (mean, spread))


def _paired(seeds: _Seeds, base: _Seeds) -> list[Cell]:
    def per_sample(results: _Seeds) -> np.ndarray:
        return np.mean([[factor * result.arrays[key] for _, key, factor in SHOWN] for result in results], axis=0).T

    totals = ObjectTotals(base[0].arrays["id"], per_sample(seeds) - per_sample(base))
    means, intervals = totals.headline(base[0].dataset.average)
    return [
        Cell(f"{mean:+.3f} {interval_text(bounds, sign='+')}".strip(), (mean, *(bounds or ())))
        for mean, bounds in zip_longest(means.tolist(), intervals or ())
    ]
