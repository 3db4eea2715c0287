"""A benchmark's folder: where each job's files lie, how far it has come, and which copy of the command has it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from mpc_bench.errors import UserError, some_of
from mpc_bench.files import locked, write_atomically
from mpc_bench.models.opening import Wanted
from mpc_bench.protocol.tasks import TASKS
from mpc_bench.records.runs import RESUME, WEIGHTS, Run, is_run, read_run, spare_folder
from mpc_bench.reports.formats import BY_SUFFIX
from mpc_bench.workflows.benchmarking.grid import Item

_PICTURES = "report{}.html", "figure{}.png", "figure{}.pdf"


class BenchmarkFolder:
    def __init__(self, path: Path, split: str) -> None:
        self.path, self._locks = path, path / ".locks"
        self.results = path / ("results" if split == "test" else f"results-{split}")

    def run(self, item: Item) -> Path:
        return self.path / "runs" / item.name

    def model(self, item: Item) -> Wanted:
        if item.settings:
            return Wanted(str(self.run(item)), network=item.code)
        return Wanted(item.model, item.arguments)

    def result(self, item: Item) -> Path:
        return self.results / f"{item.name}.json"

    def failure(self, item: Item) -> Path:
        return self.path / "failures" / f"{item.name}.txt"

    def refuse_strangers(self) -> None:
        """The tables are written anew each time, so they must not be someone else's."""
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

    def record(self, item: Item) -> Run | None:
        """Of the job's run, if that has saved any weights."""
        run = self.run(item)
        has_weights = (run / RESUME).exists() or (run / WEIGHTS).exists()
        return read_run(run) if item.settings and has_weights and is_run(run) else None

    def failure_text(self, item: Item) -> str | None:
        try:
            return self.failure(item).read_text(encoding="utf-8")
        except FileNotFoundError:
            return None

    def note_failure(self, item: Item, text: str) -> None:
        write_atomically(self.failure(item), text.encode(errors="backslashreplace"))

    @contextmanager
    def attempting(self, item: Item) -> Iterator[None]:
        """Leaves a mark if the process dies in the block."""
        write_atomically(self._mark(item), b"")
        try:
            yield
        finally:
            self._mark(item).unlink(missing_ok=True)

    def killed_jobs(self, items: Sequence[Item]) -> list[Item]:
        """Those in which a process died, the longest ago first."""
        times = {}
        for item in items:
            if self._mark(item).exists():
                with self.claim(item) as is_free:
                    if is_free and self._mark(item).exists():
                        times[item.name] = self._mark(item).stat().st_mtime_ns
        return sorted((item for item in items if item.name in times), key=lambda item: times[item.name])

    def claim(self, item: Item) -> AbstractContextManager[bool]:
        """Gives whether this copy has got the job. The claim dies with its process."""
        return locked(self._locks / item.name, wait=False)

    def lock(self, name: str) -> AbstractContextManager[bool]:
        return locked(self._locks / name)

    def _mark(self, item: Item) -> Path:
        return self._locks / f"{item.name}.started"

    def _outputs(self) -> list[Path]:
        names = [f"table{suffix}" for suffix in BY_SUFFIX]
        names += [name.format(ending) for name in _PICTURES for ending in ("", *(f"-{task}" for task in TASKS))]
        return [self.path / name for name in names]
