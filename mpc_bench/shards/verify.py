"""Is a dataset still what its manifest says?"""

from pathlib import Path

from mpc_bench.files import file_digest
from mpc_bench.progress import Progress
from mpc_bench.shards.integrity import ALTERED, size_problem
from mpc_bench.shards.manifest import ShardEntry, read_manifest


def shard_problem(folder: Path, entry: ShardEntry) -> str | None:
    if problem := size_problem(folder, entry):
        return problem
    return None if file_digest(folder / entry.file) == entry.sha256 else ALTERED


def verify(folder: Path) -> list[str]:
    """A line for each file that is missing, cut short, altered or foreign."""
    manifest = read_manifest(folder)
    problems = []
    if problem := manifest.seal_problem():
        problems.append(problem)
    with Progress("Verifying shards", len(manifest.shards)) as progress:
        for entry in manifest.shards:
            if problem := shard_problem(folder, entry):
                problems.append(f"{entry.file} {problem}")
            progress.advance()
    unlisted = {path.name for path in folder.glob("shard-*.h5")} - {entry.file for entry in manifest.shards}
    return problems + [f"{name} is not in the manifest" for name in sorted(unlisted)]
