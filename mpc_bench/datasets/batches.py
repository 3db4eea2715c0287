"""Batches for training and evaluation. Images travel as stored, in uint8, and become floats on the device."""

import os
import signal
import threading
from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError


class Batch(NamedTuple):
    partial: Tensor  # (B, N, 3)
    image: Tensor  # (B, 3, H, W)
    complete: Tensor  # (B, N, 3)


def float_images(pixels: Tensor) -> Tensor:
    """(B, C, H, W) uint8 to (B, 3, H, W) float32 in [0, 1]."""
    return (pixels.float() / 255).expand(-1, 3, -1, -1).contiguous()


class _Reader(Dataset):
    def __init__(self, samples: Samples) -> None:
        self._samples = samples

    def __getitem__(self, choices: Sequence[Choice]) -> list[Tensor] | UserError:
        try:
            return [torch.from_numpy(np.stack(part)) for part in zip(*map(self._samples.read, choices), strict=True)]
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback


def read_batches(
    samples: Samples, plan: Iterable[Sequence[Choice]], device: torch.device, workers: int | None = None
) -> Generator[Batch, None, None]:
    """A batch for each entry of `plan`. A CPU needs no loader workers: reading is a small part of its step."""
    if workers is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = min(8, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1) if device.type == "cuda" else 0
    loader = DataLoader(
        _Reader(samples),
        batch_size=None,
        sampler=plan,
        num_workers=max(0, workers),
        pin_memory=device.type == "cuda",
        worker_init_fn=_leave_signals_to_parent,
        generator=torch.Generator(),  # leaves the global generator alone
    )
    for loaded in loader:
        if isinstance(loaded, UserError):
            raise loaded
        partial, pixels, complete = (tensor.to(device, non_blocking=True) for tensor in loaded)
        yield Batch(partial, float_images(pixels), complete)


def _leave_signals_to_parent(worker: int) -> None:
    """Ctrl-C and a cluster's SIGTERM reach the workers too, and the trainer needs a minute with them to save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: threading.Timer(60, os._exit, [1]).start())
