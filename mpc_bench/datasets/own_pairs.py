"""Anyone's own pairs of partial and complete clouds, read in place from PCN's layout with no list."""

import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from mpc_bench.datasets import pcn
from mpc_bench.datasets.dataset import Choice, Geometry
from mpc_bench.datasets.in_place import PARTIAL_POINTS, OwnFiles, read_settings, representatives
from mpc_bench.datasets.padding import padded, some_points
from mpc_bench.datasets.pair_files import SPLIT_OF_FOLDER, Pair, find_pairs
from mpc_bench.documents import Record
from mpc_bench.errors import ContentError, UserError
from mpc_bench.files import file_digest
from mpc_bench.geometry.formats import ply, read_mesh
from mpc_bench.geometry.sampling import box_of, normalisation, surface_points, thinned_evenly
from mpc_bench.progress import Progress, say
from mpc_bench.protocol import MOST_POINTS
from mpc_bench.protocol.datasets import OWN_PAIRS, Protocol
from mpc_bench.protocol.draws import draw
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.synsets import CATEGORY_OF_SYNSET
from mpc_bench.protocol.tasks import TaskLists, hold_out
from mpc_bench.readers.cloud_files import MAX_BYTES, read_cloud
from mpc_bench.readers.photos import fit_photo
from mpc_bench.records.datasets import Extent, ImageFormat, SampleFormat
from mpc_bench.records.shapes import SHAPE_POINTS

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
        """If pairs are normalised by their ground truth, training hides that, so the network works on scans."""
        changes = self.model_dump(include={"scale", "average"}, exclude_none=True)
        if self.fscore_radius:
            changes |= {"fscore_threshold": self.fscore_radius**2, "headings": {"cd_l1": "CD-L1", "fscore": "F-Score"}}
        rules = OWN_PAIRS.rules.model_copy(update=changes)
        return OWN_PAIRS.model_copy(update={"rules": rules, "normalise": "partial" if normalises else "truth"})


def is_pairs(folder: Path) -> bool:
    return any((folder / split / part).is_dir() for split in SPLIT_OF_FOLDER for part in ("complete", "partial"))


class OwnPairs(OwnFiles):
    title = "A folder of pairs"
    is_scanned = True  # an image goes with its own partial

    def __init__(self, root: Path) -> None:
        self._root, self._pairs = root.absolute(), find_pairs(root)
        if {pair.complete.split("/")[2] for pair in self._pairs.values()} <= CATEGORY_OF_SYNSET.keys():
            say(f"{root} has no PCN.json, so it is read as your own pairs. If it is PCN, put that list into it.")
        train, val, test = (
            sorted(object_id for object_id, pair in self._pairs.items() if pair.split == split)
            for split in ("train", "val", "test")
        )
        lists = TaskLists(train=train, val=val, test=test) if val else hold_out(train, test, Recipe().validation_share)
        self.lists = {"supervised": lists}

        settings, most = read_settings(Settings, root / SETTINGS), pcn.FORMAT.complete_points
        some = [self._complete(object_id, most) for object_id in representatives(test or self._pairs)]
        points = settings.points or min(statistics.median_low(map(len, some)), most)
        partial_points = settings.partial_points or min(PARTIAL_POINTS, points)
        self._normalises = not all(map(_is_normalised, some)) if settings.normalise is None else settings.normalise
        self._up, self.protocol = settings.up, settings.protocol(self._normalises)
        images = ImageFormat(
            channels=3 if any(pair.images for pair in self._pairs.values()) else 0,
            frame="own",
            extent=pcn.FORMAT.images.extent if self._normalises else _extent_of(some),
        )
        self.format = SampleFormat(partial_points, points, points, images, self.protocol.padding)

        choices = {"points": points, "partial_points": partial_points} | (
            {"normalise": True} if self._normalises else {}
        )
        self._hashes = _hashes_of(self._root, [path for pair in self._pairs.values() for path in _paths(pair)])
        tested, trained = (
            {object_id: [self._hashes[path] for path in _paths(self._pairs[object_id])] for object_id in ids}
            for ids in (test, train + val)
        )
        self.info = self.describe("pairs", [tested, choices], trained, recipe_changes=choices)

    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        return {object_id: self.image_views(object_id) for object_id in self.ids(task, split)}

    def image_views(self, object_id: str) -> Sequence[int]:
        return range(len(self._pairs[object_id].partials))

    def varied(self, choice: Choice, number: int) -> Choice:
        return choice._replace(variant=number)

    def geometry(self, choice: Choice, noisy: bool, training: bool) -> Geometry:
        pair, count = self._pairs[choice.id], self.format.complete_points
        partial, complete = self._read(pair.partials[choice.view]), self._complete(choice.id, count)
        if self._normalises:  # in float64, since the clouds may lie far from their origin
            center, diagonal = box_of(complete)
            partial, complete = (partial - center) / diagonal, (complete - center) / diagonal
        complete = padded(complete, count, "cyclic", draw("complete", choice.id, choice.variant))
        return Geometry(partial.astype(np.float32), complete.astype(np.float32), None)

    def image(self, object_id: str, view: int) -> np.ndarray:
        return fit_photo(self._root / self._pairs[object_id].images[view], self.format.images)

    def pose(self, choice: Choice, training: bool = False) -> np.ndarray:
        pose = np.eye(4)
        if self._normalises:
            center, diagonal = box_of(self._complete(choice.id, self.format.complete_points))
            pose[:3] = np.column_stack([np.eye(3), -center]) / diagonal
        return pose

    def upright(self, choice: object) -> np.ndarray:
        return np.eye(3) if self._up == "z" else super().upright(choice)

    def file_hash(self, object_id: str) -> str:
        return self._hashes[self._pairs[object_id].complete]

    def shape(self, object_id: str) -> np.ndarray:
        dense = some_points(self._complete(object_id, 4 * SHAPE_POINTS), 4 * SHAPE_POINTS, 0)
        cloud = thinned_evenly(dense, SHAPE_POINTS)
        center, radius = normalisation(cloud)
        return ((cloud - center) / radius).astype(np.float32)

    def _complete(self, object_id: str, count: int) -> np.ndarray:
        """A mesh's vertices crowd where it has detail, so it gives `count` points of its surface instead."""
        path = self._root / self._pairs[object_id].complete
        try:
            if (
                path.suffix.lower() == ".ply"
                and path.stat().st_size <= MAX_BYTES
                and ply.has_faces(content := path.read_bytes())
            ):
                return surface_points(read_mesh(content, ".ply"), count, 0)
        except ContentError as error:
            raise UserError(f"Cannot read {path}: {error}.") from None
        points = self._read(self._pairs[object_id].complete)
        if (points[1:] == points[:-1]).all():
            raise UserError(f"All the points of {path} are the same.")
        return points

    def _read(self, path: str) -> np.ndarray:
        points = read_cloud(self._root / path, quiet=True)
        if not len(points):
            raise UserError(f"{self._root / path} holds no points.")
        return points


def _paths(pair: Pair) -> list[str]:
    return [pair.complete, *pair.partials, *pair.images]


def _is_normalised(cloud: np.ndarray) -> bool:
    """Whether it lies about the origin, at about the size that the field's datasets give it."""
    return bool(np.abs(cloud).max() <= 1.05 and box_of(cloud)[1] >= 0.25)


def _extent_of(clouds: Sequence[np.ndarray]) -> Extent:
    points = np.concatenate(clouds)
    center, _ = box_of(points)
    return Extent(center=center.tolist(), radius=np.linalg.norm(points - center, axis=1).max())


def _hashes_of(root: Path, paths: Sequence[str]) -> dict[str, str]:
    def hash_of(path: str) -> str:
        status = (root / path).stat()
        return _hash_of_version(root / path, status.st_size, status.st_ctime_ns, status.st_mtime_ns)

    hashes = {}
    with ThreadPoolExecutor() as pool, Progress("Hashing files", len(paths)) as progress:
        for path, digest in zip(paths, pool.map(hash_of, paths), strict=True):
            hashes[path] = digest
            progress.advance()
    return hashes


@cache
def _hash_of_version(path: Path, *version: int) -> str:
    """Cached, because a benchmark opens its dataset for every job."""
    return file_digest(path)
