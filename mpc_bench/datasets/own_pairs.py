"""Anyone's own pairs of partial and complete clouds, read in place from PCN's layout with no list."""

import statistics
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from mpc_bench.datasets import pcn
from mpc_bench.datasets.dataset import Choice, Geometry
from mpc_bench.datasets.in_place import PARTIAL_POINTS, InPlaceDataset, witnesses
from mpc_bench.datasets.padding import some_points
from mpc_bench.datasets.pair_files import SPLIT_OF_FOLDER, Pair, find_pairs
from mpc_bench.documents import Record, read_config
from mpc_bench.errors import UserError
from mpc_bench.files import file_digest
from mpc_bench.geometry.sampling import box_of, is_normalised
from mpc_bench.protocol import MOST_POINTS
from mpc_bench.protocol.datasets import OWN_PAIRS, Protocol
from mpc_bench.protocol.draws import draw
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.tasks import TaskLists, hold_out
from mpc_bench.readers.cloud_files import read_cloud
from mpc_bench.readers.photos import fit_photo
from mpc_bench.records.datasets import ImageFormat, SampleFormat

SETTINGS = "protocol.toml"
_Count = Annotated[int, Field(ge=1, le=MOST_POINTS)]


class Settings(Record):
    """What the folder's protocol.toml may say. docs/cloud-datasets.md describes each field."""

    points: _Count | None = None
    partial_points: _Count | None = None
    normalise: bool | None = None
    fscore_radius: PositiveFloat | None = None
    scale: PositiveInt | None = None
    average: Literal["samples", "categories"] | None = None
    up: Literal["y", "z"] = "y"

    def protocol(self, normalises: bool) -> Protocol:
        """Where pairs are placed by their ground truth, a network is kept from learning that, so it completes scans."""
        changes = self.model_dump(include={"scale", "average"}, exclude_none=True)
        if self.fscore_radius:
            changes |= {"fscore_threshold": self.fscore_radius**2, "headings": {"cd_l1": "CD-L1", "fscore": "F-Score"}}
        rules = OWN_PAIRS.rules.model_copy(update=changes)
        return OWN_PAIRS.model_copy(update={"rules": rules, "normalise": "partial" if normalises else "truth"})


def is_pairs(folder: Path) -> bool:
    return any((folder / split / part).is_dir() for split in SPLIT_OF_FOLDER for part in ("complete", "partial"))


class OwnPairs(InPlaceDataset):
    title = "A folder of pairs"
    is_scanned = True  # an image goes with its own partial

    def __init__(self, root: Path) -> None:
        self._root, self._pairs = root, find_pairs(root)
        self._hashes: dict[str, str] = {}
        train, val, test = (
            sorted(object_id for object_id, pair in self._pairs.items() if pair.split == split)
            for split in ("train", "val", "test")
        )
        lists = TaskLists(train=train, val=val, test=test) if val else hold_out(train, test, Recipe().validation_share)
        self.lists = {"supervised": lists}

        settings = _read_settings(root / SETTINGS)
        some = [self._read(self._pairs[object_id].complete) for object_id in witnesses(test or self._pairs)]
        points = settings.points or min(statistics.median_low(map(len, some)), pcn.FORMAT.complete_points)
        partial_points = settings.partial_points or min(PARTIAL_POINTS, points)
        self._normalises = not all(map(is_normalised, some)) if settings.normalise is None else settings.normalise
        self._up = settings.up
        self.protocol = settings.protocol(self._normalises)
        has_images = any(pair.images for pair in self._pairs.values())
        images = ImageFormat(channels=3 if has_images else 0, frame="own")
        self.format = SampleFormat(partial_points, points, points, images, self.protocol.padding)

        facts = {"points": points, "partial_points": partial_points} | ({"normalise": True} if self._normalises else {})
        tested = {object_id: list(map(self._hash, _paths(self._pairs[object_id]))) for object_id in test}
        # Hashing the training files too would take too long at each opening.
        trained = [[path, self._size(path)] for i in train + val for path in _paths(self._pairs[i])]
        self.info = self.describe("pairs", [tested, facts], trained, recipe_changes=facts)

    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        return {object_id: self.image_views(object_id) for object_id in self.ids(task, split)}

    def image_views(self, object_id: str) -> Sequence[int]:
        return range(len(self._pairs[object_id].partials))

    def varied(self, choice: Choice, number: int) -> Choice:
        return choice._replace(variant=number)

    def geometry(self, choice: Choice, noisy: bool, training: bool) -> Geometry:
        pair, count = self._pairs[choice.id], self.format.complete_points
        partial, complete = self._read(pair.partials[choice.view]), self._read(pair.complete)
        if self._normalises:  # in float64, since the clouds may lie far from their origin
            center, diagonal = self._box(choice.id, complete)
            partial, complete = (partial - center) / diagonal, (complete - center) / diagonal
        complete = np.resize(some_points(complete, count, draw("complete", choice.id, choice.variant)), (count, 3))
        return Geometry(partial.astype(np.float32), complete.astype(np.float32), None)

    def image(self, object_id: str, view: int) -> np.ndarray:
        return fit_photo(self._root / self._pairs[object_id].images[view], self.format.images)

    def pose(self, choice: Choice, training: bool = False) -> np.ndarray:
        pose = np.eye(4)
        if self._normalises:
            center, diagonal = self._box(choice.id, self._read(self._pairs[choice.id].complete))
            pose[:3] = np.column_stack([np.eye(3), -center]) / diagonal
        return pose

    def upright(self, choice: object) -> np.ndarray:
        return np.eye(3) if self._up == "z" else super().upright(choice)

    def file_hash(self, object_id: str) -> str:
        return self._hash(self._pairs[object_id].complete)

    def copies(self, task: str) -> dict[str, str]:
        tested = self.ids(task, "test")
        sizes = {self._size(self._pairs[object_id].complete) for object_id in tested}
        alike = [i for i in self.ids(task, "trainval") if self._size(self._pairs[i].complete) in sizes]
        originals = {self.file_hash(object_id): object_id for object_id in reversed(alike)}
        return {i: originals[self.file_hash(i)] for i in tested if self.file_hash(i) in originals}

    def duplicates(self, task: str, ids: Collection[str]) -> dict[str, str]:
        return {object_id: original for object_id, original in self.copies(task).items() if object_id in ids}

    def _read(self, path: str) -> np.ndarray:
        points = read_cloud(self._root / path, quiet=True)
        if not len(points):
            raise UserError(f"{self._root / path} holds no points.")
        return points

    def _box(self, object_id: str, complete: np.ndarray) -> tuple[np.ndarray, float]:
        center, diagonal = box_of(complete)
        if not diagonal:
            raise UserError(f"All the points of {self._root / self._pairs[object_id].complete} are the same.")
        return center, diagonal

    def _hash(self, path: str) -> str:
        if path not in self._hashes:
            self._hashes[path] = file_digest(self._root / path)
        return self._hashes[path]

    def _size(self, path: str) -> int:
        return (self._root / path).stat().st_size


def _paths(pair: Pair) -> list[str]:
    return [pair.complete, *pair.partials, *pair.images]


def _read_settings(path: Path) -> Settings:
    try:
        return Settings.from_settings(read_config(path) if path.is_file() else {})
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
