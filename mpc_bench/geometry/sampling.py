"""Poisson-disk points on a mesh, their normalisation, and padding a cloud to a fixed size."""

import math

import numpy as np

from mpc_bench.geometry.mesh import Mesh, MeshError, face_normals
from mpc_bench.kernels import compiled
from mpc_bench.kernels.fps import farthest_points
from mpc_bench.protocol.draws import uniform


def poisson_disk(mesh: Mesh, count: int, candidates_per_point: int, seed: int) -> np.ndarray:
    """(count, 3) float64: the farthest points among area-weighted candidates.

    Unlike sample elimination this needs no radius, which doubled faces and thin walls would falsify.
    """
    return _farthest(surface_points(mesh, count * candidates_per_point, seed), count)


def surface_points(mesh: Mesh, count: int, seed: int) -> np.ndarray:
    """(count, 3) float64, at random, with as many on each face as its area asks for."""
    area_so_far = np.cumsum(face_normals(*mesh)[1])
    if not area_so_far[-1] > 0:
        raise MeshError("its faces have no area")
    return _scatter(mesh.vertices, mesh.faces, area_so_far, uniform(seed, 3 * count).reshape(-1, 3))


def thinned_evenly(points: np.ndarray, count: int) -> np.ndarray:
    """The `count` farthest of (N, 3) `points`, or all of them in their own order if there are no more."""
    return points if len(points) <= count else _farthest(points, count)


def _farthest(points: np.ndarray, count: int) -> np.ndarray:
    # About one of the points rather than the mesh's centre, which one far-off speck could pull away from all of them.
    return points[farthest_points((points - points[0]).astype(np.float32), count)]


def normalisation(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The centroid, and the distance from it to the farthest point."""
    center = np.cumsum(points, axis=0)[-1] / len(points)  # a running sum has one order of addition
    x, y, z = (points - center).T
    return center, float(np.sqrt((x * x + y * y + z * z).max()))


def bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The low and the high corner of the bounding box."""
    columns = np.ascontiguousarray(points.T)  # which NumPy reduces several times as fast
    return columns.min(axis=1), columns.max(axis=1)


def longest_side(points: np.ndarray) -> float:
    """Of the bounding box."""
    low, high = bounds(points)
    return (high - low).max()


def box_of(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The middle of the bounding box, and the length of its diagonal."""
    low, high = bounds(points)
    return (low + high) / 2, math.hypot(*(high - low))


def repeat_in_place(points: np.ndarray, count: int) -> np.ndarray:
    """The padding in the published loaders: each point several times over, cut off at `count`, losing the last."""
    return np.repeat(points, count // len(points) + 1, axis=0)[:count]


@compiled
def _scatter(vertices: np.ndarray, faces: np.ndarray, area_so_far: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """One uniform point from each of len(draws) equal shares of the area."""
    points, face = np.empty((len(draws), 3)), 0
    for point in range(len(draws)):
        area = (point + draws[point, 0]) / len(draws) * area_so_far[-1]
        while face < len(faces) - 1 and area_so_far[face] <= area:
            face += 1
        u, v = draws[point, 1], draws[point, 2]
        if u + v > 1:
            u, v = 1 - u, 1 - v
        for axis in range(3):
            a, b, c = vertices[faces[face, 0], axis], vertices[faces[face, 1], axis], vertices[faces[face, 2], axis]
            points[point, axis] = a + u * (b - a) + v * (c - a)
    return points
