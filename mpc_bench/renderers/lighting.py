"""The lights that every renderer uses, in the camera's frame: x right, y up, z towards the camera."""

import math

Direction = tuple[float, float, float]


def _unit(x: float, y: float, z: float) -> Direction:
    length = math.sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length


# A key light from the upper left and a weak headlight. From each of the protocol's cameras, the sides of a box then
# differ by 20 greys or more, and nothing is brighter than 225.
KEY, KEY_GREY = _unit(-0.4, 0.8, 0.9), 145.0
FILL, FILL_GREY = _unit(0, 0, 1), 35.0
AMBIENT_GREY = 50.0
BACKGROUND_GREY = 255
