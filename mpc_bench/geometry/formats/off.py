"""OFF as it is really written. The counts in the header must match the lines that follow."""

import re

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
)
from mpc_bench.geometry.mesh import Mesh, MeshError, check_size
from mpc_bench.geometry.polygons import triangulate
from mpc_bench.kernels import compiled

_GAP = rb"(?:\s|#[^\r\n]*+)*+"
_HEADER = re.compile(
    _GAP + rb"(?:(?:ST)?C?N?C?OFF" + _GAP + rb")?(\d{1,18})[ \t]+(\d{1,18})(?:[ \t]+\d+)?[ \t]*(?=[#\r\n])",
    re.IGNORECASE,
)


def read_off(content: bytes) -> Mesh:
    with scanning(content) as text:
        header = _HEADER.match(text)
        if not header:
            raise MeshError("it does not start like a text OFF file, with OFF and the numbers of vertices and faces")
        vertex_count, face_count = int(header[1]), int(header[2])
        check_size(vertex_count, face_count)
        vertices, positions = np.empty((vertex_count, 3)), np.empty((vertex_count, 3), np.int32)
        corners, sizes = np.empty(len(text) // 2, np.int32), np.empty(face_count, np.int32)
        rows, used = _scan(np.frombuffer(text, np.uint8), header.end(), vertices, positions, corners, sizes)
        if rows < vertex_count + face_count:
            raise MeshError(
                f"it is cut short: the header promises {vertex_count:,} vertices and {face_count:,} faces, "
                f"but only {rows:,} lines follow"
            )
        finish_vertices(text, vertices, positions)
    return triangulate(vertices, corners[:used], sizes)


@compiled
def _scan(
    text: np.ndarray, at: int, vertices: np.ndarray, positions: np.ndarray, corners: np.ndarray, sizes: np.ndarray
) -> tuple[int, int]:
    """Returns how many lines and corners were read. Normals and colours at the end of a line are skipped."""
    used = 0
    for row in range(len(vertices) + len(sizes)):
        at = next_content(text, at)
        if at == len(text):
            return row, used
        if row < len(vertices):
            at = read_vertex(text, at, vertices, positions, row)
        else:
            size, at = read_integer(text, at)
            if size < 3 or not ends_word(text[at]):
                raise BadLineError("a face must start with its number of corners, at least 3", at)
            for _ in range(size):
                at = skip_spaces(text, at)
                if ends_line(text[at]):
                    raise BadLineError("the face is cut short", at)
                index, at = read_integer(text, at)
                if not ends_word(text[at]):
                    raise BadLineError("a vertex index must be a whole number", at)
                if not 0 <= index < len(vertices):
                    raise BadLineError("a vertex index is out of range", at)
                corners[used] = index
                used += 1
            sizes[row - len(vertices)] = size
        at = skip_line(text, at)
    at = next_content(text, at)
    if at < len(text):
        raise BadLineError("the header's counts end before this line", at)
    return len(vertices) + len(sizes), used
