"""Pixels of any type to 8 bits of the same brightness."""

import numpy as np

from mpc_bench.errors import ContentError
from mpc_bench.progress import say

_DEPTHS = (8, 10, 12, 14, 16, 24, 31, 32, 63, 64)
_BRIGHTEST_HIGHLIGHT = 16  # in floats where white is 1. Brighter ones are on some scale of whole numbers


def to_eight_bits(pixels: np.ndarray, quiet: bool = False) -> np.ndarray:
    """NaN, which marks what a renderer or a mask left empty, becomes white."""
    if pixels.dtype == np.uint8:
        return pixels
    finite = np.isfinite(pixels)
    darkest, brightest = float(pixels.min(where=finite, initial=0)), float(pixels.max(where=finite, initial=0))
    white = _white(pixels, brightest)
    if darkest < -white / 4:  # a little below 0 is the overshoot of a filter
        raise ContentError(f"its values run from {darkest:g} to {brightest:g}. Scale them to run from 0 to 1")
    usual = white in (1, 255, 65535)
    if not usual and not quiet:
        say(f"The image's brightest value is {brightest:,g}, so {white:,} is taken to be white.")
    scaled = pixels.astype(np.float32)
    scaled *= 255 / white if usual else 256 / (white + 1)  # the latter drops the lowest bits
    np.fmin(scaled, 255, out=scaled)
    np.fmax(scaled, 0, out=scaled)
    return np.rint(scaled, out=scaled).astype(np.uint8)


def _white(pixels: np.ndarray, brightest: float) -> int:
    """Cameras put 10, 12 or 14 bits into 16 without saying so. The depth is the least that holds every value."""
    if pixels.dtype.kind == "b" or (pixels.dtype.kind == "f" and brightest <= _BRIGHTEST_HIGHLIGHT):
        return 1
    if pixels.dtype.kind != "f" and 255 < brightest < 2**16 and not (pixels % 257).any():
        return 65535  # 8 bits that were stretched to 16, however dark
    # Floats may overshoot their scale a little.
    highest = brightest / 1.25 if pixels.dtype.kind == "f" else brightest
    return next((2**bits - 1 for bits in _DEPTHS if highest <= 2**bits - 1), 2**64 - 1)
