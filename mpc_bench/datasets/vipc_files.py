"""What a copy of ShapeNet-ViPC holds: its lists, and which of the files that they need are there."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from mpc_bench.errors import UserError
from mpc_bench.protocol.catalogue import category_of, name_of
from mpc_bench.protocol.synsets import CATEGORY_OF_SYNSET, PCN_CATEGORIES

# The eight categories that papers score. Lines of the other five are skipped.
SYNSETS = {category: synset for synset, category in CATEGORY_OF_SYNSET.items() if category in PCN_CATEGORIES}
VIEWS = 24
METADATA = "rendering_metadata.txt"
CLOUDS = tuple(f"{view:02d}.dat" for view in range(VIEWS))
IMAGES = tuple(f"{view:02d}.png" for view in range(VIEWS))


def object_folder(part: str, object_id: str) -> str:
    """The object's folder within the root. `part` is Partial, GT or View."""
    folder = f"ShapeNetViPC-{part}/{SYNSETS[category_of(object_id)]}/{name_of(object_id)}"
    return f"{folder}/rendering" if part == "View" else folder


def read_list(root: Path, side: str) -> dict[str, set[int]]:
    """The views of each object."""
    names = f"{side}_list.txt", f"{side}_list2.txt"
    path = next((root / name for name in names if (root / name).is_file()), None)
    if path is None:
        raise UserError(
            f"{root} has no {names[0]} or {names[1]}. Put ShapeNet-ViPC's lists beside its folders.\n"
            "They are in github.com/diegovalsesia/XMFnet, and under TrainTest_List in github.com/xinpuliu/DuInNet."
        )
    categories = {synset: name for name, synset in SYNSETS.items()}
    views: dict[str, set[int]] = {}
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        match = re.fullmatch(r"(\d{8})[/;]([\w-]+)[/;](\d\d?)", line.strip())
        if line.strip() and not (match and int(match[3]) < VIEWS):
            raise UserError(f"Line {number} of {path} is {line[:80]!r}, not like 02691156/<model>/07.")
        if match and match[1] in categories:
            views.setdefault(f"{categories[match[1]]}/{match[2]}", set()).add(int(match[3]))
    return views


class ObjectFiles:
    """Which of one object's files are there. Missing ones are paths within the root."""

    def __init__(self, root: Path, object_id: str) -> None:
        self._root, self._id = root, object_id
        self._names = {part: _names_in(root / object_folder(part, object_id)) for part in ("Partial", "GT", "View")}
        self.image_views = []  # the views that have both an image and a ground truth
        if METADATA in self._names["View"]:
            self.image_views = [
                view
                for view in range(VIEWS)
                if CLOUDS[view] in self._names["GT"] and IMAGES[view] in self._names["View"]
            ]

    def usable(self, views: Collection[int]) -> list[int]:
        """Those of the listed views that make a sample."""
        return sorted(view for view in views if self.image_views and CLOUDS[view] in self._names["Partial"])

    def missing_partials(self, views: Collection[int]) -> list[str]:
        return self._missing("Partial", [CLOUDS[view] for view in sorted(views)])

    def missing_others(self) -> list[str]:
        return self._missing("GT", CLOUDS) + self._missing("View", [METADATA, *IMAGES])

    def _missing(self, part: str, names: Collection[str]) -> list[str]:
        """If a whole folder is missing, it is named in place of its files."""
        folder = Path(object_folder(part, self._id))
        missing = [(folder / name).as_posix() for name in names if name not in self._names[part]]
        if missing and not self._names[part]:
            for parent in reversed([folder, *folder.parents]):
                if not (self._root / parent).is_dir():
                    return [f"{parent.as_posix()}/"]
        return missing


def _names_in(folder: Path) -> set[str]:
    return set(os.listdir(folder)) if folder.is_dir() else set()  # noqa: PTH208 - there are 2 million
