"""Making sure that what is read from a shard is what the manifest describes.

A shard is hashed when it is first read, and after that only if the file system says that it has changed.
"""

import hashlib
import mmap
import os
from io import FileIO
from pathlib import Path

from mpc_bench.errors import UserError
from mpc_bench.shards.manifest import MANIFEST, UNFINISHED, Manifest, ShardEntry

ALTERED = "is altered: its SHA-256 has changed"
_STAMP_BYTES = 8


def size_problem(folder: Path, entry: ShardEntry) -> str | None:
    if not (folder / entry.file).is_file():
        return "is missing"
    size = (folder / entry.file).stat().st_size
    if size != entry.bytes:
        return f"is {'cut short' if size < entry.bytes else 'altered'}: {size:,} bytes, not {entry.bytes:,}"
    return None


class Guard:
    """Remembers in what state each shard was found whole. Forked loader workers share that with their parent."""

    def __init__(self, folder: Path, shards: list[ShardEntry], stamps: bytes = b"") -> None:
        self.folder, self.shards = folder, shards
        self._memory = mmap.mmap(-1, _STAMP_BYTES * max(1, len(shards)))
        self._memory.write(stamps)
        self._stamps = memoryview(self._memory).cast("q")

    def __reduce__(self) -> tuple[type, tuple[Path, list[ShardEntry], bytes]]:
        return Guard, (self.folder, self.shards, self._stamps.tobytes())

    def check(self, number: int, file: FileIO) -> None:
        """Raises UserError unless the open `file` is that shard. It may move the file's position."""
        status = os.fstat(file.fileno())
        stamp = hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        if stamp == self._stamps[number]:
            return
        file.seek(0)
        if hashlib.file_digest(file, "sha256").hexdigest() != self.shards[number].sha256:
            raise self.refusal(number, ALTERED)
        self._stamps[number] = stamp

    def refusal(self, number: int, problem: str) -> UserError:
        """The error for a shard that has that problem, unless it has a deeper cause."""
        entry = self.shards[number]
        if not (self.folder / MANIFEST).is_file():
            happening = "is being rebuilt" if (self.folder / UNFINISHED).is_dir() else "was removed"
            return changed_while_read(self.folder, happening)
        if entry not in Manifest.read(self.folder / MANIFEST).shards:
            return changed_while_read(self.folder, "was rebuilt")
        return UserError(
            f"{self.folder / entry.file} {size_problem(self.folder, entry) or problem}. "
            "Run the same `mpc-bench build` or `import` again to restore it."
        )


def changed_while_read(folder: Path, happening: str) -> UserError:
    return UserError(f"{folder} {happening} while it was being read. Start again, and do not change it meanwhile.")
