"""Triangle meshes, and cleaning them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mpc_bench.errors import ContentError
from mpc_bench.kernels import compiled, inlined

MAX_FILE_BYTES = 512 * 2**20
MAX_TRIANGLES = 10_000_000  # ModelNet40's largest mesh has 2.7 million vertices, and so about 5.4 million faces
MAX_VERTICES = 3 * MAX_TRIANGLES


class MeshError(ContentError):
    """One mesh cannot be used. The message is the cause."""


class Mesh(NamedTuple):
    vertices: np.ndarray  # (N, 3) float64
    faces: np.ndarray  # (F, 3) int32


def check_size(vertices: int, faces: int) -> None:
    for count, limit, name in (vertices, MAX_VERTICES, "vertices"), (faces, MAX_TRIANGLES, "faces"):
        if count > limit:
            raise MeshError(f"{count:,} {name} is past the limit of {limit:,}")


def check_indices(corners: np.ndarray, vertices: int) -> None:
    """The kernels index without checking, so every mesh passes through here first."""
    if not corners.size:
        raise MeshError("it has no faces")
    for index in corners.min(), corners.max():
        if not 0 <= index < vertices:
            raise MeshError(f"vertex index {index} is out of range: there are {vertices:,}, counted from 0")


def finite_part(vertices: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same faces on vertices that are all finite. Only a vertex that no face uses may be anything else."""
    if _is_finite(vertices):
        return vertices, corners
    vertices, corners = _used_part(vertices, corners)
    if not _is_finite(vertices):
        raise MeshError("a face has a vertex that is NaN, infinite or beyond 1e150")
    return vertices, corners


def _is_finite(vertices: np.ndarray) -> bool:
    return float(vertices.min()) > -1e150 and float(vertices.max()) < 1e150


def _used_part(vertices: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    used = np.zeros(len(vertices), bool)
    used[corners] = True
    return vertices[used], (np.cumsum(used, dtype=np.int32) - 1)[corners]


def clean(mesh: Mesh) -> Mesh:
    """Weld equal vertices, then drop zero-area faces, repeated faces of either winding, and unused vertices."""
    vertices = mesh.vertices + 0.0  # -0.0 and 0.0 are one vertex
    faces = _first_equal_row(vertices.view(np.int64))[mesh.faces]
    faces = faces[_has_area(vertices, faces)]
    if not len(faces):
        raise MeshError("its faces have no area")
    faces = faces[_first_equal_row(_sorted_corners(faces)) == np.arange(len(faces))]
    return Mesh(*_used_part(vertices, faces))


def join(parts: Iterable[Mesh]) -> Mesh:
    meshes = list(parts)
    starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    faces = [mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces).astype(np.int32))


def to_unit_box(mesh: Mesh) -> tuple[Mesh, np.ndarray, float]:
    """The mesh about the origin, within [-1, 1], and the centre and scale that undo that."""
    columns = np.ascontiguousarray(mesh.vertices.T)
    low, high = columns.min(axis=1), columns.max(axis=1)
    center, scale = (low + high) / 2, float((high - low).max()) / 2
    return Mesh((mesh.vertices - center) / scale, mesh.faces), center, scale


def y_up_to_z_up(mesh: Mesh) -> Mesh:
    """A quarter turn about x: (x, y, z) becomes (x, -z, y)."""
    return Mesh(np.ascontiguousarray(mesh.vertices[:, [0, 2, 1]] * (1, -1, 1)), mesh.faces)


@compiled
def face_normals(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(F, 3) unit normals and (F,) areas."""
    normals, areas = np.empty((len(faces), 3)), np.empty(len(faces))
    for face in range(len(faces)):
        x, y, z = _cross(vertices, faces[face, 0], faces[face, 1], faces[face, 2])
        length = math.sqrt(x * x + y * y + z * z)
        shrink = 1 / length if length else 0.0
        normals[face, 0], normals[face, 1], normals[face, 2] = x * shrink, y * shrink, z * shrink
        areas[face] = length / 2
    return normals, areas


@inlined
def _cross(vertices: np.ndarray, a: int, b: int, c: int) -> tuple[float, float, float]:
    ux, uy, uz = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1], vertices[b, 2] - vertices[a, 2]
    vx, vy, vz = vertices[c, 0] - vertices[a, 0], vertices[c, 1] - vertices[a, 1], vertices[c, 2] - vertices[a, 2]
    return uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx


@compiled
def _has_area(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Corners on one line seldom stay exactly on it once written in decimal, so a face needs more than rounding."""
    keep = np.empty(len(faces), np.bool_)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        x, y, z = _cross(vertices, a, b, c)
        edge = magnitude = 0.0
        for axis in range(3):
            edge = max(edge, abs(vertices[b, axis] - vertices[a, axis]), abs(vertices[c, axis] - vertices[a, axis]))
            magnitude = max(magnitude, abs(vertices[a, axis]))
        keep[face] = max(abs(x), abs(y), abs(z)) > 1e-15 * edge * (edge + magnitude)
    return keep


@compiled
def _sorted_corners(faces: np.ndarray) -> np.ndarray:
    rows = np.empty((len(faces), 3), np.int64)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        rows[face, 0], rows[face, 1], rows[face, 2] = min(a, b, c), max(min(a, b), min(max(a, b), c)), max(a, b, c)
    return rows


@compiled
def _first_equal_row(rows: np.ndarray) -> np.ndarray:
    """For each of (N, 3) int64 rows, the first row equal to it. A hash table keeps this linear."""
    bits = 1
    while 1 << bits < 2 * len(rows):
        bits += 1
    table, first = np.full(1 << bits, -1, np.int32), np.empty(len(rows), np.int32)
    for row in range(len(rows)):
        mixed = np.uint64(0)
        for axis in range(3):
            mixed ^= np.uint64(rows[row, axis])
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(mixed >> np.uint64(64 - bits))
        while table[slot] >= 0:
            other = table[slot]
            if rows[other, 0] == rows[row, 0] and rows[other, 1] == rows[row, 1] and rows[other, 2] == rows[row, 2]:
                break
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = row
        first[row] = table[slot]
    return first
