"""A cloud cut into small boxes of neighbouring points, so that a search can skip most of it."""

from typing import NamedTuple

import numpy as np

from mpc_bench.kernels import compiled, inlined

LARGEST = np.int32(2**31 - 1)
_CELLS = 64  # along each axis, which makes a Morton code of 18 bits
_SPREAD_BITS = np.array([sum((cell >> bit & 1) << 3 * bit for bit in range(6)) for cell in range(_CELLS)], np.int32)


class Buckets(NamedTuple):
    """K buckets of S points. The last one is filled up with copies of the last point."""

    xyz: np.ndarray  # (K, 3, S)
    source: np.ndarray  # (K, S): each point's row in the cloud
    low: np.ndarray  # (3, K): the corners of each bucket's box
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
        starts = np.zeros(513, np.int32)
        for code in codes:
            starts[(code >> shift & 511) + 1] += 1
        for digit in range(512):
            starts[digit + 1] += starts[digit]
        for row in order:
            digit = codes[row] >> shift & 511
            spare[starts[digit]] = row
            starts[digit] += 1
        order, spare = spare, order
    return order


@compiled
def make_buckets(points: np.ndarray, size: int) -> Buckets:
    order = morton_order(points)
    count = (len(points) + size - 1) // size
    xyz, source = np.empty((count, 3, size), points.dtype), np.empty((count, size), np.int32)
    low, high = np.empty((3, count), points.dtype), np.empty((3, count), points.dtype)
    for bucket in range(count):
        for slot in range(size):
            source[bucket, slot] = order[min(bucket * size + slot, len(points) - 1)]
        for axis in range(3):
            least = most = points[source[bucket, 0], axis]
            for slot in range(size):
                value = xyz[bucket, axis, slot] = points[source[bucket, slot], axis]
                least, most = min(least, value), max(most, value)
            low[axis, bucket], high[axis, bucket] = least, most
    return Buckets(xyz, source, low, high)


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
        min(max(x, low[0, bucket]), high[0, bucket]) - x,
        min(max(y, low[1, bucket]), high[1, bucket]) - y,
        min(max(z, low[2, bucket]), high[2, bucket]) - z,
    )
