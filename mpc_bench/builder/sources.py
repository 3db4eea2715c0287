"""Finding the meshes in a folder or zip, naming them, and reading their bytes."""

import lzma
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from mpc_bench.errors import ContentError, UserError, unknown
from mpc_bench.geometry.formats import SUFFIXES
from mpc_bench.geometry.mesh import MAX_FILE_BYTES
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.splits import Side, SplitRule, assign_side, catalogue_split
from mpc_bench.protocol.tasks import GivenSplit
from mpc_bench.shards.manifest import SourceEntry

_SIDES: dict[str, Side] = {"train": "train", "val": "train", "test": "test"}
_NO_CATEGORY = "object"


def find_sources(
    source: Path, rule: SplitRule, include: Sequence[str] = (), given: GivenSplit | None = None
) -> list[SourceEntry]:
    """Every mesh whose path within `source` matches one of the `include` globs, sorted by id."""
    paths = sorted(path for path in _list_files(source) if _is_mesh(path))
    if not paths:
        raise UserError(f"{source} holds no mesh. Files must end in {', '.join(SUFFIXES)}.")
    chosen = [path for path in paths if not include or any(_matches(path, glob) for glob in include)]
    if not chosen:
        raise UserError(f"--include matches none of the {len(paths):,} meshes. Their paths look like {paths[0]}.")
    found: dict[str, SourceEntry] = {}
    for path in chosen:
        if any(unicodedata.category(letter) in ("Cs", "Cc") or letter == "\\" for letter in path):
            raise UserError(
                f"The name {path!r} is not valid UTF-8, or has a backslash or control character. Rename the file."
            )
        object_id, folder = identify(path)
        if object_id in found:
            raise UserError(
                f"{found[object_id].source} and {path} would both be {object_id}.\n"
                f"Rename one, or choose with --include GLOB, such as --include '*{PurePosixPath(path).suffix}'."
            )
        side, applied = (given.side(object_id), "lists") if given else assign_side(object_id, folder, rule)
        found[object_id] = SourceEntry(id=object_id, source=path, split=side, split_rule=applied)
    return [found[object_id] for object_id in sorted(found)]


def select(entries: Sequence[SourceEntry], categories: Collection[str], limit: int | None) -> list[SourceEntry]:
    """Those of `categories`, if any are given. A limit takes one from each category in turn."""
    groups: dict[str, list[SourceEntry]] = {}
    for entry in entries:
        groups.setdefault(category_of(entry.id), []).append(entry)
    for category in categories:
        if category not in groups:
            raise unknown("category", category, groups)
    wanted = [group for category, group in groups.items() if not categories or category in categories]
    in_turn = [entry for turn in zip_longest(*wanted) for entry in turn if entry]
    return sorted(in_turn[:limit], key=lambda entry: entry.id)


def identify(path: str) -> tuple[str, Side | None]:
    """A mesh's id, and the train or test folder that it lies in."""
    *folders, file = unicodedata.normalize("NFC", path).split("/")  # macOS decomposes accents
    name = PurePosixPath(file).stem
    if is_shapenet(path):
        name, folders = folders[-2], folders[:-2]
    side = next((_SIDES[folder.lower()] for folder in reversed(folders) if folder.lower() in _SIDES), None)
    category = next((folder for folder in reversed(folders) if folder.lower() not in _SIDES), _NO_CATEGORY)
    if name in catalogue_split():  # wherever it lies, or zeroshot could train on an unseen category
        category = name.rpartition("_")[0]
    return f"{category}/{name}", side


def is_shapenet(path: str) -> bool:
    return re.search(r"[^/]/models/model_normalized\.\w+$", path) is not None


def read_source(source: Path, path: str) -> bytes:
    """Raises ContentError if this one file cannot be read."""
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
        raise ContentError(f"it cannot be read ({getattr(error, 'strerror', None) or error})") from error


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
        paths = _list_files(source)
    matches = (re.match(rf"((?:(?!__MACOSX/)[^/]+/){{0,2}}?){name}/", path) for path in paths)
    return next((match[1] for match in matches if match), None)


def _list_files(source: Path) -> Iterator[str]:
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
        elif not _is_junk(path.name) and path.resolve() not in ancestors:
            yield from _walk(path, f"{prefix}{path.name}/", ancestors | {path.resolve()})


def _is_junk(name: str) -> bool:
    return name == "__MACOSX" or name.startswith(".")


def _is_mesh(path: str) -> bool:
    return path.lower().endswith(SUFFIXES) and not any(map(_is_junk, path.split("/")))


def _matches(path: str, glob: str) -> bool:
    return fnmatchcase(path, glob) or fnmatchcase(path, f"*/{glob}")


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
