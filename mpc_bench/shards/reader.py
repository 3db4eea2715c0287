"""Reading a dataset.

HDF5 is asked once per shard where its arrays lie; after that a read is a plain seek. No file stays open, so a reader
can be forked, pickled or shared between threads at any time, and it takes no locks.
"""

import math
import os
import zlib
from dataclasses import replace
from functools import cache, cached_property
from io import FileIO
from itertools import pairwise
from pathlib import Path
from typing import Literal

import h5py
import numpy as np

from mpc_bench.errors import UserError, unknown
from mpc_bench.protocol.cameras import AUTHORS_ORDER, Rig
from mpc_bench.protocol.catalogue import name_of
from mpc_bench.shards.integrity import Guard, size_problem
from mpc_bench.shards.manifest import Manifest, read_manifest

CloudKind = Literal["partial", "noisy"]


class Shard:
    """Where everything lies in one file."""

    def __init__(self, guard: Guard, number: int) -> None:
        self._guard, self._number = guard, number
        self._path = str(guard.folder / guard.shards[number].file)
        with self._open() as stream:
            guard.check(number, stream)
            with h5py.File(stream) as file:  # given a stream, HDF5 takes no lock
                self._index(file)
                ids = list(file["id"].asstr())
            guard.check(number, stream)
        if ids != [item.id for item in guard.shards[number].objects]:
            raise guard.refusal(number, "holds other objects than the manifest lists")

    def _open(self) -> FileIO:
        try:
            return FileIO(self._path)
        except FileNotFoundError:
            raise self._guard.refusal(self._number, "is missing") from None

    def _index(self, file: h5py.File) -> None:
        self.points = file["complete"].shape[1]
        count, self.views, *self.image_shape = file["image"].shape
        ragged = [kind for kind in ("partial", "noisy", "train_truth") if kind in file]
        self.starts = {kind: file[f"{kind}/points"].id.get_offset() for kind in ragged}
        self.starts["complete"] = file["complete"].id.get_offset()
        self.offsets = {kind: file[f"{kind}/offsets"][:] for kind in ragged}
        self.center, self.scale = file["center"][:], file["scale"][:]
        self.resampled = file["resampled"][:] if "resampled" in file else None
        camera = file["camera"]
        self.rig = Rig(camera["rotation"][:], float(camera.attrs["distance"]), float(camera.attrs["fov_degrees"]))
        self.sample_rotations = file["sample/rotation"][:]
        chunks: list[tuple[int, ...]] = []
        file["image"].id.chunk_iter(lambda c: chunks.append((*c.chunk_offset[:2], c.byte_offset, c.size)))
        rows, views, starts, sizes = np.array(chunks).T
        self.chunks = np.zeros((count, self.views, 2), np.int64)
        self.chunks[rows, views, 0], self.chunks[rows, views, 1] = starts, sizes

    def read(self, start: int, size: int) -> bytearray:
        content = bytearray(size)
        with self._open() as file:
            file.seek(start)
            count = file.readinto(content)
            self._guard.check(self._number, file)  # afterwards, so that the check covers what was read
        if count != size:
            raise self._guard.refusal(self._number, "is cut short")
        return content

    def cloud(self, name: str, first: int, stop: int) -> np.ndarray:
        return np.frombuffer(self.read(self.starts[name] + 12 * first, 12 * (stop - first)), "<f4").reshape(-1, 3)


class Store:
    """A dataset's arrays by object id. Clouds are (N, 3) float32 in the object's own frame."""

    def __init__(self, folder: str | os.PathLike[str], manifest: Manifest | None = None) -> None:
        """A build gives the `manifest` that it has yet to write."""
        self.manifest = manifest or _read_sealed_manifest(Path(folder))
        self.folder = Path(folder).absolute()
        self._guard = Guard(self.folder, self.manifest.shards)
        for number, entry in enumerate(self.manifest.shards):
            if problem := size_problem(self.folder, entry):
                raise self._guard.refusal(number, problem)
        self._places = {
            item.id: (number, row)
            for number, entry in enumerate(self.manifest.shards)
            for row, item in enumerate(entry.objects)
        }
        self._shards: dict[int, Shard] = {}
        self._complete_starts: dict[int, int] = {}

    @cached_property
    def ids(self) -> list[str]:
        return sorted(self._places)

    @cached_property
    def rig(self) -> Rig:
        """The cameras. For imported data only the rotations are valid, and the manifest's `camera_fit` has the rest."""
        rig = self._locate(self.ids[0])[0].rig
        if self.manifest.conventions.in_authors_order:
            return replace(rig, rotations=rig.rotations[list(AUTHORS_ORDER)])
        return rig

    @cached_property
    def sample_rotations(self) -> np.ndarray:
        return self._locate(self.ids[0])[0].sample_rotations

    @property
    def views(self) -> int:
        return len(self.sample_rotations)

    def find(self, name: str) -> str:
        """The id for an id, or for a name that only one object has."""
        matches = [object_id for object_id in self.ids if name in (object_id, name_of(object_id))]
        if len(matches) != 1:
            raise unknown("object", name, matches or self.ids)
        return matches[0]

    def complete(self, object_id: str) -> np.ndarray:
        shard, row = self._locate(object_id)
        return shard.cloud("complete", row * shard.points, (row + 1) * shard.points)

    def unchecked_complete(self, object_id: str) -> np.ndarray:
        """As `complete`, but without hashing the shard, of which these clouds are a twentieth.

        It is for searching through all objects. Never make a sample from it.
        """
        number, row = self._places[object_id]
        path, points = self.folder / self.manifest.shards[number].file, self.manifest.recipe.points
        try:
            with FileIO(path) as stream:
                if number not in self._complete_starts:
                    with h5py.File(stream) as file:
                        self._complete_starts[number] = file["complete"].id.get_offset()
                stream.seek(self._complete_starts[number] + 12 * points * row)
                return np.frombuffer(stream.read(12 * points), "<f4").reshape(points, 3)
        except (OSError, KeyError, ValueError, RuntimeError):
            return self.complete(object_id)  # which says what is wrong with the shard

    def partial(self, object_id: str, view: int, kind: CloudKind = "partial") -> np.ndarray:
        shard, row = self._locate(object_id)
        return shard.cloud(kind, *shard.offsets[kind][row * shard.views + view :][:2].tolist())

    def partials(self, object_id: str, kind: CloudKind = "partial") -> list[np.ndarray]:
        """The partial clouds of all views, in one read."""
        shard, row = self._locate(object_id)
        offsets = shard.offsets[kind][row * shard.views :][: shard.views + 1].tolist()
        first = offsets[0]
        points = shard.cloud(kind, first, offsets[-1])
        return [points[start - first : stop - first] for start, stop in pairwise(offsets)]

    def image(self, object_id: str, view: int) -> np.ndarray:
        """(H, W, C) uint8, read-only."""
        shard, row = self._locate(object_id)
        height, width, channels = shard.image_shape
        pixels = zlib.decompress(shard.read(*shard.chunks[row, view].tolist()), bufsize=height * width * channels)
        return np.frombuffer(pixels, np.uint8).reshape(height, width, channels)

    def blank_views(self, object_id: str) -> list[int]:
        """The views whose image is all white. A chunk ends in its pixels' checksum, so most need no decoding."""
        shard, row = self._locate(object_id)
        ends = shard.chunks[row].sum(axis=1)
        first = int(shard.chunks[row, :, 0].min())
        content = shard.read(first, int(ends.max()) - first)
        white = _checksum_of_white(math.prod(shard.image_shape))
        suspects = [view for view, end in enumerate((ends - first).tolist()) if content.endswith(white, 0, end)]
        return [view for view in suspects if self.image(object_id, view).min() == 255]

    def train_truth(self, object_id: str) -> np.ndarray | None:
        """Imported data's separate ground truth for training."""
        shard, row = self._locate(object_id)
        if "train_truth" not in shard.offsets:
            return None
        return shard.cloud("train_truth", *shard.offsets["train_truth"][row : row + 2].tolist())

    def placement(self, object_id: str) -> tuple[np.ndarray, float]:
        """The centre and scale that take a stored point back to the source's coordinates."""
        shard, row = self._locate(object_id)
        return shard.center[row], float(shard.scale[row])

    def cameras(self, object_id: str) -> tuple[Rig, np.ndarray] | None:
        """The object's cameras, and the point that they look at. None if they are unknown."""
        if self.manifest.conventions.frame == "camera":
            return self.rig, np.zeros(3)
        fit = self.manifest.camera_fit
        if fit is None or fit.problem:
            return None
        camera = fit.objects.get(object_id) or fit.usual
        return Rig(self.rig.rotations, camera.distance, fit.fov_degrees), np.array(camera.target)

    def resampled(self, object_id: str) -> np.ndarray | None:
        """`cd_l2`, `cd_l1` and `fscore` of a second sampling of the surface."""
        shard, row = self._locate(object_id)
        return None if shard.resampled is None else shard.resampled[row]

    def _locate(self, object_id: str) -> tuple[Shard, int]:
        number, row = self._places[object_id]
        if number not in self._shards:
            self._shards[number] = Shard(self._guard, number)
        return self._shards[number], row


@cache
def _checksum_of_white(size: int) -> bytes:
    return zlib.adler32(b"\xff" * size).to_bytes(4, "big")


def _read_sealed_manifest(folder: Path) -> Manifest:
    manifest = read_manifest(folder)
    if problem := manifest.seal_problem():
        raise UserError(f"In {folder}, {problem}. Undo the edit, or build the dataset again with --overwrite.")
    return manifest
