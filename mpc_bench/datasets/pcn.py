"""The PCN dataset (Yuan et al., 3DV 2018), read in place, in the form that GRNet's and PoinTr's code reads."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from mpc_bench.datasets.dataset import Choice, Geometry
from mpc_bench.datasets.in_place import (
    PARTIAL_POINTS,
    ShapeNetModels,
    digest_of_clouds,
    read_categories,
    read_points,
    refuse_missing,
    representatives,
)
from mpc_bench.documents import json_digest
from mpc_bench.errors import UserError
from mpc_bench.protocol.catalogue import name_of
from mpc_bench.protocol.datasets import PCN
from mpc_bench.protocol.synsets import category_named
from mpc_bench.protocol.tasks import TaskLists
from mpc_bench.records.datasets import Extent, ImageFormat, SampleFormat

LISTS = "PCN.json", "ShapeNet.json"
_FRAME = ImageFormat(channels=0, frame="pcn", extent=Extent(radius=0.5))
FORMAT = SampleFormat(PARTIAL_POINTS, 16_384, 16_384, _FRAME, PCN.padding)
_SPLITS = "train", "val", "test"
_TRAINING_PARTIALS = tuple(f"{view:02d}.pcd" for view in range(8))  # validation and test have only the first
_OFFICIAL_LIST = "ae3fef7440d62e1d86977b22342b8629dc206ec57685188253813c801e495d6f"  # of its test ids


def list_in(folder: Path) -> Path | None:
    return next((folder / name for name in LISTS if (folder / name).is_file()), None)


class PcnDataset(ShapeNetModels):
    title = "PCN"
    protocol = PCN

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._places = _read_places(list_in(root) or root / LISTS[0])
        by_split = {split: sorted(i for i, place in self._places.items() if place[0] == split) for split in _SPLITS}
        self.lists = {"supervised": TaskLists(**by_split)}

        some = representatives(by_split["test"] or self._places)
        self.require_files(some)
        points = len(read_points(self._complete(some[0])))
        self.format = FORMAT._replace(
            partial_points=min(PARTIAL_POINTS, points), output_points=points, complete_points=points
        )
        clouds = []
        for object_id in some:
            geometry = self.geometry(Choice(object_id, 0, 0), noisy=False, training=False)
            clouds += [geometry.partial, geometry.complete]
        self.info = self.describe(
            "pcn",
            [by_split["test"], digest_of_clouds(clouds)],
            [by_split["train"], by_split["val"]],
            is_official=json_digest(by_split["test"]) == _OFFICIAL_LIST and self.format == FORMAT,
        )

    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        return dict.fromkeys(self.ids(task, split), (0,))

    def varied(self, choice: Choice, number: int) -> Choice:
        """An epoch has each object once, with one of its partials."""
        view = number % len(self._partials(choice.id))
        return Choice(choice.id, view, view, number)

    def geometry(self, choice: Choice, noisy: bool, training: bool) -> Geometry:
        partial = read_points(self._partial_folder(choice.id) / _TRAINING_PARTIALS[choice.view])
        return Geometry(partial, self.shape_of(choice.id), None)

    def pose(self, choice: Choice, training: bool = False) -> np.ndarray:
        return np.eye(4)

    def shape_of(self, object_id: str) -> np.ndarray:
        return read_points(self._complete(object_id), self.format.complete_points)

    def require_files(self, ids: Collection[str], with_partials: bool = True) -> None:
        wanted: dict[Path, list[str]] = {}
        for object_id in ids:
            complete = self._complete(object_id)
            wanted.setdefault(complete.parent, []).append(complete.name)
            if with_partials:
                wanted[self._partial_folder(object_id)] = list(self._partials(object_id))
        refuse_missing(self._root, wanted)

    def _complete(self, object_id: str) -> Path:
        split, synset = self._places[object_id]
        return self._root / f"{split}/complete/{synset}/{name_of(object_id)}.pcd"

    def _partial_folder(self, object_id: str) -> Path:
        split, synset = self._places[object_id]
        return self._root / f"{split}/partial/{synset}/{name_of(object_id)}"

    def _partials(self, object_id: str) -> Sequence[str]:
        return _TRAINING_PARTIALS if self._places[object_id][0] == "train" else _TRAINING_PARTIALS[:1]


def _read_places(path: Path) -> dict[str, tuple[str, str]]:
    """Each object's split and synset."""
    places: dict[str, tuple[str, str]] = {}
    for category in read_categories(path):
        for split in _SPLITS:
            for model in getattr(category, split):
                object_id, place = f"{category_named(category.taxonomy_id)}/{model}", (split, category.taxonomy_id)
                if places.setdefault(object_id, place) != place:
                    raise UserError(f"{path} lists {object_id} in both {places[object_id][0]} and {split}.")
    if not places:
        raise UserError(f"{path} lists no objects.")
    return places
