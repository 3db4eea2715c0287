"""What a benchmark ends with: its tables, reports and figures."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from matplotlib.figure import Figure

from mpc_bench import defaults
from mpc_bench.datasets.batches import read_batch
from mpc_bench.errors import UserError, some_of
from mpc_bench.evaluation.selection import Selection
from mpc_bench.files import write_atomically
from mpc_bench.loading.costs import describe_device, measure_cost
from mpc_bench.loading.named_models import NamedModel, open_model
from mpc_bench.progress import say
from mpc_bench.records.costs import Cost
from mpc_bench.records.methods import method_name, row_names
from mpc_bench.records.results import Result
from mpc_bench.records.runs import RESUME, WEIGHTS, Curves
from mpc_bench.records.seeds import check_seeds
from mpc_bench.records.tensor_files import read_curves
from mpc_bench.reports.comparison import Comparison
from mpc_bench.reports.curves import runs_figure
from mpc_bench.reports.efficiency import cost_notes, efficiency_table
from mpc_bench.reports.figures import completions_figure, encode_figure
from mpc_bench.reports.formats import BY_SUFFIX, FORMATS
from mpc_bench.reports.layout import Layout, title_called
from mpc_bench.reports.pages import Picture, report_page
from mpc_bench.reports.pooling import Pooled
from mpc_bench.reports.scores import TASK_TITLES, number, shown_as
from mpc_bench.reports.tables import MODEL_COLUMN, Cell, Column, Table
from mpc_bench.runtime.world import World
from mpc_bench.workflows.benchmark.folder import BenchmarkFolder
from mpc_bench.workflows.benchmark.jobs import Job
from mpc_bench.workflows.benchmark.worker import cause_of
from mpc_bench.workflows.figure import choose_samples, completions_of, figure_rows

_T = TypeVar("_T")
_Scored = Sequence[tuple[Job, Result]]


@dataclass(frozen=True)
class Presentation:
    layout: Layout = field(default_factory=Layout)
    paper: bool = False  # whether to add the papers' rows


class Candidate(NamedTuple):
    """A run of a sweep."""

    job: Job
    score: float | None  # on the validation objects; None if it failed
    is_chosen: bool


def read_results(jobs: Sequence[Job], folder: BenchmarkFolder) -> list[tuple[Job, Result]]:
    """With one label for each entry: its config's name of today, or else the fullest of its runs' labels.

    Those can differ between tasks, since a label leaves out what the task's preset has anyway. And where a
    sweep chose other settings for each task, the label names none of them.
    """
    scored = [(job, Result.read(folder.result(job))) for job in jobs]
    labels: dict[str, str] = {}
    for job, result in scored:
        is_swept_apart = any(other.entry == job.entry and other.variant != job.variant for other in jobs)
        label = job.unswept_label if is_swept_apart else result.model
        labels[job.entry] = job.row or max(label, labels.get(job.entry, ""), key=len)
    return [(job, result.model_copy(update={"model": labels[job.entry]})) for job, result in scored]


def inconsistent_rows(scored: _Scored) -> dict[tuple[str, str], str]:
    """By title and task, why a row's results may not be averaged as seeds."""
    rows: dict[tuple[str, str], list[Result]] = {}
    for _, result in scored:
        rows.setdefault((result.title(), result.task), []).append(result)
    causes = {}
    for place, seeds in rows.items():
        try:
            check_seeds(seeds)
        except UserError as error:
            causes[place] = str(error).splitlines()[0]
    return causes


def _best_first(rows: Iterable[Sequence[Result]]) -> list[Result]:
    """By each model's mean over its seeds, which keep their order."""
    ranked = sorted(rows, key=lambda seeds: Pooled(seeds).ranked())
    return [result for seeds in ranked for result in seeds]


def _of_rows(given: Mapping[str, str], *namings: Mapping[str, str]) -> dict[str, str]:
    """Those of a user's new names that are for a row."""
    missing = [old for old in given if not any(title_called(old, names) for names in namings)]
    if missing:
        say(f"There is no row {some_of(missing)} to rename. The rows are {', '.join(namings[-1].values())}.")
    return {old: new for old, new in given.items() if old not in missing}


def _sweep_names(jobs: Sequence[Job], scored: _Scored, comparison: Comparison) -> dict[str, Cell]:
    """By entry. These are not the main table's names, which may include the settings that were chosen."""
    plain = {job.entry: job.row or method_name(job.model) for job in jobs}
    uses = Counter(plain.values())
    cells = {entry: Cell(name if uses[name] == 1 else entry) for entry, name in plain.items()}
    for job, result in scored:
        if job.entry in cells:
            main = comparison.name_cell(result.title())
            is_renamed = main.text in comparison.layout.renames.values()
            cells[job.entry] = main if is_renamed else main._replace(text=cells[job.entry].text)
    return cells


def _sweep_table(candidates: Sequence[Candidate], scored: _Scored, comparison: Comparison) -> Table:
    jobs, rules = [job for job, _, _ in candidates], comparison.first.dataset
    ranking, tasks = shown_as(rules.ranking, rules), dict.fromkeys(job.task for job in jobs)
    names = _sweep_names(jobs, scored, comparison)
    rows: dict[tuple[str, str], dict[str, Cell]] = {}
    for job, score, is_chosen in candidates:
        cell = Cell("failed") if score is None else number(ranking.factor * score)._replace(bold=is_chosen)
        rows.setdefault((job.entry, job.variant), {})[job.task] = cell
    columns = [ranking.column(f"{task} validation", parts=())._replace(group_latex=TASK_TITLES[task]) for task in tasks]
    cells = [
        [names[entry], Cell(variant), *(by_task.get(task, Cell()) for task in tasks)]
        for (entry, variant), by_task in rows.items()
    ]
    note = "Scores on the validation objects, with the first seed. Each model's lowest score was chosen."
    columns = [MODEL_COLUMN, Column("Settings", numeric=False), *columns]
    return Table("Hyperparameter sweep", columns, [cells], [note], f"{comparison.layout.label}-sweep")


class Tabulator:
    def __init__(self, folder: BenchmarkFolder, selections: Mapping[str, Selection], world: World) -> None:
        self._folder, self._selections, self._world = folder, selections, world
        self.written: list[Path] = []

    def write(
        self, scored: _Scored, candidates: Sequence[Candidate], failed: Sequence[str], presentation: Presentation
    ) -> list[Table]:
        results, layout = [result for _, result in scored], presentation.layout
        names = row_names(results).names
        # A renamed row's job may have failed, and the tables of the others must still be written.
        layout = replace(layout, renames=_of_rows(layout.renames, names))
        layout = replace(layout, latex_names=_of_rows(layout.latex_names, names, layout.renamed(names)))
        comparison = Comparison(results, layout)
        tables = comparison.overview(presentation.paper)
        if failed:
            tables[0].notes.append(f"These failed, and are left out: {'; '.join(failed)}.")
        efficiency = self._efficiency(scored, comparison)
        tables += efficiency
        if candidates:
            tables.append(_sweep_table(candidates, scored, comparison))
        for suffix, kind in BY_SUFFIX.items():
            self._write(f"table{suffix}", FORMATS[kind](tables).encode())

        for position, task in enumerate(task for task in self._selections if task in comparison.tasks):
            ending = f"-{task}" if position else ""
            of_task = [(job, result) for job, result in scored if job.task == task]
            best_first = _best_first(comparison.tasks[task].values())
            for place, result in enumerate(best_first):
                if comparison.names[result.title()] != names[result.title()]:  # by --rename
                    best_first[place] = result.model_copy(update={"model": comparison.names[result.title()]})
            pictures = [self._draw(f"figure{ending}", of_task, comparison.names)]
            pictures += self._draw_curves(f"curves{ending}", of_task, comparison.names)
            self._write(f"report{ending}.html", report_page(best_first, efficiency, pictures).encode())
        return tables

    def _efficiency(self, scored: _Scored, comparison: Comparison) -> list[Table]:
        """Of each model with weights, as it is on the first of its tasks."""

        def measure(job: Job) -> Cost:
            samples = self._selections[job.task].samples
            batch = read_batch(samples, samples.interleaved(1), self._world.device).batch
            return measure_cost(open_model(self._scored_model(job), self._world.device, samples), batch, self._world)

        with_weights = [(job, result) for job, result in scored if result.parameters]
        costs = self._for_each_row(with_weights, comparison.names, measure, "the efficiency table")
        if not costs:
            return []
        notes = cost_notes(next(iter(self._selections.values())).dataset.format, describe_device(self._world))
        sizes = {(result.title(), result.parameters) for _, result in with_weights}
        if len(sizes) > len({title for title, _ in sizes}):
            notes.append("A network whose size depends on the task is given as it is on the first of its tasks.")
        cells = {name: comparison.name_cell(title) for title, name in comparison.names.items()}
        by_cell = {cells[name]: cost for name, cost in costs.items()}
        return [efficiency_table(by_cell, notes, f"{comparison.layout.label}-efficiency")]

    def _draw(self, stem: str, scored: _Scored, names: Mapping[str, str]) -> Picture:
        samples = self._selections[scored[0][0].task].samples
        choices = choose_samples(samples, (), defaults.FIGURE_ROWS)
        drawn = [(job, result) for job, result in scored if result.builtin != "input"]  # it has a column anyway
        columns = self._for_each_row(
            drawn,
            names,
            lambda job: completions_of(self._scored_model(job), samples, choices, self._world)[1],
            "the figure",
        )
        return self._write_figure(
            stem, completions_figure(figure_rows(samples, choices, columns)), "All models' completions"
        )

    def _draw_curves(self, stem: str, scored: _Scored, names: Mapping[str, str]) -> list[Picture]:
        """Of the runs that still have theirs."""
        runs: dict[str, list[Curves]] = {}
        for job, result in scored:
            if job.settings and (self._folder.run(job) / RESUME).exists():
                runs.setdefault(names[result.title()], []).append(read_curves(self._folder.run(job)))
        if not runs:
            return []
        first = scored[0][1]
        return [self._write_figure(stem, runs_figure(runs, TASK_TITLES[first.task], first.dataset), "Training curves")]

    def _write_figure(self, stem: str, figure: Figure, title: str) -> Picture:
        png = encode_figure(figure, "png")
        self._write(f"{stem}.png", png)
        self._write(f"{stem}.pdf", encode_figure(figure, "pdf"))
        return Picture(title, png)

    def _scored_model(self, job: Job) -> NamedModel:
        """Its result is of today's code, so any change in that has been accepted."""
        return self._folder.model(job, accept_code_change=True)

    def _for_each_row(
        self, scored: _Scored, names: Mapping[str, str], work: Callable[[Job], _T], use: str
    ) -> dict[str, _T]:
        """`work` on the first job of each row whose model is still there. A failure leaves out only that row."""
        firsts: dict[str, Job] = {}
        for job, result in scored:
            if not job.settings or (self._folder.run(job) / WEIGHTS).exists():
                firsts.setdefault(names[result.title()], job)
        found = {}
        for name, job in firsts.items():
            try:
                found[name] = work(job)
            except Exception as error:  # noqa: BLE001 - a user's code may raise anything
                say(f"{name} is left out of {use}: {cause_of(error)}")
        return found

    def _write(self, name: str, content: bytes) -> None:
        write_atomically(self._folder.path / name, content)
        self.written.append(self._folder.path / name)
