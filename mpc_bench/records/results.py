"""A result: its JSON, and the per-sample scores and example clouds that lie beside it."""

import io
import os
import zipfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, PrivateAttr, field_validator

from mpc_bench.documents import Document, Record, json_digest
from mpc_bench.errors import UserError
from mpc_bench.files import require_writable, slug, write_atomically
from mpc_bench.protocol import METRICS
from mpc_bench.protocol.tasks import withheld
from mpc_bench.records.averaging import Averages, ModelAverages, ObjectTotals
from mpc_bench.records.datasets import DatasetInfo
from mpc_bench.records.intervals import Interval
from mpc_bench.records.models import ModelInfo
from mpc_bench.records.runs import RUNS

RESULTS = RUNS / "results"
TURNING_ALONE = "turning_alone/"  # before the names of its per-sample scores
FIRST, FIRST_SAMPLES = "first-", 8  # the labels of the first samples' clouds, which a board shows for every entry
_FORMAT_VERSION = 3
# Two results that agree in these are of one model on one set of samples.
_IDENTITY = {
    *("model", "builtin", "weights_sha256", "predictions_sha256", "training", "model_arguments"),
    *("output_points", "padding"),
    *("task", "split", "control", "seed", "evaluation_seed", "selection", "benchmark_key", "fingerprint"),
}


class ExtraScore(Record):
    convention: str
    samples: PositiveInt
    mean: float
    interval: Interval | None
    means: dict[str, float] = Field(default_factory=dict)  # by scope; empty before format version 3


class Named(Record):
    """What a result's command called its data and its model, for the commands that a report suggests."""

    data: str
    model: str | None = None  # None for a model from Python, a file of predictions, or the default
    network: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)


class Setup(Document, ModelInfo):
    """What is scored on what. It is known before any score is."""

    KIND: ClassVar[str] = "result"
    MOST_BYTES: ClassVar[int] = 64 * 2**20

    format_version: int = _FORMAT_VERSION
    task: str
    split: str
    control: str | None
    seed: int  # the training seed, where it is known, or else the evaluation's
    evaluation_seed: int
    samples: PositiveInt
    whole_test_set: bool
    selection: str  # a hash of which samples were scored
    benchmark_key: str
    fingerprint: str
    dataset: DatasetInfo
    test_set: dict[str, PositiveInt]  # samples by category in the whole of the task's test set
    batch_size: PositiveInt | None = None
    predictions_sha256: str | None = None
    copied_objects: int | None = None  # scored test objects whose mesh file is a copy of a training object's
    shared_ids: int | None = None  # those whose ShapeNet model id is also a training object's, in an official list

    @field_validator("format_version")
    @classmethod
    def _upgrade(cls, version: int) -> int:
        """An older result gains today's fields as it is read, and would be written with them."""
        return _FORMAT_VERSION

    def identity(self) -> str:
        return json_digest(self.model_dump(mode="json", include=_IDENTITY))

    @property
    def unseen(self) -> tuple[str, ...] | None:
        return withheld(self.task, self.dataset.unseen)

    @property
    def tried_every_view(self) -> bool:
        return (self.control or "").startswith(("best-view", "worst-view"))

    def title(self) -> str:
        """What tables call it. Only results with one title are ever averaged."""
        label = self.label_on(self.task)
        if self.output_points:
            label += f" [{self.output_points} points]"
        return f"{label} [{self.control}]" if self.control else label


class Result(ModelAverages, Setup):
    """The scores of one model on one set of samples, as `evaluate` returns them.

    `result["mean"]["cd_l2"]` and `result.mean.cd_l2` both work, and its JSON file has the same fields. Scores are in
    blocks of `cd_l2`, `cd_l1` and `fscore`, and are not multiplied by 1000. ShapeNet-55/34 adds `cd_s`, `cd_m` and
    `cd_h`, and KITTI has only `fidelity` and `mmd`.

    Scores:
        mean, category_mean: The protocol's mean, and the plain mean over categories.
        categories, groups: Blocks by name, each with `samples`. Zeroshot has the groups `seen` and `unseen`.
        intervals, interval_method: The 95% confidence intervals, under `mean`, `category_mean`, `groups/<name>` and
            `categories/<name>`, and how they were computed.
        extra: Each optional metric, with its `convention`, `samples`, `mean`, `interval`, and `means` by category and
            group.
        resampled: The resampling score of the same samples.
        without_duplicates: The means without test objects that duplicate a training object. It is None if no object
            does, or if all do.
        turning_alone: For the controls `best-view` and `worst-view`, the scores from rotating only the clouds. Each
            sample's are in `arrays`, as `turning_alone/<score>`.

    Data:
        task, split, samples, whole_test_set, control, selection: Which samples were scored. `selection` is their hash.
        test_set: The number of samples of each category in the whole test set.
        benchmark_key, fingerprint: The dataset's two hashes.
        dataset, notes: What `failed` or is `missing` in the data, and the scoring rules: `metrics`, `headings`,
            `ranking`, `fscore_threshold`, `scale` and `average`.
        duplicate_objects, duplicates: The number and ids of test objects that duplicate a training object. They are
            None on other splits, on ShapeNet's datasets and KITTI, and before format version 3.
        copied_objects, shared_ids: How many test objects have a training object's file, or its ShapeNet model id.

    Model:
        model, builtin, weights_sha256, predictions_sha256: Its name, and the baseline, weights or predictions that
            were scored.
        parameters, flops, inputs: Its size, its FLOPs for one sample, and which of `partial`, `image` and `camera` it
            reads, where these are known.
        output_points, padding, model_arguments: Any output size, padding or `--model-arg` values of its own.
        tensors_sha256, design: A hash of the weights, and the layers with their output and loss for fixed weights.
            They show whether two results are seeds of one model.
        source, code_changes: A hash of each source file, and each accepted edit.
        authors_dataset, categories_with_runs: What the authors' weights trained on, and the categories of a
            per-category model.

    Training and inference:
        training, training_steps, trained_task, trained_on: The settings, steps, task and benchmark key of its training.
        stopped_at, split_to_fit: The step of an early stop, and any gradient accumulation that was added to fit the
            GPU.
        pretrained, started_from, outside_objects: The weights and runs that it started from, and how many objects it
            saw outside the task's training set.
        training_seed, evaluation_seed, seed: The last is the training seed if that is known, and otherwise the
            evaluation's.
        seconds_per_sample, batch_size, device, versions: The inference time, and where it was measured.
        named: How the command named its data and model, so that a report can suggest commands.
        format_version: The version of the file's format.
    """

    intervals: dict[str, dict[str, Interval]]
    interval_method: Literal["percentile", "bootstrap-t"] = "percentile"
    extra: dict[str, ExtraScore]
    resampled: Averages | None
    # The scored test objects that repeat a training object's shape or file. None where that was not looked for.
    duplicate_objects: int | None = None
    duplicates: dict[str, str] | None = None  # each with that training object
    # For the best or worst view: the same choice among turns of the clouds, with each sample's usual image.
    turning_alone: ModelAverages | None = None
    notes: list[str]
    named: Named | None = None
    seconds_per_sample: float | None
    device: str
    versions: dict[str, str]
    _arrays: dict[str, np.ndarray] = PrivateAttr(default_factory=dict)
    _path: Path | None = PrivateAttr(None)

    def __getitem__(self, key: str) -> Any:
        return self.model_dump(mode="json", include={key})[key]

    def score_at(self, key: str, scope: str) -> float | None:
        if key not in self.extra:
            return super().score_at(key, scope)
        return self.extra[key].mean if scope == "mean" else self.extra[key].means.get(scope)

    def __repr__(self) -> str:
        """One line, because all the fields would fill a notebook's screen."""
        scores = self.dataset.in_words(self.mean.model_dump())
        return f"<Result of {self.title()} on {self.samples:,} {self.split} samples of {self.task}: {scores}>"

    __str__ = __repr__

    def with_arrays(self, arrays: dict[str, np.ndarray]) -> Self:
        self._arrays = arrays
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        result = super().read(path)
        result._path = path
        return result

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """`id`, `view`, `image_view` and each score for every sample, and the `<label>/...` arrays of the examples."""
        if not self._arrays and self._path:
            path = samples_path(self._path)
            try:
                with np.load(path, allow_pickle=False) as file:
                    arrays = dict(file)
                fits = str(arrays["result"]) == self._scores_digest()
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
                fits = False
            if not fits:
                raise UserError(f"{path} is missing, damaged or not from {self._path.name}. Keep the two together.")
            self._arrays = arrays
        return self._arrays

    @cached_property
    def sound_intervals(self) -> dict[str, dict[str, Interval]]:
        """The confidence intervals to show. Stored percentile intervals are too narrow, so those are recomputed."""
        if self.interval_method == "bootstrap-t":
            return self.intervals
        return ObjectTotals(self.arrays["id"], self.per_sample()).intervals(self.unseen, self.dataset)

    def per_sample(self, prefix: str = "", keys: Sequence[str] = METRICS) -> np.ndarray:
        """(samples, keys) scores. With TURNING_ALONE as the `prefix`, they are that control's."""
        blank = np.full(len(self.arrays["id"]), np.nan)
        return np.stack([self.arrays.get(prefix + key, blank) for key in keys], axis=1)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the result as JSON, with its per-sample scores beside it in `NAME.samples.npz`.

        Args:
            path: The JSON file.
            overwrite: Whether to replace a file that holds anything but the same scores of the same model.
        """
        path = Path(path)
        old = check_destination(path, self, overwrite)
        if old and (old.extra.keys() - self.extra.keys() or not old.mean.agrees_with(self.mean, 1e-5, 1e-8)):
            raise UserError(f"{path} holds other scores of this model, which only --overwrite replaces.")
        buffer = io.BytesIO()
        arrays: dict[str, Any] = self.arrays | {"result": np.array(self._scores_digest())}
        np.savez_compressed(buffer, **arrays)
        write_atomically(samples_path(path), buffer.getvalue())
        self.write(path)

    def default_path(self) -> Path:
        """The name includes a hash of the scores, so two different results never get the same path."""
        digest = json_digest([self.identity(), self._scores_digest(), sorted(self.extra)])
        return RESULTS / f"{self.task}-{slug(self.title(), 80)}-{digest[:8]}.json"

    def _scores_digest(self) -> str:
        return json_digest([self.selection, self.fingerprint, self.mean.model_dump()])


def samples_path(result: Path) -> Path:
    return result.with_name(f"{result.name.removesuffix('.json')}.samples.npz")


def check_destination(path: Path, setup: Setup, overwrite: bool) -> Result | None:
    """The earlier result of the same setup at `path`. Raises UserError if something else would be replaced."""
    require_writable(samples_path(path))
    require_writable(path)
    sibling = path.with_name(path.name.removesuffix(".json") if path.suffix == ".json" else f"{path.name}.json")
    if samples_path(path).exists() and _result_at(sibling):
        raise UserError(f"{path} would replace {samples_path(path).name}, which {sibling} needs. Choose another --out.")
    if overwrite or not path.exists():
        return None
    old = _result_at(path)
    if not old or old.identity() != setup.identity():
        raise UserError(f"{path} already holds something else. Choose another --out, or pass --overwrite.")
    return old


def stored_result(path: Path, setup: Setup) -> Result | None:
    """The result at `path`, if scoring again would only repeat it."""
    old = _result_at(path) if samples_path(path).exists() else None
    if old is None or old.identity() != setup.identity() or old.tensors_sha256 != setup.tensors_sha256:
        return None
    return old if setup.source and setup.source.is_same(old.source) else None


def _result_at(path: Path) -> Result | None:
    try:
        return Result.read(path) if path.is_file() else None
    except UserError:
        return None
