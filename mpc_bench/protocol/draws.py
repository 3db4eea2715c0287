"""Every choice that the protocol calls random is a hash, so it is the same on any machine and in any order."""

import hashlib

import numpy as np


def draw(*parts: object) -> int:
    """The first 8 bytes, big-endian, of the SHA-256 of the parts joined by slashes."""
    return int.from_bytes(hashlib.sha256("/".join(map(str, parts)).encode()).digest()[:8], "big")


def uniform(seed: int, count: int) -> np.ndarray:
    """In [0, 1). From the generator's raw bits, which are all that NumPy keeps the same between releases."""
    return (np.random.PCG64(seed).random_raw(count) >> np.uint64(11)).view(np.int64) * 2.0**-53


def fixed_image_view(object_id: str, view: int, views: int) -> int:
    """The view whose image goes with a validation or test sample."""
    return draw(object_id, view) % views
