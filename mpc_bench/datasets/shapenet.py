"""ShapeNet-55 and ShapeNet-34 (Yu et al., ICCV 2021), read in place. They store only complete clouds.

ShapeNet-55 is the supervised task, and ShapeNet-34 with its 21 unseen categories is zeroshot.
"""

import os
import re
from collections.abc import Collection, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from mpc_bench.datasets.dataset import Choice, Geometry
from mpc_bench.datasets.in_place import (
    ShapeNetModels,
    digest_of_clouds,
    read_list_file,
    read_points,
    refuse_missing,
    representatives,
)
from mpc_bench.documents import json_digest
from mpc_bench.errors import UserError, some_of
from mpc_bench.geometry.crops import crop, unit_sphere
from mpc_bench.geometry.randomness import gaussian
from mpc_bench.geometry.sampling import normalisation
from mpc_bench.protocol import LEVELS, Metric
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.datasets import SHAPENET_55
from mpc_bench.protocol.draws import draw
from mpc_bench.protocol.synsets import category_named
from mpc_bench.protocol.tasks import TaskLists, hold_out
from mpc_bench.records.datasets import ImageFormat, SampleFormat

FORMAT = SampleFormat(2048, 8192, 8192, ImageFormat(channels=0, frame="shapenet"), SHAPENET_55.padding)
# View v of a test object is level v % 3, cropped about corner v // 3. They are not brought to unit length.
CORNERS = np.array(list(product((1, -1), repeat=3)), np.float32)
_CLOUDS = "shapenet_pc"
_TASK_OF_FOLDER = {"ShapeNet-55": "supervised", "ShapeNet-34": "zeroshot", "ShapeNet-Unseen21": "zeroshot"}
_VALIDATION_SHARE = 0.02  # about as many objects as PCN has for that
_OFFICIAL_LISTS = "33fe75bc7428bb8a5033d8eff3d33c8ed242c76620b3ab1d0185107c357f966a"  # of their test ids


def is_shapenet(folder: Path) -> bool:
    is_a_list_folder = folder.absolute().name in _TASK_OF_FOLDER and (folder / "test.txt").is_file()
    return is_a_list_folder or any((folder / name).is_dir() for name in (_CLOUDS, *_TASK_OF_FOLDER))


class ShapeNetDataset(ShapeNetModels):
    protocol = SHAPENET_55

    def __init__(self, folder: Path) -> None:
        """`folder` holds the clouds and the lists. One of the lists' own folders gives only that one's task."""
        folder = Path(os.path.abspath(folder))  # noqa: PTH100 - it may be "." or "..", and links must stay
        is_one_task = (folder / "test.txt").is_file() and folder.name in _TASK_OF_FOLDER
        self._root = folder.parent if is_one_task else folder
        self.title = folder.name if is_one_task else "ShapeNet-55/34"
        self._files: dict[str, str] = {}
        self.lists, unseen = self._read_lists()

        tested = {task: lists.test for task, lists in self.lists.items()}
        some = representatives({object_id for ids in tested.values() for object_id in ids})
        self.require_files(some)
        points = len(read_points(self._path(some[0])))
        if points < 4:
            raise UserError(f"{self._path(some[0])} has too few points to crop.")
        self.format = FORMAT._replace(partial_points=points // 4, output_points=points, complete_points=points)
        self.info = self.describe(
            "shapenet",
            [tested, unseen, digest_of_clouds(map(self._stored, some))],
            {task: lists.ids("trainval") for task, lists in self.lists.items()},
            unseen=unseen,
            is_official=json_digest(tested) == _OFFICIAL_LISTS and self.format == FORMAT,
        )
        if is_one_task:
            self.lists = {_TASK_OF_FOLDER[folder.name]: self.lists[_TASK_OF_FOLDER[folder.name]]}

    def _read_lists(self) -> tuple[dict[str, TaskLists], tuple[str, ...]]:
        """Each task's lists, and the unseen categories."""
        others = self._read_list("ShapeNet-Unseen21/test.txt")
        lists = {
            "supervised": self._split("ShapeNet-55", self._read_list("ShapeNet-55/test.txt")),
            "zeroshot": self._split("ShapeNet-34", self._read_list("ShapeNet-34/test.txt") | others),
        }
        unseen = set(map(category_of, others))
        if both := unseen.intersection(map(category_of, lists["zeroshot"].ids("trainval"))):
            raise UserError(f"{self._root}/ShapeNet-34/train.txt has the unseen categories {some_of(sorted(both))}.")
        return lists, tuple(sorted(unseen))

    def _split(self, name: str, test: set[str]) -> TaskLists:
        train = self._read_list(f"{name}/train.txt")
        if train & test:
            raise UserError(f"{self._root / name} lists {some_of(sorted(train & test))} for both training and testing.")
        return hold_out(train, test, _VALIDATION_SHARE)

    def _read_list(self, name: str) -> set[str]:
        path, ids = self._root / name, set()
        if not path.is_file():
            raise UserError(f"{path} is missing. Copy all of data/ShapeNet55-34 from github.com/yuxumin/PoinTr.")
        for number, line in enumerate(read_list_file(path).decode("utf-8-sig", "replace").splitlines(), 1):
            match = re.fullmatch(r"(\w+)-([\w-]*)\.npy", line.strip())  # some ids have hyphens, and one is empty
            if match:
                object_id = f"{category_named(match[1])}/{match[2]}"
                self._files[object_id] = match[0]
                ids.add(object_id)
            elif line.strip():
                raise UserError(f"Line {number} of {path} is {line[:80]!r}, not like 02691156-<model>.npy.")
        if not ids:
            raise UserError(f"{path} lists no objects.")
        return ids

    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        """A validation object has one corner at each level, so that validating takes a small part of an epoch."""
        ids, views = self.ids(task, split), range(len(LEVELS) * len(CORNERS))
        if split == "val":
            return {i: views[len(LEVELS) * (draw("corner", i) % len(CORNERS)) :][: len(LEVELS)] for i in ids}
        return dict.fromkeys(ids, views if split == "test" else (0,))

    def varied(self, choice: Choice, number: int) -> Choice:
        return choice._replace(variant=number)

    def level(self, choice: Choice) -> Metric:
        return LEVELS[choice.view % len(LEVELS)]

    def geometry(self, choice: Choice, noisy: bool, training: bool) -> Geometry:
        complete, quarter = unit_sphere(self._stored(choice.id)), self.format.partial_points
        if choice.variant:
            direction = gaussian(choice.variant, 3)
            center = direction / np.sqrt(np.square(direction).sum())
            removed = quarter + draw("removed", choice.variant) % (2 * quarter + 1)
        else:
            corner, level = divmod(choice.view, len(LEVELS))
            center, removed = CORNERS[corner], quarter * (level + 1)
        return Geometry(complete.take(crop(complete, center, removed, quarter), axis=0), complete, None)

    def pose(self, choice: Choice, training: bool = False) -> np.ndarray:
        center, radius = normalisation(self._stored(choice.id))
        pose = np.eye(4)
        pose[:3] = np.column_stack([np.eye(3), -center]) / radius
        return pose

    def require_files(self, ids: Collection[str]) -> None:
        refuse_missing(self._root, {self._root / _CLOUDS: [self._files[object_id] for object_id in ids]})

    def _stored(self, object_id: str) -> np.ndarray:
        points = read_points(self._path(object_id), self.format.complete_points)
        if (points[1:] == points[:-1]).all():
            raise UserError(f"{self._path(object_id)} is damaged: all of its points are the same. Unpack it again.")
        return points

    def _path(self, object_id: str) -> Path:
        return self._root / _CLOUDS / self._files[object_id]
