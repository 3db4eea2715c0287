"""Which files make the pairs in a folder of PCN's layout that has no list."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from mpc_bench.errors import UserError, some_of
from mpc_bench.protocol.synsets import category_named
from mpc_bench.readers.cloud_files import READERS

SPLIT_OF_FOLDER = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_NO_CATEGORY = "object"
_IMAGE_FOLDERS = "image", "images"
_IMAGE_SUFFIXES = ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"
_LEFT_BY_WINDOWS = "thumbs.db", "desktop.ini"


class Pair(NamedTuple):
    """One object's files, as paths within the dataset's folder."""

    split: str
    complete: str
    partials: tuple[str, ...]
    images: tuple[str, ...]  # one for each partial, or none


def find_pairs(root: Path) -> dict[str, Pair]:
    """By object id. Raises UserError, naming the files, unless each belongs to a whole pair."""
    pairs: dict[str, Pair] = {}
    for folder, split in SPLIT_OF_FOLDER.items():
        for name, pair in _pairs_in(root, folder, split):
            category, _, model = name.rpartition("/")
            category = category_named(category) or _NO_CATEGORY
            while f"{category}/{model}" in pairs:  # each split may number its objects from the start
                model = f"{split}-{model}"
            pairs[f"{category}/{model}"] = pair
    if not pairs:
        raise UserError(f"{root} has no clouds in train/complete or test/complete.")
    without = [pair.partials[0] for pair in pairs.values() if not pair.images]
    if 0 < len(without) < len(pairs):
        raise UserError(
            f"In {root}, some partials have an image, but not {some_of(without)}. Give an image to all or none."
        )
    return pairs


def _pairs_in(root: Path, folder: str, split: str) -> Iterator[tuple[str, Pair]]:
    completes = _files(root, f"{folder}/complete", READERS)
    if too_deep := [path for name, path in completes.items() if name.count("/") > 1]:
        raise UserError(f"In {root}, {some_of(too_deep)} is not like {folder}/complete/<category>/<name>.ply.")
    partials = _by_object(root, _files(root, f"{folder}/partial", READERS), completes)
    found = {
        name: path
        for each in _IMAGE_FOLDERS
        for name, path in _files(root, f"{folder}/{each}", _IMAGE_SUFFIXES).items()
    }
    images = _by_object(root, found, completes)
    if alone := [path for name, path in completes.items() if name not in partials]:
        raise UserError(f"In {root}, there is no partial cloud under {folder}/partial for {some_of(alone)}.")

    for name, complete in completes.items():
        own_images = []
        for view, partial in partials[name].items() if name in images else ():
            image = images[name].get(view) or images[name].get(name)  # its own, or the object's
            if not image:
                raise UserError(f"In {root}, {partial} has no image, unlike the object's other partials.")
            own_images.append(image)
        yield name, Pair(split, complete, tuple(partials[name].values()), tuple(own_images))


def _by_object(root: Path, files: dict[str, str], objects: Collection[str]) -> dict[str, dict[str, str]]:
    """A file has its object's name, or lies in a folder of that name."""
    grouped: dict[str, dict[str, str]] = {}
    unmatched = []
    for name, path in files.items():
        owner = name if name in objects else name.rpartition("/")[0]
        grouped.setdefault(owner, {})[name] = path
        if owner not in objects:
            unmatched.append(path)
    if unmatched:
        raise UserError(
            f"In {root}, there is no complete cloud for {some_of(unmatched)}.\n"
            "The partials of complete/chair/a.ply are partial/chair/a.ply, or the files in partial/chair/a/."
        )
    return grouped


def _files(root: Path, folder: str, suffixes: Collection[str]) -> dict[str, str]:
    """The paths of all files under the folder, by their names within it less the suffix, in the order of those."""
    found: dict[str, str] = {}
    for parent, folders, names in os.walk(root / folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        within = Path(parent).relative_to(root).as_posix()
        for name in names:
            if name.startswith(".") or name.lower() in _LEFT_BY_WINDOWS:
                continue
            path = f"{within}/{name}"
            stem, suffix = os.path.splitext(path.removeprefix(f"{folder}/"))  # noqa: PTH122 - there may be 250,000
            if suffix.lower() not in suffixes:
                raise UserError(f"Cannot read {root / path}: in that folder, a name must end in {', '.join(suffixes)}.")
            if found.setdefault(stem, path) != path:
                raise UserError(f"{root} has both {found[stem]} and {path}. Keep one.")
    return dict(sorted(found.items()))
