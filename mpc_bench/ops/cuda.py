"""Launching the Triton kernels, which compile themselves at first use. Only an auction to its end waits for the GPU."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from itertools import repeat
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from mpc_bench.kernels.sparsest import LEAST_BASE, SQUARINGS
from mpc_bench.ops import cpu, reference
from mpc_bench.progress import say

_MOST_IN_REGISTERS = 16_384  # points, for the kernels that hold a whole cloud
_MOST_SAMPLED = 8192  # the same for sampling, which holds four numbers for each point
_TILE = 2048  # of a larger cloud's points, in one step of a loop
_BLOCK = 16  # the rows that one warp of `nearest` holds
_NO_CLAIM = 0x7F800000 << 32  # an infinite distance to the first block
_Op = TypeVar("_Op", bound=Callable)
failures: dict[str, Exception] = {}  # by op: why its kernel is not used


def _or_reference(op: _Op) -> _Op:
    """Falls back to the op's reference implementation, with one notice, where Triton is absent or cannot launch."""

    @wraps(op)
    def run(*arguments: Any) -> Any:
        if op.__name__ not in failures:
            try:
                return op(*arguments)
            except torch.cuda.OutOfMemoryError:
                raise
            except Exception as error:  # noqa: BLE001 - no package, no C compiler, an old GPU or driver: all differ
                failures[op.__name__] = error
                cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:120]}"
                say(f"Triton cannot run {op.__name__} ({cause}). Plain torch gives the same results, more slowly.")
        return getattr(reference, op.__name__)(*arguments)

    return cast(_Op, run)


def _launch(kernel: str, programs: int, *arguments: Any, warps: int = 4, **sizes: int) -> None:
    from mpc_bench.ops import triton_kernels

    with torch.cuda.device(arguments[0].device) if arguments[0].is_cuda else nullcontext():
        # Fused multiply-adds would round differently from plain torch, and FPS would pick other points.
        getattr(triton_kernels, kernel)[(programs,)](*arguments, **sizes, num_warps=warps, enable_fp_fusion=False)


def _indices(like: Tensor, *shape: int) -> Tensor:
    return torch.empty((len(like), *shape), dtype=torch.int64, device=like.device)


def _blocks(rows: Tensor, size: int) -> int:
    return len(rows) * math.ceil(rows.shape[1] / size)


def _columns(count: int) -> int:
    """The block that holds so many values: a power of two."""
    return max(32, 1 << (count - 1).bit_length())


def _sizes_for_cloud(points: Tensor) -> dict[str, int]:
    """The block size and warps for a kernel that holds a whole cloud."""
    columns = _columns(points.shape[1])
    return {"COLUMNS": columns, "warps": min(16, max(1, columns // 512))}


def _sizes_for_rows(count: int) -> dict[str, int]:
    """The same for a kernel that holds a few rows of `count` values. Fewer warps agree sooner on the least."""
    columns = _columns(count)
    return {"ROWS": max(1, 1024 // columns), "COLUMNS": columns, "warps": min(16, max(1, columns // 2048))}


@_or_reference
def nearest(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    counts = a.shape[1], b.shape[1]
    rows_of_b, rows_of_a = _indices(a, counts[0]), _indices(b, counts[1]).fill_(_NO_CLAIM)
    _launch("nearest", _blocks(a, _BLOCK), a, b, rows_of_b, rows_of_a, *counts, ROWS=_BLOCK, COLUMNS=32, warps=1)
    _launch("nearest_in_block", _blocks(b, 32), a, b, rows_of_a, *counts, ROWS=32, BLOCK=_BLOCK)
    return rows_of_b, rows_of_a


@_or_reference
def knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    if points.shape[1] > _MOST_IN_REGISTERS:
        return _knn_by_halves(queries, points, k)
    found, sizes = _indices(queries, queries.shape[1], k), _sizes_for_rows(points.shape[1])
    counts = queries.shape[1], points.shape[1], k
    _launch("knn", _blocks(queries, sizes["ROWS"]), queries, points, found, *counts, **sizes)
    return found


def _knn_by_halves(queries: Tensor, points: Tensor, k: int) -> Tensor:
    first, second = (half.contiguous() for half in points.chunk(2, dim=1))
    in_first, in_second = (knn(queries, half, min(k, half.shape[1])) for half in (first, second))
    candidates = torch.cat([in_first, in_second + first.shape[1]], dim=2)
    neighbours = points.gather(1, candidates.flatten(1)[..., None].expand(-1, -1, 3)).view(*candidates.shape, 3)
    x, y, z = (queries[:, :, None] - neighbours).unbind(dim=3)
    return candidates.gather(2, smallest(x * x + y * y + z * z, k))


@_or_reference
def smallest(values: Tensor, k: int) -> Tensor:
    if values.shape[2] > _MOST_IN_REGISTERS:
        return reference.smallest(values, k)
    found, sizes = _indices(values, values.shape[1], k), _sizes_for_rows(values.shape[2])
    _launch("smallest", _blocks(values, sizes["ROWS"]), values, found, *values.shape[1:], k, **sizes)
    return found


@_or_reference
def within(queries: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    found, counts = _indices(queries, queries.shape[1], k), (queries.shape[1], points.shape[1], k)
    _launch(
        "within", _blocks(queries, 4), queries, points, found, radius * radius, *counts, ROWS=4, COLUMNS=128, warps=1
    )
    return found


@_or_reference
def fps(points: Tensor, count: int) -> Tensor:
    return _sample(points, points.new_empty(len(points)), count, squarings=0)  # which uses no slopes


@_or_reference
def sparsest(points: Tensor, sharpness: Tensor, count: int) -> Tensor:
    return _sample(points, sharpness / 2**SQUARINGS, count, SQUARINGS)


def _sample(points: Tensor, slopes: Tensor, count: int, squarings: int) -> Tensor:
    chosen = _indices(points, count)
    values = points, slopes, chosen, points.shape[1], count, LEAST_BASE
    if points.shape[1] <= _MOST_SAMPLED:
        _launch("sample", len(points), *values, SQUARINGS=squarings, **_sizes_for_cloud(points))
    else:
        scores = points.new_zeros(points.shape[:2])
        _launch("sample_in_tiles", len(points), scores, *values, COLUMNS=_TILE, SQUARINGS=squarings, warps=16)
    return chosen


@_or_reference
def spanning_tree(points: Tensor) -> Tensor:
    if points.shape[1] > _MOST_IN_REGISTERS:
        return reference.spanning_tree(points)
    parents = _indices(points, points.shape[1])
    _launch("spanning_tree", len(points), points, parents, points.shape[1], **_sizes_for_cloud(points))
    return parents


@_or_reference
def match(a: Tensor, b: Tensor, eps: float, rounds: int | None) -> Tensor:
    """Two launches a round. The bidders who wait are packed into a queue, so few of `bid`'s programs have work."""
    clouds, count = a.shape[:2]
    prices, wanted = a.new_zeros((clouds, count)), _indices(a, count)
    owners, offers = a.new_full((clouds, count), -1, dtype=torch.int32), torch.full_like(wanted, -1)
    queue = torch.arange(count, dtype=torch.int32, device=a.device).repeat(clouds, 1)
    waiting = a.new_full((clouds,), count, dtype=torch.int32)  # how many are in each queue
    book = queue, waiting, wanted, offers
    for _ in repeat(None) if rounds is None else range(rounds):
        _launch("bid", _blocks(a, 16), a, b, prices, *book, float(eps), count, ROWS=16, COLUMNS=64)
        _launch("settle", clouds, prices, owners, *book, count, COLUMNS=1024)
        if rounds is None and not waiting.any():  # asking would stall the GPU, so a fixed number of rounds never does
            break
    return wanted


def assign(a: Tensor, b: Tensor, tolerance: float) -> Tensor:
    """An auction ends in thousands of rounds with a few bidders each, which would be two launches each."""
    return cpu.assign(a.cpu(), b.cpu(), tolerance).to(a.device)
