"""What the datasets of plain cloud files share: reading them, and telling one copy from another."""

import hashlib
import json
import os
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from mpc_bench.datasets.dataset import Dataset
from mpc_bench.documents import Record, json_digest, read_config
from mpc_bench.errors import UserError, some_of
from mpc_bench.protocol import PROTOCOL_VERSION
from mpc_bench.protocol.cameras import about_x
from mpc_bench.protocol.catalogue import name_of
from mpc_bench.protocol.datasets import Protocol
from mpc_bench.protocol.draws import draw
from mpc_bench.protocol.tasks import TaskLists
from mpc_bench.readers.cloud_files import read_rows
from mpc_bench.records.datasets import DatasetInfo
from mpc_bench.records.shapes import find_duplicates

PARTIAL_POINTS = 2048
_REPRESENTATIVES = 32
_MOST_LIST_BYTES = 256 * 2**20
_Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]  # a file's name, which must not be a path
_Settings = TypeVar("_Settings", bound=Record)


class InPlaceDataset(Dataset):
    """Unless it says otherwise, its clouds lie as the object does, with y up, and it has no cameras."""

    no_camera: str | None = "its files hold none"
    why_empty = "docs/cloud-datasets.md gives its layout."
    title: str
    protocol: Protocol
    lists: dict[str, TaskLists]  # by task

    def tasks(self) -> list[str]:
        return list(self.lists)

    def ids(self, task: str, split: str) -> list[str]:
        if task not in self.lists:
            raise UserError(f"{self.title} has no {task} task, only {' and '.join(self.lists)}.")
        return self.lists[task].ids(split)

    def training_defaults(self) -> dict[str, Any]:
        return self.protocol.model_dump(exclude={"rules"})

    def image_views(self, object_id: str) -> Sequence[int]:
        return ()

    def image(self, object_id: str, view: int) -> np.ndarray:
        raise UserError(f"{self.title} has no images.")

    def upright(self, choice: object) -> np.ndarray:
        return about_x(90)

    def describe(self, origin: str, tested: object, trained: object, **fields: Any) -> DatasetInfo:
        """The benchmark key depends only on what is `tested` and how, so one test set has one leaderboard."""
        rules, sizes = self.protocol.rules, self.format[:3]
        key = json_digest([origin, PROTOCOL_VERSION, rules.model_dump(exclude_defaults=True), sizes, tested])
        known: dict[str, Any] = {"recipe_changes": {}, "unseen": ()} | fields
        return DatasetInfo(
            **dict(rules),
            origin=origin,
            objects=len({object_id for lists in self.lists.values() for object_id in lists.test}),
            has_images=self.format.images.channels > 0,
            benchmark_key=key,
            fingerprint=json_digest([key, self.format.padding, trained]),
            **known,
        )


class OwnFiles(InPlaceDataset):
    """Its objects are a user's own, and are told apart by their files' hashes and their shapes."""

    @abstractmethod
    def shape(self, object_id: str) -> np.ndarray:
        """The object's ground truth, normalised and sampled as in a built dataset."""

    def copies(self, task: str) -> dict[str, str]:
        originals = {self.file_hash(object_id): object_id for object_id in reversed(self.ids(task, "trainval"))}
        return {i: originals[self.file_hash(i)] for i in self.ids(task, "test") if self.file_hash(i) in originals}

    def duplicates(self, task: str, ids: Collection[str]) -> dict[str, str]:
        found = {object_id: original for object_id, original in self.copies(task).items() if object_id in ids}
        others = [object_id for object_id in sorted(ids) if object_id not in found]
        return found | find_duplicates(self.ids(task, "trainval"), others, self.shape)


class ShapeNetModels(InPlaceDataset):
    """Its objects are ShapeNet's. One model may be listed under several categories, and on both sides of a split."""

    def file_hash(self, object_id: str) -> str:
        return name_of(object_id)

    def shared_ids(self, task: str) -> set[str]:
        trained = set(map(name_of, self.ids(task, "trainval")))
        return {object_id for object_id in self.ids(task, "test") if name_of(object_id) in trained}


class Category(BaseModel):
    """One of the objects in a list such as PCN.json."""

    taxonomy_id: _Name
    train: list[_Name] = []
    val: list[_Name] = []
    test: list[_Name] = []


def read_categories(path: Path) -> list[Category]:
    try:
        return TypeAdapter(list[Category]).validate_python(json.loads(read_list_file(path)))
    except (ValueError, RecursionError) as error:
        cause = ".".join(map(str, error.errors()[0]["loc"])) if isinstance(error, ValidationError) else error
        raise UserError(
            f"{path} is not a list of categories, each with `taxonomy_id`, `train`, `val` and `test` ({cause}). "
            "Get it again from github.com/yuxumin/PoinTr."
        ) from None


def read_settings(kind: type[_Settings], path: Path) -> _Settings:
    """The settings in a dataset's TOML file, or the defaults if there is no such file."""
    values = read_config(path) if path.is_file() else {}
    try:
        return kind.from_settings(values)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def read_list_file(path: Path) -> bytes:
    if path.stat().st_size > _MOST_LIST_BYTES:
        raise UserError(f"{path} is past the limit of {_MOST_LIST_BYTES // 2**20} MiB for a list of objects.")
    return path.read_bytes()


def read_points(path: Path, count: int | None = None) -> np.ndarray:
    """(N, 3) float32 from a published dataset, whose clouds are finite, and of `count` points if that is given."""
    points = read_rows(path).astype(np.float32, copy=False)
    if count not in (None, len(points)) or not len(points) or not np.isfinite(points).all():
        due = f"{count:,} finite points, as the others do" if count else "any points, or some are not finite"
        raise UserError(f"{path} is damaged: it does not hold {due}. Unpack it again.")
    return points


def representatives(ids: Iterable[str]) -> list[str]:
    """A fixed small subset of the objects. Reading all clouds whenever a dataset is opened would take too long."""
    return sorted(ids, key=lambda object_id: draw("witness", object_id))[:_REPRESENTATIVES]


def digest_of_clouds(clouds: Iterable[np.ndarray]) -> str:
    """A hash of the clouds' values, whatever encoding they were stored in."""
    return hashlib.sha256(b"".join(cloud.astype("<f4").tobytes() for cloud in clouds)).hexdigest()


def refuse_missing(root: Path, wanted: Mapping[Path, Iterable[str]]) -> None:
    """`wanted` has the names of the files that each folder must hold."""
    missing = []
    for folder, names in wanted.items():
        present = set(os.listdir(folder)) if folder.is_dir() else set()  # noqa: PTH208 - there may be 250,000
        missing += [os.path.relpath(folder / name, root) for name in names if name not in present]
    if missing:
        raise UserError(
            f"{root} lacks {len(missing):,} of the files that its list names: {some_of(missing, 10)}.\n"
            "Unpack its archive again. Samples are never skipped, because the score would not be comparable."
        )
