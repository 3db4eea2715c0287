"""One simulated scan: a scene as a sensor and a segmenter give it, and then as a network gets it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mpc_bench.datasets.dataset import Geometry
from mpc_bench.datasets.simulated.artefacts import segmented, sensed
from mpc_bench.datasets.simulated.objects import Solid
from mpc_bench.datasets.simulated.scenes import PIXELS, Scene, random_scene
from mpc_bench.geometry.depth_crops import UNKNOWN, depth_crop
from mpc_bench.geometry.mesh import MeshError
from mpc_bench.geometry.sampling import box_of, thinned_evenly
from mpc_bench.protocol.cameras import about_x, about_y, about_z
from mpc_bench.protocol.recipe import MAX_SHARE
from mpc_bench.records.datasets import SampleFormat

_WANTED_PIXELS, _FEWEST_PIXELS, _TRIES = 150, 16, 200
_MOST_PIXELS = 4000  # among which the partial's points are chosen


class SimulatedScan(NamedTuple):
    scene: Scene
    depths: np.ndarray  # (PIXELS, PIXELS) float32, and 0 where nothing was measured
    mask: np.ndarray  # float32: 1 on the object, and UNKNOWN beyond the edge of the sensor's image
    points: np.ndarray  # (N, 3): the measured pixels of the mask, in the scene's frame


def simulated_scan(solid: Solid, is_furniture: bool, random: Generator) -> SimulatedScan:
    """Draws scenes until one shows enough of the object. The threshold falls, because the object may be very thin."""
    for failures in range(_TRIES):
        scan = _scan_of(random_scene(solid, is_furniture, random), is_furniture, random)
        if len(scan.points) >= max(_FEWEST_PIXELS, _WANTED_PIXELS - 10 * failures):
            return scan
    raise MeshError("it is too thin for the sensor to see")


def _scan_of(scene: Scene, is_furniture: bool, random: Generator) -> SimulatedScan:
    # A sensor's errors are smaller beside a large object. Some scans are as clean as a render.
    severity = random.uniform(0.1, 0.6 if is_furniture else 1)
    if random.random() < (0.7 if scene.is_alone else 0.1):
        severity = 0
    depths = sensed(scene.depths, scene.mask, scene.camera.distance, severity, random)
    mask = depths > 0 if scene.is_alone else segmented(scene.mask, severity, random)
    if random.random() < 0.3:
        mask &= depths > 0
    mask = mask.astype(np.float32)
    if random.random() < 0.12:
        beyond = _beyond_an_edge(random)
        depths[beyond], mask[beyond] = 0, UNKNOWN

    rows, columns = np.nonzero((mask == 1) & (depths > 0))
    seen = np.stack([columns + 0.5, rows + 0.5, np.ones(len(rows))]) * depths[rows, columns]
    points = seen.T @ np.linalg.inv(scene.camera.matrix(PIXELS)[:, :3]).T + scene.camera.position
    # `complete` leaves out the outliers that are far off before any network sees them.
    is_far = np.einsum("ij,ij->i", points, points) > (1.15 + random.exponential(0.35)) ** 2
    if random.random() < 0.5:
        mask[rows[is_far], columns[is_far]] = 0
    return SimulatedScan(scene, depths, mask, points[~is_far])


def _beyond_an_edge(random: Generator) -> tuple[slice, slice]:
    width = int(PIXELS * random.uniform(0.1, 0.42))
    strip = slice(width) if random.random() < 0.5 else slice(-width, None)
    return (strip, slice(None)) if random.random() < 0.5 else (slice(None), strip)


def as_a_sample(scan: SimulatedScan, wanted: SampleFormat, random: Generator) -> tuple[Geometry, np.ndarray]:
    """In the frame of a camera at the sensor that frames the partial, with the (4, 4) pose of the solid in that."""
    points = scan.points
    if len(points) > _MOST_PIXELS:
        points = points[random.integers(len(points), size=_MOST_PIXELS)]
    is_bare = random.random() < (0.7 if scan.scene.is_alone else 0.12)  # a cloud with no depth image
    share = MAX_SHARE * (8 ** -random.random() if is_bare and random.random() < 0.1 else 1)
    partial = thinned_evenly(points, int(share * wanted.partial_points))

    sensor, lens, size = scan.scene.camera, wanted.images.lens, wanted.images.size
    assert lens is not None
    center = box_of(partial @ sensor.rotation.T)[0] @ sensor.rotation
    radius = np.linalg.norm(partial - center, axis=1).max()
    camera = sensor.aimed_at(center, radius * lens.distance * math.tan(math.radians(lens.fov_degrees / 2)))
    # `complete` has to guess how level the sensor was, and for a bare cloud maybe where it stood.
    error = about_z(random.normal(0, 2 if random.random() < 0.75 else 10))
    if is_bare and random.random() < 0.25:
        error = error @ about_x(random.normal(0, 12)) @ about_y(random.normal(0, 12))
    camera = camera._replace(rotation=error @ camera.rotation)
    if is_bare:
        depth_image = np.zeros((2, size, size), np.float32)
    else:
        depth_image = depth_crop(scan.depths, scan.mask, sensor.matrix(PIXELS), camera.matrix(size), size)

    turn = np.eye(4)
    turn[:3, :3] = camera.rotation
    partial, complete = ((cloud @ camera.rotation.T).astype(np.float32) for cloud in (partial, scan.scene.outer))
    matrix = (camera.matrix(size) @ turn.T).astype(np.float32)
    return Geometry(partial, complete, matrix, depth_image), turn @ scan.scene.pose
