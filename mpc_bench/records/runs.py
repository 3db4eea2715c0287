"""A run's folder, and its record `run.json`."""

import os
import re
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import model_validator

from mpc_bench import __version__
from mpc_bench.documents import Document, Record
from mpc_bench.errors import UserError
from mpc_bench.records.code import CodeChange, Design, Source
from mpc_bench.records.datasets import ImageFormat, SampleFormat
from mpc_bench.records.hub import download_run, names_the_hub
from mpc_bench.records.migrations import StoredSettings, label_in_version_1
from mpc_bench.records.models import Start
from mpc_bench.records.names import PRETRAINED, public_name
from mpc_bench.records.settings import TrainSettings
from mpc_bench.shipped import PRETRAINED_RUN

RUNS = Path("runs")
RECORD = "run.json"
WEIGHTS = "weights.safetensors"
RESUME = "resume.safetensors"
ASIDE = "weights-before-stop.safetensors"
SHAPES = "shapes.npz"
CURVES = "curves.png"
TENSORBOARD = "tensorboard"
SOURCE = "source"
REPLACED = "replaced-"  # and a number: a folder for what would otherwise have been lost

Curves = dict[str, list[tuple[int, float]]]  # each logged series' (step, value) points


class Exposure(Record):
    """The objects that one training saw: each id, with the SHA-256 of its mesh file."""

    train_ids: dict[str, str]
    val_ids: dict[str, str]
    seen_views: dict[str, int] | None = None  # where a dataset splits by view: bit v is set if view v was seen


class Ancestor(Exposure):
    """A run that this one was fine-tuned from, with all that is needed of it once its folder is gone."""

    start: Start
    folder: str  # as it was named
    settings: StoredSettings


class Split(Record):
    """How each batch was cut up from a step on. Batch-norm statistics are those of each part."""

    step: int
    processes: int
    accumulate: int
    to_fit: bool  # whether `accumulate` was raised to fit the GPU's memory


class Run(Exposure, Document):
    KIND: ClassVar[str] = "run"

    format_version: int = 3
    written_by: str = f"mpc-bench {__version__}"
    label: str  # what results call it; fixed when it starts
    settings: StoredSettings
    points: int  # that it makes
    partial_points: int | None = None  # None for as many, as before format version 3
    complete_points: int | None = None
    images: ImageFormat
    fingerprint: str
    benchmark_key: str
    precision: Literal["float32", "bfloat16"] | None = None  # what `auto` came to when it started
    splits: tuple[Split, ...] = ()
    source: Source | None = None  # unknown before format version 3
    design: Design | None = None
    code_changes: tuple[CodeChange, ...] = ()
    loss: dict[str, Any] | None = None  # format version 2's mark of the loss, which depends on the hardware
    steps: int = 0
    finished: datetime | None = None
    cut_short: bool = False  # finished by --max-steps, with budget left
    pretrained: str | None = None  # weights from outside that it, or an ancestor, started from
    ancestors: tuple[Ancestor, ...] = ()  # its parent first
    inner_runs: tuple[Ancestor, ...] = ()  # those that its network loads or calls, each with its own

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, values: Any) -> Any:
        if not isinstance(values, dict) or "settings" not in values:
            return values
        if values.get("format_version") == 1:
            settings = TrainSettings.model_validate(values["settings"])
            pretrained = settings.network.get("image_weights")
            known = {
                "label": label_in_version_1(settings),
                "pretrained": public_name(pretrained) if pretrained else None,
            }
            values = values | known
        return values | {"format_version": 3}

    @property
    def format(self) -> SampleFormat:
        partial, complete = self.partial_points or self.points, self.complete_points or self.points
        return SampleFormat(partial, self.points, complete, self.images, self.settings.padding or "cyclic")

    @property
    def is_whole(self) -> bool:
        """Whether it has spent its budget."""
        return self.finished is not None and not self.cut_short

    def stopped_at(self, best_step: int | None) -> int | None:
        """Its step, if it has not spent its budget. For a run that may still be training, that is its best step."""
        if not self.finished:
            return best_step
        return self.steps if self.cut_short else None

    def label_at(self, best_step: int | None) -> str:
        """The label, with the step if it stopped early, so that tables do not take it for a seed of the full run."""
        step = self.stopped_at(best_step)
        return self.label if step is None else f"{self.label} at step {step}"

    def is_from_before_a_code_change(self, step: int | None) -> bool:
        """Whether the weights of that step were saved by code that has since been given up."""
        return any((step or 0) <= (change.step or 0) for change in self.code_changes)

    def as_start(self, label: str, weights_sha256: str) -> Start:
        task, key = self.settings.task, self.benchmark_key
        return Start(model=label, task=task, benchmark_key=key, weights_sha256=weights_sha256)

    @property
    def inherited(self) -> tuple[Ancestor, ...]:
        """All the runs that it may have learned from."""
        return self.ancestors + self.inner_runs

    @property
    def exposures(self) -> list["Run | Ancestor"]:
        return [self, *self.inherited]


def folder_of(name: str | os.PathLike[str]) -> Path:
    """The run that a user names. `pretrained` is the one that ships, unless a run of their own has that name."""
    if names_the_hub(Path(name).as_posix()):
        return download_run(Path(name).as_posix())
    folder = Path(name)
    return PRETRAINED_RUN if folder == Path(PRETRAINED) and not is_run(folder) else folder


def is_run(folder: Path) -> bool:
    return (folder / RECORD).is_file()


def read_run(folder: Path) -> Run:
    if not is_run(folder):
        if inner := runs_by_category(folder):
            raise UserError(f"{folder} has a run for each category. Name one of them here, such as {inner[0]}.")
        raise UserError(f"{folder} is not a run: it has no {RECORD}. Make one with `mpc-bench train`.")
    return Run.read(folder / RECORD)


def spare_folder(within: Path) -> Path:
    """Makes a new `replaced-N` folder, for files that would otherwise be overwritten."""
    folder = next(path for number in count(1) if not (path := within / f"{REPLACED}{number}").exists())
    folder.mkdir()
    return folder


def set_run_aside(folder: Path) -> Path:
    """Moves all that a run keeps into a spare folder within its own, and returns that."""
    kept = spare_folder(folder)
    for name in RESUME, WEIGHTS, ASIDE, SHAPES, SOURCE, CURVES, TENSORBOARD, RECORD:
        if (folder / name).exists():
            (folder / name).rename(kept / name)
    return kept


def runs_by_category(folder: Path) -> list[Path]:
    """Its folders, if it is no run itself, and they are runs of one task that are each for only some categories."""
    if is_run(folder):
        return []
    inner = [path.parent for path in sorted(folder.glob(f"*/{RECORD}")) if not path.parent.name.startswith(REPLACED)]
    settings = [read_run(path).settings for path in inner]
    return inner if all(each.categories and each.task == settings[0].task for each in settings) else []


def stored_runs(root: Path = RUNS) -> dict[Path, Run]:
    """The runs in or under `root`, by folder, except those that have been replaced."""
    found = {}
    for path in sorted(root.rglob(RECORD)):
        if path.parent != root and re.fullmatch(rf"{REPLACED}\d+", path.parent.name):
            continue
        with suppress(UserError):  # another tool's file
            found[path.parent] = Run.read(path)
    return found


def finished_runs() -> list[tuple[Path, Run]]:
    """The finished runs under runs/, the latest first."""
    finished = [(folder, run) for folder, run in stored_runs().items() if run.finished]
    return sorted(finished, key=lambda item: (item[1].finished, item[0]), reverse=True)
