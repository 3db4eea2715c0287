"""Getting Princeton's ModelNet40 archive."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from mpc_bench.errors import UserError
from mpc_bench.files import file_digest, locked, scratch_folder
from mpc_bench.progress import say
from mpc_bench.protocol import catalogue

_NAME = "ModelNet40.zip"
_LICENCE = (
    "ModelNet40 (Wu et al. 2015, Princeton) is licensed for academic research only, and each model's copyright stays "
    "with its author. The same holds for a dataset built from it."
)


def is_modelnet40(path: Path) -> bool:
    return (
        path.is_file()
        and path.stat().st_size == catalogue.ARCHIVE_BYTES
        and file_digest(path, "md5") == catalogue.ARCHIVE_MD5
    )


def fetch_modelnet40() -> Path:
    """The checksummed archive in the cache, downloaded if need be."""
    say(_LICENCE)
    archive = _cache_folder() / _NAME
    if is_modelnet40(archive):
        return archive
    lock = archive.with_suffix(".lock")
    with locked(lock):
        try:
            if not is_modelnet40(archive):  # another build may have fetched it while this one waited
                _download(os.environ.get("MPC_BENCH_MODELNET40_URL", catalogue.ARCHIVE_URL), archive)
        finally:
            # Only its holder may remove it, or a third build would lock a new file of that name. Windows keeps it.
            with suppress(OSError):
                lock.unlink()
    return archive


def _cache_folder() -> Path:
    if chosen := os.environ.get("MPC_BENCH_CACHE"):
        return Path(chosen).expanduser().absolute()
    usual = platformdirs.user_cache_path("mpc-bench")
    if os.path.isfile(usual / _NAME) or _is_writable(usual):  # noqa: PTH113 - Path.is_file raises in a forbidden home
        return usual
    if scratch := scratch_folder():
        return scratch
    raise UserError(f"Cannot write to {usual} or among the temporary files. Name a folder in MPC_BENCH_CACHE.")


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _download(url: str, archive: Path) -> None:
    from mpc_bench.builder.transfer import TransferError, transfer  # its libraries would slow every build's start

    part = archive.with_name(f"{_NAME}.part")
    cure = f"Get {catalogue.ARCHIVE_URL} another way, then run `mpc-bench build path/to/{_NAME}`."
    say(f"Downloading {url} ({catalogue.ARCHIVE_BYTES / 1e9:.1f} GB) to {archive.parent}.")
    try:
        transfer(url, part, catalogue.ARCHIVE_BYTES)
    except TransferError as error:
        if part.exists():
            cure = f"The same command resumes from the {part.stat().st_size / 1e6:,.0f} MB in {part}.\nOr: {cure}"
        raise UserError(f"Cannot download {url}: {error}.\n{cure}") from error
    if not is_modelnet40(part):
        part.unlink()
        raise UserError(f"The download from {url} has the wrong checksum, and was discarded.\n{cure}")
    part.replace(archive)
