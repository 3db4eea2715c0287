"""`manifest.json`: what a dataset holds and how it was made. It is written last, so it marks a whole dataset."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from mpc_bench import __version__
from mpc_bench.documents import Document, Record, json_digest
from mpc_bench.errors import UserError
from mpc_bench.protocol import PROTOCOL_VERSION
from mpc_bench.protocol.cameras import Rig
from mpc_bench.protocol.catalogue import ARCHIVE_MD5
from mpc_bench.protocol.keys import benchmark_key
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.splits import Side, SplitRule
from mpc_bench.protocol.tasks import TASKS, TaskLists, task_lists

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
UNFINISHED = "unfinished"  # the folder in which a build keeps its state

Origin = Literal["modelnet40", "demo", "meshes"]


class SourceEntry(Record):
    id: str
    source: str  # the path within the source folder or zip
    split: Side
    split_rule: SplitRule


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

    padding: Literal["cyclic"] = "cyclic"
    frame: Literal["image_camera"] = "image_camera"
    image_view: Literal["sha256"] = "sha256"
    average: Literal["samples"] = "samples"


class Manifest(Document):
    KIND: ClassVar[str] = "dataset manifest"

    format_version: int = FORMAT_VERSION
    protocol_version: int = PROTOCOL_VERSION
    written_by: str = f"mpc-bench {__version__}"
    origin: Origin
    fingerprint: str
    benchmark_key: str
    recipe: Recipe
    conventions: Conventions = Conventions()
    failures: list[Failure]
    tasks: dict[str, TaskLists]
    shards: list[ShardEntry]

    @property
    def objects(self) -> list[ObjectEntry]:
        return [entry for shard in self.shards for entry in shard.objects]

    def derived_key(self) -> str:
        sources = ARCHIVE_MD5 if self.origin == "modelnet40" else [(e.id, e.source_sha256) for e in self.objects]
        settings = self.recipe.changes() | self.conventions.model_dump(exclude_defaults=True)
        return benchmark_key(self.protocol_version, settings, sources, self.tasks)


def make_manifest(recipe: Recipe, origin: Origin, shards: list[ShardEntry], failures: list[Failure]) -> Manifest:
    objects = [entry for shard in shards for entry in shard.objects]
    sides = {entry.id: entry.split for entry in objects}
    manifest = Manifest(
        origin=origin,
        fingerprint=fingerprint(objects, recipe.rig()),
        benchmark_key="",
        recipe=recipe,
        failures=failures,
        tasks={task: task_lists(task, sides, recipe.unseen, recipe.validation_share) for task in TASKS},
        shards=shards,
    )
    return manifest.model_copy(update={"benchmark_key": manifest.derived_key()})


def fingerprint(objects: Sequence[ObjectEntry], rig: Rig) -> str:
    cameras = hashlib.sha256(rig.rotations.astype("<f8").data).hexdigest(), rig.distance, rig.fov_degrees
    return json_digest([cameras, [entry.digest for entry in objects]])


def read_manifest(folder: Path) -> Manifest:
    if (folder / MANIFEST).is_file():
        return Manifest.read(folder / MANIFEST)
    if (folder / UNFINISHED).is_dir():
        raise UserError(f"The build of {folder} has not finished. Run the same `mpc-bench build` again to finish it.")
    raise UserError(f"{folder} is not a dataset: it has no {MANIFEST}. Make one with `mpc-bench build`.")
