"""OFF as it is really written. The counts in the header must match the lines that follow."""

import re

import numpy as np

from mpc_bench.geometry.formats import scanner as scan
from mpc_bench.geometry.mesh import Mesh, MeshError, check_size
from mpc_bench.geometry.polygons import triangulate
from mpc_bench.kernels import compiled

_GAP = rb"(?:\s|#[^\r\n]*+)*+"
_HEADER = re.compile(
    _GAP + rb"(?:(?:ST)?C?N?C?OFF" + _GAP + rb")?(\d{1,18})[ \t]+(\d{1,18})(?:[ \t]+\d+)?[ \t]*(?=[#\r\n])",
    re.IGNORECASE,
)


def read_off(content: bytes) -> Mesh:
    text = scan.prepare(content)
    header = _HEADER.match(text)
    if not header:
        raise MeshError("it does not start like a text OFF file, with OFF and the numbers of vertices and faces")
    vertex_count, face_count = int(header[1]), int(header[2])
    check_size(vertex_count, face_count)
    vertices, positions = np.empty((vertex_count, 3)), np.empty((vertex_count, 3), np.int32)
    corners, sizes = np.empty(len(text) // 2, np.int32), np.empty(face_count, np.int32)
    problem, where = _read_lines(np.frombuffer(text, np.uint8), header.end(), vertices, positions, corners, sizes)
    if problem == scan.TOO_FEW_LINES:
        raise MeshError(
            f"it is cut short: the header promises {vertex_count:,} vertices and {face_count:,} faces, "
            f"but only {where:,} lines follow"
        )
    if problem:
        raise scan.bad_line(text, problem, where)
    scan.finish_vertices(text, vertices, positions)
    return triangulate(vertices, corners[: sizes.sum()], sizes)


@compiled
def _read_lines(
    text: np.ndarray, at: int, vertices: np.ndarray, positions: np.ndarray, corners: np.ndarray, sizes: np.ndarray
) -> tuple[int, int]:
    """Returns any problem, and where it is. Normals and colours at the end of a line are skipped."""
    used = 0
    for row in range(len(vertices) + len(sizes)):
        at = scan.next_content(text, at)
        if at == len(text):
            return scan.TOO_FEW_LINES, row
        if row < len(vertices):
            at = scan.read_vertex(text, at, vertices, positions, row)
        else:
            size, at = scan.read_integer(text, at)
            if size < 0 or not scan.ends_word(text[at]):
                return scan.NO_SIZE, at
            for _ in range(size):
                at = scan.skip_spaces(text, at)
                if scan.ends_line(text[at]):
                    return scan.SHORT_FACE, at
                index, at = scan.read_integer(text, at)
                if not scan.ends_word(text[at]):
                    return scan.NOT_WHOLE, at
                if not 0 <= index < len(vertices):
                    return scan.OUT_OF_RANGE, at
                corners[used] = index
                used += 1
            sizes[row - len(vertices)] = size
        at = scan.skip_line(text, at)
    at = scan.next_content(text, at)
    if at < len(text):
        return scan.TOO_MANY_LINES, at
    return scan.SOUND, at
