"""A benchmark's folder: where each job's files lie, how far it has come, and which copy of the command has it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from mpc_bench.errors import UserError, some_of
from mpc_bench.files import locked, write_atomically
from mpc_bench.loading.named_models import NamedModel
from mpc_bench.loading.presets import changed_settings
from mpc_bench.protocol.tasks import TASKS
from mpc_bench.records.migrations import like_the_stored
from mpc_bench.records.results import Result, samples_path
from mpc_bench.records.runs import RESUME, WEIGHTS, Run, is_run, read_run, spare_folder
from mpc_bench.records.settings import TrainSettings
from mpc_bench.reports.formats import BY_SUFFIX
from mpc_bench.workflows.benchmark.jobs import Job

_PICTURES = "report{}.html", "figure{}.png", "figure{}.pdf", "curves{}.png", "curves{}.pdf"


class BenchmarkFolder:
    def __init__(self, path: Path, split: str) -> None:
        self.path, self._locks = path, path / ".locks"
        self.results = path / ("results" if split == "test" else f"results-{split}")

    def run(self, job: Job) -> Path:
        return self.path / "runs" / job.name

    def model(self, job: Job, accept_code_change: bool = False) -> NamedModel:
        if job.settings:
            return NamedModel(str(self.run(job)), network=job.code, accept_code_change=accept_code_change)
        return NamedModel(job.model, job.arguments, job.network, accept_code_change)

    def result(self, job: Job) -> Path:
        return self.results / f"{job.name}.json"

    def failure(self, job: Job) -> Path:
        return self.path / "failures" / f"{job.name}.txt"

    def refuse_foreign_files(self) -> None:
        """The tables are rewritten each time, so files of those names must not come from something else."""
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give --out the name of a folder.")
        found = [path.name for path in self._outputs() if path.exists()]
        if found and not self._locks.exists():
            raise UserError(
                f"{self.path} holds {some_of(found)}, which no benchmark wrote.\n"
                "Choose another --out, or pass --overwrite."
            )

    def set_outputs_aside(self) -> Path | None:
        """Returns where they are, if there were any."""
        found = [path for path in self._outputs() if path.exists()]
        if not found:
            return None
        kept = spare_folder(self.path)
        for path in found:
            path.rename(kept / path.name)
        return kept

    def remove_outputs_but(self, written: Collection[Path]) -> None:
        """So that none is left over from other jobs."""
        for path in self._outputs():
            if path not in written:
                path.unlink(missing_ok=True)

    def record(self, job: Job) -> Run | None:
        """Of the job's run, if that has saved any weights."""
        run = self.run(job)
        has_weights = (run / RESUME).exists() or (run / WEIGHTS).exists()
        return read_run(run) if job.settings and has_weights and is_run(run) else None

    def like_their_runs(self, jobs: Sequence[Job]) -> list[Job]:
        """A model that an earlier release started here keeps that release's behaviour, also for new seeds and tasks.

        So it does not get later fixes to its network, or the `points` keyword if format version 2 did not pass it.
        """
        untold = {job.entry for job in jobs if (run := self.record(job)) and not run.settings.tells_points}
        begun = {job.entry: stored for job in jobs if (stored := self._begun_with(job))}
        alike = []
        for job in jobs:
            settings = job.settings
            if settings and job.entry in begun:
                settings = like_the_stored(settings, begun[job.entry], job.given)
            if settings and job.entry in untold:
                settings = settings.model_copy(update={"gets_points": False})
            alike.append(job._replace(settings=settings))
        return alike

    def _begun_with(self, job: Job) -> TrainSettings | None:
        """The settings of the job's run, or else of its result, if they differ from the job's only by later fixes."""
        if job.settings is None or job.maker is None:
            return None
        stored = None
        if run := self.record(job):
            stored = run.settings
        elif self.result(job).exists() and samples_path(self.result(job)).exists():
            stored = Result.read(self.result(job)).training
        if stored is None:
            return None
        as_then = like_the_stored(job.settings, stored, job.given).model_copy(update={"name": stored.name})
        return None if changed_settings(stored, as_then, job.maker) else stored

    def failure_text(self, job: Job) -> str | None:
        try:
            return self.failure(job).read_text(encoding="utf-8")
        except FileNotFoundError:
            return None

    def note_failure(self, job: Job, text: str) -> None:
        write_atomically(self.failure(job), text.encode(errors="backslashreplace"))

    @contextmanager
    def attempting(self, job: Job) -> Iterator[None]:
        """Leaves a mark if the process dies in the block."""
        write_atomically(self._mark(job), b"")
        try:
            yield
        finally:
            self._mark(job).unlink(missing_ok=True)

    def killed_jobs(self, jobs: Sequence[Job]) -> list[Job]:
        """Those in which a process died, the longest ago first."""
        times = {}
        for job in jobs:
            if self._mark(job).exists():
                with self.claim(job) as is_free:
                    if is_free and self._mark(job).exists():
                        times[job.name] = self._mark(job).stat().st_mtime_ns
        return sorted((job for job in jobs if job.name in times), key=lambda job: times[job.name])

    def claim(self, job: Job) -> AbstractContextManager[bool]:
        """Gives whether this copy has got the job. The claim dies with its process."""
        return locked(self._locks / job.name, wait=False)

    def lock(self, name: str) -> AbstractContextManager[bool]:
        return locked(self._locks / name)

    def _mark(self, job: Job) -> Path:
        return self._locks / f"{job.name}.started"

    def _outputs(self) -> list[Path]:
        names = [f"table{suffix}" for suffix in BY_SUFFIX]
        names += [name.format(ending) for name in _PICTURES for ending in ("", *(f"-{task}" for task in TASKS))]
        return [self.path / name for name in names]
