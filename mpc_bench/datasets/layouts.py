"""Which kind of dataset a folder holds."""

import os
from collections.abc import Callable
from pathlib import Path

from mpc_bench.datasets.dataset import Dataset
from mpc_bench.datasets.kitti import KittiDataset, is_kitti
from mpc_bench.datasets.own_pairs import OwnPairs, is_pairs
from mpc_bench.datasets.pcn import PcnDataset, list_in
from mpc_bench.datasets.shapenet import ShapeNetDataset, is_shapenet
from mpc_bench.datasets.sharded import ShardedDataset
from mpc_bench.datasets.vipc import VipcDataset, is_vipc
from mpc_bench.errors import UserError
from mpc_bench.protocol.datasets import SENSOR_FILE
from mpc_bench.shards.manifest import MANIFEST, UNFINISHED
from mpc_bench.shards.reader import Store


def open_dataset(data: str | os.PathLike[str]) -> Dataset:
    folder = Path(data)
    if opener := _opener(folder):
        return opener(folder)
    inner = sorted(folder.glob("*/")) if folder.is_dir() else []
    meant = next((path for path in [*folder.parents[:2], *inner] if os.access(path, os.X_OK) and _opener(path)), None)
    if meant and folder.exists():
        raise UserError(f"{folder} is not a dataset. Did you mean {meant}?")
    raise UserError(
        f"{folder} is not a dataset: it has no {MANIFEST}. Make one with `mpc-bench build`.\n"
        "It does not have the layout of PCN, ShapeNet-55/34, KITTI or your own pairs (docs/cloud-datasets.md).\n"
        "A folder of meshes for simulated scans needs a sensor.toml."
    )


def _opener(folder: Path) -> Callable[[Path], Dataset] | None:
    if (folder / MANIFEST).is_file() or (folder / UNFINISHED).is_dir():
        return lambda path: ShardedDataset(Store(path))
    if (folder / SENSOR_FILE).is_file():
        from mpc_bench.datasets.simulated import SimulatedScans  # only here, since it imports much of SciPy

        return SimulatedScans
    if is_vipc(folder):
        return VipcDataset
    if is_shapenet(folder):
        return ShapeNetDataset
    if is_kitti(folder):
        return KittiDataset
    if list_in(folder):
        return PcnDataset
    return OwnPairs if is_pairs(folder) else None
