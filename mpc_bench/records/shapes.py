"""Telling that two clouds are one surface, whatever its file's name, format, meshing, position and unit."""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpc_bench.errors import UserError
from mpc_bench.files import write_atomically

SHAPE_POINTS = 2048  # to which a denser cloud is thinned, since only clouds of one spacing are found alike
_SKETCH_POINTS = 256
_STEPS = 32767  # to a unit, in int16
_CANDIDATES = 4
# For 99% of real meshes, two samplings have moments within 0.03 of each other, and a point of one lies, in the mean
# square, 0.2 to 0.39 squared point spacings from the other.
_SAME_MOMENTS = 0.05
_SAME_SURFACE = 0.4
_PLANE_POINTS = 6
_PLANE_SLACK = 0.05  # in point spacings
# Two samplings of one real mesh seldom have a larger share of their points off each other's tangent planes.
_MOST_OFF_PLANE = 0.1


class Sketch(NamedTuple):
    """Enough of an object's cloud to know it again."""

    moments: np.ndarray  # (24,)
    points: np.ndarray  # (256, 3) int16
    spacing: float  # the mean distance to a point's nearest neighbour in the whole cloud


def sketch(cloud: np.ndarray) -> Sketch:
    rows = np.linspace(0, len(cloud) - 1, _SKETCH_POINTS).astype(int)
    points = (cloud[rows] * _STEPS).round().clip(-_STEPS, _STEPS).astype(np.int16)
    return Sketch(_moments(cloud), points, float(np.sqrt(_squared_gaps(cloud[rows], cloud, 2)).mean()))


def find_likenesses(
    known: Sequence[Sketch], clouds: Iterable[tuple[str, np.ndarray]], turns: Sequence[np.ndarray] = ()
) -> Iterator[tuple[str, int]]:
    """Each of the named clouds that is a known surface, as it lies or after one of `turns`, with that one's index."""
    if not known:
        return
    search = _Search([item.moments for item in known], known.__getitem__)
    for name, upright in clouds:
        for cloud in [upright, *(upright @ turn.T.astype(np.float32) for turn in turns)]:
            for row in search.matches(cloud):
                yield name, row


def find_duplicates(
    training: Sequence[str], tests: Iterable[str], cloud_of: Callable[[str], np.ndarray]
) -> dict[str, str]:
    """For each of the test objects that has one, a training object of the same shape."""
    if not training:
        return {}
    # A sketch costs several times what the moments do, and only a candidate needs one.
    moments = [_moments(cloud_of(name)) for name in training]
    sketch_at = cache(lambda row: sketch(cloud_of(training[row])))
    search = _Search(moments, sketch_at)
    found = {}
    for name in tests:
        cloud = cloud_of(name)
        for row in search.matches(cloud):
            if _coincide(cloud, cloud_of(training[row]), sketch_at(row).spacing):
                found[name] = training[row]
                break
    return found


class _Search:
    """Among known surfaces: the moments choose a few candidates, and the points decide."""

    def __init__(self, moments: Sequence[np.ndarray], sketch_at: Callable[[int], Sketch]) -> None:
        self._moments, self._sketch_at = np.array(moments, np.float32), sketch_at
        self._squared_norms = (self._moments**2).sum(axis=1)

    def matches(self, cloud: np.ndarray) -> Iterator[int]:
        """The rows of those that are the cloud's surface, the likeliest first."""
        own = _moments(cloud).astype(np.float32)
        squared = self._squared_norms - 2 * (self._moments @ own) + own @ own
        near = np.flatnonzero(squared < _SAME_MOMENTS**2)
        if not len(near):
            return
        spacing = sketch(cloud).spacing
        for row in near[np.argsort(squared[near], kind="stable")[:_CANDIDATES]].tolist():
            if _lies_on(self._sketch_at(row), cloud, spacing):
                yield row


def _lies_on(known: Sketch, cloud: np.ndarray, spacing: float) -> bool:
    """A part of a surface also lies on it, but has its points closer together."""
    if not 0.9 < known.spacing / max(spacing, 1e-12) < 1.1:
        return False
    gaps = _squared_gaps(known.points / _STEPS, cloud, 1)
    return bool(gaps.mean() < _SAME_SURFACE * min(spacing, known.spacing) ** 2)


def _coincide(one: np.ndarray, other: np.ndarray, spacing: float) -> bool:
    """A sketch lets a similar shape pass, if it is within a point's spacing. Both whole clouds can tell more."""
    allowed = 2 * _MOST_OFF_PLANE - _off_plane(one, other, spacing)  # the two directions are averaged
    return allowed > 0 and _off_plane(other, one, spacing) < allowed


def _off_plane(cloud: np.ndarray, other: np.ndarray, spacing: float) -> float:
    """The share of the cloud's points that lie off the tangent plane of the nearest points of `other`."""
    from mpc_bench.kernels.knn import nearest_k

    points = cloud[np.linspace(0, len(cloud) - 1, _SKETCH_POINTS).astype(int)]
    patches = other[nearest_k(points, other.copy(), min(_PLANE_POINTS, len(other)))].astype(np.float64)
    centres = patches.mean(axis=1)
    offsets = patches - centres[:, None]
    variances, axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets / patches.shape[1])
    normals = axes[:, :, 0]
    # At an edge, or across a thin wall, a patch is not flat and says little.
    tolerances = 2 * np.sqrt(variances[:, 0].clip(0)) + _PLANE_SLACK * spacing
    heights = ((points - centres) * normals).sum(axis=1) / tolerances
    # Each cloud was centred and scaled by its own points, so a least-squares shift and scale are taken out.
    slopes = np.column_stack([normals, (points * normals).sum(axis=1)]) / tolerances[:, None]
    heights -= slopes @ np.linalg.lstsq(slopes, heights, rcond=None)[0]
    return float((np.abs(heights) > 1).mean())


def _squared_gaps(queries: np.ndarray, cloud: np.ndarray, rank: int) -> np.ndarray:
    """From each query to its nearest point of the cloud, or with `rank` 2 to its second nearest."""
    from mpc_bench.kernels.knn import nearest_k

    # Copies, because Numba would compile the search a second time for an array that is read-only.
    queries, cloud = np.array(queries, np.float32, order="C"), np.array(cloud, np.float32, order="C")
    return _squared_lengths(queries - cloud.take(nearest_k(queries, cloud, rank)[:, -1], axis=0))


def _squared_lengths(vectors: np.ndarray) -> np.ndarray:
    x, y, z = vectors.T
    return x * x + y * y + z * z


def _moments(cloud: np.ndarray) -> np.ndarray:
    """The means of the products of two and of three coordinates."""
    x, y, z = cloud.T / np.sqrt(_squared_lengths(cloud).mean())
    pairs = np.stack([x * x, y * y, z * z, x * y, y * z, z * x])
    return (pairs @ np.stack([np.ones_like(x), x, y, z], axis=1)).ravel() / len(cloud)


def write_sketches(path: Path, sketches: Mapping[str, Sketch]) -> None:
    buffer = io.BytesIO()
    np.savez_compressed(
        buffer,
        key=np.array(list(sketches), str),
        moments=np.array([item.moments for item in sketches.values()], np.float32),
        points=np.array([item.points for item in sketches.values()], np.int16),
        spacing=np.array([item.spacing for item in sketches.values()], np.float32),
    )
    write_atomically(path, buffer.getvalue())


def read_sketches(path: Path) -> dict[str, Sketch]:
    """Empty for a run of format version 1, which kept none."""
    if not path.exists():
        return {}
    try:
        with np.load(path, allow_pickle=False) as file:
            sketches = map(Sketch, file["moments"], file["points"], file["spacing"].tolist())
            return dict(zip(file["key"].tolist(), sketches, strict=True))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise UserError(f"{path} is damaged, so the run cannot be checked for leaks. Copy it again.") from None
