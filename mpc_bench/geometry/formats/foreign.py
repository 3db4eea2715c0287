"""PLY, STL and GLB through trimesh, with the checks for missing data that it lacks. No texture is loaded."""

import codecs
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from trimesh import load_scene
from trimesh.exchange import ply, stl

from mpc_bench.geometry.mesh import Mesh, MeshError, check_size, join
from mpc_bench.geometry.polygons import triangulate
from mpc_bench.geometry.transforms import rotate

_VERTEX_BLOCK = re.compile(rb"ply\s+format.*\nelement\s+vertex.*\n((?:property\s+\w+\s+\S+\s*\n)++)(?!property)")
_END_FACET = re.compile(rb"endfacet", re.IGNORECASE)
_PLY_SIZES = {b"char": 1, b"short": 2, b"int": 4, b"float": 4, b"double": 8}
_PLY_SIZES |= {b"%s%d" % (kind, bits): bits // 8 for kind in (b"int", b"float") for bits in (8, 16, 32, 64)}


def read_with_trimesh(content: bytes, suffix: str) -> Mesh:
    with _naming_damage(suffix[1:].upper()):
        return {".ply": _read_ply, ".stl": _read_stl, ".glb": _read_glb}[suffix](content)


def read_ply_points(content: bytes) -> np.ndarray:
    with _naming_damage("PLY"):
        return _load_ply(content, b"vertex")["vertices"]


@contextmanager
def _naming_damage(kind: str) -> Iterator[None]:
    try:
        yield
    except MeshError:
        raise
    except Exception as error:  # trimesh has no error type of its own for a damaged file
        raise MeshError(f"it is cut short or is not valid {kind} ({error!r:.200})") from error


def _load_ply(content: bytes, needed: bytes) -> dict[str, Any]:
    header, end, body = content.removeprefix(codecs.BOM_UTF8).partition(b"end_header")
    if not end:
        raise MeshError("it has no PLY header")
    header = re.sub(rb"(?m)^(comment|obj_info)\b.*\n|^\s*\n", b"", header)  # trimesh trips over some comments
    counts = {name: int(count) for name, count in re.findall(rb"(?m)^element\s+(\S+)\s+(\d+)", header)}
    if not counts.get(needed):
        raise MeshError(f"it has no {'faces' if needed == b'face' else 'points'}")
    if needed == b"face":
        check_size(counts.get(b"vertex", 0), counts[b"face"])
    if re.search(rb"format\s+ascii", header):
        body = re.sub(rb"\n\s*\n", b"\n", body).rstrip()
        if (lines := body.count(b"\n")) != sum(counts.values()):
            raise MeshError(f"it is cut short or miscounted: {lines:,} lines follow, not {sum(counts.values()):,}")
        # Text has all its digits whatever type it declares, and a cloud far from the origin needs them.
        header = re.sub(rb"property\s+float(32)?\s", b"property double ", header)
    elif needed == b"vertex" and (block := _VERTEX_BLOCK.match(header)):  # whatever follows the points is not read
        sizes = [_PLY_SIZES[kind] for kind in re.findall(rb"property\s+u?(\w+)", block[1])]
        header, body = block[0], body[: body.index(b"\n") + 1 + counts[b"vertex"] * sum(sizes)]
    content = re.sub(rb"(?m)^element\s+\S+\s+0\s*\n(property.*\n)*", b"", header) + end + body
    del body
    try:
        return ply.load_ply(io.BytesIO(content), skip_materials=True, fix_texture=False)
    except ValueError as error:
        if "unexpected length" not in str(error):
            raise
        raise MeshError("it is cut short, or is binary PLY with faces of mixed sizes: save those as ASCII") from error


def _read_ply(content: bytes) -> Mesh:
    loaded = _load_ply(content, b"face")
    polygons = loaded["faces"]
    raw = loaded["metadata"]["_ply_raw"]["face"]["data"]
    if isinstance(raw, dict):  # trimesh has already cut faces of mixed sizes into fans, so take the originals
        polygons = raw["vertex_indices" if "vertex_indices" in raw else "vertex_index"]
    if polygons.dtype == object:
        return triangulate(loaded["vertices"], np.concatenate(polygons), np.array([len(row) for row in polygons]))
    return _from_table(loaded["vertices"], np.atleast_2d(polygons))


def _read_stl(content: bytes) -> Mesh:
    faces = int.from_bytes(content[80:84], "little")
    if len(content) >= 84 + 50 * faces and not content[84 + 50 * faces :].strip(b"\0\r\n "):
        pieces = iter([content[: 84 + 50 * faces]])  # binary, perhaps with padding
    elif b"endsolid" in content[-1000:].rstrip().rpartition(b"\n")[2].lower():
        faces, pieces = content.count(b"endfacet"), _text_pieces(content)
    else:
        raise MeshError("it is cut short: neither a whole binary STL nor text that ends with endsolid")
    check_size(0, faces)
    loaded = (stl.load_stl(io.BytesIO(piece)) for piece in pieces)
    solids = [solid for found in loaded for solid in (found["geometry"].values() if "geometry" in found else [found])]
    return _join([(solid["vertices"], solid["faces"]) for solid in solids])


def _text_pieces(content: bytes) -> Iterator[bytes]:
    """A text STL as several of a megabyte each, since trimesh needs eight times a text's size in memory."""
    start, opening = 0, b""
    while end := _END_FACET.search(content, start + 2**20):
        yield opening + content[start : end.end()] + b"\nendsolid\n"
        start, opening = end.end(), b"solid\n"
    yield opening + content[start:]


def _read_glb(content: bytes) -> Mesh:
    if content[:4] == b"glTF" and len(content) < int.from_bytes(content[8:12], "little"):
        raise MeshError("it is cut short")
    layout = json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")])
    for primitive in (primitive for mesh in layout.get("meshes", ()) for primitive in mesh["primitives"]):
        if primitive.get("mode") == 6 or "KHR_draco_mesh_compression" in primitive.get("extensions", ()):
            raise MeshError("it has triangle fans or Draco compression, which cannot be read: save plain triangles")
    scene = load_scene(io.BytesIO(content), file_type="glb", skip_materials=True, process=False)
    # Sorted by content, because trimesh gives nameless nodes random names.
    order = {name: position for position, name in enumerate(scene.geometry)}
    placed = sorted(
        (order[name], _without_last_bits(matrix).tolist(), name)
        for matrix, name in map(scene.graph.get, scene.graph.nodes_geometry)
        if name is not None and hasattr(scene.geometry[name], "faces")
    )
    copies = [(scene.geometry[name], count) for name, count in Counter(name for _, _, name in placed).items()]
    check_size(sum(len(mesh.vertices) * n for mesh, n in copies), sum(len(mesh.faces) * n for mesh, n in copies))
    parts = []
    for _, rows, name in placed:
        matrix, part = np.array(rows), scene.geometry[name]
        parts.append((rotate(np.asarray(part.vertices), matrix[:3, :3]) + matrix[:3, 3], np.asarray(part.faces)))
    return _join(parts)


def _without_last_bits(matrix: np.ndarray) -> np.ndarray:
    """trimesh multiplies transforms with BLAS, whose last bits depend on the CPU. 32 are kept; the file has 24."""
    step = math.ldexp(1, math.frexp(np.abs(matrix[:3, :3]).max())[1] - 32)
    return np.round(matrix / step) * step + 0.0


def _join(parts: list[tuple[np.ndarray, np.ndarray]]) -> Mesh:
    meshes = [_from_table(vertices, faces) for vertices, faces in parts if len(faces)]
    if not meshes:
        raise MeshError("it has no faces")
    return join(meshes) if len(meshes) > 1 else meshes[0]


def _from_table(vertices: np.ndarray, faces: np.ndarray) -> Mesh:
    return triangulate(vertices, faces.ravel(), np.full(len(faces), faces.shape[1], np.int32))
