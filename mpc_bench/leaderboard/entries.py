"""An entry, the record of its verification, and where both lie."""

from datetime import date
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from mpc_bench.documents import Document, Record, json_digest
from mpc_bench.errors import UserError
from mpc_bench.files import slug
from mpc_bench.leaderboard.pairing import MOST_COMPLETIONS, Completion, ObjectScores
from mpc_bench.protocol import Task
from mpc_bench.protocol.extra_metrics import extra_metric
from mpc_bench.protocol.tasks import withheld
from mpc_bench.records.averaging import Averages, Scores
from mpc_bench.records.datasets import DatasetInfo
from mpc_bench.records.methods import METHODS
from mpc_bench.records.migrations import ALWAYS_STORED, StoredSettings, unmended
from mpc_bench.records.models import ModelInput


def _printable(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("it must be one line of printable text")
    return text


def _metric_name(name: str) -> str:
    return extra_metric(name).name


Text = Annotated[str, Field(max_length=300), AfterValidator(_printable)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Declarations(Record):
    extra_data: Text  # "none", or what else was trained on
    pretraining: Text
    models: Literal["one", "per-category"]

    @property
    def has_extra_data(self) -> bool:
        return self.extra_data.strip().lower() != "none"

    @property
    def has_pretraining(self) -> bool:
        return self.pretraining.strip().lower() != "none"


class Artifact(Record):
    """What the scores of some categories can be made again from."""

    kind: Literal["predictions", "weights", "builtin"]
    link: Text  # for a built-in baseline, its name
    sha256: Sha256 | None
    categories: list[str] | None = None  # None for all
    training: StoredSettings | None = None
    model_arguments: dict[str, Any] = Field(default_factory=dict)  # that changed the trained network for scoring
    best_step: NonNegativeInt | None = None  # the step that the weights are from
    stopped_at: NonNegativeInt | None = None  # the step, if the run had not spent its budget
    # A network that draws random numbers repeats its scores only with these.
    evaluation_seed: NonNegativeInt = 0
    batch_size: PositiveInt = 32


class EntryRun(Averages):
    seed: NonNegativeInt
    artifacts: Annotated[list[Artifact], Field(min_length=1)]
    # Each optional metric's means, by scope.
    extra: dict[Annotated[str, AfterValidator(_metric_name)], dict[str, float]] = Field(default_factory=dict)

    def score_at(self, key: str, scope: str) -> float | None:
        return self.extra[key].get(scope) if key in self.extra else super().score_at(key, scope)


class Entry(Document):
    """One method's row on the leaderboard, as `submit` writes it.

    Fields:
        name, authors, links, declarations, reimplementation: What the submitter stated.
        task, control, trained_for: The task, any control, and any other task that the model trained for.
        dataset, test_set, parameters, flops, inputs: As in a result.
        authors_weights: Whether the network's authors released the weights.
        mean, spread: The mean and standard deviation over seeds.
        runs: Each seed's scores, `extra` metrics and `artifacts`, which are the link and SHA-256 of its weights or
            predictions. An artifact from `train` also has `training`, `best_step`, and any `model_arguments` and
            `stopped_at`.
        objects: For paired comparisons, each test object's `samples`, ranking metric and `fscore`, averaged over
            seeds. They are stored by category, in order of id, as Base64 float32.
        completions: Up to 4 examples, of objects that the board may show. Each cloud has up to 2,048 points, as Base64
            int8 multiples of its `step`.
        format_version: The version of the file's format.
    """

    KIND: ClassVar[str] = "leaderboard entry"
    MOST_BYTES: ClassVar[int] = 2**20

    format_version: int = 3
    name: Annotated[Text, Field(max_length=80)]
    authors: Annotated[list[Text], Field(min_length=1, max_length=50)]
    links: dict[Literal["paper", "code", "project"], Text]
    declarations: Declarations
    task: Task
    control: str | None = None
    trained_for: Task | None = None  # if that is another task
    authors_weights: bool = False  # whether they are those that the network's authors released
    reimplementation: bool = False  # as its submitter declares. A built-in network of a paper always is one
    parameters: NonNegativeInt | None
    flops: Annotated[int, Field(ge=0, lt=2**63)] | None = None  # to complete one sample
    inputs: tuple[ModelInput, ...] | None = None
    dataset: DatasetInfo
    test_set: dict[str, PositiveInt]
    mean: Scores
    spread: Scores | None  # the standard deviation over runs
    runs: Annotated[list[EntryRun], Field(min_length=1)]
    objects: ObjectScores | None = None
    completions: Annotated[list[Completion], Field(max_length=MOST_COMPLETIONS)] = []  # of its first seed

    @property
    def place(self) -> Path:
        """Within `entries/`, and within `verified/` for its record."""
        plain = self.name.lower().replace("+", "-plus").replace("_", "-").replace(".", "-")
        stem = slug(plain.encode("ascii", "replace").decode(), 500)[:60] or json_digest(self.name)[:12]
        return Path(self.dataset.benchmark_key[:12], self.task, f"{stem}.json")

    @property
    def unseen(self) -> tuple[str, ...] | None:
        return withheld(self.task, self.dataset.unseen)

    @property
    def artifacts(self) -> list[Artifact]:
        return [artifact for run in self.runs for artifact in run.artifacts]

    @property
    def network(self) -> str | None:
        """The built-in network that it is, if it is one."""
        training = self.artifacts[0].training
        return training.model if training and training.model in METHODS else None

    def other_task(self) -> str | None:
        """The task that it trained for, if that is another. Entries of format version 1 say so only with weights."""
        tasks = {artifact.training.task for artifact in self.artifacts if artifact.training}
        return self.trained_for or min(tasks - {self.task}, default=None)

    def digest(self) -> str:
        """Of the content, so that line endings and a later optional field do not void a verification."""
        content = self.model_dump(mode="json", exclude_defaults=True, exclude={"format_version"})
        dumped = [artifact for run in content["runs"] for artifact in run["artifacts"]]
        for artifact, values in zip(self.artifacts, dumped, strict=True):
            for key in unmended(artifact.training) if artifact.training else ():  # which an older file leaves out
                if key not in ALWAYS_STORED:
                    del values["training"]["network"][key]
        return json_digest(content)


class Verification(Document):
    KIND: ClassVar[str] = "verification record"

    format_version: int = 1
    entry_digest: Sha256
    date: date
    fingerprint: Sha256
    measured: list[Scores]  # each run's mean
    device: str
    versions: dict[str, str]


def read_entry(path: Path) -> Entry:
    if path.is_symlink():
        raise UserError(f"{path} is a link, and an entry must be a file.")
    return Entry.read(path)


def verification_of(entry: Entry, folder: Path) -> Verification | None:
    """None if it has no record, or has changed since."""
    path = folder / "verified" / entry.place
    if not path.is_file():
        return None
    record = Verification.read(path)
    return record if record.entry_digest == entry.digest() else None
