"""A benchmark's folder: where each job's files lie, how far it has come, and which copy of the command has it."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from mpc_bench.errors import UserError, some_of
from mpc_bench.evaluation.selection import Selection
from mpc_bench.files import write_atomically
from mpc_bench.models.opening import Wanted
from mpc_bench.models.presets import with_defaults
from mpc_bench.protocol.tasks import TASKS
from mpc_bench.records.results import Result, samples_path
from mpc_bench.records.runs import RESUME, WEIGHTS, Run, is_run, read_run
from mpc_bench.records.settings import TrainSettings
from mpc_bench.reports.formats import BY_SUFFIX
from mpc_bench.workflows.benchmarking.grid import Item

_PICTURES = "report{}.html", "figure{}.png", "figure{}.pdf"


class Stage(Enum):
    """What a job needs next, as the plan says it."""

    TRAIN = "train"
    RESUME = "resume"
    SCORE = "score"
    DONE = "done"
    RETRAIN = "retrain"
    RESCORE = "rescore"


class State(NamedTuple):
    stage: Stage
    conflict: str = ""  # how the work that is there differs from the job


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

    def clear_outputs(self) -> None:
        """So that none is left over from other jobs."""
        for path in self._outputs():
            path.unlink(missing_ok=True)

    def state(self, item: Item, selection: Selection) -> State:
        """From the records alone. A built-in network's result stays done when its run has been deleted."""
        run, fingerprint = self.run(item), selection.dataset.info.fingerprint
        stage = Stage.TRAIN if item.settings else Stage.SCORE
        record = self.record(item)
        if record:
            conflict = _conflict(item, record.settings, record.fingerprint == fingerprint)
            if conflict:
                return State(Stage.RETRAIN, f"{run}: {conflict}")
            stage = Stage.SCORE if record.finished and not record.cut_short else Stage.RESUME
        path = self.result(item)
        if not path.exists() or not samples_path(path).exists():
            return State(stage)
        result = Result.read(path)
        conflict = _conflict(item, result.training, result.fingerprint == fingerprint)
        if not conflict and result.selection != selection.digest():
            conflict = "it was scored on other samples"
        if conflict:
            return State(Stage.RESCORE if stage is Stage.SCORE else Stage.RETRAIN, f"{path}: {conflict}")
        # Without its run, nothing shows whether a user's code is still the one that was scored.
        is_stale = stage is Stage.RESUME or (stage is Stage.TRAIN and item.code is not None)
        return State(stage if is_stale else Stage.DONE)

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
    def claim(self, item: Item) -> Iterator[bool]:
        """Whether this copy has got the job. The claim dies with its process."""
        lock = self.lock(item.name)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    def lock(self, name: str) -> FileLock:
        self._locks.mkdir(parents=True, exist_ok=True)
        return FileLock(self._locks / name)

    def _outputs(self) -> list[Path]:
        names = [f"table{suffix}" for suffix in BY_SUFFIX]
        names += [name.format(ending) for name in _PICTURES for ending in ("", *(f"-{task}" for task in TASKS))]
        return [self.path / name for name in names]


def _conflict(item: Item, stored: TrainSettings | None, has_same_data: bool) -> str:
    if not has_same_data:
        return "it is of other data"
    if item.settings is None:
        return ""
    if stored is None:
        return "it is of a model that was not trained"
    ignored = ("name", "model") if item.code else ("name",)  # a user's file may have moved
    return some_of(item.settings.changes_from(with_defaults(stored), ignored))
