"""A worker's unit of work: the meshes of one shard."""

import hashlib
import uuid
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from mpc_bench import __version__
from mpc_bench.builder.pipeline import Pipeline
from mpc_bench.builder.sources import read_source
from mpc_bench.documents import Record
from mpc_bench.errors import UserError
from mpc_bench.files import write_atomically
from mpc_bench.geometry.formats import read_mesh
from mpc_bench.geometry.mesh import MeshError
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.shards.manifest import UNFINISHED, Failure, ObjectEntry, ShardEntry, SourceEntry
from mpc_bench.shards.verify import shard_problem
from mpc_bench.shards.writer import encode_shard

_MOST_OBJECTS = 32
_MOST_BYTES = 64 * 2**20


class Receipt(Record):
    """What became of one job's meshes."""

    shard: ShardEntry | None  # None if they all failed
    failures: list[Failure]


@dataclass(frozen=True)
class Job:
    file: str
    entries: list[SourceEntry]
    recipe: Recipe
    source: Path
    out: Path
    version: str = __version__


def make_jobs(entries: list[SourceEntry], recipe: Recipe, source: Path, out: Path) -> list[Job]:
    """A worker holds its shard in memory, so a heavy recipe gets fewer objects to a shard."""
    view_bytes = 24 * recipe.partial_sizes[1] + recipe.image_size**2 // 4
    size = max(1, min(_MOST_OBJECTS, _MOST_BYTES // (len(recipe.rig().rotations) * view_bytes)))
    return [
        Job(f"shard-{start // size:05d}.h5", entries[start : start + size], recipe, source.absolute(), out.absolute())
        for start in range(0, len(entries), size)
    ]


def build_shard(job: Job) -> tuple[Receipt, str]:
    """Returns the receipt, and the name of the draft of the shard.

    Only the process that holds the folder's lock moves a draft into place. So a worker that outlives its build, or a
    job that a cluster runs twice, cannot harm the dataset.
    """
    _check_worker(job)
    pipeline = Pipeline(job.recipe)
    objects, entries, failures = [], [], []
    for entry in job.entries:
        sha256 = None
        try:
            content = read_source(job.source, entry.source)
            sha256 = hashlib.sha256(content).hexdigest()
            mesh = read_mesh(content, PurePosixPath(entry.source).suffix)
            del content
            objects.append(pipeline.make_object(entry.id, entry.split, mesh))
        except MeshError as error:
            failures.append(Failure(**entry.model_dump(), source_sha256=sha256, cause=str(error)))
        else:
            entries.append(ObjectEntry(**entry.model_dump(), source_sha256=sha256, digest=objects[-1].digest()))
    draft = f"{uuid.uuid4().hex}.draft"
    if not objects:
        return Receipt(shard=None, failures=failures), draft
    encoded = encode_shard(objects, pipeline.rig)
    write_atomically(job.out / UNFINISHED / draft, encoded)
    shard = ShardEntry(file=job.file, bytes=len(encoded), sha256=hashlib.sha256(encoded).hexdigest(), objects=entries)
    return Receipt(shard=shard, failures=failures), draft


def recheck(work: tuple[Job, Receipt]) -> tuple[bool, list[str]]:
    """Whether an earlier job's result still stands, and which of the meshes that it built have changed since."""
    job, receipt = work
    _check_worker(job)
    paths = {entry.id: entry.source for entry in job.entries}

    def differs(entry: ObjectEntry | Failure) -> bool:
        try:
            return hashlib.sha256(read_source(job.source, paths[entry.id])).hexdigest() != entry.source_sha256
        except MeshError:
            return entry.source_sha256 is not None

    changed = [paths[entry.id] for entry in (receipt.shard.objects if receipt.shard else []) if differs(entry)]
    damaged = receipt.shard and shard_problem(job.out, receipt.shard)
    return not (changed or damaged or any(map(differs, receipt.failures))), changed


def _check_worker(job: Job) -> None:
    if job.version != __version__:
        raise UserError(f"A worker has mpc-bench {__version__}, not {job.version}. Install one version everywhere.")
    for path in job.source, job.out:
        if not path.exists():
            raise UserError(f"A worker cannot see {path}. The source and --out need the same path on every machine.")
