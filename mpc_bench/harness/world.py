"""Where the work runs: the device, and under `torchrun` the other processes."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import distributed

from mpc_bench.errors import UserError

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    host_group: Any = None  # gloo, so that agreeing on a number never waits for a GPU

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over all processes, in place."""
        if self.size > 1:
            distributed.all_reduce(torch.from_numpy(values), group=self.host_group)
        return values

    def gather(self, value: _Value) -> list[_Value]:
        """Every process's value."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, group=self.host_group)
        return values

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type


def pick_device(name: str | torch.device | None) -> torch.device:
    """CUDA where present, else the CPU. Under `torchrun`, this process's own GPU."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type == "cuda" and device.index is None and "LOCAL_RANK" in os.environ:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}. Try --device cpu.") from None


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and faulting it in again can double a CPU step's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


@contextmanager
def join_world(device_name: str | None) -> Iterator[World]:
    """For a command, which has its process to itself."""
    device = pick_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    else:
        _keep_freed_memory()
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
        yield World(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield World(device, distributed.get_rank(), distributed.get_world_size(), distributed.new_group(backend="gloo"))
    finally:
        distributed.destroy_process_group()
