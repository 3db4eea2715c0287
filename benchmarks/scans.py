"""How much better is a completed depth scan than the scan itself? The scans are ray-cast by Open3D, not by us."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import open3d
from common import arguments, head, row

import mpc_bench
from mpc_bench.builder.mesh_files import MeshFiles
from mpc_bench.builder.sources import find_sources
from mpc_bench.geometry.mesh import Mesh, clean
from mpc_bench.geometry.sampling import normalisation, poisson_disk
from mpc_bench.kernels.scores import score_pair
from mpc_bench.protocol.cameras import about_x, about_y, about_z, rotation_at
from mpc_bench.protocol.draws import draw

WIDTH, HEIGHT, FOCAL = 640, 480, 525.0  # a Kinect's
NOISE = 0.005  # radii
TO_OPENCV = np.diag([1.0, -1, -1])


class Shot(NamedTuple):
    name: str
    ground_truth: np.ndarray  # of radius 1, with z up
    depths: np.ndarray  # (HEIGHT, WIDTH), and 0 where there is no object
    points: np.ndarray  # the same, in the sensor's opencv frame
    axes: np.ndarray  # that frame's, as rows
    position: np.ndarray
    angles: tuple[float, float]

    def in_the_world(self, points: np.ndarray) -> np.ndarray:
        return points @ self.axes + self.position


def shots(name: str, mesh: Mesh, count: int, unsteady: bool = False) -> Iterator[Shot]:
    """From 2.5 to 4 radii away and 10 to 45 degrees above. An unsteady sensor is up to 15 degrees off in each way."""
    ground_truth = poisson_disk(mesh, 2048, 8, seed=0)
    center, radius = normalisation(ground_truth)
    scene = open3d.t.geometry.RaycastingScene()
    scene.add_triangles(((mesh.vertices - center) / radius).astype(np.float32), mesh.faces.astype(np.uint32))
    columns, rows = np.meshgrid(np.arange(WIDTH) - (WIDTH - 1) / 2, np.arange(HEIGHT) - (HEIGHT - 1) / 2)
    rays = np.stack([columns / FOCAL, rows / FOCAL, np.ones_like(rows)], axis=2)
    for number in range(count):
        random = np.random.default_rng(draw("shot", name, number))
        azimuth, elevation, distance = random.uniform((0, 10, 2.5), (360, 45, 4))
        roll, pan, tilt = random.uniform(-1, 1, 3) * (15, 15, 5) * unsteady
        aimed = rotation_at(azimuth, elevation)
        axes, position = TO_OPENCV @ about_z(roll) @ about_y(pan) @ about_x(tilt) @ aimed, distance * aimed[2]
        lines = np.concatenate([np.broadcast_to(position, rays.shape), rays @ axes], axis=2)
        depths = scene.cast_rays(lines.astype(np.float32))["t_hit"].numpy()
        depths = np.where(np.isfinite(depths), depths + random.normal(0, NOISE, depths.shape), 0)
        points = (rays * depths[..., None])[depths > 0]
        yield Shot(name, (ground_truth - center) / radius, depths, points, axes, position, (azimuth, elevation))


def with_flying_pixels(shot: Shot) -> np.ndarray:
    """One pixel in 500 lies up to 2 radii behind its surface."""
    random = np.random.default_rng(0)
    points, flying = shot.points.copy(), random.random(len(shot.points)) < 0.002
    points[flying] *= 1 + random.uniform(0.1, 2, (flying.sum(), 1)) / points[flying, 2:]
    return points


def completions(shot: Shot, unsteady: Shot, model: object) -> dict[str, np.ndarray]:
    def from_sensor(taken: Shot, points: np.ndarray) -> np.ndarray:
        return taken.in_the_world(mpc_bench.complete(points, model=model, frame="opencv"))

    world = shot.in_the_world(shot.points)
    return {
        "The scan itself": world,
        "`--frame opencv`": from_sensor(shot, shot.points),
        "The same, with flying pixels": from_sensor(shot, with_flying_pixels(shot)),
        "The same, from a sensor that is not level": from_sensor(unsteady, unsteady.points),
        "`--up z --camera`": mpc_bench.complete(world, model=model, camera=shot.angles),
        "`--up z` alone": mpc_bench.complete(world, model=model),
    }


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("meshes", type=Path, help="a folder or zip of meshes with z up")
    parser.add_argument("--model", default="pretrained")
    parser.add_argument("--shots", type=int, default=2, help="of each mesh")
    parser.add_argument("--validation-of", type=Path, metavar="DATA", help="only that dataset's validation objects")
    given = parser.parse_args()
    entries = find_sources(given.meshes, "auto")
    if given.validation_of:
        held_out = mpc_bench.load(given.validation_of, split="val").ids
        entries = [entry for entry in entries if entry.id in held_out]
    model, scores = mpc_bench.load_model(given.model), {}
    for entry in entries[: 1 if given.quick else None]:
        mesh = clean(MeshFiles(given.meshes, entry.source).read())
        for pair in zip(*(shots(entry.id, mesh, given.shots, unsteady) for unsteady in (False, True)), strict=True):
            with contextlib.redirect_stderr(io.StringIO()):  # each guess at a viewpoint is announced
                for way, cloud in completions(*pair, model).items():
                    scores.setdefault(way, []).append(score_pair(cloud, pair[0].ground_truth))

    print(f"{len(scores['The scan itself'])} scans")
    head("Given", "Mean CD", "Of the scan's", "Median CD", "FS")
    own = np.mean(scores["The scan itself"], axis=0)[0]
    for way, values in scores.items():
        cd, _, fscore = np.mean(values, axis=0)
        row(way, 1000 * cd, cd / own, 1000 * np.median(values, axis=0)[0], f"{fscore:.3f}")
