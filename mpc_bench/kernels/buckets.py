"""A cloud cut into small boxes of neighbouring points, so that a search can skip most of it."""

from typing import NamedTuple

import numpy as np

from mpc_bench.kernels import compiled, inlined
from mpc_bench.kernels.lanes import LANES, Lanes, load, where

LARGEST = np.int32(2**31 - 1)
QUERY_BUCKET = LANES
_CELLS = 64  # along each axis, which makes a Morton code of 18 bits
_SPREAD_BITS = np.array([sum((cell >> bit & 1) << 3 * bit for bit in range(6)) for cell in range(_CELLS)], np.int32)


class Buckets(NamedTuple):
    """K buckets of S points. The last one is filled up with copies of the last point."""

    xyz: np.ndarray  # (K, 3, S)
    source: np.ndarray  # (K, S): each point's row in the cloud
    low: np.ndarray  # (3, K or more): the corners of each bucket's box, and then of empty ones, to fill the lanes
    high: np.ndarray


@compiled
def morton_order(points: np.ndarray) -> np.ndarray:
    """The rows of (N, 3) `points` along a Z-curve, on which neighbours mostly stay together."""
    count = len(points)
    low, extent = np.empty(3), 0.0
    for axis in range(3):
        least = most = points[0, axis]
        for row in range(count):
            least, most = min(least, points[row, axis]), max(most, points[row, axis])
        low[axis], extent = least, max(extent, most - least)
    zoom = _CELLS / extent
    codes = np.zeros(count, np.int32)
    for row in range(count):
        for axis in range(3):
            cell = (points[row, axis] - low[axis]) * zoom
            cell = min(cell, _CELLS - 1) if cell > 0 else 0.0  # NaN goes to cell 0
            codes[row] |= _SPREAD_BITS[int(cell)] << axis
    order, spare = np.empty(count, np.int32), np.empty(count, np.int32)
    for row in range(count):
        order[row] = row
    for shift in (0, 9):  # radix sort
        starts, total = np.zeros(512, np.int32), 0
        for code in codes:
            starts[code >> shift & 511] += 1
        for digit in range(512):
            starts[digit], total = total, total + starts[digit]
        for row in order:
            digit = codes[row] >> shift & 511
            spare[np.uint32(starts[digit])] = row
            starts[digit] += 1
        order, spare = spare, order
    return order


def _empty_boxes(count: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The low and high corners of at least `count` boxes, in whole lanes. Each is infinitely far from any point."""
    low = np.full((3, (count + LANES - 1) // LANES * LANES), np.inf, dtype)
    return low, -low


def make_buckets(points: np.ndarray, size: int) -> Buckets:
    """A coordinate that is NaN widens no box."""
    count = (len(points) + size - 1) // size
    xyz, source = np.empty((count, 3, size), points.dtype), np.empty((count, size), np.int32)
    low, high = _empty_boxes(count, points.dtype)
    _fill_buckets(points, morton_order(points), xyz, source, low, high)
    return Buckets(xyz, source, low, high)


@compiled
def _fill_buckets(
    points: np.ndarray, order: np.ndarray, xyz: np.ndarray, source: np.ndarray, low: np.ndarray, high: np.ndarray
) -> None:
    count, size = source.shape
    for bucket in range(count):
        for slot in range(size):
            source[bucket, slot] = order[min(bucket * size + slot, len(points) - 1)]
        for axis in range(3):
            least, most = low[axis, bucket], high[axis, bucket]
            for slot in range(size):
                value = xyz[bucket, axis, slot] = points[source[bucket, slot], axis]
                least, most = min(least, value), max(most, value)
            low[axis, bucket], high[axis, bucket] = least, most


def group_boxes(buckets: Buckets) -> tuple[np.ndarray, np.ndarray]:
    """A box around each group of `LANES` buckets, by which a search skips them all at once."""
    groups = buckets.low.shape[1] // LANES
    low, high = _empty_boxes(groups, buckets.low.dtype)
    low[:, :groups] = buckets.low.reshape(3, groups, LANES).min(axis=2)
    high[:, :groups] = buckets.high.reshape(3, groups, LANES).max(axis=2)
    return low, high


@inlined
def span_of_boxes(low: np.ndarray, high: np.ndarray, axis: int, first: int, count: int) -> tuple[float, float]:
    """The least and the most of `count` boxes on one axis."""
    least, most = low[axis, first], high[axis, first]
    for box in range(first + 1, first + count):
        least, most = min(least, low[axis, box]), max(most, high[axis, box])
    return least, most


@inlined
def load_points(xyz: np.ndarray, bucket: int, slot: int) -> tuple[Lanes, Lanes, Lanes]:
    """A bucket's points from `slot` on. The helpers below take such lanes wherever they take a coordinate."""
    return load(xyz, (bucket, 0, slot)), load(xyz, (bucket, 1, slot)), load(xyz, (bucket, 2, slot))


@inlined
def clamped(value: float, least: float, most: float) -> float:
    raised = where(value < least, least, value)
    return where(most < raised, most, raised)


@inlined
def squared_length(x: float, y: float, z: float) -> float:
    return x * x + y * y + z * z


@inlined
def point_gap(xyz: np.ndarray, bucket: int, slot: int, x: float, y: float, z: float) -> float:
    """The squared distance from a point to one of a bucket's points."""
    return squared_length(xyz[bucket, 0, slot] - x, xyz[bucket, 1, slot] - y, xyz[bucket, 2, slot] - z)


@inlined
def float_bits(squared: float) -> np.int32:
    """Non-negative floats sort like their bits, and only an integer extreme vectorises without fast-math."""
    return np.int32(np.float32(squared).view(np.int32) & LARGEST)


@inlined
def box_gap(low: np.ndarray, high: np.ndarray, bucket: int, x: float, y: float, z: float) -> float:
    """The squared distance from a point to a bucket's box. Even after rounding, no point in the box is nearer."""
    return squared_length(
        clamped(x, low[0, bucket], high[0, bucket]) - x,
        clamped(y, low[1, bucket], high[1, bucket]) - y,
        clamped(z, low[2, bucket], high[2, bucket]) - z,
    )
