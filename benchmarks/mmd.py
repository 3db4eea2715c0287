"""KITTI's MMD: the pruned search against our own Chamfer distance to every reference, on one core.

The references stand in for PCN's cars: alike procedural cars with seats and an engine inside, or the mesh of --mesh
stretched and bent at random. The queries are further such shapes, with noise. Both searches must find the same car.
"""

import random
import resource
from itertools import pairwise
from pathlib import Path

import numpy as np
from common import arguments, head, row, timed

from mpc_bench.builder.shapes.designs import car
from mpc_bench.builder.shapes.solids import box
from mpc_bench.geometry.formats import read_mesh
from mpc_bench.geometry.mesh import Mesh, face_normals, join
from mpc_bench.geometry.references import ReferenceClouds
from mpc_bench.kernels.nearest import nearest_rows


def furnished_car(rng: np.random.Generator) -> Mesh:
    parts = list(car(random.Random(int(rng.integers(2**31)))))
    for x in rng.uniform(-0.1, 0.1), rng.uniform(-0.6, -0.4):
        cushion, back = rng.uniform(0.26, 0.34), rng.uniform(0.45, 0.6)
        for left, right in (-0.32, -0.04), (0.04, 0.32):
            parts += [box(x, x + 0.25, left, right, 0.2, cushion), box(x - 0.06, x, left, right, 0.2, back)]
    parts.append(box(0.5, rng.uniform(0.7, 0.9), -0.2, 0.2, 0.18, rng.uniform(0.28, 0.36)))
    return join(parts)


def deformed(mesh: Mesh, rng: np.random.Generator) -> Mesh:
    vertices = in_pcn_frame(mesh).vertices * rng.uniform(0.85, 1.15, 3)
    waves = np.sin(vertices @ rng.normal(0, 5, (3, 6)) + rng.uniform(0, 2 * np.pi, 6))
    return Mesh(vertices + waves @ rng.normal(0, 0.008, (6, 3)), mesh.faces)


def in_pcn_frame(mesh: Mesh) -> Mesh:
    """As in ShapeNet, the box is centred and has a diagonal of 1."""
    low, high = mesh.vertices.min(0), mesh.vertices.max(0)
    return Mesh((mesh.vertices - (low + high) / 2) / np.linalg.norm(high - low), mesh.faces)


def sampled(mesh: Mesh, count: int, rng: np.random.Generator) -> np.ndarray:
    vertices, faces = in_pcn_frame(mesh)
    areas = face_normals(vertices, faces)[1]
    corners = vertices[faces[rng.choice(len(faces), count, p=areas / areas.sum())]]
    return np.einsum("nc,nca->na", rng.dirichlet(np.ones(3), count), corners).astype(np.float32)


def chamfer(a: np.ndarray, b: np.ndarray) -> float:
    forward, backward = nearest_rows(a, b)
    return float(np.square(a - b.take(forward, 0)).sum() / len(a) + np.square(b - a.take(backward, 0)).sum() / len(b))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--mesh", type=Path, help="a real mesh to make the references from")
    parser.add_argument("--references", type=int, default=5927)
    parser.add_argument("--queries", type=int, default=20, help="of each kind; the first is also tried on every car")
    given = parser.parse_args()
    count, queries, points = (20, 1, 1024) if given.quick else (given.references, given.queries, 16384)
    rng = np.random.default_rng(0)
    real = given.mesh and read_mesh(given.mesh.read_bytes(), given.mesh.suffix)

    def shape() -> np.ndarray:
        return sampled(deformed(real, rng) if real else furnished_car(rng), points, rng)

    def noisy(sigma: float) -> np.ndarray:
        return shape() + rng.normal(0, sigma, (points, 3)).astype(np.float32)

    clouds = [shape() for _ in range(count)]
    ReferenceClouds(clouds[:1]).closest(clouds[0])  # compiles
    apart = np.median([chamfer(a, b) for a, b in pairwise(clouds[:100])])
    references, seconds = timed(ReferenceClouds, clouds, 1)
    print(f"{count:,} references, {1000 * apart:.2f}e-3 apart at the median, were prepared in {seconds:.1f} s.")

    kinds = {
        "Noise of 0.01": lambda: noisy(0.01),
        "Noise of 0.025": lambda: noisy(0.025),
        "A fifth too large": lambda: 1.2 * noisy(0.01),
    }
    head("Query", "MMD x1000", "Every car, s", "Ours, s", "Our slowest, s", "Times as fast", "With preparing, of 2,401")
    for name, make in kinds.items():
        made = [make() for _ in range(queries)]
        found, ours = zip(*(timed(references.closest, query) for query in made), strict=True)
        distances, theirs = timed(lambda query: [chamfer(query, cloud) for cloud in clouds], made[0])
        assert found[0][0] == np.argmin(distances)
        assert np.isclose(found[0][1], min(distances), rtol=1e-5)
        mmd, mean = np.mean([distance for _, distance in found]), np.mean(ours)
        row(name, 1000 * mmd, theirs, mean, max(ours), theirs / mean, theirs / (mean + seconds / 2401))
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
