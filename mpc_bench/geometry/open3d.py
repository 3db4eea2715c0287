"""Sample elimination and hidden point removal by Open3D."""

import threading

import numpy as np

from mpc_bench.errors import UserError
from mpc_bench.geometry.mesh import Mesh

try:
    import open3d
except (ImportError, OSError) as error:
    raise UserError(
        f"Open3D cannot be imported ({error}).\n"
        'Run `pip install ".[open3d]"` in the mpc-bench folder, and `apt install libegl1 libgl1 libgomp1 libusb-1.0-0`.'
    ) from error

_ONE_GENERATOR = threading.Lock()  # Open3D's seed is global


def poisson_disk(mesh: Mesh, count: int, candidates_per_point: int, seed: int) -> np.ndarray:
    surface = open3d.geometry.TriangleMesh(
        open3d.utility.Vector3dVector(mesh.vertices), open3d.utility.Vector3iVector(mesh.faces)
    )
    with _ONE_GENERATOR:
        open3d.utility.random.seed(seed % 2**31)
        return np.array(surface.sample_points_poisson_disk(count, init_factor=candidates_per_point).points)


def visible_points(points: np.ndarray, distance: float, radius: float) -> np.ndarray:
    visible = np.zeros(len(points), bool)
    rays = points - (0, 0, distance)
    spread = np.linalg.svd(rays, compute_uv=False)
    if spread[2] > 1e-6 * spread[0]:  # otherwise the cloud is flat and seen edge-on, and has no hull
        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
        visible[cloud.hidden_point_removal([0, 0, distance], radius)[1]] = True
    return visible
