"""Are the points of `--count`, and the mesh, nearer to a dense ground truth than the model's own? What do they cost?

The scans are those of scans.py, one of each mesh. Their ground truth is 16,384 even points that can be seen from
outside. The real scans are those of real_scans.py, with the ground truth that they come with.
"""

import contextlib
import io
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import open3d
import trimesh
from common import arguments, head, row, timed
from real_scans import real_scans
from scans import shots

import mpc_bench
from mpc_bench.builder.mesh_files import MeshFiles
from mpc_bench.builder.sources import find_sources
from mpc_bench.geometry.mesh import Mesh, clean
from mpc_bench.geometry.sampling import box_of, normalisation, poisson_disk, surface_points, thinned_evenly
from mpc_bench.kernels.scores import score_pair
from mpc_bench.protocol.cameras import even_rotations

DENSE = 16_384
JITTER = 0.01  # radii; the best sigma on the scans that the method was chosen on
OWN = "The model's own"


class Case(NamedTuple):
    scan: np.ndarray
    options: dict[str, Any]  # of `complete`
    ground_truth: np.ndarray  # in the scan's coordinates
    radius: float


def outer_points(mesh: Mesh) -> np.ndarray:
    scene = open3d.t.geometry.RaycastingScene()
    scene.add_triangles(mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32))
    points = surface_points(mesh, 8 * DENSE, seed=0)
    is_inner = np.ones(len(points), bool)
    for direction in even_rotations(24)[:, 2]:
        rays = np.hstack(np.broadcast_arrays(points[is_inner] + 1e-3 * direction, direction))
        is_inner[is_inner] = scene.test_occlusions(rays.astype(np.float32)).numpy()
    return thinned_evenly(points[~is_inner], DENSE)


def rendered(meshes: Path) -> Iterator[Case]:
    for entry in find_sources(meshes, "auto"):
        mesh = clean(MeshFiles(meshes, entry.source).read())
        center, radius = normalisation(poisson_disk(mesh, 2048, 8, seed=0))  # as `shots` places it
        (shot,) = shots(entry.id, mesh, 1)
        ground_truth = outer_points(Mesh((mesh.vertices - center) / radius, mesh.faces))
        yield Case(shot.points, {"frame": "opencv"}, (ground_truth - shot.position) @ shot.axes.T, 1.0)


def in_full_view(path: Path) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as root, zipfile.ZipFile(path) as archive:
        archive.extractall(root)
        for scan in real_scans(Path(root)):
            if not scan.occluded:
                radius = np.linalg.norm(scan.ground_truth - box_of(scan.ground_truth)[0], axis=1).max()
                options = {"intrinsics": scan.matrix, "mask": scan.mask}
                yield Case(scan.depths, options, scan.ground_truth, radius)


def completed(case: Case, model: object, **options: Any) -> Any:
    with contextlib.redirect_stderr(io.StringIO()):  # outliers are announced
        return mpc_bench.complete(case.scan, model=model, **case.options, **options)


def compare(cases: list[Case], model: object) -> None:
    results, closed = {}, 0
    for case in cases:
        own, seconds = timed(completed, case, model)
        noise = np.random.default_rng(0).normal(0, JITTER * case.radius, (DENSE, 3))
        mesh, mesh_seconds = timed(completed, case, model, mesh=True)
        closed += trimesh.Trimesh(*mesh).is_volume
        clouds = {
            OWN: (own, seconds),
            "Those, repeated and jittered to 16,384": (np.resize(own, (DENSE, 3)) + noise, seconds),
            "`--count 2048`": timed(completed, case, model, count=2048),
            "`--count 16384`": timed(completed, case, model, count=DENSE),
            "16,384 on the mesh": (poisson_disk(mesh, DENSE, 8, seed=0), mesh_seconds),
        }
        for way, (cloud, taken) in clouds.items():
            cd, _, fscore = score_pair(cloud / case.radius, case.ground_truth / case.radius)
            results.setdefault(way, []).append((1000 * cd, fscore, taken - seconds))
    print(f"\n{len(cases)} scans, of which {closed} gave a watertight mesh that faces outwards")
    head("Points", "Mean CD", "Median CD", "FS", "Scans with a lower CD", "Added CPU-seconds")
    for way, values in results.items():
        cds, fscores, added = np.transpose(values)
        better = np.count_nonzero(cds < np.transpose(results[OWN])[0])
        row(way, cds.mean(), np.median(cds), f"{fscores.mean():.3f}", better, np.median(added))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("meshes", type=Path, help="a folder or zip of meshes with z up")
    parser.add_argument("--real", type=Path, metavar="ZIP", help="also these real scans, where they are in full view")
    parser.add_argument("--model", default="pretrained")
    given = parser.parse_args()
    model = mpc_bench.load_model(given.model)
    for source in [rendered(given.meshes), *([in_full_view(given.real)] if given.real else [])]:
        cases = [next(source)] if given.quick else list(source)
        compare(cases, model)
    head("Count", "CPU-seconds in all")
    for count in [1000] if given.quick else [10_000, 100_000, 1_000_000]:
        row(f"{count:,}", timed(completed, cases[0], model, count=count)[1])
