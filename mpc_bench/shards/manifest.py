"""`manifest.json`: what a dataset holds and how it was made. It is written last, so it marks a whole dataset."""

import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from mpc_bench import __version__
from mpc_bench.documents import Document, Record, json_digest
from mpc_bench.errors import UserError
from mpc_bench.protocol import PROTOCOL_VERSION
from mpc_bench.protocol.cameras import AUTHORS_ORDER, PROTOCOL_ANGLES, Rig, authors_rotation_at
from mpc_bench.protocol.catalogue import ARCHIVE_MD5
from mpc_bench.protocol.keys import benchmark_key
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.splits import Side, SplitRule
from mpc_bench.protocol.tasks import TASKS, GivenSplit, TaskLists, task_lists

FORMAT_VERSION = 1  # of shards, and of a build's state
MANIFEST = "manifest.json"
UNFINISHED = "unfinished"  # the folder in which a build keeps its state
_LEAST_SHARE, _WIDEST_GAP_PIXELS = 0.95, 4

Origin = Literal["modelnet40", "demo", "meshes", "authors", "derived"]


class SourceEntry(Record):
    id: Annotated[str, Field(pattern=r"^[^/\\.][^/\\]*/[^/\\.][^/\\]*$")]
    source: str  # the path within the source folder or zip
    split: Side
    split_rule: SplitRule | Literal["lists"]


class ObjectEntry(SourceEntry):
    source_sha256: str
    digest: str


class Failure(SourceEntry):
    source_sha256: str | None  # None if the file could not be read
    cause: str


class ShardEntry(Record):
    file: Annotated[str, Field(pattern=r"^shard-\d+\.h5$")]
    bytes: int
    sha256: str
    objects: list[ObjectEntry]


class Conventions(Record):
    """How samples are made and averaged."""

    padding: Literal["cyclic", "in_place", "farthest"] = "cyclic"
    frame: Literal["camera", "authors"] = "camera"
    renumbered: bool = False  # whether the authors' views were given the protocol's numbers
    background: Literal[255, 0] = 255  # what a stored 255 is read as
    image_view: Literal["sha256"] = "sha256"
    average: Literal["samples"] = "samples"

    @property
    def in_authors_order(self) -> bool:
        return self.frame == "authors" and not self.renumbered

    def sample_rotations(self, rig: Rig) -> np.ndarray:
        if self.frame == "camera":
            return rig.rotations
        by_file = np.stack([authors_rotation_at(*angles) for angles in PROTOCOL_ANGLES])
        return by_file[list(AUTHORS_ORDER)] if self.renumbered else by_file


AUTHORS_CONVENTIONS = Conventions(padding="farthest", frame="authors", renumbered=True, background=0)
# Imports by mpc-bench 0.1.0. They keep their samples, because stored scores with their key depend on them.
FIRST_AUTHORS_CONVENTIONS = Conventions(padding="in_place", frame="authors", background=0)


class ObjectCamera(Record):
    """Where one object's cameras stood, in the frame of its complete cloud."""

    target: tuple[float, float, float]
    distance: float


class CameraFit(Record):
    """Imported data's cameras, as fitted from its silhouettes. Neither the fingerprint nor the key covers it."""

    fov_degrees: float
    share: float  # the fraction of the ground truth that lands on the silhouettes
    gap_pixels: float  # the usual distance from the ground truth's outline to the silhouette's
    objects: dict[str, ObjectCamera]  # without those whose silhouettes give no fit

    @property
    def problem(self) -> str | None:
        """Why the cameras count as unknown, as a clause."""
        if self.share < _LEAST_SHARE:
            landed, needed = f"{self.share:.2%}", f"{_LEAST_SHARE:.0%}"
            return f"the best fit puts only {landed} of the ground truth on the silhouettes, and {needed} is needed"
        if self.gap_pixels > _WIDEST_GAP_PIXELS:  # a camera that is far enough puts any cloud inside any blob
            return f"the best fit leaves {self.gap_pixels:g} pixels between the ground truth and the silhouettes"
        return None

    @property
    def usual(self) -> ObjectCamera:
        distance = float(np.median([camera.distance for camera in self.objects.values()]))
        return ObjectCamera(target=(0, 0, 0), distance=distance)


class Manifest(Document):
    KIND: ClassVar[str] = "dataset manifest"

    format_version: int = 2
    protocol_version: int = PROTOCOL_VERSION
    written_by: str = f"mpc-bench {__version__}"
    origin: Origin
    fingerprint: str
    benchmark_key: str
    recipe: Recipe
    conventions: Conventions = Conventions()
    camera_fit: CameraFit | None = None
    failures: list[Failure]
    tasks: dict[str, TaskLists]
    # Where the checksummed archive's failed meshes would have been in `tasks`. The key counts them as present.
    left_out: dict[str, TaskLists] = Field(default_factory=dict)
    shards: list[ShardEntry]

    @property
    def objects(self) -> list[ObjectEntry]:
        """Sorted by id, so that nothing made from them depends on which shard holds which."""
        return sorted((entry for shard in self.shards for entry in shard.objects), key=lambda entry: entry.id)

    @property
    def left_out_ids(self) -> list[str]:
        return sorted({name for lists in self.left_out.values() for name in lists.ids("trainval") + lists.test})

    def planned_tasks(self) -> dict[str, TaskLists]:
        """Each task's lists, including the objects that were left out."""
        return self.tasks | {task: self.tasks[task].joined(lists) for task, lists in self.left_out.items()}

    def given_split(self) -> GivenSplit:
        tasks = self.planned_tasks()
        plain, zeroshot = (
            (frozenset(t.ids("trainval")), frozenset(t.test)) for t in (tasks["supervised"], tasks["zeroshot"])
        )
        return GivenSplit(*plain, zeroshot)

    def copies(self, task: str) -> dict[str, str]:
        """The task's test objects whose sources equal a training object's byte for byte, each with that object."""
        hashes = {entry.id: entry.source_sha256 for entry in self.objects}
        training = {hashes[name]: name for name in self.tasks[task].ids("trainval")}
        return {name: training[hashes[name]] for name in self.tasks[task].test if hashes[name] in training}

    def seal_problem(self) -> str | None:
        if self.sealed() == self:
            return None
        return f"{MANIFEST} is altered: its fingerprint or benchmark key does not follow from its contents"

    def sealed(self) -> "Manifest":
        """A copy with the fingerprint and benchmark key computed from the other fields."""
        rig, objects = self.recipe.rig(), self.objects
        turns = np.stack([rig.rotations, self.conventions.sample_rotations(rig)]).astype("<f8")
        cameras = hashlib.sha256(turns.data).hexdigest(), rig.distance, rig.fov_degrees
        sources = ARCHIVE_MD5 if self.origin == "modelnet40" else [(e.id, e.source_sha256) for e in objects]
        settings = self.recipe.changes() | self.conventions.model_dump(exclude_defaults=True)
        if self.origin == "derived":
            settings["origin"] = self.origin  # what only looks like the authors' data stays off their board
        seals = {
            "fingerprint": json_digest([cameras, [entry.digest for entry in objects]]),
            "benchmark_key": benchmark_key(self.protocol_version, settings, sources, self.planned_tasks()),
        }
        return self.model_copy(update=seals)


def make_manifest(
    recipe: Recipe,
    conventions: Conventions,
    origin: Origin,
    given: GivenSplit | None,
    shards: list[ShardEntry],
    failures: list[Failure],
    excused: Collection[str] = (),
) -> Manifest:
    """An `excused` object fails for everyone if it fails here, so it changes neither the key nor the others' lists."""
    built = {entry.id: entry.split for shard in shards for entry in shard.objects}
    absent = {failure.id: failure.split for failure in failures if failure.id in excused}
    planned = {task: task_lists(task, built | absent, recipe.unseen, recipe.validation_share, given) for task in TASKS}
    return Manifest(
        origin=origin,
        fingerprint="",
        benchmark_key="",
        recipe=recipe,
        conventions=conventions,
        failures=failures,
        tasks={task: lists.among(built.keys()) for task, lists in planned.items()},
        left_out={task: lists.among(absent.keys()) for task, lists in planned.items()} if absent else {},
        shards=shards,
    ).sealed()


def read_manifest(folder: Path) -> Manifest:
    if (folder / MANIFEST).is_file():
        return Manifest.read(folder / MANIFEST)
    if (folder / UNFINISHED).is_dir():
        raise UserError(f"The build of {folder} has not finished. Run the same `mpc-bench build` again to finish it.")
    raise UserError(
        f"{folder} is not a dataset of mpc-bench's own format: it has no {MANIFEST}. Make one with `mpc-bench build`.\n"
        "Datasets that are read in place, such as PCN, are for the commands that take --data."
    )
