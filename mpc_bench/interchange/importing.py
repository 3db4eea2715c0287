"""Converting the authors' dataset, or one of our exports, to shards."""

import hashlib
import io
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from mpc_bench.builder.build import Blueprint, assemble
from mpc_bench.builder.jobs import Maker, ObjectError
from mpc_bench.builder.sources import select
from mpc_bench.builder.trees import count_files, find_folder, has_file, read_source
from mpc_bench.builder.workspace import Workspace
from mpc_bench.errors import ContentError, UserError
from mpc_bench.geometry.sampling import normalisation
from mpc_bench.interchange import layout
from mpc_bench.interchange.calibration import fit_cameras
from mpc_bench.interchange.lists import read_lists
from mpc_bench.kernels.fps import farthest_points
from mpc_bench.progress import say
from mpc_bench.protocol.keys import full_lists
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.tasks import GivenSplit
from mpc_bench.shards.manifest import (
    AUTHORS_CONVENTIONS,
    FIRST_AUTHORS_CONVENTIONS,
    Conventions,
    Failure,
    Manifest,
    Origin,
    SourceEntry,
)
from mpc_bench.shards.objects import StoredObject, pack_images

_MANY_FILES = 200_000  # the authors' 1.2 million take 0.8 GB in each process
_Parsed = TypeVar("_Parsed")


def import_dataset(
    source: Path,
    out: Path,
    *,
    lists: Path | None = None,
    categories: Collection[str] = (),
    limit: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> Manifest:
    """Import, resume or repair. Each missing or broken file is named in the manifest's `failures`."""
    root = find_folder(source, "GT")
    if root is None:
        raise UserError(f"{source} has no GT folder, so it is not in the authors' layout. For meshes, use `build`.")
    exported = has_file(source, root + layout.EXPORT_RECORD)
    if exported and lists:
        raise UserError(f"{source} is an export, which carries its own split. Leave out --split-lists.")
    if exported:
        blueprint = _plan_export(source, root)
    else:
        blueprint = _plan_authors_data(source, root, lists, _conventions_for(out, overwrite))
    entries = select(blueprint.entries, categories, limit)
    if not exported:
        _refuse_disguised_export(source, root, entries)
    if workers is None and source.is_file() and count_files(source) > _MANY_FILES:
        workers = min(4, os.cpu_count() or 1)
        say(f"Using {workers} workers, since each holds this zip's list of files. --workers changes that.")
    return assemble(blueprint._replace(entries=entries), out, workers, None, overwrite)


def _plan_export(source: Path, root: str) -> Blueprint:
    record = layout.ExportRecord.parse(read_source(source, root + layout.EXPORT_RECORD), source / layout.EXPORT_RECORD)
    if not record.finished:
        raise UserError(f"The export at {source} did not finish. Run `mpc-bench export` again.")
    say("This is an export of an mpc-bench dataset, and is imported as that dataset.")
    old = record.manifest
    failed = {failure.id: failure for failure in old.failures if failure.id in old.left_out_ids}
    listed: list[SourceEntry] = sorted([*old.objects, *failed.values()], key=lambda entry: entry.id)
    entries = [SourceEntry(**entry.model_dump(include=set(SourceEntry.model_fields))) for entry in listed]
    origin: Origin = "derived" if old.origin == "authors" else old.origin
    maker = _ExportImporter(source.absolute(), old.recipe, old.conventions, root, record.renumbered, failed)
    return Blueprint(maker, entries, origin, old.given_split(), frozenset(failed))


def _plan_authors_data(source: Path, root: str, lists: Path | None, conventions: Conventions) -> Blueprint:
    split = read_lists(lists) if lists else read_lists(source, root)
    entries = [SourceEntry(id=i, source=f"GT/{i}", split=split.side(i), split_rule="lists") for i in split.ids()]
    recipe = Recipe().following(split)
    maker = _AuthorsImporter(source.absolute(), recipe, conventions, root, conventions.renumbered)
    return Blueprint(maker, entries, _origin_of(split), split, frozenset())


def _conventions_for(out: Path, overwrite: bool) -> Conventions:
    """An import that is resumed or repaired keeps its conventions, so that it gives the same dataset."""
    earlier = Workspace(out).earlier()
    if earlier and earlier.plan.conventions == FIRST_AUTHORS_CONVENTIONS and not overwrite:
        say(f"{out} keeps the padding and view numbers that it was imported with. --overwrite brings them up to date.")
        return FIRST_AUTHORS_CONVENTIONS
    return AUTHORS_CONVENTIONS


def _refuse_disguised_export(source: Path, root: str, entries: list[SourceEntry]) -> None:
    for entry in entries:
        if has_file(source, root + layout.object_record(entry.id)):
            raise UserError(
                f"{entry.id} was exported by mpc-bench, but {layout.EXPORT_RECORD} is gone. Put it back beside GT."
            )


def _origin_of(split: GivenSplit) -> Origin:
    """Lists of all of ModelNet40 are not the authors' if they have other counts than the paper, or are our own."""
    ours = full_lists()["supervised"]
    if len(split.ids()) == len(ours.train + ours.val + ours.test):
        return "authors" if len(split.test) == len(ours.test) and split.test != set(ours.test) else "derived"
    return "authors"


class _Files:
    """Reads an object's files, hashes them, and notes every one that is missing or broken."""

    def __init__(self, source: Path, root: str) -> None:
        self._source, self._root = source, root
        self.digest, self.problems = hashlib.sha256(), list[str]()

    def read(self, path: str, parse: Callable[[bytes], _Parsed]) -> _Parsed | None:
        try:
            if not has_file(self._source, self._root + path):
                raise ContentError("it is missing")
            content = read_source(self._source, self._root + path)
            self.digest.update(hashlib.sha256(content).digest())
            return parse(content)
        except UserError as error:
            self.problems.append(f"{path}: {error}")
            return None

    def error(self) -> ObjectError:
        return ObjectError("; ".join(self.problems), self.digest.hexdigest())


class _Arrays(NamedTuple):
    """One object as its files hold it, with the views in the dataset's order."""

    test_ground_truth: np.ndarray
    train_ground_truth: np.ndarray
    partial: Sequence[np.ndarray]
    noisy: Sequence[np.ndarray]
    images: Sequence[np.ndarray]


@dataclass(frozen=True)
class _Importer(Maker):
    """Reads the authors' layout, which their dataset and our exports share."""

    root: str
    renumbered: bool

    def finish(self, manifest: Manifest, out: Path, workers: int | None) -> Manifest:
        if self.conventions.frame == "camera":
            return manifest
        return manifest.model_copy(update={"camera_fit": fit_cameras(out, manifest, workers)})

    def _read(self, files: _Files, object_id: str) -> _Arrays | None:
        """None if a file is missing or broken. `files` then lists the problems."""
        test, train = (files.read(path, self._parse_ground_truth) for path in layout.ground_truth_files(object_id))
        parsers = self._parse_partial, self._parse_partial, self._parse_image
        views = [list(map(files.read, layout.view_files(object_id, view), parsers)) for view in range(self.views)]
        if files.problems or test is None or train is None:
            return None
        order = layout.file_order(self.views, self.renumbered)
        return _Arrays(test, train, *zip(*(views[number] for number in order), strict=True))

    def _parse_partial(self, content: bytes) -> np.ndarray:
        try:
            with warnings.catch_warnings(action="ignore"):  # an empty file is reported below
                points = np.loadtxt(content.decode("utf-8-sig").split("\n"), ndmin=2)
        except ValueError as error:
            raise ContentError(f"it is cut short or not three columns of numbers ({str(error)[:80]})") from None
        if points.shape[1:] != (3,) or not len(points) or not np.isfinite(points).all():
            raise ContentError("it is empty, or not three columns of finite numbers")
        return points

    def _parse_ground_truth(self, content: bytes) -> np.ndarray:
        points = self._parse_partial(content)
        if len(points) < self.recipe.points or not np.ptp(points, axis=0).any():
            raise ContentError(
                f"it has {len(np.unique(points, axis=0)):,} distinct points, not {self.recipe.points:,} or more"
            )
        return points

    def _parse_image(self, content: bytes) -> np.ndarray:
        size = self.recipe.image_size
        try:
            with Image.open(io.BytesIO(content), formats=["PNG"]) as image:
                if image.size != (size, size) or image.mode not in ("RGB", "L", "P") or image.has_transparency_data:
                    raise ContentError(f"it is {image.width} x {image.height} {image.mode}, not {size} x {size} RGB")
                return np.asarray(image.convert("RGB"))
        except (OSError, SyntaxError, Image.DecompressionBombError):
            raise ContentError("it is cut short or not a PNG image") from None


class _AuthorsImporter(_Importer):
    """Normalises the authors' clouds, and subsamples the ground truth."""

    def source_hash(self, entry: SourceEntry) -> str | None:
        files = _Files(self.source, self.root)
        views = (path for view in range(self.views) for path in layout.view_files(entry.id, view))
        for path in *layout.ground_truth_files(entry.id), *views:
            files.read(path, len)
        return files.digest.hexdigest()

    def make(self, entry: SourceEntry) -> tuple[str, StoredObject]:
        files = _Files(self.source, self.root)
        arrays = self._read(files, entry.id)
        if arrays is None:
            raise files.error()
        center, scale = normalisation(arrays.test_ground_truth)

        def normalised(cloud: np.ndarray) -> np.ndarray:
            return ((cloud - center) / scale).astype(np.float32)

        complete = normalised(arrays.test_ground_truth)
        return files.digest.hexdigest(), StoredObject(
            id=entry.id,
            split=entry.split,
            complete=complete[farthest_points(complete, self.recipe.points)],
            center=center,
            scale=scale,
            partial=list(map(normalised, arrays.partial)),
            noisy=list(map(normalised, arrays.noisy)),
            images=pack_images(map(np.ascontiguousarray, arrays.images)),
            resampled=None,
            train_truth=normalised(arrays.train_ground_truth),
        )


@dataclass(frozen=True)
class _ExportImporter(_Importer):
    """Restores each exported object bit for bit."""

    failed: Mapping[str, Failure]  # the exported dataset's failed objects, which its benchmark key counts

    def source_hash(self, entry: SourceEntry) -> str | None:
        """The files count as unchanged for as long as they decode to the exported object."""
        try:
            return self.make(entry)[0]
        except ObjectError as error:
            return error.sha256

    def make(self, entry: SourceEntry) -> tuple[str, StoredObject]:
        if failure := self.failed.get(entry.id):
            raise ObjectError(failure.cause, failure.source_sha256)
        files = _Files(self.source, self.root)
        arrays = self._read(files, entry.id)
        record = files.read(layout.object_record(entry.id), lambda text: layout.ObjectRecord.parse(text, Path("it")))
        if arrays is None or record is None:
            raise files.error()
        stored = StoredObject(
            id=entry.id,
            split=entry.split,
            complete=arrays.test_ground_truth.astype(np.float32),
            center=np.array(record.center),
            scale=record.scale,
            partial=[cloud.astype(np.float32) for cloud in arrays.partial],
            noisy=[cloud.astype(np.float32) for cloud in arrays.noisy],
            images=pack_images(np.ascontiguousarray(image[..., : record.channels]) for image in arrays.images),
            resampled=np.array(record.resampled) if record.resampled else None,
            train_truth=arrays.train_ground_truth.astype(np.float32) if record.two_truths else None,
        )
        if stored.digest() != record.entry.digest:
            raise ObjectError("its files have been altered since the export", files.digest.hexdigest())
        return record.entry.source_sha256, stored
