"""One object as it is stored, and the digest that the dataset's fingerprint is made of."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from mpc_bench.protocol.splits import Side


class Images(NamedTuple):
    """An object's images, each deflated as HDF5's gzip filter stores a chunk."""

    shape: tuple[int, ...]  # (H, W, C)
    chunks: list[bytes]
    sha256: bytes  # of the pixels


def pack_images(images: Iterable[np.ndarray]) -> Images:
    """Takes one (H, W, C) uint8 image at a time, while it is still in the CPU's cache."""
    digest, chunks = hashlib.sha256(), []
    for image in images:
        digest.update(image.data)
        chunks.append(isal_zlib.compress(image.data, 1))  # 3 times as fast as zlib, and no larger
    return Images(image.shape, chunks, digest.digest())


@dataclass(frozen=True)
class StoredObject:
    id: str
    split: Side
    complete: np.ndarray  # (N, 3) float32
    center: np.ndarray  # (3,) float64
    scale: float
    partial: list[np.ndarray]  # for each view, (n, 3) float32
    noisy: list[np.ndarray]
    images: Images
    resampled: np.ndarray | None  # (3,) float64
    train_truth: np.ndarray | None = None  # (n, 3) float32, in the frame of `complete`

    def digest(self) -> str:
        """Of the decoded values, so it does not depend on zlib, HDF5 or the object's place in a shard."""
        clouds = [self.complete, *self.partial, *self.noisy, *([] if self.train_truth is None else [self.train_truth])]
        layout = self.id, self.split, self.images.shape, [len(cloud) for cloud in clouds]
        digest = hashlib.sha256(ascii(layout).encode())
        digest.update(np.concatenate(clouds).astype("<f4", copy=False).data)
        digest.update(
            np.array([*self.center, self.scale, *([] if self.resampled is None else self.resampled)], "<f8").data
        )
        digest.update(self.images.sha256)
        return digest.hexdigest()
