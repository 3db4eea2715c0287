"""A worker's unit of work: the meshes of one shard."""

import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

from mpc_bench import __version__
from mpc_bench.builder.scheduling import RESUME
from mpc_bench.builder.trees import is_machine_fault
from mpc_bench.errors import UserError
from mpc_bench.files import write_atomically
from mpc_bench.protocol.cameras import Rig
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.shards.manifest import UNFINISHED, Conventions, Failure, Manifest, ObjectEntry, ShardEntry, SourceEntry
from mpc_bench.shards.objects import StoredObject
from mpc_bench.shards.verify import shard_problem
from mpc_bench.shards.writer import encode_shard

_MOST_OBJECTS = 32
_MOST_BYTES = 64 * 2**20


class Outcome(NamedTuple):
    """What became of one job's meshes."""

    shard: ShardEntry | None  # None if they all failed
    failures: list[Failure]
    draft: str  # the file under `unfinished/` that holds the shard


class ObjectError(Exception):
    """One object cannot be made. The build continues with the others."""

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

    def finish(self, manifest: Manifest, out: Path, workers: int | None) -> Manifest:
        """The manifest, with whatever can only be computed once all shards are in `out`."""
        return manifest


@dataclass(frozen=True)
class Job:
    file: str
    entries: list[SourceEntry]
    maker: Maker
    out: Path
    version: str = __version__


def make_jobs(entries: list[SourceEntry], maker: Maker, out: Path, taken: Collection[str]) -> list[Job]:
    """One job for each shard. The shards get the first names that are not `taken`."""
    # A worker holds its shard in memory, so a heavy recipe gets fewer objects to a shard.
    view_bytes = 24 * maker.recipe.partial_sizes[1] + maker.recipe.image_size**2 // 4
    size = max(1, min(_MOST_OBJECTS, _MOST_BYTES // (maker.views * view_bytes)))
    free = (name for number in count() if (name := f"shard-{number:05d}.h5") not in taken)
    return [Job(next(free), entries[at : at + size], maker, out.absolute()) for at in range(0, len(entries), size)]


def build_shard(job: Job) -> Outcome:
    """Make the job's objects, and write their shard as a draft.

    Only the process that holds the folder's lock moves a draft into place. So a worker that outlives its build, or a
    job that a cluster runs twice, cannot harm the dataset.
    """
    _check_worker(job)
    objects, entries, failures = [], [], []
    for entry in job.entries:
        try:
            sha256, made = job.maker.make(entry)
        except (ObjectError, MemoryError, OSError) as error:
            _stop_on_machine_fault(error, entry)
            if not isinstance(error, ObjectError):
                raise
            failures.append(Failure(**entry.model_dump(), source_sha256=error.sha256, cause=str(error)))
        else:
            objects.append(made)
            entries.append(ObjectEntry(**entry.model_dump(), source_sha256=sha256, digest=made.digest()))
    draft = f"{uuid.uuid4().hex}.draft"
    if not objects:
        return Outcome(None, failures, draft)
    encoded = encode_shard(objects, job.maker.rig, job.maker.conventions.sample_rotations(job.maker.rig))
    write_atomically(job.out / UNFINISHED / draft, encoded)
    shard = ShardEntry(file=job.file, bytes=len(encoded), sha256=hashlib.sha256(encoded).hexdigest(), objects=entries)
    return Outcome(shard, failures, draft)


def _stop_on_machine_fault(error: BaseException, entry: SourceEntry) -> None:
    """A reader may report whatever went wrong inside its library as a damaged file, so this looks at every cause."""
    cause: BaseException | None = error
    while cause and not is_machine_fault(cause):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, MemoryError):
        raise UserError(f"The machine ran out of memory on {entry.source}. {RESUME}, with fewer --workers.") from error
    if cause:
        raise UserError(f"The machine failed while working on {entry.source} ({cause}). {RESUME}.") from error


def recheck(work: tuple[Job, ShardEntry]) -> tuple[bool, list[str]]:
    """Whether an earlier shard can be kept, and which of its sources have changed since."""
    job, shard = work
    _check_worker(job)
    pairs = zip(job.entries, shard.objects, strict=True)
    changed = [now.source for now, then in pairs if job.maker.source_hash(now) != then.source_sha256]
    return not changed and not shard_problem(job.out, shard), changed


def _check_worker(job: Job) -> None:
    if job.version != __version__:
        raise UserError(f"A worker has mpc-bench {__version__}, not {job.version}. Install one version everywhere.")
    for path in job.maker.source, job.out:
        if not path.exists():
            raise UserError(f"A worker cannot see {path}. The source and --out need the same path on every machine.")
