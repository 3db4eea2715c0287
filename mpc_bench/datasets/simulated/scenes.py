"""An object at rest among other things, and the exact depths that a camera sees of them.

Lengths are in radii of the object, whose centroid is the origin. z is up.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from mpc_bench.builder.shapes.solids import box, lathe
from mpc_bench.datasets.simulated.objects import Solid
from mpc_bench.geometry.mesh import Mesh, join
from mpc_bench.protocol.cameras import about_z, intrinsics, rotation_at
from mpc_bench.renderers.raster import render_depths

PIXELS = 192  # along the rendered image's side
_STRETCH = 0.2  # the logarithm of the most by which an axis grows or shrinks
_FEWEST_IN_VIEW = 0.1  # of the object, behind other things
_TRIAL_PIXELS, _TRIAL_POINTS = 48, 256
_LATITUDES = np.linspace(0.1, math.pi - 0.1, 9)
# Other things, each from -1 to 1 along every axis: a box, a can, a ball, a bottle and a bowl.
_THINGS = (
    box(-1, 1, -1, 1, -1, 1),
    lathe([(1, -1), (1, 1)]),
    lathe(np.column_stack([np.sin(_LATITUDES), -np.cos(_LATITUDES)]).tolist()),
    lathe([(1, -1), (1, 0.2), (0.35, 0.6), (0.35, 1)]),
    lathe([(0.5, -1), (0.9, 0), (1, 1), (0.92, 1), (0.45, -0.8)]),
)


class Camera(NamedTuple):
    rotation: np.ndarray  # its right, up and back, as rows
    target: np.ndarray
    distance: float
    half_width: float  # of its view, at the target

    @property
    def position(self) -> np.ndarray:
        return self.target + self.distance * self.rotation[2]

    def focal_length(self, size: int) -> float:
        return size / 2 * self.distance / self.half_width

    def matrix(self, size: int) -> np.ndarray:
        """(3, 4): takes (x, y, z, 1) to (column w, row w, w), with w the depth."""
        linear = intrinsics(size, self.focal_length(size)) @ self.rotation
        return np.column_stack([linear, -linear @ self.position])

    def aimed_at(self, target: np.ndarray, half_width: float) -> "Camera":
        """From the same place, and as level as it was."""
        offset = self.position - target
        distance = math.hypot(*offset)
        back = offset / distance
        right = self.rotation[0] - back * (self.rotation[0] @ back)
        right /= math.hypot(*right)
        return Camera(np.stack([right, np.cross(back, right), back]), target, distance, half_width)

    def depths(self, mesh: Mesh, size: int) -> np.ndarray:
        """(size, size) float32, and infinite where there is nothing."""
        view = self.rotation, self.distance, self.focal_length(size)
        (image,) = render_depths(Mesh(mesh.vertices - self.target, mesh.faces), [view], size)
        image = image.astype(np.float32)
        image[image == 0] = np.inf
        return image


class Scene(NamedTuple):
    depths: np.ndarray  # (PIXELS, PIXELS) float32, and infinite where there is nothing
    mask: np.ndarray  # where the object shows
    camera: Camera
    outer: np.ndarray  # (points, 3): the ground truth
    pose: np.ndarray  # (4, 4): from the solid's own frame to the scene's
    is_alone: bool  # whether there is no background, as in a render or a cloud that was cut out


def random_scene(solid: Solid, is_furniture: bool, random: Generator) -> Scene:
    """Furniture stands upright and is seen from near by. Other objects are small, and lie in any way on a table."""
    linear = _turn(solid, is_furniture, random) * _stretch(random)
    outer = solid.outer @ linear.T
    center = outer.mean(axis=0)
    radius = math.sqrt(np.square(outer - center).sum(axis=1).max())
    pose = np.vstack([np.column_stack([linear, -center]) / radius, [0, 0, 0, 1]])
    outer = (outer - center) / radius
    mesh = Mesh(solid.mesh.vertices @ pose[:3, :3].T + pose[:3, 3], solid.mesh.faces)

    is_alone = random.random() < (0.7 if is_furniture else 0.15)
    camera = _random_camera(is_furniture, is_alone, random)
    if is_alone:
        camera = camera._replace(half_width=random.uniform(1.05, 1.6) / math.sqrt(1 - camera.distance**-2))
        own = camera.depths(mesh, PIXELS)
        return Scene(own, own < np.inf, camera, outer, pose, is_alone)

    some = outer[:_TRIAL_POINTS]
    others, in_view = _surroundings(some, mesh.vertices[:, 2].min(), camera, random)
    # The image is framed by what shows, or the size of a pixel would tell how much is hidden.
    middle = (in_view.min(axis=0) + in_view.max(axis=0)) / 2
    extent = np.linalg.norm(in_view - middle, axis=1).max()
    camera = camera.aimed_at(middle, max(extent, 0.2) * random.uniform(2.2, 3))
    own, behind = camera.depths(mesh, PIXELS), camera.depths(others, PIXELS)
    return Scene(np.minimum(own, behind), own < behind, camera, outer, pose, is_alone)


def _turn(solid: Solid, is_furniture: bool, random: Generator) -> np.ndarray:
    """Upright, on any side that holds, or in any way at all, as in a hand or a bin."""
    way = random.random()
    if is_furniture or way < 0.55:
        return about_z(random.uniform(0, 360))
    if way > 0.94:
        return Rotation.from_quat(random.normal(size=4)).as_matrix()
    up = -solid.downs[random.choice(len(solid.downs), p=solid.chances)]
    across = np.cross(up, random.normal(size=3))
    across /= math.hypot(*across)
    return np.stack([across, np.cross(up, across), up])


def _stretch(random: Generator) -> np.ndarray:
    """(3,) factors along the object's own axes. Most keep what is round as it is, and half are mirror images."""
    factors = np.exp(random.uniform(-_STRETCH, _STRETCH, 3))
    if random.random() < 0.75:
        factors[1] = factors[0]
    if random.random() < 0.5:
        factors[0] *= -1
    return factors


def _random_camera(is_furniture: bool, is_alone: bool, random: Generator) -> Camera:
    if is_furniture or random.random() < 0.15:
        distance = 1 / random.uniform(1 / 7, 1 / 1.6)  # perspective varies with the inverse distance
    else:
        distance = 4 * 6 ** random.random()
    elevation = random.triangular(-15, 25, 75) if is_alone else random.triangular(1, 20, 85)
    return Camera(rotation_at(0, elevation), np.zeros(3), distance, 1.6)


def _surroundings(points: np.ndarray, floor: float, camera: Camera, random: Generator) -> tuple[Mesh, np.ndarray]:
    """The table and the things on it, and those of the object's `points` that they leave in view."""
    below, parts = floor, []
    if random.random() < 0.08:  # it stands on something else
        half_sizes = random.uniform((0.4, 0.4, 0.1), (1.5, 1.5, 1))
        parts.append(_thing(_THINGS[random.integers(2)], half_sizes, (0, 0, floor - half_sizes[2]), random))
        below -= 2 * half_sizes[2]
    x0, x1, y0, y1 = 1.1 * 12 ** random.random(4) * (-1, 1, -1, 1)
    table = box(x0, x1, y0, y1, below - 0.3, below)
    parts.append(Mesh(table.vertices @ about_z(random.uniform(0, 360)).T, table.faces))
    for _ in range(random.integers(5)):
        parts.append(_neighbour(points, below, random.uniform(0, 2 * math.pi), camera, random))
    if random.random() < 0.3:
        parts.append(_neighbour(points, below, random.normal(0, 0.45), camera, random))
    if random.random() < 0.15:
        parts.append(_in_the_way(camera, random))

    seen = (points - camera.position) @ camera.matrix(_TRIAL_PIXELS)[:, :3].T
    columns, rows = np.clip(seen[:, :2] / seen[:, 2:], 0, _TRIAL_PIXELS - 1).astype(int).T
    while True:
        others = join(parts)
        shows = seen[:, 2] < camera.depths(others, _TRIAL_PIXELS)[rows, columns] + 0.2
        if shows.mean() >= _FEWEST_IN_VIEW or len(parts) == 1:
            return others, points[shows] if shows.any() else points
        parts.pop()


def _thing(kind: Mesh, half_sizes: np.ndarray, place: ArrayLike, random: Generator) -> Mesh:
    return Mesh((kind.vertices * half_sizes) @ about_z(random.uniform(0, 360)).T + place, kind.faces)


def _neighbour(points: np.ndarray, floor: float, azimuth: float, camera: Camera, random: Generator) -> Mesh:
    """Something that stands on the table beside the object. The camera is at azimuth 0."""
    half_sizes = 0.15 * 7 ** random.random(3) * (1, 1, 1.5)
    if random.random() < 0.5:
        half_sizes[1] = half_sizes[0]
    direction = np.array([math.cos(azimuth), math.sin(azimuth), 0])
    away = (points @ direction).max() + half_sizes[:2].max() + random.exponential(min(0.4, camera.distance / 10))
    place = away * direction + (0, 0, floor + half_sizes[2])
    return _thing(_THINGS[random.integers(len(_THINGS))], half_sizes, place, random)


def _in_the_way(camera: Camera, random: Generator) -> Mesh:
    """Something long between the camera and the object, at any angle, such as an arm."""
    kind, half_sizes = _THINGS[random.integers(3)], random.uniform((0.1, 0.1, 0.8), (0.7, 0.7, 2.5))
    nearer = 1 + random.random() * min(4, camera.distance / 2 - 0.8)
    place = np.array([*random.normal(0, 0.6, 2), nearer]) @ camera.rotation
    turned = Rotation.from_quat(random.normal(size=4)).apply(
        kind.vertices * half_sizes * (1 - nearer / camera.distance)
    )
    return Mesh(turned + place, kind.faces)
