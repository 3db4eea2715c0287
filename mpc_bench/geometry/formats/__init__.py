"""Mesh files to checked triangle meshes."""

from mpc_bench.geometry.formats import obj, off
from mpc_bench.geometry.mesh import Mesh, MeshError

SUFFIXES = (".off", ".obj", ".ply", ".stl", ".glb")


def read_mesh(content: bytes, suffix: str) -> Mesh:
    """Raises MeshError unless `content` is a whole, sound mesh."""
    if not content or content.isspace():
        raise MeshError("the file is empty")
    match suffix.lower():
        case ".off":
            return off.read_off(content)
        case ".obj":
            return obj.read_obj(content)
        case other:
            from mpc_bench.geometry.formats import foreign  # trimesh takes half a second to import

            return foreign.read_with_trimesh(content, other)
