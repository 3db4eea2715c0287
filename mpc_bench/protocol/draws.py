"""Every choice that the protocol calls random is a hash, so it is the same on any machine and in any order."""

import hashlib


def draw(*parts: object) -> int:
    """The first 8 bytes, big-endian, of the SHA-256 of the parts joined by slashes."""
    return int.from_bytes(hashlib.sha256("/".join(map(str, parts)).encode()).digest()[:8], "big")


def fixed_image_view(object_id: str, view: int, views: int) -> int:
    """The view whose image goes with a validation or test sample."""
    return draw(object_id, view) % views
