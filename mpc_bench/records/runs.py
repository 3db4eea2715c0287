"""A run's folder, and its record `run.json`."""

import math
import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import model_validator

from mpc_bench import __version__
from mpc_bench.documents import Document, Record
from mpc_bench.errors import UserError
from mpc_bench.records.datasets import ImageFormat
from mpc_bench.records.migrations import label_in_version_1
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
    settings: TrainSettings


class LossMark(Record):
    """What tells a run's loss from another."""

    platform: str  # the kind of device for a value, and the version of Python for code; only like compares with like
    frozen: tuple[str, ...] = ()  # the parameters that get no gradient
    value: float | None = None  # on made-up samples, with the weights that the seed gives
    at_ends: tuple[float | None, ...] = ()  # the same at the start and the end of the schedule, for a user's network
    code: str | None = None  # for a Module that the user made, whose first weights no seed gives: a hash

    def differs_from(self, other: "LossMark") -> bool:
        if self.frozen != other.frozen:
            return True
        if self.platform != other.platform:
            return False
        if self.value is None or other.value is None:
            return self.code != other.code
        pairs = zip((self.value, *self.at_ends), (other.value, *other.at_ends), strict=False)
        return any(
            one is not None and two is not None and not math.isclose(one, two, rel_tol=1e-3) for one, two in pairs
        )


class Run(Exposure, Document):
    KIND: ClassVar[str] = "run"

    format_version: int = 2
    written_by: str = f"mpc-bench {__version__}"
    label: str  # what results call it; fixed when it starts
    settings: TrainSettings
    points: int
    images: ImageFormat
    fingerprint: str
    benchmark_key: str
    precision: Literal["float32", "bfloat16"] | None = None  # what `auto` came to when it started
    loss: LossMark | None = None
    steps: int = 0
    finished: datetime | None = None
    cut_short: bool = False  # finished by --max-steps, with budget left
    pretrained: str | None = None  # weights from outside that it, or an ancestor, started from
    ancestors: tuple[Ancestor, ...] = ()  # its parent first

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("format_version") == 1 and "settings" in values:
            settings = TrainSettings.model_validate(values["settings"])
            pretrained = settings.network.get("image_weights")
            known = {
                "label": label_in_version_1(settings),
                "pretrained": public_name(pretrained) if pretrained else None,
            }
            return values | known | {"format_version": 2}
        return values

    def stopped_at(self, best_step: int | None) -> int | None:
        """Where it stands, if it has not spent its budget. One that may still be training stands at its best step."""
        if not self.finished:
            return best_step
        return self.steps if self.cut_short else None

    def label_at(self, best_step: int | None) -> str:
        """So that tables do not take a stopped run for a seed of the full one."""
        step = self.stopped_at(best_step)
        return self.label if step is None else f"{self.label} at step {step}"

    @property
    def exposures(self) -> list[Exposure]:
        return [self, *self.ancestors]


def folder_of(name: str | os.PathLike[str]) -> Path:
    """The run that a user names. `pretrained` is the one that ships, unless a run of their own has that name."""
    folder = Path(name)
    return PRETRAINED_RUN if folder == Path(PRETRAINED) and not is_run(folder) else folder


def is_run(folder: Path) -> bool:
    return (folder / RECORD).is_file()


def read_run(folder: Path) -> Run:
    if not is_run(folder):
        raise UserError(f"{folder} is not a run: it has no {RECORD}. Make one with `mpc-bench train`.")
    return Run.read(folder / RECORD)


def stored_runs(root: Path = RUNS) -> dict[Path, Run]:
    """Those in or under `root`, by folder."""
    found = {}
    for path in sorted(root.rglob(RECORD)):
        with suppress(UserError):  # another tool's file
            found[path.parent] = Run.read(path)
    return found


def finished_runs() -> list[tuple[Path, Run]]:
    """Those under runs/, the last to finish first."""
    finished = [(folder, run) for folder, run in stored_runs().items() if run.finished]
    return sorted(finished, key=lambda item: (item[1].finished, item[0]), reverse=True)
