"""MSN's minimum-density sampling.

Each device rounds `exp` its own way, and would then choose other points. So exp(-x) is (1 - x / 256) ** 256 here.
"""

import numpy as np

from mpc_bench.kernels import compiled
from mpc_bench.kernels.buckets import LARGEST, float_bits, squared_length

SQUARINGS = 8
LEAST_BASE = 0.75  # keeps the power among the normal floats, which are fast and the same everywhere


@compiled
def sparsest_points(points: np.ndarray, sharpness: np.float32, count: int) -> np.ndarray:
    """Row 0, then always the row with the least sum of exp(-sharpness * squared distance) to those chosen."""
    size, slope = len(points), sharpness / np.float32(2**SQUARINGS)
    xyz = np.ascontiguousarray(points.T)
    densities = np.zeros(size, np.float32)
    chosen = np.empty(count, np.int64)
    newest = np.int32(0)
    for step in range(count):
        chosen[step], densities[newest] = newest, np.inf
        x, y, z = xyz[0, newest], xyz[1, newest], xyz[2, newest]
        least = LARGEST
        for row in range(size):
            base = np.float32(1) - squared_length(xyz[0, row] - x, xyz[1, row] - y, xyz[2, row] - z) * slope
            falloff = base if base > np.float32(LEAST_BASE) else np.float32(LEAST_BASE)
            for _ in range(SQUARINGS):
                falloff = falloff * falloff
            densities[row] += falloff
            least = min(least, float_bits(densities[row]))
        newest = LARGEST
        for row in range(size):
            newest = min(newest, np.int32(row) if float_bits(densities[row]) == least else LARGEST)
    return chosen
