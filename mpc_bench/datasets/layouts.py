"""Which kind of dataset a folder holds."""

import os
from pathlib import Path

from mpc_bench.datasets.dataset import Dataset
from mpc_bench.datasets.kitti import KittiDataset, is_kitti
from mpc_bench.datasets.own_pairs import OwnPairs, is_pairs
from mpc_bench.datasets.pcn import PcnDataset, list_in
from mpc_bench.datasets.shapenet import ShapeNetDataset, is_shapenet
from mpc_bench.datasets.sharded import ShardedDataset
from mpc_bench.datasets.vipc import VipcDataset, is_vipc
from mpc_bench.shards.manifest import MANIFEST
from mpc_bench.shards.reader import Store


def open_dataset(data: str | os.PathLike[str]) -> Dataset:
    folder = Path(data).absolute()
    if (folder / MANIFEST).is_file():
        return ShardedDataset(Store(data))
    if is_vipc(folder):
        return VipcDataset(Path(data))
    if is_shapenet(folder):
        return ShapeNetDataset(folder)
    if is_kitti(folder):
        return KittiDataset(folder)
    if list_in(folder):
        return PcnDataset(folder)
    if is_pairs(folder):
        return OwnPairs(folder)
    return ShardedDataset(Store(data))  # which says what is wrong
