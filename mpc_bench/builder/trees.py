"""The files in a folder or zip, by their paths within it."""

import errno
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from mpc_bench.errors import ContentError, UserError
from mpc_bench.geometry.mesh import MAX_FILE_BYTES

# Errors that one file can cause: a broken link, its permissions, its name, or an offset in a damaged zip.
_FILE_FAULTS = errno.ENOENT, errno.ELOOP, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL


def read_source(source: Path, path: str) -> bytes:
    """Raises ContentError if this one file cannot be read, and OSError if the machine is at fault."""
    archive = None if source.is_dir() else _open_zip(source)
    try:
        size = archive.getinfo(path).file_size if archive else (source / path).stat().st_size
        if size > MAX_FILE_BYTES:
            raise ContentError(f"{size / 2**20:,.0f} MiB is past the limit of {MAX_FILE_BYTES // 2**20} MiB")
        if not archive:
            return (source / path).read_bytes()
        with archive.open(path) as file:
            return file.read(size + 1)  # bounded, even if the archive understates the size
    except (OSError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and is_machine_fault(error):
            raise OSError(error.errno, error.strerror, str(source / path)) from error
        if isinstance(error, KeyError):
            raise ContentError("it is not in the zip") from error
        raise ContentError(f"it cannot be read ({getattr(error, 'strerror', None) or error})") from error


def is_machine_fault(error: BaseException) -> bool:
    """Whether the machine caused the error, so that the file could be read another time or elsewhere."""
    if isinstance(error, OSError):
        return error.errno is not None and error.errno not in _FILE_FAULTS
    return isinstance(error, MemoryError)


def quick_signature(source: Path, path: str) -> tuple[int, ...] | None:
    """What equal files have in common, found without reading them. None if this one is out of reach."""
    if not source.is_dir():
        info = _open_zip(source).getinfo(path)
        return info.file_size, info.CRC
    try:
        return ((source / path).stat().st_size,)
    except OSError as error:
        if is_machine_fault(error):
            raise
        return None


def has_file(source: Path, path: str) -> bool:
    return (source / path).is_file() if source.is_dir() else path in _open_zip(source).NameToInfo


def count_files(archive: Path) -> int:
    return len(_open_zip(archive).NameToInfo)


def find_folder(source: Path, name: str) -> str | None:
    """What comes before the folder `name`, which may lie up to two levels down in a folder or zip."""
    if source.is_dir():
        found = (path for depth in range(3) for path in sorted(source.glob("*/" * depth + name)))
        paths: Iterator[str] = (f"{path.relative_to(source).as_posix()}/" for path in found if path.is_dir())
    else:
        paths = list_files(source)
    matches = (re.match(rf"((?:(?!__MACOSX/)[^/]+/){{0,2}}?){name}/", path) for path in paths)
    return next((match[1] for match in matches if match), None)


def list_files(source: Path) -> Iterator[str]:
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    if not source.is_dir():
        yield from (info.filename for info in _open_zip(source).infolist() if not info.is_dir())
    else:
        yield from _walk(source, "", {source.resolve()})


def _walk(folder: Path, prefix: str, ancestors: set[Path]) -> Iterator[str]:
    """Follows links to folders, but not around a loop."""
    for path in folder.iterdir():
        if not path.is_dir():
            yield prefix + path.name
        elif not is_junk(path.name) and path.resolve() not in ancestors:
            yield from _walk(path, f"{prefix}{path.name}/", ancestors | {path.resolve()})


def is_junk(name: str) -> bool:
    return name == "__MACOSX" or name.startswith(".")


def _open_zip(path: Path) -> zipfile.ZipFile:
    status = path.stat()
    return _cached_zip(path.absolute(), status.st_mtime_ns, status.st_size, os.getpid())


@lru_cache(maxsize=1)
def _cached_zip(path: Path, *identity: int) -> zipfile.ZipFile:
    """Listing ModelNet40's zip takes as long as building an object, so each process does it once."""
    try:
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")  # macOS and Info-ZIP write it without saying so
    except UnicodeDecodeError:
        raise UserError(f"The names in {path} are not UTF-8. Unpack it, and build from the folder.") from None
    except zipfile.BadZipFile:
        raise UserError(f"{path} is neither a folder nor a whole zip. If it was downloaded, fetch it again.") from None
    for info in archive.infolist():  # older Windows tools write backslashes
        info.filename = info.filename.replace("\\", "/").removeprefix("./").lstrip("/")
        archive.NameToInfo[info.filename] = info
    return archive
