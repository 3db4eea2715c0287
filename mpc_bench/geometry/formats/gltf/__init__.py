"""glTF and GLB: the triangles of the default scene, as a viewer shows them before any animation plays.

trimesh is not used because it ignores sparse and normalised accessors, morph targets, skins and instances.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from mpc_bench.geometry.formats.gltf import schema
from mpc_bench.geometry.formats.gltf.asset import Asset, unreadable_extension
from mpc_bench.geometry.formats.gltf.matrices import compose, move, product
from mpc_bench.geometry.formats.gltf.scene import SceneTree
from mpc_bench.geometry.formats.gltf.skins import Skin
from mpc_bench.geometry.formats.scanner import BLOCK
from mpc_bench.geometry.mesh import Mesh, MeshError, check_indices, check_size, join
from mpc_bench.geometry.polygons import from_triangles, unroll_strips


class _Part(NamedTuple):
    """One primitive at one node."""

    order: tuple[int, int, list]  # by content, so that the numbering of nodes does not matter
    primitive: schema.Primitive
    node: schema.Node
    weights: list[float]  # of the morph targets
    matrices: np.ndarray  # (K, 4, 4), one for each copy


def read_gltf(content: bytes, beside: Callable[[str], bytes] | None) -> Mesh:
    try:
        asset = Asset(content, beside)
        tree = SceneTree(asset.document)
        meshes = [_place(asset, tree, part) for part in sorted(_parts(asset, tree), key=lambda part: part.order)]
    except MeshError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        raise MeshError(f"it is not valid glTF ({'.'.join(map(str, first['loc']))}: {first['msg']})") from error
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError, struct.error) as error:
        raise MeshError(f"it is cut short or is not valid glTF ({type(error).__name__}: {error!s:.200})") from error
    if not meshes:
        raise MeshError("it has no faces in its scene")
    return from_triangles(*(join(meshes) if len(meshes) > 1 else meshes[0]))


def _parts(asset: Asset, tree: SceneTree) -> list[_Part]:
    """All that has triangles. The limits are checked on the way, before any vertex is read."""
    parts = []
    vertices = faces = 0
    for index in tree.shown():
        node = asset.document.nodes[index]
        if node.mesh is None:
            continue
        mesh, placement = asset.document.meshes[node.mesh], tree.placement(index)
        instancing = node.extensions.get("EXT_mesh_gpu_instancing", {}).get("attributes", {})
        copies = min((asset.accessor(accessor).count for accessor in instancing.values()), default=1)
        sizes = [_size(asset, primitive) for primitive in mesh.primitives]
        vertices += copies * sum(size[0] for size in sizes)
        faces += copies * sum(size[1] for size in sizes)
        check_size(vertices, faces)
        drawn = [place for place, (_, triangles) in enumerate(sizes) if triangles and copies]
        if not drawn:
            continue
        matrices = product(placement, _instances(asset, instancing, copies)) if instancing else placement[None]
        for place in drawn:
            order = node.mesh, place, placement.tolist()
            parts.append(_Part(order, mesh.primitives[place], node, node.weights or mesh.weights, matrices))
    return parts


def _size(asset: Asset, primitive: schema.Primitive) -> tuple[int, int]:
    """At most how many vertices a primitive uses, and its number of triangles."""
    if primitive.mode not in (schema.TRIANGLES, schema.STRIP, schema.FAN) or "POSITION" not in primitive.attributes:
        return 0, 0
    positions = asset.accessor(primitive.attributes["POSITION"])
    if positions.buffer_view is None and not positions.sparse and primitive.extensions:
        raise unreadable_extension(min(primitive.extensions, key=lambda name: "compression" not in name))
    corners = positions.count if primitive.indices is None else asset.accessor(primitive.indices).count
    triangles = corners // 3 if primitive.mode == schema.TRIANGLES else max(0, corners - 2)
    return min(positions.count, corners), triangles


def _instances(asset: Asset, attributes: dict[str, int], copies: int) -> np.ndarray:
    def column(name: str, kind: str, default: list[float]) -> np.ndarray:
        return asset.rows(attributes[name], kind).floats() if name in attributes else np.tile(default, (copies, 1))

    return compose(
        column("TRANSLATION", "VEC3", [0, 0, 0]),
        column("ROTATION", "VEC4", [0, 0, 0, 1]),
        column("SCALE", "VEC3", [1, 1, 1]),
    )


def _place(asset: Asset, tree: SceneTree, part: _Part) -> Mesh:
    attributes = part.primitive.attributes
    positions = asset.rows(attributes["POSITION"], "VEC3")
    used, faces = _used_rows(_faces(asset, part.primitive, len(positions.stored)), len(positions.stored))
    morphs = [
        (weight, asset.rows(target["POSITION"], "VEC3"))
        for target, weight in zip(part.primitive.targets, part.weights, strict=False)
        if weight and "POSITION" in target
    ]
    skin = None
    if part.node.skin is not None and "JOINTS_0" in attributes:
        skin = Skin(asset, tree, asset.document.skins[part.node.skin], attributes)
    copies = np.arange(len(part.matrices), dtype=np.int32)[:, None]
    placed = np.empty((len(copies), len(used), 3))
    for first in range(0, len(used), BLOCK):
        rows = used[first : first + BLOCK]
        points = positions.floats(rows)
        for weight, shifts in morphs:
            points += weight * shifts.floats(rows)
        # A skin's joints place it, and its own node does not.
        placed[:, first : first + BLOCK] = skin.pose(points, rows) if skin else move(points, part.matrices, copies)
    return Mesh(placed.reshape(-1, 3), (faces + copies[:, None] * len(used)).reshape(-1, 3))


def _used_rows(faces: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the positions to read, and the faces on those. Many primitives may each use a few of the same."""
    if faces.size >= count:
        return np.arange(count, dtype=np.int32), faces
    rows, corners = np.unique(faces.reshape(-1), return_inverse=True)
    return rows, corners.reshape(-1, 3)


def _faces(asset: Asset, primitive: schema.Primitive, vertices: int) -> np.ndarray:
    if primitive.indices is None:
        corners = np.arange(vertices, dtype=np.int32)
    else:
        stored = asset.rows(primitive.indices, "SCALAR").stored[:, 0]
        check_indices(stored, vertices)
        corners = stored.astype(np.int32)
    if primitive.mode == schema.STRIP:
        return unroll_strips(corners)
    if primitive.mode == schema.FAN:
        return np.stack([corners[1:-1], corners[2:], np.full_like(corners[2:], corners[0])], axis=1)
    return corners[: len(corners) - len(corners) % 3].reshape(-1, 3)
