"""An entry, the record of its verification, and where both lie."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from mpc_bench.documents import Document, Record, json_digest
from mpc_bench.errors import UserError
from mpc_bench.harness.averaging import Averages, Scores
from mpc_bench.harness.settings import TrainSettings
from mpc_bench.records.datasets import DatasetInfo

MAX_ENTRY_BYTES = 256 * 2**10


def _printable(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("it must be one line of printable text")
    return text


Text = Annotated[str, Field(max_length=300), AfterValidator(_printable)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Declarations(Record):
    extra_data: Text  # "none", or what else was trained on
    pretraining: Text
    models: Literal["one", "per-category"]


class Artifact(Record):
    """What the scores of some categories can be made again from."""

    kind: Literal["predictions", "weights", "builtin"]
    link: Text  # for a built-in baseline, its name
    sha256: Sha256 | None
    categories: list[str] | None = None  # None for all
    training: TrainSettings | None = None
    # A network that draws random numbers repeats its scores only with these.
    evaluation_seed: NonNegativeInt = 0
    batch_size: PositiveInt = 32


class EntryRun(Averages):
    seed: NonNegativeInt
    artifacts: Annotated[list[Artifact], Field(min_length=1)]


class Entry(Document):
    KIND: ClassVar[str] = "leaderboard entry"

    format_version: int = 1
    name: Annotated[Text, Field(max_length=80)]
    authors: Annotated[list[Text], Field(min_length=1, max_length=50)]
    links: dict[Literal["paper", "code", "project"], Text]
    declarations: Declarations
    task: Literal["supervised", "denoise", "zeroshot"]
    control: str | None = None
    parameters: NonNegativeInt | None
    dataset: DatasetInfo
    test_set: dict[str, PositiveInt]
    mean: Scores
    spread: Scores | None  # the standard deviation over runs
    runs: Annotated[list[EntryRun], Field(min_length=1)]

    @property
    def place(self) -> Path:
        """Within `entries/`, and within `verified/` for its record."""
        slug = (
            re.sub(r"[^a-z0-9]+", "-", self.name.lower().replace("+", "-plus")).strip("-")[:60]
            or json_digest(self.name)[:12]
        )
        return Path(self.dataset.benchmark_key[:12], self.task, f"{slug}.json")

    @property
    def unseen(self) -> tuple[str, ...] | None:
        return self.dataset.unseen if self.task == "zeroshot" else None

    def digest(self) -> str:
        """Of the content, so that line endings and a later optional field do not void a verification."""
        return json_digest(self.model_dump(mode="json", exclude_defaults=True))


class Verification(Document):
    KIND: ClassVar[str] = "verification record"

    format_version: int = 1
    entry_digest: Sha256
    date: date
    fingerprint: Sha256
    measured: list[Scores]  # each run's mean
    device: str
    versions: dict[str, str]


def over_runs(scores: Sequence[Scores]) -> tuple[Scores, Scores | None]:
    values = np.array([score.array() for score in scores])
    return Scores.of(values.mean(axis=0)), Scores.of(values.std(axis=0, ddof=1)) if len(values) > 1 else None


def read_entry(path: Path) -> Entry:
    if path.is_symlink() or path.stat().st_size > MAX_ENTRY_BYTES:
        raise UserError(f"{path} is a link, or is past the limit of {MAX_ENTRY_BYTES // 2**10} KiB.")
    return Entry.read(path)


def is_verified(entry: Entry, folder: Path) -> bool:
    path = folder / "verified" / entry.place
    return path.is_file() and Verification.read(path).entry_digest == entry.digest()
