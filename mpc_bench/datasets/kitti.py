"""The cars that PCN's authors cut from KITTI's LiDAR scans, read in place. They have no ground truth."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from mpc_bench.datasets import pcn
from mpc_bench.datasets.dataset import Choice, Geometry
from mpc_bench.datasets.in_place import (
    InPlaceDataset,
    digest_of_clouds,
    read_categories,
    read_points,
    refuse_missing,
    representatives,
)
from mpc_bench.datasets.padding import padded
from mpc_bench.documents import json_digest
from mpc_bench.errors import UserError
from mpc_bench.progress import Progress
from mpc_bench.protocol.catalogue import category_of, name_of
from mpc_bench.protocol.datasets import KITTI
from mpc_bench.protocol.tasks import TaskLists

_LIST = "KITTI.json"
_PCN_FOLDERS = "PCN", "ShapeNetCompletion"
_OFFICIAL_LISTS = "e1db40ccb17f514520ff4346982b6f08b3a52d6dfcd5173b2efd62ac15ee54c8"  # of the scans and the cars


def is_kitti(folder: Path) -> bool:
    return (folder / _LIST).is_file() or ((folder / "cars").is_dir() and (folder / "bboxes").is_dir())


class KittiDataset(InPlaceDataset):
    title = "KITTI"
    protocol = KITTI
    why_empty = "KITTI is only for testing. Train on PCN, and then give that run to `evaluate` or `benchmark`."

    def __init__(self, root: Path) -> None:
        self._root, self._pcn = root.absolute(), _find_pcn(root.absolute())
        scans = sorted({f"car/{name}" for name in _scan_names(root)})
        self.lists = {"supervised": TaskLists(train=[], val=[], test=scans)}
        models = self._pcn.ids("supervised", "trainval") + self._pcn.ids("supervised", "test")
        self._cars = sorted(model for model in models if category_of(model) == "car")
        if not scans or not self._cars:
            raise UserError(f"{root} has no scans." if self._cars else "MMD needs cars, and PCN's list has none.")
        self._pcn.require_files(self._cars, with_partials=False)
        self.format = self._pcn.format._replace(padding=KITTI.padding)

        some = representatives(scans)
        self.require_files(some)
        clouds = [*map(self._scan, some), *map(self._box, some), *map(self._pcn.shape_of, representatives(self._cars))]
        has_official_lists = json_digest([scans, self._cars]) == _OFFICIAL_LISTS
        self.info = self.describe(
            "kitti",
            [scans, self._cars, digest_of_clouds(clouds)],
            None,
            is_official=has_official_lists and self._pcn.format == pcn.FORMAT,
        )

    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        return dict.fromkeys(self.ids(task, split), (0,))

    def geometry(self, choice: Choice, noisy: bool, training: bool) -> Geometry:
        pose = self.pose(choice)
        scan = (self._scan(choice.id) @ pose[:3, :3].T + pose[:3, 3]).astype(np.float32)
        return Geometry(scan, padded(scan, self.format.partial_points, "zeros", choice.seed), None)

    def pose(self, choice: Choice, training: bool = False) -> np.ndarray:
        """The box's centre goes to 0, and its edge from corner 0 to corner 3 to a length of 1 along x. Then y is up."""
        box = self._box(choice.id)
        x, y, _ = box[3] - box[0]
        turn = np.array([[x, y, 0], [0, 0, np.hypot(x, y)], [-y, x, 0]]) / (x * x + y * y)
        pose = np.eye(4)
        pose[:3] = np.column_stack([turn, -turn @ (box.min(axis=0) + box.max(axis=0)) / 2])
        return pose

    def reference_clouds(self) -> Iterator[np.ndarray]:
        with Progress("Reading PCN's cars", len(self._cars)) as progress:
            for car in self._cars:
                yield self._pcn.shape_of(car)
                progress.advance()

    def trains_elsewhere(self) -> set[str]:
        return set(map(self._pcn.file_hash, self._pcn.ids("supervised", "trainval")))

    def require_files(self, ids: Collection[str]) -> None:
        scans, boxes = ([name_of(object_id) + suffix for object_id in ids] for suffix in (".pcd", ".txt"))
        refuse_missing(self._root, {self._root / "cars": scans, self._root / "bboxes": boxes})

    def _scan(self, object_id: str) -> np.ndarray:
        return read_points(self._root / f"cars/{name_of(object_id)}.pcd")

    def _box(self, object_id: str) -> np.ndarray:
        path = self._root / f"bboxes/{name_of(object_id)}.txt"
        box = read_points(path).astype(np.float64)
        if len(box) != 8 or (box[0, :2] == box[3, :2]).all():
            raise UserError(f"{path} is damaged: it does not hold the 8 corners of a box. Unpack it again.")
        return box


def _scan_names(root: Path) -> list[str]:
    if (root / _LIST).is_file():
        return [name for category in read_categories(root / _LIST) for name in category.test]
    files = [*root.glob("cars/[!.]*.pcd"), *root.glob("bboxes/[!.]*.txt")]  # both, to notice if either is missing
    return [file.stem for file in files]


def _find_pcn(root: Path) -> pcn.PcnDataset:
    for folder in (within / name for within in (root, root.parent) for name in _PCN_FOLDERS):
        if pcn.list_in(folder):
            return pcn.PcnDataset(folder)
    raise UserError(
        f"KITTI's MMD compares with the cars of PCN, and there is no {root.parent / 'PCN' / pcn.LISTS[0]}.\n"
        f"Put the PCN dataset and its list there, or link to it as {root / 'PCN'}."
    )
