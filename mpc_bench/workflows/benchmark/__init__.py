"""Training, scoring and tabulating models x tasks x seeds."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from mpc_bench import defaults
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.errors import UserError, some_of
from mpc_bench.evaluation.evaluation import extra_metrics_on
from mpc_bench.evaluation.selection import Selection
from mpc_bench.progress import say
from mpc_bench.records.results import Result
from mpc_bench.reports.comparison import require_reported_rows
from mpc_bench.reports.layout import Layout
from mpc_bench.reports.tables import Cell, Column, Table, to_terminal
from mpc_bench.runtime.world import World, alone
from mpc_bench.shards import DEFAULT_DATA
from mpc_bench.training.trainer import Options
from mpc_bench.workflows.arguments import PathLike, as_list
from mpc_bench.workflows.benchmark.folder import BenchmarkFolder
from mpc_bench.workflows.benchmark.jobs import Grid, Job
from mpc_bench.workflows.benchmark.planner import Planner, Stage
from mpc_bench.workflows.benchmark.sweeps import Sweep
from mpc_bench.workflows.benchmark.tables import Candidate, Presentation, Tabulator, inconsistent_rows, read_results
from mpc_bench.workflows.benchmark.worker import Worker


def benchmark(
    models: str | Iterable[PathLike] = "all",
    data: PathLike = DEFAULT_DATA,
    tasks: str | Iterable[str] | None = None,
    *,
    networks: str | Iterable[str] = (),
    seeds: Iterable[int] = (),
    out: PathLike = defaults.BENCHMARK_FOLDER,
    preset: str | None = None,
    categories: Collection[str] | None = None,
    split: str = defaults.SPLIT,
    limit: int | None = None,
    metrics: str | Iterable[str] = (),
    sweep: Sweep | None = None,
    rename: Mapping[str, str] | None = None,
    workers: int | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    accept_code_change: bool = False,
    **settings: Any,
) -> list[Result]:
    """Train and score each model on each task with each seed, and write the tables, reports and figures.

    Call it again to continue: finished jobs are skipped, and interrupted ones resume. Several processes with the same
    `out` share the jobs.

    Args:
        models: One or more models. A built-in network's name, "file.py:name" or a config file is trained and scored. A
            run's folder, "pretrained" or a baseline ("input", "mirror" or "retrieval") is only scored. "all" stands for
            every built-in network and baseline. Each seed needs a new network, so a Module is not accepted: in a
            notebook, name its class as "__main__:Net".
        data: The dataset's folder: a built dataset, ShapeNet-ViPC, PCN, ShapeNet-55/34, KITTI, or your own pairs.
        tasks: One or more of "supervised", "denoise" and "zeroshot". The default is every task of the dataset. With
            that default, an already trained run skips any task other than its own whose objects or unseen categories
            it has trained on, and says so. On a task that you name here, such a leak is an error.
        networks: The code, as "file.py:name", of each stored run in `models` that trained your own network.
        seeds: The training seeds. The default is seed 0 alone.
        out: The folder for the runs, results, tables, reports and figures.
        preset: The network sizes and training schedule: "paper" (the default), or "small" for a CPU.
        categories: Train and score on only these categories.
        split: The objects to score: "test", or "val" while you are still choosing a design.
        limit: Score only this many samples, spread over the objects.
        metrics: More metrics to compute, as in `evaluate`.
        sweep: A hyperparameter grid, such as `{"learning_rate": [1e-3, 3e-3]}`. Every combination is trained with the
            first seed. The one with the best validation score is then trained with the other seeds, and tested.
        rename: New names for the rows of the tables, such as `{"Net": "Ours"}`.
        workers: The number of data loader processes. The default is up to 8 with a GPU, and 0 on a CPU.
        device: The torch device, such as "cpu" or "cuda:1". The default is CUDA if it is available, or else the CPU.
        overwrite: Redo the jobs whose work in `out` has other settings, data or code. Their old runs are kept.
        accept_code_change: Use a run even though its network's code now gives other results than in training.
        **settings: Training settings for every network, as in `train`, such as `steps=500`.

    Returns:
        The result of each job, for `compare` or `submit`.

    Raises:
        UserError: If any job fails. The other jobs are finished, and their tables are written, before it is raised.

    Example:
        >>> import mpc_bench
        >>> results = mpc_bench.benchmark(
        ...     ["mirror", "pcn"], "data/modelnet-mpc", "zeroshot", preset="small", steps=2, batch_size=2, limit=2
        ... )
        >>> [result.task for result in results]
        ['zeroshot', 'zeroshot']
    """
    named = [models] if isinstance(models, str | os.PathLike) else list(models)
    if not all(isinstance(model, str | os.PathLike) for model in named):
        raise UserError('Each seed needs a new network, so name its class, as "file.py:Net" or "__main__:Net".')
    grid = Grid(
        data=Path(data),
        models=[str(model) for model in named],
        networks=as_list(networks),
        tasks=as_list(tasks),
        seeds=list(seeds),
        preset=preset,
        settings=settings,
        categories=as_list(categories),
        split=split,
        limit=limit,
        metrics=as_list(metrics),
        sweep=sweep or {},
    )
    with alone(device) as world:
        options = Options(workers=workers, overwrite=overwrite, accept_code_change=accept_code_change)
        whole = Benchmark(grid, Path(out), Presentation(Layout(rename or {})), world, options)
        say(to_terminal([whole.plan()]))
        outcome = whole.run()
    say(to_terminal(outcome.tables) + outcome.summary())
    outcome.raise_failures()
    return outcome.results


@dataclass
class Outcome:
    results: list[Result]
    failures: list[str]  # a line for each
    elsewhere: Sequence[Job]  # the jobs that other copies are still on
    tables: list[Table] = field(default_factory=list)
    written: list[Path] = field(default_factory=list)

    def summary(self) -> str:
        if self.elsewhere:
            return f"Other processes are still running {some_of(self.elsewhere)}. The last to finish writes the tables."
        if not self.written:
            return "No job has a result, so no table was written."
        return f"Wrote to {self.written[0].parent}: {', '.join(path.name for path in self.written)}."

    def raise_failures(self) -> None:
        if self.failures:
            count = "One job" if len(self.failures) == 1 else f"{len(self.failures)} jobs"
            raise UserError("\n".join([f"{count} failed. Run the same command to try again.", *self.failures]))


class Benchmark:
    def __init__(self, grid: Grid, out: Path, presentation: Presentation, world: World, options: Options) -> None:
        """Refuses now whatever can be known to be wrong, and writes nothing."""
        self._presentation, self._world = presentation, world
        self._folder, self._dataset = BenchmarkFolder(out, grid.split), open_dataset(grid.data)
        grid = replace(grid, metrics=[extra.name for extra in extra_metrics_on(self._dataset.info, grid.metrics)])
        presentation.layout.scores(self._dataset.info, grid.metrics)  # which refuses those that it lacks
        if presentation.paper:
            require_reported_rows(self._dataset.info)
        self._jobs = self._folder.like_their_runs(grid.jobs(self._dataset))
        tasks = dict.fromkeys(job.task for job in self._jobs)
        if not any(map(presentation.layout.keeps_task, tasks)):
            raise UserError("--columns names none of the benchmark's tasks.")

        def worker_for(grid: Grid, tasks: Iterable[str]) -> Worker:
            folder = BenchmarkFolder(out, grid.split)
            selections = {task: Selection(self._dataset, task, grid.subset()) for task in tasks}
            planner = Planner(folder, selections, world.device, options.accept_code_change, grid.metrics)
            return Worker(grid, folder, planner, world, options)

        # A sweep's candidates are scored on the validation objects, and nowhere else until one is chosen.
        first_seed = next((job.settings.seed for job in self._jobs if job.settings), None)
        self._candidates = [job for job in self._jobs if job.variant and job.seed == first_seed]
        on_validation = grid if grid.split == "val" else replace(grid, split="val", metrics=())
        self._sweeper = worker_for(on_validation, {job.task for job in self._candidates})
        self._worker = worker_for(grid, tasks)
        self._states = {job.name: self._worker.planner.state(job) for job in self._jobs}
        self._candidate_states = {job.name: self._sweeper.planner.state(job) for job in self._candidates}
        if options.overwrite:
            return
        self._folder.refuse_foreign_files()
        states = [*self._states.values(), *self._candidate_states.values()]
        conflicts = list(dict.fromkeys(state.conflict for state in states if state.conflict))
        if conflicts:
            lines = [f"{out} holds other work under the names of {len(conflicts)} of these jobs.", *conflicts[:3]]
            advice = "Choose another --out, or pass --overwrite, which keeps old runs. Add --dry-run to see its plan."
            raise UserError("\n".join([*lines, advice]))

    def plan(self) -> Table:
        """Models in rows and tasks in columns, with what each seed needs next. A sweep has a row for each candidate."""
        jobs, tasks = [job for job in self._jobs if not job.variant] + self._candidates, self._worker.planner.selections
        states, rows = self._states | self._candidate_states, []
        for title in dict.fromkeys(job.title for job in jobs):
            own = [job for job in jobs if job.title == title]
            stages = [", ".join(states[job.name].stage.value for job in own if job.task == task) for task in tasks]
            rows.append([Cell(text) for text in (title, _training_of(own[0]), *stages)])
        counts = Counter(states[job.name].stage for job in jobs)
        notes = [f"{len(jobs)} jobs: {', '.join(_counted(counts, stage) for stage in Stage if counts[stage])}."]
        seeds = list(dict.fromkeys(str(job.settings.seed) for job in self._jobs if job.settings))
        if self._candidates:
            notes.append("For each model, only the run with the best validation score is then scored.")
            if len(seeds) > 1:
                notes.append(f"Its settings are also trained with the seeds {', '.join(seeds[1:])}.")
        elif len(seeds) > 1:
            notes.append(f"Each cell lists the next step for each of the seeds {', '.join(seeds)}.")
        columns = [Column(name, numeric=False) for name in ("Model", "Training", *tasks)]
        return Table(f"The plan for {self._folder.path}, on {self._dataset.info.describe()}", columns, [rows], notes)

    def run(self) -> Outcome:
        """A job that has killed its process may do so again, so the others are finished and tabulated before it."""
        causes: dict[str, str] = {}  # of each failure, by the job's name
        killed = self._folder.killed_jobs(self._jobs)
        if killed:
            say(f"A process died in {some_of(killed)}, so that job will run last.")
            causes = {job.name: "Its process died." for job in killed}
            self._work_and_conclude(self._jobs, causes)
            for job in killed:
                del causes[job.name]
        return self._work_and_conclude([*killed, *(job for job in self._jobs if job not in killed)], causes)

    def _work_and_conclude(self, in_order: Sequence[Job], causes: dict[str, str]) -> Outcome:
        """It leaves out the jobs that have `causes`, and adds those that fail."""

        def work(worker: Worker, jobs: Sequence[Job]) -> list[Job]:
            failures, held = worker.work_through([job for job in in_order if job in jobs and job.name not in causes])
            causes.update(failures)
            return held

        if self._candidates:
            say("First, the sweep's candidates are trained, and scored on the validation objects.")
        elsewhere = work(self._sweeper, self._candidates)
        candidates = self._choose(elsewhere)
        chosen = {(job.title, job.task) for job, _, is_chosen in candidates if is_chosen}
        jobs = [job for job in self._jobs if not job.variant or (job.title, job.task) in chosen]
        if self._candidates:
            say("Next come the chosen settings with each seed, and the models that are not swept.")
        elsewhere += work(self._worker, jobs)
        return self._conclude(jobs, candidates, causes, elsewhere)

    def _choose(self, elsewhere: Sequence[Job]) -> list[Candidate]:
        """For each model and task, once no other copy is at work on one of its candidates."""
        scores, ranking = {}, self._dataset.info.ranking
        for job in self._candidates:
            if job not in elsewhere and self._sweeper.planner.state(job).stage is Stage.DONE:
                scores[job.name] = getattr(Result.read(self._sweeper.folder.result(job)).mean, ranking)
        candidates = []
        for job in self._candidates:
            rivals = [other for other in self._candidates if (other.entry, other.task) == (job.entry, job.task)]
            best = min((other.name for other in rivals if other.name in scores), key=scores.__getitem__, default=None)
            is_chosen = job.name == best and not any(other in elsewhere for other in rivals)
            candidates.append(Candidate(job, scores.get(job.name), is_chosen))
        return candidates

    def _conclude(
        self, jobs: Sequence[Job], candidates: Sequence[Candidate], causes: Mapping[str, str], elsewhere: Sequence[Job]
    ) -> Outcome:
        folder = self._folder
        failed = [job for job in jobs if job.name in causes]
        settled = [job for job in jobs if job not in failed and job not in elsewhere]
        failures = [f"{job}: {causes[job.name]} See {folder.failure(job)}" for job in self._jobs if job.name in causes]
        scored = read_results(settled, folder)
        if elsewhere:
            return Outcome([result for _, result in scored], failures, elsewhere)

        inconsistent = inconsistent_rows(scored)
        scored = [(job, result) for job, result in scored if (result.title(), result.task) not in inconsistent]
        left_out = [*map(str, failed), *(f"{title} on {task}" for title, task in inconsistent)]
        outcome = Outcome([result for _, result in scored], [*failures, *inconsistent.values()], elsewhere)
        if not any(self._presentation.layout.keeps_task(job.task) for job, _ in scored):
            return outcome
        with folder.lock("tables"):
            loses_a_row = inconsistent or any(folder.result(job).exists() for job in failed)
            if loses_a_row and (kept := folder.set_outputs_aside()):
                say(f"The earlier tables are now in {kept}.")
            say("Timing the networks, and writing the tables, reports and figures.")
            tabulator = Tabulator(folder, self._worker.planner.selections, self._world)
            outcome.tables = tabulator.write(scored, candidates, left_out, self._presentation)
            outcome.written = [*tabulator.written, folder.results]
            folder.remove_outputs_but(tabulator.written)
        return outcome


def _training_of(job: Job) -> str:
    if not job.settings:
        return "none"
    return f"{job.settings.preset}, {job.settings.budget_text()}"


def _counted(counts: Mapping[Stage, int], stage: Stage) -> str:
    return f"{counts[stage]} done" if stage is Stage.DONE else f"{counts[stage]} to {stage.value}"
