"""Gaussian noise that stays the same across CPUs and NumPy releases. NumPy's own calls the C library."""

import math

import numpy as np

from mpc_bench.kernels import compiled, inlined
from mpc_bench.protocol.draws import uniform


def gaussian(seed: int, count: int) -> np.ndarray:
    """Standard normal, by Marsaglia's polar method, which keeps 79% of its draws."""
    spare = 1.4
    while len(values := _polar(uniform(seed, int(spare * count) + 2))) < count:
        spare *= 2
    return values[:count]


@inlined
def _log(value: float) -> float:
    """For 0 < value < 1, by the series of 2 atanh."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa between sqrt(1/2) and sqrt(2)
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for term in range(8):
        series = series * (ratio * ratio) + 1 / (15 - 2 * term)
    return 2 * ratio * series + exponent * 0.6931471805599453


@compiled
def _polar(draws: np.ndarray) -> np.ndarray:
    values, kept = np.empty(len(draws)), 0
    for pair in range(len(draws) // 2):
        x, y = 2 * draws[2 * pair] - 1, 2 * draws[2 * pair + 1] - 1
        values[kept], values[kept + 1] = x, y
        kept += 2 * (0 < x * x + y * y < 1)
    for pair in range(kept // 2):
        x, y = values[2 * pair], values[2 * pair + 1]
        stretch = math.sqrt(-2 * _log(x * x + y * y) / (x * x + y * y))
        values[2 * pair], values[2 * pair + 1] = x * stretch, y * stretch
    return values[:kept]
