"""Mesh files to checked triangle meshes."""

from collections.abc import Callable

import numpy as np

from mpc_bench.geometry.formats import gltf, obj, off, ply, stl
from mpc_bench.geometry.mesh import Mesh, MeshError

GLTF_SUFFIXES = ".glb", ".gltf"
SUFFIXES = (".off", ".obj", ".ply", ".stl", *GLTF_SUFFIXES)
_READERS = {".off": off.read_off, ".obj": obj.read_obj, ".ply": ply.read_ply, ".stl": stl.read_stl}


def read_mesh(content: bytes, suffix: str, beside: Callable[[str], bytes] | None = None) -> Mesh:
    """Raises MeshError unless `content` is a whole, sound mesh.

    glTF may keep its numbers in other files. `beside` gives one's bytes from its path relative to the mesh's folder,
    or raises ContentError.
    """
    if not content or content.isspace():
        raise MeshError("the file is empty")
    with np.errstate(invalid="ignore", over="ignore"):  # NaN is judged once it is known which vertices are used
        if suffix.lower() in GLTF_SUFFIXES:
            return gltf.read_gltf(content, beside)
        return _READERS[suffix.lower()](content)
