"""The closest of many clouds by Chamfer distance, exactly: KITTI's minimal matching distance (MMD)."""

import heapq
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from mpc_bench.kernels.buckets import Buckets, morton_order
from mpc_bench.kernels.distance_grid import Grid, make_grid, packed, sum_to_one, sums_to_many
from mpc_bench.kernels.nearest import as_queries, as_targets, nearest_squared

# Nodes for each point of a reference. Every reference keeps its distances to the first grid, but only one query at a
# time has the second.
_COARSE, _FINE = 6, 24
_PARTS = 16  # a query is measured in so many parts, and a reference may drop out after each


class _Cloud(NamedTuple):
    buckets: Buckets
    size: int

    @classmethod
    def of(cls, points: np.ndarray) -> "_Cloud":
        return cls(as_targets(points), len(points))


class _Queries:
    """Points that are measured against many clouds."""

    def __init__(self, points: np.ndarray) -> None:
        self._buckets, self._size = as_queries(points), len(points)

    def squared_to(self, cloud: _Cloud) -> np.ndarray:
        return nearest_squared(self._buckets, cloud.buckets, self._size)


class ReferenceClouds:
    """Clouds prepared for `closest`, in about 26 bytes a point.

    Args:
        clouds: Each is (N, 3), with any N from 1. They are copied, so give a generator to hold them only once.
        threads: How many prepare them; by default, one for each core.
    """

    def __init__(self, clouds: Iterable[np.ndarray], threads: int | None = None) -> None:
        self._clouds = [_Cloud.of(_checked(cloud)) for cloud in clouds]
        if not self._clouds:
            raise ValueError("there must be at least one reference cloud")
        # The box of most clouds: a few outliers must not coarsen the grids.
        low = np.quantile([cloud.buckets.low.min(axis=1) for cloud in self._clouds], 0.1, axis=0)
        high = np.quantile([cloud.buckets.high.max(axis=1) for cloud in self._clouds], 0.9, axis=0)
        size = float(np.mean([cloud.size for cloud in self._clouds]))
        self._coarse, self._fine = make_grid(low, high, _COARSE * size), make_grid(low, high, _FINE * size)
        self._fine_nodes = _Queries(self._fine.nodes())
        self._fields = _fields(self._clouds, self._coarse, threads or cpu_count())

    def __len__(self) -> int:
        return len(self._clouds)

    def closest(self, cloud: np.ndarray) -> tuple[int, float]:
        """The index of the reference with the least `cd_l2` to (N, 3) `cloud`, and that distance.

        The search is best-first: it always tightens the lowest of the references' lower bounds, until that one is
        exact. Its kernels release the GIL, so threads can share the references.
        """
        points = _checked(cloud)
        query = _Cloud.of(points)
        field = self._fine_nodes.squared_to(query).reshape([len(ticks) for ticks in self._fine])
        pieces = np.array_split(points[morton_order(points)], min(_PARTS, len(points)))
        parts = [_Queries(piece) for piece in pieces]
        part_bounds = np.stack([sums_to_many(piece, self._coarse, self._fields) for piece in pieces], axis=1)

        def rising_bounds(index: int) -> Iterator[float]:
            reference, sums = self._clouds[index], part_bounds[index].tolist()
            backward = sum_to_one(reference.buckets.xyz, reference.size, self._fine, field) / reference.size
            for number, part in enumerate(parts):
                yield sum(sums) / query.size + backward
                sums[number] = float(part.squared_to(reference).sum(dtype=np.float64))
            forward = sum(sums) / query.size
            yield forward + backward
            own_points = reference.buckets.xyz.transpose(0, 2, 1).reshape(-1, 3)[: reference.size]
            yield forward + float(_Queries(_checked(own_points)).squared_to(query).mean(dtype=np.float64))

        forward_bounds = (part_bounds.sum(axis=1) / query.size).tolist()
        heap = sorted((bound, index, rising_bounds(index)) for index, bound in enumerate(forward_bounds))
        while True:
            bound, index, bounds = heap[0]
            tighter = next(bounds, None)
            if tighter is None:
                return index, bound
            heapq.heapreplace(heap, (tighter, index, bounds))


def _fields(clouds: list[_Cloud], grid: Grid, threads: int) -> np.ndarray:
    """(nodes, clouds): each node's squared distance to each cloud, packed."""
    points = grid.nodes()
    nodes, fields = _Queries(points), np.empty((len(points), len(clouds)), np.uint16)

    def fill(index: int) -> None:
        fields[:, index] = packed(nodes.squared_to(clouds[index]))

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, range(len(clouds))))
    return fields


def _checked(cloud: np.ndarray) -> np.ndarray:
    points = np.ascontiguousarray(cloud, np.float32)
    if points.ndim != 2 or points.shape[1] != 3 or not len(points):
        raise ValueError(f"a cloud must be (N, 3) with at least one point, not {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError("a cloud's coordinates must be finite")
    return points
