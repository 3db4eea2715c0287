"""Where the work runs: the device, and under `torchrun` the other processes."""

import atexit
import ctypes
import os
import platform
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import distributed

from mpc_bench.errors import UserError
from mpc_bench.progress import say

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

    def say(self, message: str) -> None:
        """Once, however many processes there are."""
        if self.leads:
            say(message)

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

    def any(self, flag: bool) -> bool:
        return bool(self.total(np.array([float(flag)]))[0])

    def from_rank_zero(self, value: float) -> float:
        """The first process's value."""
        return float(self.total(np.array([value if self.leads else 0.0]))[0])

    def wait_for_all(self) -> None:
        self.total(np.zeros(1))

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type


class _NoKernelsError(UserError):
    """The installed torch was not built for this GPU."""


def pick_device(name: str | torch.device | None) -> torch.device:
    """With no name, CUDA where torch can use it, else the CPU. Under `torchrun`, this process's own GPU."""
    try:
        return _usable(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except _NoKernelsError as error:
        # A process that alone fell back to the CPU would leave the others waiting for it.
        if name or int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise UserError(f"{error}\nOr give --device cpu.") from None
        _say_once(f"{error}\nUsing the CPU instead.")
        return torch.device("cpu")


@cache
def _say_once(message: str) -> None:
    say(message)


def _usable(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        if device.type == "cuda" and device.index is None and "LOCAL_RANK" in os.environ:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        if device.type == "cuda" and not torch.version.hip:  # AMD's capabilities are on another scale
            _require_kernels_for(device)
        return torch.ones(1, device=device).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
        if "no kernel image" in cause or "invalid device function" in cause:
            raise _NoKernelsError(
                f"This build of torch has no kernels for the GPU ({cause}).\n"
                "Install a build that supports it: see pytorch.org/get-started."
            ) from None
        raise UserError(f"Cannot use the device {str(name)!r}: {cause}. Try --device cpu.") from None


def _require_kernels_for(device: torch.device) -> None:
    """Torch's builds for CUDA 12.8 and later have dropped older GPUs, and then fail at the first op."""
    major, minor = torch.cuda.get_device_capability(device)
    built_for = [int(number) for number in re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if built_for and 10 * major + minor < min(built_for):
        raise _NoKernelsError(
            f"This build of torch has no kernels for the {torch.cuda.get_device_name(device)} (sm_{major}{minor}).\n"
            "A V100 or older needs one of torch's builds for CUDA 12.6, marked cu126: see pytorch.org/get-started."
        )


@contextmanager
def _keeping_freed_memory(device: torch.device) -> Iterator[None]:
    """glibc hands each large tensor back to the system, and faulting it in again can double a CPU step's time."""
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    trim_threshold, mmap_threshold, mmap_max = -1, -3, -4
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)
    try:
        yield
    finally:  # the values that glibc reaches by itself in a process that has used large arrays
        libc.mallopt(trim_threshold, 64 * 2**20)
        libc.mallopt(mmap_threshold, 32 * 2**20)
        libc.mallopt(mmap_max, 65536)
        libc.malloc_trim(0)


@contextmanager
def alone(device_name: str | torch.device | None) -> Iterator[World]:
    """This process does all the work, whatever others run beside it."""
    device = pick_device(device_name)
    with _keeping_freed_memory(device), torch.cuda.device(device if device.type == "cuda" else -1):
        yield World(device)


@contextmanager
def join_world(device_name: str | torch.device | None) -> Iterator[World]:
    """Under `torchrun`, the work is shared with the other processes, which must all call this."""
    with alone(device_name) as world:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
            yield world
            return
        if not distributed.is_initialized():  # once for the process, which may train several runs
            distributed.init_process_group("nccl" if world.device.type == "cuda" else "gloo")
            atexit.register(_leave_world)
        group = distributed.new_group(backend="gloo")
        yield World(world.device, distributed.get_rank(), distributed.get_world_size(), group)


def _leave_world() -> None:
    if distributed.is_initialized():
        # A thread of gloo may still need the GIL to free the last tensor, which torch 2.5 holds as it waits.
        time.sleep(0.2)
        distributed.destroy_process_group()
