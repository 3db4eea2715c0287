"""The `v` and `f` lines of OBJ. Everything else, materials included, is skipped.

trimesh's OBJ reader is not used because it hands over triangles only, and they can be wrong: it fills concave
polygons as fans, and counts negative indices from the end of the file instead of from their own line.
"""

import numpy as np

from mpc_bench.geometry.formats import scanner as scan
from mpc_bench.geometry.mesh import Mesh, check_size
from mpc_bench.geometry.polygons import triangulate
from mpc_bench.kernels import compiled

_V, _F, _SLASH = b"vf/"


def read_obj(content: bytes) -> Mesh:
    text = scan.prepare(content.replace(b"\\\r\n", b" ").replace(b"\\\n", b" "))
    letters = np.frombuffer(text, np.uint8)
    vertex_count, face_count = _count(letters)
    check_size(vertex_count, face_count)
    vertices, positions = np.empty((vertex_count, 3)), np.empty((vertex_count, 3), np.int32)
    corners, sizes = np.empty(len(text) // 2, np.int32), np.empty(face_count, np.int32)
    problem, where = _read_lines(letters, vertices, positions, corners, sizes)
    if problem == scan.SHORT_FACE and content.endswith((b"\n", b"\r")):
        problem = scan.SOUND  # the last line is whole, so it is a loose edge like any other
    if problem:
        raise scan.bad_line(text, problem, where)
    scan.finish_vertices(text, vertices, positions)
    return triangulate(vertices, corners[: sizes.sum()], sizes)


@compiled
def _count(text: np.ndarray) -> tuple[int, int]:
    vertices = faces = 0
    at = scan.next_content(text, 0)
    while at < len(text):
        if scan.ends_word(text[at + 1]):
            vertices += text[at] == _V
            faces += text[at] == _F
        at = scan.next_content(text, scan.skip_line(text, at))
    return vertices, faces


@compiled
def _read_lines(
    text: np.ndarray, vertices: np.ndarray, positions: np.ndarray, corners: np.ndarray, sizes: np.ndarray
) -> tuple[int, int]:
    """Returns any problem, and where it is."""
    vertex = face = used = 0
    at = scan.next_content(text, 0)
    while at < len(text):
        if text[at] == _V and scan.ends_word(text[at + 1]):
            at = scan.read_vertex(text, at + 1, vertices, positions, vertex)
            vertex += 1
        elif text[at] == _F and scan.ends_word(text[at + 1]):
            first, at = used, scan.skip_spaces(text, at + 1)
            while not scan.ends_line(text[at]):
                index, at = scan.read_integer(text, at)
                if not (scan.ends_word(text[at]) or text[at] == _SLASH):
                    return scan.NOT_WHOLE, at
                index = vertex + index if index < 0 else index - 1
                if not 0 <= index < len(vertices):
                    return scan.OUT_OF_RANGE, at
                corners[used] = index
                used, at = used + 1, scan.skip_spaces(text, scan.skip_word(text, at))
            sizes[face] = used - first
            if sizes[face] < 3 and at == len(text) - 1:
                return scan.SHORT_FACE, at
            face += 1
        at = scan.next_content(text, scan.skip_line(text, at))
    return scan.SOUND, at
