"""Which object a mesh file stands for, going by where it lies."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from mpc_bench.progress import say
from mpc_bench.protocol.catalogue import category_of, id_in_catalogue
from mpc_bench.protocol.splits import Side, catalogue_split

_SIDES: dict[str, Side] = {"train": "train", "val": "train", "valid": "train", "validation": "train", "test": "test"}
_NO_CATEGORY = "object"
_SHAPENET_V2 = re.compile(r"[^/]/models/model_normalized\.\w+$")
_SHAPENET_V1 = re.compile(r"(^|/)(\d{8}/[^/]+|[0-9a-f]{24,32})/model\.\w+$")  # under its synset, or by its long id


class Identity(NamedTuple):
    id: str
    folder: Side | None  # the train or test folder that the mesh lies in


def identify(path: str) -> Identity:
    """The object that this path stands for, without regard to other files."""
    parts, side = _parts(path)
    if _SHAPENET_V2.search(path) and len(parts) > 2:
        parts = parts[:-2]
    elif _SHAPENET_V1.search(path) and path.split("/")[-2].lower() not in _SIDES:
        parts = parts[:-1]
    return Identity(_id_of(parts), side)


def identify_all(paths: Sequence[str]) -> dict[str, Identity]:
    """As `identify`, unless all files have one name, so that it is their folders that name the objects."""
    plain = {path: identify(path) for path in paths}
    places = [_parts(path)[0] for path in paths]
    if any(map(is_shapenet, paths)):
        return plain
    clash = _clash(plain)
    if len({parts[-1] for parts in places}) > 1:
        return _ignoring_odd_files(plain) if clash else plain
    # chair/model.obj and table/model.obj may be two categories. chair/a/model.obj and table/b/model.obj are not four.
    grouped = len({tuple(parts[:-2]) for parts in places}) > 1 and min(map(len, places)) > 2
    if not clash and not grouped:
        return plain
    while min(map(len, places)) > 1 and len({parts[-1] for parts in places}) == 1:
        places = [parts[:-1] for parts in places]
    named = {path: Identity(_id_of(parts), plain[path].folder) for path, parts in zip(paths, places, strict=True)}
    return named if len({identity.id for identity in named.values()}) > 1 else plain


def identify_with_warning(paths: Sequence[str]) -> dict[str, Identity]:
    """As `identify_all`, with a note if the folders that became categories may well be objects."""
    identities = identify_all(paths)
    sizes = Counter(category_of(identity.id) for identity in identities.values())
    lone = _with_commonest_name([
        path
        for path, identity in identities.items()
        if sizes[category_of(identity.id)] == 1 and identity.id.endswith(f"/{_parts(path)[0][-1]}")
    ])  # fmt: skip
    if len(lone) >= max(2, len(sizes) * 2 / 3):
        file = PurePosixPath(lone[-1])
        *above, folder = _parts(lone[-1])[0][:-1] or [_NO_CATEGORY]
        cure = f"name each file after its object, as in {above[-1] if above else 'CATEGORY'}/{folder}{file.suffix}"
        if identify_all(lone)[lone[-1]] != identities[lone[-1]]:
            glob = file.name if all(path.endswith(file.suffix) for path in lone) else f"{file.stem}.*"
            cure += f", or leave the other files out with --include {shlex.quote(glob)}"
        say(
            f"{len(lone):,} of the {len(sizes):,} categories hold just one object, named {file.stem}: "
            f"{file} becomes {identities[lone[-1]].id}. If those folders are objects and not categories, {cure}."
        )
    return identities


def is_shapenet(path: str) -> bool:
    return bool(_SHAPENET_V2.search(path) or _SHAPENET_V1.search(path))


def _ignoring_odd_files(plain: dict[str, Identity]) -> dict[str, Identity]:
    """Folders still name the objects if a few files with other names lie elsewhere, and that ends every clash."""
    most = _with_commonest_name(list(plain))
    odd_files = plain.keys() - set(most)
    folders = {PurePosixPath(path).parent for path in most}
    if len(most) < 3 * len(odd_files) or any(PurePosixPath(path).parent in folders for path in odd_files):
        return plain
    named = plain | identify_all(most)
    return plain if _clash(named) else named


def _with_commonest_name(paths: Sequence[str]) -> list[str]:
    """The paths whose files have the commonest name."""
    names = [_parts(path)[0][-1] for path in paths]
    commonest = [name for name, _ in Counter(names).most_common(1)]
    return [path for path, name in zip(paths, names, strict=True) if name in commonest]


def _clash(identities: dict[str, Identity]) -> bool:
    return len({identity.id for identity in identities.values()}) < len(identities)


def _parts(path: str) -> tuple[list[str], Side | None]:
    """The folders other than train and test, then the file's stem. And the side."""
    *folders, file = unicodedata.normalize("NFC", path).split("/")  # macOS decomposes accents
    side = next((_SIDES[folder.lower()] for folder in reversed(folders) if folder.lower() in _SIDES), None)
    return [*(folder for folder in folders if folder.lower() not in _SIDES), PurePosixPath(file).stem], side


def _id_of(parts: Sequence[str]) -> str:
    name = parts[-1]
    if name in catalogue_split():  # wherever it lies, or zeroshot could train on an unseen category
        return id_in_catalogue(name)
    category = parts[-2] if len(parts) > 1 else _NO_CATEGORY
    return f"{category}/{name}"
