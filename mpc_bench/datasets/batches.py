"""Batches for training and evaluation. Images travel as stored, in uint8, and become floats on the device."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.samples import Arrays, Samples
from mpc_bench.errors import UserError

_SHARED_MEMORY = Path("/dev/shm")
_SPARE_BATCHES = 32  # of room in shared memory, since every worker of every process may ask at once


class Batch(NamedTuple):
    """All that a network is given. The ground truth is always kept separate from it."""

    partial: Tensor  # (B, N, 3)
    image: Tensor | None  # (B, 3, H, W) in [0, 1]; None if the dataset has none
    camera: Tensor | None  # (B, 3, 4); None if the dataset's is unknown
    is_scan: bool = False  # whether that camera also saw the partial, as a depth camera does
    depth_image: Tensor | None = None  # (B, 2, S, S) from that camera: the depth or 0, and the object's mask

    def rows(self, which: slice | list[int]) -> "Batch":
        """A copy of some of the samples."""
        return self._replace(**{name: tensor[which].clone() for name, tensor in self._tensors().items()})

    def split(self, parts: int) -> list["Batch"]:
        pieces = {name: tensor.tensor_split(parts) for name, tensor in self._tensors().items()}
        return [self._replace(**{name: cut[part] for name, cut in pieces.items()}) for part in range(parts)]

    def _tensors(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if isinstance(value, Tensor)}


class Labelled(NamedTuple):
    batch: Batch
    complete: Tensor  # (B, M, 3)
    ids: tuple[str, ...] = ()
    transform: Tensor | None = None  # (B, 4, 4), from each stored object to its sample's frame, where it was asked for

    def copy(self) -> "Labelled":
        transform = None if self.transform is None else self.transform.clone()
        return Labelled(self.batch.rows(slice(None)), self.complete.clone(), self.ids, transform)

    def split(self, parts: int) -> list["Labelled"]:
        completes = self.complete.tensor_split(parts)
        ids = [self.ids[start:stop] for start, stop in pairwise(accumulate(map(len, completes), initial=0))]
        transforms = [None] * parts if self.transform is None else self.transform.tensor_split(parts)
        return [Labelled(*part) for part in zip(self.batch.split(parts), completes, ids, transforms, strict=True)]


def float_images(pixels: Tensor) -> Tensor:
    """(B, C, H, W) uint8 to (B, 3, H, W) float32 in [0, 1]."""
    return (pixels.float() / 255).expand(-1, 3, -1, -1).contiguous()


def stack(samples: Sequence[Arrays]) -> dict[str, np.ndarray]:
    """Each field of the samples as one array. An image or a camera that they lack is left out."""
    columns = dict(zip(Arrays._fields, zip(*samples, strict=True), strict=True))
    return {name: np.stack(column) for name, column in columns.items() if column[0] is not None}


def to_device(stacked: dict[str, Any], device: torch.device, is_scan: bool = False) -> Labelled:
    arrays = {name: array for name, array in stacked.items() if name != "ids"}
    moved = {name: torch.as_tensor(array).to(device, non_blocking=True) for name, array in arrays.items()}
    image = float_images(moved["pixels"]) if "pixels" in moved else None
    batch = Batch(moved["partial"], image, moved.get("camera"), is_scan, moved.get("depth_image"))
    return Labelled(batch, moved["complete"], tuple(stacked.get("ids", ())), moved.get("transform"))


def read_batch(samples: Samples, choices: Sequence[Choice], device: torch.device, transforms: bool = False) -> Labelled:
    stacked = _read_arrays(samples, choices, transforms) | {"ids": [choice.id for choice in choices]}
    return to_device(stacked, device, samples.dataset.is_scanned)


def _read_arrays(samples: Samples, choices: Sequence[Choice], transforms: bool) -> dict[str, Any]:
    stacked = stack([samples.read(choice) for choice in choices])
    if transforms:
        stacked["transform"] = np.stack([samples.pose(choice) for choice in choices], dtype=np.float32)
    return stacked


@contextmanager
def reading_batches(
    samples: Samples,
    plan: Iterable[Sequence[Choice]],
    device: torch.device,
    workers: int | None = None,
    transforms: bool = False,
) -> Iterator[Iterator[Labelled]]:
    """Gives a batch for each entry of `plan`. Leaving the block ends the workers that read ahead."""
    workers = _default_workers(device) if workers is None else workers
    if not workers:
        yield (read_batch(samples, choices, device, transforms) for choices in plan)
        return
    loader = DataLoader(
        _Reader(samples, transforms),
        batch_size=None,
        sampler=plan,
        collate_fn=_unchanged,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=_leave_signals_to_parent,
        generator=torch.Generator(),  # leaves the global generator alone
    )
    with _hiding_the_script():
        loaded: Any = iter(loader)
    try:
        yield (to_device(_raise_if_error(item), device, samples.dataset.is_scanned) for item in loaded)
    finally:
        loaded._shutdown_workers()  # or a traceback that holds the loader would keep them until the exit


@contextmanager
def _hiding_the_script() -> Iterator[None]:
    """Where workers are not forked, each would first run the user's script again. They need nothing of it."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def _default_workers(device: torch.device) -> int:
    """Training on a CPU needs no workers, because reading is a small part of its step."""
    if device.type != "cuda":
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(0, min(8, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1))


class _Reader(torch.utils.data.Dataset):
    """Reads whole batches in a loader's worker."""

    def __init__(self, samples: Samples, transforms: bool) -> None:
        self._samples, self._transforms = samples, transforms

    def __getitem__(self, choices: Sequence[Choice]) -> dict[str, Any] | UserError:
        try:
            stacked = _read_arrays(self._samples, choices, self._transforms)
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback
        return _shared(stacked) | {"ids": [choice.id for choice in choices]}


def _shared(stacked: dict[str, Any]) -> dict[str, Any]:
    # Tensors reach the parent through shared memory, of which Docker gives 64 MB. Arrays take a slower pipe.
    size = sum(array.nbytes for array in stacked.values())
    if _SHARED_MEMORY.is_dir() and shutil.disk_usage(_SHARED_MEMORY).free < _SPARE_BATCHES * size:
        return stacked
    try:
        return {name: torch.from_numpy(array).share_memory_() for name, array in stacked.items()}
    except RuntimeError:  # another program has just filled it
        return stacked


def _unchanged(item: Any) -> Any:
    return item


def _raise_if_error(item: dict[str, Any] | UserError) -> dict[str, Any]:
    if isinstance(item, UserError):
        raise item
    return item


def _leave_signals_to_parent(worker: int) -> None:
    """Ctrl-C and a cluster's SIGTERM reach the workers too, and the parent needs a minute with them to save."""

    def exit_later(number: int, frame: object) -> None:
        timer = threading.Timer(60, os._exit, [1])
        timer.daemon = True  # so that it does not hold up an earlier, orderly end
        timer.start()

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, exit_later)
