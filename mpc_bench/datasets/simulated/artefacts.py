"""What a depth sensor and a segmenter do to exact depths and an exact mask. Lengths are in radii of the object."""

from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from mpc_bench.datasets.simulated.scenes import PIXELS

_FIELD = 512  # pixels along the side of the noise that each image takes a part of
_PLACES = np.arange(PIXELS**2, dtype=np.int32).reshape(PIXELS, PIXELS)


def sensed(exact: np.ndarray, mask: np.ndarray, distance: float, severity: float, random: Generator) -> np.ndarray:
    """Depths as a sensor gives them, with 0 where it measures nothing. `severity` runs from 0 to 1."""

    def happens(chance: float) -> bool:
        return random.random() < chance * min(1, 3 * severity)

    def up_to(most: float) -> np.float32:
        return np.float32(most * severity * random.random())

    # Beyond the table there is a wall, or nothing within the sensor's range.
    wall = np.float32(distance + random.uniform(3, 12))
    has_wall = np.isfinite(exact[~mask]).any() and random.random() < 0.6
    depths = np.minimum(exact, wall)
    if happens(0.8):  # ragged edges
        depths = _displaced(depths, *(up_to(1.3) * _noise(1, random) for _ in range(2)))
    if happens(0.25):  # block matching fattens what is near
        depths = _around(depths, np.minimum)
    is_lost = np.zeros_like(mask) if has_wall else depths == wall
    steps = _around(depths, np.maximum) - _around(depths, np.minimum)

    if happens(0.5):  # flying pixels, between an edge and what lies behind it
        flying = (steps < random.uniform(0.4, 2.5)) & (_noise(1, random) > random.uniform(-2, 0.5))
        depths = np.where(flying, _around(depths, np.add) / 9, depths)
    if happens(0.55):  # no return from an edge, or from a surface that is seen at a grazing angle
        is_lost |= steps * np.exp(0.5 * _noise(3, random)) > 0.15 * 10 ** random.random()
    if happens(0.3):  # the projector's shadow, beside what is nearer
        is_lost |= np.roll(depths, random.choice([-1, 1]) * random.integers(2, 9), axis=1) < depths - 0.7
    if happens(0.25):  # dark and shiny patches
        is_lost |= _noise(12, random) + 0.25 * _noise(2, random) > random.uniform(0.1, 2)
    if happens(0.1):  # speckle
        is_lost |= _noise(1, random) > random.uniform(0.8, 2.5)

    white = np.float32(random.uniform(0, 0.009))
    depths = depths + up_to(0.04) * _noise(12, random) + up_to(0.025) * _noise(3, random) + white * _noise(0, random)
    if happens(0.3):  # whole steps of disparity
        step = np.float32(0.005) + up_to(0.05)
        depths = np.round(depths / step) * step
    depths[is_lost] = 0
    return depths


def segmented(exact: np.ndarray, severity: float, random: Generator) -> np.ndarray:
    """A mask as a segmenter gives it from a colour image: shifted, uneven, loose or tight, and at times with a blot."""
    shifts, wobble = (
        random.normal(0, 1.3 * severity, 2).astype(np.float32),
        np.float32(1.5 * severity * random.random()),
    )
    mask = _displaced(exact, *(shift + wobble * _noise(6, random) for shift in shifts))
    growth = round(random.normal(0.3, 1.2) * severity)
    for _ in range(abs(growth)):
        mask = _around(mask, np.maximum if growth > 0 else np.minimum)
    if random.random() < 0.12 * severity:
        near = mask
        for _ in range(random.integers(3, 10)):
            near = _around(near, np.maximum)
        mask = mask | (near & (_noise(6, random) > 1.3))
    return mask


def _noise(blur: int, random: Generator) -> np.ndarray:
    """(PIXELS, PIXELS), Gaussian with a sigma of 1, and smooth over `blur` pixels."""
    row, column = random.integers(_FIELD - PIXELS, size=2)
    return _field(blur)[row : row + PIXELS, column : column + PIXELS]


@cache
def _field(blur: int) -> np.ndarray:
    smooth = ndimage.gaussian_filter(np.random.default_rng(blur).normal(size=(_FIELD, _FIELD)), blur, mode="wrap")
    return ((smooth - smooth.mean()) / smooth.std()).astype(np.float32)


def _displaced(image: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    offsets = (np.rint(down) * PIXELS + np.rint(across)).astype(np.int32)
    return image.take(_PLACES + offsets, mode="clip")


def _around(image: np.ndarray, combine: np.ufunc) -> np.ndarray:
    """Each pixel's 3 x 3 neighbours, combined. SciPy's filters take ten times as long."""
    padded = np.empty((PIXELS + 2, PIXELS + 2), image.dtype)
    padded[1:-1, 1:-1], padded[0, 1:-1], padded[-1, 1:-1] = image, image[0], image[-1]
    padded[:, 0], padded[:, -1] = padded[:, 1], padded[:, -2]
    rows = combine(combine(padded[:-2], padded[1:-1]), padded[2:])
    return combine(combine(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
