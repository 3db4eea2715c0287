"""OpenGL through pyrender and EGL, with or without a GPU. Its pixels depend on the driver."""

import os
import threading
from collections.abc import Iterator

import numpy as np

from mpc_bench.errors import UserError
from mpc_bench.geometry.mesh import Mesh, face_normals
from mpc_bench.protocol.cameras import Rig
from mpc_bench.renderers.lighting import AMBIENT_GREY, FILL, FILL_GREY, KEY, KEY_GREY

os.environ.setdefault("PYOPENGL_PLATFORM", "egl")
try:
    import pyrender

    pyrender.OffscreenRenderer(16, 16).delete()
except Exception as error:  # a missing library shows as one of many error types
    raise UserError(
        f"The pyrender renderer cannot start ({error!r}).\n"
        'Run `pip install ".[pyrender]"` in the mpc-bench folder, and `apt install libegl1 libgl1 libgl1-mesa-dri`.'
    ) from error

_ONE_CONTEXT = threading.Lock()  # deleting a renderer ends the EGL display for every thread


def render(mesh: Mesh, rig: Rig, size: int) -> Iterator[np.ndarray]:
    """One (size, size) uint8 image for each camera.

    Faces carry the greys of `lighting` as colours, in place of pyrender's physical lights, so that both renderers
    make the same kind of image.
    """
    normals = face_normals(*mesh)[0]
    corners = mesh.vertices[mesh.faces]  # (F, 3, 3)
    camera = pyrender.PerspectiveCamera(np.radians(rig.fov_degrees), znear=rig.distance / 30, zfar=rig.distance * 100)
    flags = pyrender.RenderFlags.FLAT | pyrender.RenderFlags.SKIP_CULL_FACES
    material = pyrender.MetallicRoughnessMaterial(baseColorFactor=[1.0] * 4)
    images = []
    with _ONE_CONTEXT:
        context = pyrender.OffscreenRenderer(size, size)
        try:
            for rotation in rig.rotations:
                pose = np.eye(4)
                pose[:3, :3], pose[:3, 3] = rotation.T, rig.distance * rotation[2]
                facing = np.sign(np.einsum("fi,fi->f", pose[:3, 3] - corners[:, 0], normals))
                turned = facing[:, None] * normals @ rotation.T
                greys = AMBIENT_GREY + KEY_GREY * (turned @ KEY).clip(0) + FILL_GREY * (turned @ FILL).clip(0)
                colours = np.ones((3 * len(greys), 4), np.float32)
                colours[:, :3] = np.repeat(greys / 255, 3)[:, None]
                scene = pyrender.Scene(bg_color=[1.0] * 4)
                scene.add(
                    pyrender.Mesh([pyrender.Primitive(corners.reshape(-1, 3), color_0=colours, material=material)])
                )
                scene.add(camera, pose=pose)
                images.append(np.ascontiguousarray(context.render(scene, flags)[0][..., 0]))
        finally:
            context.delete()
    return iter(images)
