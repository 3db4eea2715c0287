"""A worker's unit of work: the meshes of one shard."""

import hashlib
import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mpc_bench import __version__
from mpc_bench.documents import Record
from mpc_bench.errors import UserError
from mpc_bench.files import write_atomically
from mpc_bench.protocol.cameras import Rig
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.shards.manifest import UNFINISHED, Conventions, Failure, ObjectEntry, ShardEntry, SourceEntry
from mpc_bench.shards.objects import StoredObject
from mpc_bench.shards.verify import shard_problem
from mpc_bench.shards.writer import encode_shard

_MOST_OBJECTS = 32
_MOST_BYTES = 64 * 2**20


class Receipt(Record):
    """What became of one job's meshes."""

    shard: ShardEntry | None  # None if they all failed
    failures: list[Failure]


class ObjectError(Exception):
    """One object cannot be made. The others go on."""

    def __init__(self, cause: str, sha256: str | None) -> None:
        super().__init__(cause)
        self.sha256 = sha256


@dataclass(frozen=True)
class Maker(ABC):
    """Turns the entries of one folder or zip into objects. It travels to the workers."""

    source: Path
    recipe: Recipe
    conventions: Conventions

    @cached_property
    def rig(self) -> Rig:
        return self.recipe.rig()

    @property
    def views(self) -> int:
        return len(self.rig.rotations)

    @abstractmethod
    def make(self, entry: SourceEntry) -> tuple[str, StoredObject]:
        """The hash of the entry's files, and its object. Raises ObjectError."""

    @abstractmethod
    def source_hash(self, entry: SourceEntry) -> str | None:
        """The hash that `make` would give or raise now."""


@dataclass(frozen=True)
class Job:
    file: str
    entries: list[SourceEntry]
    maker: Maker
    out: Path
    version: str = __version__


def make_jobs(entries: list[SourceEntry], maker: Maker, out: Path) -> list[Job]:
    """A worker holds its shard in memory, so a heavy recipe gets fewer objects to a shard."""
    view_bytes = 24 * maker.recipe.partial_sizes[1] + maker.recipe.image_size**2 // 4
    size = max(1, min(_MOST_OBJECTS, _MOST_BYTES // (maker.views * view_bytes)))
    return [
        Job(f"shard-{start // size:05d}.h5", entries[start : start + size], maker, out.absolute())
        for start in range(0, len(entries), size)
    ]


def build_shard(job: Job) -> tuple[Receipt, str]:
    """Returns the receipt, and the name of the draft of the shard.

    Only the process that holds the folder's lock moves a draft into place. So a worker that outlives its build, or a
    job that a cluster runs twice, cannot harm the dataset.
    """
    _check_worker(job)
    objects, entries, failures = [], [], []
    for entry in job.entries:
        try:
            sha256, made = job.maker.make(entry)
        except ObjectError as error:
            failures.append(Failure(**entry.model_dump(), source_sha256=error.sha256, cause=str(error)))
        else:
            objects.append(made)
            entries.append(ObjectEntry(**entry.model_dump(), source_sha256=sha256, digest=made.digest()))
    draft = f"{uuid.uuid4().hex}.draft"
    if not objects:
        return Receipt(shard=None, failures=failures), draft
    encoded = encode_shard(objects, job.maker.rig, job.maker.conventions.sample_rotations(job.maker.rig))
    write_atomically(job.out / UNFINISHED / draft, encoded)
    shard = ShardEntry(file=job.file, bytes=len(encoded), sha256=hashlib.sha256(encoded).hexdigest(), objects=entries)
    return Receipt(shard=shard, failures=failures), draft


def recheck(work: tuple[Job, Receipt]) -> tuple[bool, list[str]]:
    """Whether an earlier job's result still stands, and which of the meshes that it built have changed since."""
    job, receipt = work
    _check_worker(job)
    current = {entry.id: entry for entry in job.entries}

    def differs(entry: ObjectEntry | Failure) -> bool:
        return job.maker.source_hash(current[entry.id]) != entry.source_sha256

    changed = [current[entry.id].source for entry in (receipt.shard.objects if receipt.shard else []) if differs(entry)]
    damaged = receipt.shard and shard_problem(job.out, receipt.shard)
    return not (changed or damaged or any(map(differs, receipt.failures))), changed


def _check_worker(job: Job) -> None:
    if job.version != __version__:
        raise UserError(f"A worker has mpc-bench {__version__}, not {job.version}. Install one version everywhere.")
    for path in job.maker.source, job.out:
        if not path.exists():
            raise UserError(f"A worker cannot see {path}. The source and --out need the same path on every machine.")
