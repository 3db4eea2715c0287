"""PLY meshes and clouds. Only coordinates and vertex indices are parsed, so nothing else in a file can spoil it.

No library fits: plyfile is under the GPL, miniply rounds to float32, and trimesh reads neither strips nor binary
lists of mixed lengths, and needs 19 times a text's size in memory.
"""

import numpy as np

from mpc_bench.geometry.formats.ply.bodies import BinaryBody, TextBody
from mpc_bench.geometry.formats.ply.header import Header, read_header
from mpc_bench.geometry.mesh import Mesh, MeshError, check_size
from mpc_bench.geometry.polygons import triangulate, unroll_strips


def read_ply_points(content: bytes) -> np.ndarray:
    """(N, 3) float64. Whatever follows the points in a binary file is not read."""
    header = read_header(content)
    if not header.count("vertex"):
        raise MeshError("it has no points")
    return _open_body(content, header).points("vertex")


def has_faces(content: bytes) -> bool:
    header = read_header(content)
    return bool(header.count("face") or header.count("tristrips"))


def read_ply(content: bytes) -> Mesh:
    header = read_header(content)
    if not header.count("vertex") or not (header.count("face") or header.count("tristrips")):
        raise MeshError("it has no faces")
    check_size(header.count("vertex"), header.count("face") + header.count("tristrips"))
    body = _open_body(content, header)
    body.check_whole()
    corners, sizes = np.empty(0, np.int32), np.empty(0, np.int32)
    if header.count("face"):
        corners, sizes = body.index_lists("face")
    if header.count("tristrips"):
        triangles = _strip_faces(*body.index_lists("tristrips"))
        corners = np.append(corners, triangles)
        sizes = np.append(sizes, np.full(len(triangles), 3, np.int32))
    return triangulate(body.points("vertex"), corners, sizes)


def _open_body(content: bytes, header: Header) -> TextBody | BinaryBody:
    return TextBody(content, header) if header.encoding == "ascii" else BinaryBody(content, header)


def _strip_faces(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A strip ends with its row, or at -1, which an unsigned type holds as its largest value."""
    signed = corners.astype(np.int64)
    if corners.dtype.kind == "u" and corners.dtype.itemsize == 4:
        signed[corners == 2**32 - 1] = -1
    return unroll_strips(np.insert(signed, np.cumsum(sizes), -1))
