"""Triangles from polygons, concave ones included, and from strips."""

import numpy as np

from mpc_bench.geometry.mesh import Mesh, MeshError, check_indices, check_size, finite_part
from mpc_bench.kernels import compiled, inlined

MAX_CORNERS = 10_000  # of one polygon; clipping ears is quadratic


def triangulate(vertices: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> Mesh:
    """The checked mesh whose face i has the next `sizes[i]` vertex indices of `corners`."""
    has_surface = sizes >= 3
    if not has_surface.all():  # exporters write loose edges and points as faces
        corners, sizes = corners[np.repeat(has_surface, sizes)], sizes[has_surface]
    check_indices(corners, len(vertices))
    vertices, corners = finite_part(vertices, corners)
    if sizes.max() > MAX_CORNERS:
        raise MeshError(f"a face with {sizes.max():,} corners is past the limit of {MAX_CORNERS:,}")
    check_size(len(vertices), len(corners) - 2 * len(sizes))
    vertices, corners = np.ascontiguousarray(vertices, np.float64), np.ascontiguousarray(corners, np.int32)
    if sizes.max() == 3:
        return Mesh(vertices, corners.reshape(-1, 3))
    return Mesh(vertices, _clip_ears(vertices, corners, sizes.astype(np.int32)))


def from_triangles(vertices: np.ndarray, faces: np.ndarray) -> Mesh:
    """The checked mesh with these (F, 3) faces."""
    return triangulate(vertices, faces.reshape(-1), np.full(len(faces), 3, np.int32))


def unroll_strips(corners: np.ndarray) -> np.ndarray:
    """The (F, 3) faces of triangle strips that follow one another, with -1 between them."""
    is_break = corners == -1
    starts = np.flatnonzero(~(is_break[:-2] | is_break[1:-1] | is_break[2:]))
    check_size(0, len(starts))
    faces = np.stack([corners[starts], corners[starts + 1], corners[starts + 2]], axis=1)
    strip_starts = np.append(0, np.flatnonzero(is_break) + 1)
    place_in_strip = starts - strip_starts[np.searchsorted(strip_starts, starts, side="right") - 1]
    backwards = place_in_strip % 2 == 1
    faces[backwards] = faces[backwards, ::-1]
    return faces


@inlined
def _turn(flat: np.ndarray, a: int, b: int, c: int) -> float:
    """Positive where a, b, c run anticlockwise."""
    return (flat[b, 0] - flat[a, 0]) * (flat[c, 1] - flat[a, 1]) - (flat[b, 1] - flat[a, 1]) * (flat[c, 0] - flat[a, 0])


@compiled
def _flatten(vertices: np.ndarray, ring: np.ndarray, flat: np.ndarray) -> None:
    """Project the polygon on the coordinate plane where its area is largest, running anticlockwise."""
    largest, across, along = 0.0, 0, 1
    for u in range(3):
        v, area = (u + 1) % 3, 0.0
        u0, v0 = vertices[ring[0], u], vertices[ring[0], v]
        for corner in range(1, len(ring) - 1):
            a, b = ring[corner], ring[corner + 1]
            area += (vertices[a, u] - u0) * (vertices[b, v] - v0) - (vertices[a, v] - v0) * (vertices[b, u] - u0)
        if abs(area) > largest:
            largest = abs(area)
            across, along = (u, v) if area > 0 else (v, u)
    for corner in range(len(ring)):
        flat[corner, 0], flat[corner, 1] = vertices[ring[corner], across], vertices[ring[corner], along]


@compiled
def _is_ear(flat: np.ndarray, following: np.ndarray, a: int, b: int, c: int) -> bool:
    turn = _turn(flat, a, b, c)
    if turn <= 0:
        return turn == 0  # cutting off a straight corner removes no area
    other = following[c]
    while other != a:
        if _turn(flat, a, b, other) >= 0 and _turn(flat, b, c, other) >= 0 and _turn(flat, c, a, other) >= 0:
            # An outline that is bridged to a hole passes through the same point twice.
            repeated = False
            for corner in a, b, c:
                repeated |= flat[other, 0] == flat[corner, 0] and flat[other, 1] == flat[corner, 1]
            if not repeated:
                return False
        other = following[other]
    return True


@compiled
def _clip_ears(vertices: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    faces = np.empty((len(corners) - 2 * len(sizes), 3), np.int32)
    flat, following = np.empty((MAX_CORNERS, 2)), np.empty(MAX_CORNERS, np.int64)
    start = face = 0
    for size in sizes:
        ring = corners[start : start + size]
        start += size
        _flatten(vertices, ring, flat)
        fan = True  # for convex polygons, and for self-crossing ones once they have no ear left
        for corner in range(size):
            following[corner] = (corner + 1) % size
            fan &= _turn(flat, corner, (corner + 1) % size, (corner + 2) % size) >= 0
        a, left, misses = np.int64(0), np.int64(size), 0
        while left > 2:
            b = following[a]
            c = following[b]
            if fan or left == 3 or _is_ear(flat, following, a, b, c):
                faces[face, 0], faces[face, 1], faces[face, 2] = ring[a], ring[b], ring[c]
                following[a] = c
                face, left, misses = face + 1, left - 1, 0
            else:
                a, misses = b, misses + 1
                fan = misses > left
    return faces
