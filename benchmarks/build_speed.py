"""The build against the usual libraries, one core each, whole process. Then its stages, and its hull against Qhull."""

import cProfile
import pstats
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import trimesh
from common import arguments, head, mpc_bench, row, run
from scipy.spatial import ConvexHull, QhullError

from mpc_bench.builder.build import build
from mpc_bench.geometry.visibility import visible_points
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.shards.reader import Store

USUAL_BUILD = Path(__file__).with_name("usual_build.py")
STAGES = {
    "Read": {"read_source": 1, "read_mesh": 1},
    "Clean": {"clean": 1, "to_unit_box": 1},
    "Poisson-disk, twice, and the resampling score": {"_sample": 1, "score_pair": 1},
    "Hidden point removal": {"_partials": 1},
    "Noise": {"_add_noise": 1},
    "Render": {"render": 1},
    "Compress, fingerprint and write": {
        "pack_images": 1,
        "render": -1,
        "digest": 1,
        "encode_shard": 1,
        "write_atomically": 1,
    },
}


def subdivide(path: Path, faces: int) -> None:
    """Rewrite the mesh with its largest faces cut into four, again and again, until it has about `faces`."""
    mesh = trimesh.load_mesh(path, process=False)
    while (cuts := (faces - len(mesh.faces)) // 3) > 0:
        mesh = mesh.subdivide(np.argsort(-mesh.area_faces)[: min(cuts, len(mesh.faces) // 2 + 1)])
    mesh.export(path)


def stages(meshes: Path, work: Path, count: int, recipe: Recipe) -> None:
    build(meshes, work / "warm", recipe, limit=1)
    with cProfile.Profile() as profile:
        build(meshes, work / "profiled", recipe, workers=1)
    spent = {name: stats.cumtime for name, stats in pstats.Stats(profile).get_stats_profile().func_profiles.items()}
    head("Stage", "ms a mesh")
    for stage, signs in STAGES.items():
        row(stage, 1000 * sum(sign * spent[name] for name, sign in signs.items()) / count)


def against_qhull(store: Store) -> None:
    seconds, agreements = np.zeros(2), []
    for cloud in map(store.complete, store.ids):
        for points in cloud @ store.rig.rotations.transpose(0, 2, 1):
            rays = points - (0, 0, 3)
            flipped = np.vstack([rays * (200 / np.linalg.norm(rays, axis=1, keepdims=True) - 1), np.zeros(3)])
            began = time.perf_counter()
            ours = visible_points(points, 3.0, 100.0)
            middle = time.perf_counter()
            try:
                vertices = ConvexHull(flipped).vertices
            except QhullError:
                vertices = np.empty(0)
            seconds += middle - began, time.perf_counter() - middle
            agreements.append((ours == np.isin(np.arange(len(points)), vertices)).mean())
    print(f"\nHidden point removal: {seconds[1] / seconds[0]:.1f} times as fast as Qhull.")
    print(
        f"It agrees on {np.mean(agreements):.4%} of points; "
        f"{np.sum(np.array(agreements) < 0.999)} of {len(agreements)} views are under 99.9%."
    )


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("meshes", type=Path, help="a zip of OFF files")
    parser.add_argument("--points", type=int, default=2048, help="of each cloud")
    parser.add_argument("--faces", type=int, help="first cut each mesh's faces until it has so many")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth mesh")
    parser.add_argument("--peer", type=Path, default=USUAL_BUILD, help="the script of the baseline")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        shutil.unpack_archive(given.meshes, work / "meshes")
        for number, path in enumerate(sorted((work / "meshes").rglob("*.off"))):
            if number % given.every or (given.quick and number):
                path.unlink()
            elif given.faces:
                subdivide(path, given.faces)
        builds = [
            mpc_bench(
                "build", work / "meshes", "--points", given.points, "--workers", 1, "--out", work / str(n), cores=1
            )
            for n in range(1 if given.quick else 4)
        ]
        ours = float(np.median([cost.seconds for cost in builds[-3:]]))  # the first may have compiled kernels
        theirs = run(given.peer, work / "meshes", work / "baseline.h5", given.points, cores=1).seconds
        store = Store(work / "0")
        size = sum(shard.bytes for shard in store.manifest.shards) / len(store.ids)
        print(
            f"{len(store.ids)} meshes: {ours:.2f} s against {theirs:.1f} s, {theirs / ours:.1f} times as fast. "
            f"{size / 1000:.0f} KB an object."
        )
        stages(work / "meshes", work, len(store.ids), Recipe(points=given.points))
        if given.points == 2048:
            against_qhull(store)
