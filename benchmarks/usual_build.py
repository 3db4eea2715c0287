"""The baseline: the same build from trimesh, Open3D, pyrender and h5py, with no tuning.

python benchmarks/usual_build.py MESH_FOLDER OUT.h5 POINTS
"""

import os
import sys
from pathlib import Path

os.environ |= {"PYOPENGL_PLATFORM": "egl", "LP_NUM_THREADS": "0", "OMP_NUM_THREADS": "1"}

import h5py
import numpy as np
import open3d
import pyrender
import trimesh

from mpc_bench.protocol.cameras import protocol_rotations

renderer, rng = pyrender.OffscreenRenderer(224, 224), np.random.default_rng(0)
with h5py.File(sys.argv[2], "w") as out:
    for number, path in enumerate(sorted(Path(sys.argv[1]).rglob("*.off"))):
        mesh = trimesh.load_mesh(path, process=False)
        vertices = np.array(mesh.vertices - mesh.triangles_center.mean(axis=0))
        mesh.vertices = vertices = vertices / np.linalg.norm(vertices[mesh.faces], axis=2).max()
        surface = open3d.geometry.TriangleMesh(
            open3d.utility.Vector3dVector(vertices), open3d.utility.Vector3iVector(np.array(mesh.faces))
        )
        cloud = surface.sample_points_poisson_disk(int(sys.argv[3]))

        scene = pyrender.Scene(ambient_light=[0.2] * 3)
        scene.add(pyrender.Mesh.from_trimesh(mesh, smooth=False))
        camera = scene.add(pyrender.PerspectiveCamera(np.radians(40)))
        scene.add(pyrender.DirectionalLight(intensity=2), parent_node=camera)
        images, rows = [], []
        for rotation in protocol_rotations():
            scene.set_pose(camera, np.block([[rotation.T, 3 * rotation[2:].T], [0, 0, 0, 1]]))
            images.append(renderer.render(scene, pyrender.RenderFlags.SKIP_CULL_FACES)[0])
            rows += cloud.hidden_point_removal(3 * rotation[2], 100)[1]

        points = out[f"{number}/complete"] = np.float32(cloud.points)
        out[f"{number}/partial"] = points[rows]
        out[f"{number}/noisy"] = np.float32(rng.normal(points[rows], 0.02))
        out.create_dataset(f"{number}/image", data=images, chunks=(1, 224, 224, 3), compression="gzip")
