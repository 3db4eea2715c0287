"""The `v` and `f` lines of OBJ. Everything else, materials included, is skipped.

trimesh's OBJ reader is not used because it hands over triangles only, and they can be wrong: it fills concave
polygons as fans, and counts negative indices from the end of the file instead of from their own line.
"""

import numpy as np

from mpc_bench.geometry.formats.scanner import (
    BadLineError,
    ends_line,
    ends_word,
    finish_vertices,
    next_content,
    read_integer,
    read_vertex,
    scanning,
    skip_line,
    skip_spaces,
    skip_word,
)
from mpc_bench.geometry.mesh import Mesh, check_size
from mpc_bench.geometry.polygons import triangulate
from mpc_bench.kernels import compiled

_V, _F, _SLASH = b"vf/"


def read_obj(content: bytes) -> Mesh:
    with scanning(content.replace(b"\\\r\n", b" ").replace(b"\\\n", b" ")) as text:
        letters = np.frombuffer(text, np.uint8)
        vertex_count, face_count = _count(letters)
        check_size(vertex_count, face_count)
        vertices, positions = np.empty((vertex_count, 3)), np.empty((vertex_count, 3), np.int32)
        corners, sizes = np.empty(len(text) // 2, np.int32), np.empty(face_count, np.int32)
        used = _scan(letters, vertices, positions, corners, sizes)
        finish_vertices(text, vertices, positions)
    return triangulate(vertices, corners[:used], sizes)


@compiled
def _count(text: np.ndarray) -> tuple[int, int]:
    vertices = faces = 0
    at = next_content(text, 0)
    while at < len(text):
        if ends_word(text[at + 1]):
            vertices += text[at] == _V
            faces += text[at] == _F
        at = next_content(text, skip_line(text, at))
    return vertices, faces


@compiled
def _scan(text: np.ndarray, vertices: np.ndarray, positions: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> int:
    """Returns how many corners were read."""
    vertex = face = used = 0
    at = next_content(text, 0)
    while at < len(text):
        if text[at] == _V and ends_word(text[at + 1]):
            at = read_vertex(text, at + 1, vertices, positions, vertex)
            vertex += 1
        elif text[at] == _F and ends_word(text[at + 1]):
            first, at = used, skip_spaces(text, at + 1)
            while not ends_line(text[at]):
                index, at = read_integer(text, at)
                if not (ends_word(text[at]) or text[at] == _SLASH):
                    raise BadLineError("a vertex index must be a whole number", at)
                index = vertex + index if index < 0 else index - 1
                if not 0 <= index < len(vertices):
                    raise BadLineError("a vertex index is out of range", at)
                corners[used] = index
                used, at = used + 1, skip_spaces(text, skip_word(text, at))
            if used - first < 3:
                raise BadLineError("the face is cut short", at)
            sizes[face] = used - first
            face += 1
        at = next_content(text, skip_line(text, at))
    return used
