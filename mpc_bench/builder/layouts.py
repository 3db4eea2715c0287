"""Which object a mesh file stands for, going by where it lies."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from mpc_bench.protocol.splits import Side, catalogue_split

_SIDES: dict[str, Side] = {"train": "train", "val": "train", "test": "test"}
_NO_CATEGORY = "object"
_SHAPENET_V2 = re.compile(r"[^/]/models/model_normalized\.\w+$")
_SHAPENET_V1 = re.compile(r"(^|/)(\d{8}/[^/]+|[0-9a-f]{24,32})/model\.\w+$")  # under its synset, or by its long id


class Identity(NamedTuple):
    id: str
    folder: Side | None  # the train or test folder that the mesh lies in


def identify(path: str) -> Identity:
    """Going by this path alone."""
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
    if len({parts[-1] for parts in places}) > 1 or any(map(is_shapenet, paths)):
        return plain
    clash = len({identity.id for identity in plain.values()}) < len(paths)
    # chair/model.obj and table/model.obj may be two categories. chair/a/model.obj and table/b/model.obj are not four.
    grouped = len({tuple(parts[:-2]) for parts in places}) > 1 and min(map(len, places)) > 2
    if not clash and not grouped:
        return plain
    while min(map(len, places)) > 1 and len({parts[-1] for parts in places}) == 1:
        places = [parts[:-1] for parts in places]
    named = {path: Identity(_id_of(parts), plain[path].folder) for path, parts in zip(paths, places, strict=True)}
    return named if len({identity.id for identity in named.values()}) > 1 else plain


def is_shapenet(path: str) -> bool:
    return bool(_SHAPENET_V2.search(path) or _SHAPENET_V1.search(path))


def _parts(path: str) -> tuple[list[str], Side | None]:
    """The folders other than train and test, then the file's stem. And the side."""
    *folders, file = unicodedata.normalize("NFC", path).split("/")  # macOS decomposes accents
    side = next((_SIDES[folder.lower()] for folder in reversed(folders) if folder.lower() in _SIDES), None)
    return [*(folder for folder in folders if folder.lower() not in _SIDES), PurePosixPath(file).stem], side


def _id_of(parts: Sequence[str]) -> str:
    name = parts[-1]
    if name in catalogue_split():  # wherever it lies, or zeroshot could train on an unseen category
        return f"{name.rpartition('_')[0]}/{name}"
    category = parts[-2] if len(parts) > 1 else _NO_CATEGORY
    return f"{category}/{name}"
