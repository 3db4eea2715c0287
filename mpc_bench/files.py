"""Writing files so that a kill, a full disk or a second process loses nothing."""

import errno
import hashlib
import os
import re
import signal
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mpc_bench.errors import UserError

if TYPE_CHECKING:
    from filelock import LeaseCompromise, SoftFileLease

_LEASE_SECONDS = 60.0  # without a heartbeat, after which a holder counts as dead. Every process must use the same
_HEARTBEAT_SECONDS = 2.0


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields a name to write to. Afterwards `path` holds all that was written, or what it held before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with drafting(path) as draft:
        draft.write_bytes(content)


def write_new(path: Path, content: bytes, overwrite: bool) -> None:
    """As `write_atomically`, but refuses to replace other content unless asked to."""
    if not (path.is_file() and path.read_bytes() == content):
        refuse_existing(path, overwrite)
        write_atomically(path, content)


def sealed(page: bytes) -> bytes:
    """With a last comment, by which `is_sealed` knows that nobody has edited the HTML or Markdown since."""
    return page + f"\n<!-- Built by mpc-bench: {hashlib.sha256(page).hexdigest()[:16]} -->\n".encode()


def is_sealed(page: bytes) -> bool:
    page = page.replace(b"\r\n", b"\n")  # as git may have checked it out
    return page == sealed(page[: -len(sealed(b""))])


def refuse_existing(path: Path, overwrite: bool) -> None:
    _refuse_weights(path)
    if path.exists() and not overwrite:
        raise UserError(f"{path} already exists. Write somewhere else, or pass --overwrite.")


def require_writable(path: Path) -> None:
    """Raises UserError now, before the long work, if a file cannot be written at `path`."""
    _refuse_weights(path)
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give --out the name of a file.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    try:
        # The name's length is tried too, with room for the marks of drafts.
        with tempfile.NamedTemporaryFile(dir=folder, prefix=f".{path.name}.", suffix=".unfinished-999"):
            pass
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None


def _refuse_weights(path: Path) -> None:
    if path.suffix == ".safetensors" and path.exists():
        raise UserError(f"{path} holds weights, which no option replaces. Choose another --out.")


def slug(text: str, most: int = 100) -> str:
    """A file name made from any text."""
    return re.sub(r"[^\w.]+", "-", text[:most]).strip("-")


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Hold the lock of that name against other processes, on any host. It dies with its process.

    Yields whether it is held: without `wait`, False if a live process has it. A file system without `flock` gets a
    lease, which a thread renews. There, telling a live holder from a dead one takes seconds, or at most a minute.
    """
    from filelock import BaseFileLock, FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock: BaseFileLock | None
    try:
        lock = FileLock(path, fallback_to_soft=False)  # the soft lock would outlive a holder on another host
        lock.acquire(blocking=wait)
    except Timeout:
        lock = None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        lock = _lease(path.with_name(f"{path.name}.lease"), wait)
    try:
        yield lock is not None
    finally:
        if lock is not None:
            lock.release()


def _lease(path: Path, wait: bool) -> "SoftFileLease | None":
    from filelock import SoftFileLease, Timeout

    lease = SoftFileLease(
        path, lease_duration=_LEASE_SECONDS, heartbeat_interval=_HEARTBEAT_SECONDS, on_compromise=_stop_if_superseded
    )
    # The clocks of hosts differ, so only a new heartbeat shows that the holder is alive. Without `wait`, give up then.
    heartbeats: set[int] = set()

    def holder_lives() -> bool:
        with suppress(FileNotFoundError):
            heartbeats.add(path.stat().st_mtime_ns)
        return len(heartbeats) > 1

    try:
        timeout, give_up = (-1, None) if wait else (2 * _LEASE_SECONDS, holder_lives)
        lease.acquire(timeout, poll_interval=_HEARTBEAT_SECONDS / 4, cancel_check=give_up)
    except Timeout:
        return None
    return lease


def _stop_if_superseded(loss: "LeaseCompromise") -> None:
    """From another host, a suspended process looks dead. When it wakes, it must stop if another took its lock."""
    if loss.reason == "owner-changed":
        with suppress(OSError):
            print(f"Stopping: another process took {loss.lock_file} while this one was suspended.", file=sys.stderr)
        os.kill(os.getpid(), signal.SIGTERM)


@contextmanager
def exclusive(folder: Path, activity: str) -> Iterator[None]:
    """Create `folder` and keep other processes out of it."""
    with locked(folder / ".lock", wait=False) as is_held:
        if not is_held:
            raise UserError(f"Another {activity} is writing to {folder}. Wait for it, or choose another --out.")
        yield


def scratch_folder() -> Path | None:
    """For caches, where neither the package nor the home folder can be written, as in a cluster's containers.

    None unless it is this user's alone, since it will hold code.
    """
    user = os.getuid() if hasattr(os, "getuid") else None  # Windows gives each user their own temporary folder
    try:
        folder = Path(tempfile.gettempdir(), f"mpc-bench-{user or 0}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    if user is not None and (status.st_uid != user or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        return None
    return folder
