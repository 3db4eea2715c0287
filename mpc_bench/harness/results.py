"""A result: its JSON, and the per-sample scores and example clouds that lie beside it."""

import io
import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import PositiveInt, PrivateAttr

from mpc_bench.documents import Document, Record, json_digest
from mpc_bench.errors import UserError
from mpc_bench.files import write_atomically
from mpc_bench.harness.averaging import Averages, Interval
from mpc_bench.harness.models import ModelInfo
from mpc_bench.harness.runs import RUNS
from mpc_bench.records.datasets import DatasetInfo


class ExtraScore(Record):
    convention: str
    samples: PositiveInt
    mean: float
    interval: Interval | None


class Setup(Document, ModelInfo):
    """What is scored on what. It is known before any score is."""

    KIND: ClassVar[str] = "result"

    format_version: int = 1
    task: str
    split: str
    control: str | None
    seed: int  # a run's training seed, or else the evaluation's
    evaluation_seed: int
    samples: PositiveInt
    whole_test_set: bool
    selection: str  # a hash of which samples were scored
    benchmark_key: str
    fingerprint: str
    dataset: DatasetInfo
    test_set: dict[str, PositiveInt]  # samples by category in the whole of the task's test set
    predictions_sha256: str | None = None

    def identity(self) -> str:
        return json_digest(self.model_dump(mode="json", include=set(Setup.model_fields)))

    def title(self) -> str:
        return self.model + (f" [{self.control}]" if self.control else "")


class Result(Averages, Setup):
    """docs/formats.md describes each field. `result["mean"]["cd_l2"]` and `result.mean.cd_l2` both work."""

    intervals: dict[str, dict[str, Interval]]
    extra: dict[str, ExtraScore]
    resampled: Averages | None
    notes: list[str]
    seconds_per_sample: float | None
    batch_size: PositiveInt | None
    device: str
    versions: dict[str, str]
    _arrays: dict[str, np.ndarray] = PrivateAttr(default_factory=dict)
    _path: Path | None = PrivateAttr(None)

    def __getitem__(self, key: str) -> Any:
        return self.model_dump(mode="json", include={key})[key]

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

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Replaces an earlier result only if it has the same scores of the same thing, or if asked to."""
        path = Path(path)
        old = check_destination(path, self, overwrite)
        if old and (old.extra.keys() - self.extra.keys() or not np.allclose(old.mean.array(), self.mean.array(), 1e-5)):
            raise UserError(f"{path} holds other scores of this model, which only --overwrite replaces.")
        buffer = io.BytesIO()
        arrays: dict[str, Any] = self.arrays | {"result": np.array(self._scores_digest())}
        np.savez_compressed(buffer, **arrays)
        write_atomically(samples_path(path), buffer.getvalue())
        self.write(path)

    def default_path(self) -> Path:
        """Named after the scores too, so it never holds another result."""
        digest = json_digest([self.identity(), self._scores_digest(), sorted(self.extra)])
        return RUNS / "results" / (re.sub(r"[^\w.]+", "-", f"{self.task} {self.title()[:80]} {digest[:8]}") + ".json")

    def _scores_digest(self) -> str:
        return json_digest([self.selection, self.fingerprint, self.mean.model_dump()])


def check_seeds(results: Sequence[Result]) -> None:
    """Raises UserError unless these are one model with different seeds, and so may be averaged."""
    title = results[0].title()
    free = {"seed", "accumulate", "name"}
    recipes = {
        json_digest([r.builtin, r.training and r.training.model_dump(mode="json", exclude=free)]) for r in results
    }
    # A predictions file from another framework is known only by its file name.
    if len(recipes) > 1 or len({r.model for r in results if not r.predictions_sha256}) > 1:
        raise UserError(f"The results for {title} are not seeds of one model. Name them apart with `evaluate --name`.")
    if len({(result.seed, result.evaluation_seed) for result in results}) < len(results):
        raise UserError(f"Two results for {title} have one seed. Drop one, or name them apart with `evaluate --name`.")


def samples_path(result: Path) -> Path:
    return result.with_name(f"{result.name.removesuffix('.json')}.samples.npz")


def check_destination(path: Path, setup: Setup, overwrite: bool) -> Result | None:
    """The earlier result of the same setup at `path`. Raises UserError if something else is there."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give --out a file name, such as {path / 'result.json'}.")
    if overwrite or not path.exists():
        return None
    try:
        old = Result.read(path)
    except UserError:
        old = None
    if not old or old.identity() != setup.identity():
        raise UserError(f"{path} already holds something else. Choose another --out, or pass --overwrite.")
    return old
