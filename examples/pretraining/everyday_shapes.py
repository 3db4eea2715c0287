"""Seeded procedural meshes of what lies on tables: packages, tableware, tools, toys and produce. z is up.

The open meshes have few such things with smooth surfaces.
"""

import math
from collections.abc import Callable, Iterator
from random import Random

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from mpc_bench.builder.shapes.solids import circle, loft
from mpc_bench.geometry.mesh import Mesh, join
from mpc_bench.protocol.draws import draw

Parts = Iterator[Mesh]


def between(rng: Random, low: float, high: float) -> float:
    """Evenly in the logarithm."""
    return low * (high / low) ** rng.random()


def section(squareness: float, sides: int = 32) -> np.ndarray:
    """(sides, 2): a circle at 2, and ever nearer to a square above that."""
    ring = circle(sides)
    return np.sign(ring) * np.abs(ring) ** (2 / squareness)


def body(profile: np.ndarray | list, depth: float = 1, squareness: float = 2) -> Mesh:
    """Sections of (radius, z), which are `depth` times as deep along y as they are wide along x."""
    ring = section(squareness) * (1, depth)
    return loft([np.column_stack([radius * ring, np.full(len(ring), z)]) for radius, z in profile])


def smoothly(points: list, count: int) -> np.ndarray:
    return PchipInterpolator(np.linspace(0, 1, len(points)), points)(np.linspace(0, 1, count))


def block(half_sizes: object, place: object = 0, round_sides: float = 2, round_ends: float = 2) -> Mesh:
    """A superellipsoid: a ball at (2, 2), a can at (2, 20) and a box at (20, 20)."""
    profile = section(round_ends, 24)
    profile = profile[profile[:, 0] > 0]
    unit = body(profile[profile[:, 1].argsort()], 1, round_sides)
    return Mesh(unit.vertices * half_sizes + place, unit.faces)


def moved(mesh: Mesh, degrees: tuple[float, float, float], place: object) -> Mesh:
    return Mesh(Rotation.from_euler("xyz", degrees, degrees=True).apply(mesh.vertices) + place, mesh.faces)


def tube(path: np.ndarray, radii: object, width: float = 1) -> Mesh:
    """Along an (N, 2) path in the plane y = 0."""
    along = np.gradient(path, axis=0)
    across = along[:, ::-1] * (1, -1) / np.linalg.norm(along, axis=1, keepdims=True)
    rings = []
    for (x, z), (dx, dz), radius in zip(path, across, np.broadcast_to(radii, len(path)), strict=True):
        u, v = radius * circle(10).T
        rings.append(np.column_stack([x + u * dx, width * v, z + u * dz]))
    return loft(rings)


def handle(rng: Random, low: tuple[float, float], high: tuple[float, float], reach: float) -> Mesh:
    angles = np.linspace(0, math.pi, 12)
    path = np.array(low) + np.outer((1 - np.cos(angles)) / 2, np.subtract(high, low))
    path[:, 0] += reach * np.abs(np.sin(angles)) ** rng.uniform(0.4, 1)
    return tube(path, reach * rng.uniform(0.08, 0.2), rng.uniform(1, 2))


def carton(rng: Random) -> Parts:
    half_sizes = np.array([between(rng, 0.45, 1), between(rng, 0.15, 0.8), between(rng, 0.3, 1.3)])
    if rng.random() < 0.15:  # a gable, or a pouch
        top = [(1, 0.5), (rng.uniform(0.7, 1), 0.8), (0.05, 0.95), (0.04, 1)]
        sides = [np.column_stack([section(12) * (1, depth), np.full(32, z)]) for depth, z in [(1, -1), *top]]
        yield loft(np.array(sides) * half_sizes)
    else:
        yield block(half_sizes, 0, rng.choice([6, 12, 60, 60]), rng.choice([12, 60, 60]))


def can(rng: Random) -> Parts:
    height, rim = between(rng, 0.5, 5), rng.choice([0, 0.03, 0.08])
    foot, top = rng.choice([1, 1, 1, rng.uniform(0.7, 1)]), rng.choice([1, 1, 1, rng.uniform(0.7, 1)])
    if rng.random() < 0.1:  # a pen or a tube
        height = between(rng, 6, 20)
    profile = [(0.93 * foot, rim), (0.95 * foot, 0), (foot, 0.02), (1, 0.8 * height), (1, 0.9 * height), (top, height)]
    profile += [(0.95 * top, height), (0.93 * top, height - rim)]
    yield body(profile) if rng.random() < 0.8 else body(profile, rng.uniform(0.5, 0.9), rng.uniform(2.5, 6))


def bottle(rng: Random) -> Parts:
    height, neck = between(rng, 2.2, 7.5), rng.uniform(0.22, 0.8)
    shoulder, waist = rng.uniform(0.5, 0.8) * height, rng.choice([1, rng.uniform(0.75, 1.05)])
    throat = shoulder + rng.uniform(0.3, 0.8) * (height - shoulder)
    points = [(0.88, 0), (1, 0.1 * shoulder), (waist, 0.6 * shoulder), (rng.uniform(0.8, 1), shoulder), (neck, throat)]
    is_round = rng.random() < 0.45
    depth, squareness = (1, 2) if is_round else (rng.uniform(0.45, 0.9), rng.uniform(2, 5))
    yield body(smoothly(points, 17), depth, squareness)
    cap = neck * min(1, depth * 1.2)
    yield body([(cap, shoulder), (cap, 0.96 * height), (cap * rng.choice([0.3, 0.95]), height)])
    extra = rng.random()
    if extra < 0.12:  # a sprayer
        yield block((rng.uniform(0.6, 1), 0.8 * cap, 0.07 * height), (0.3, 0, height), 4, 4)
    elif extra < 0.22:
        yield handle(rng, (0.85, 0.6 * shoulder), (0.9 * cap, throat), rng.uniform(0.4, 0.7))


def vessel(rng: Random) -> Parts:
    """A plate, a bowl, a mug, a jug or a can with a spout."""
    height, wall = rng.choice([between(rng, 0.15, 1.1), between(rng, 0.6, 1.1), between(rng, 1.6, 3.6)]), 0.06
    foot = rng.uniform(0.35, 0.8) if height < 1.2 else rng.uniform(0.65, 1.1)
    belly = (foot + 1) / 2 + rng.choice([0, rng.uniform(0, 0.22)])
    outside = smoothly([(foot, 0), (belly, 0.45 * height), (1, height)], 9)
    inside = outside[::-1] * (1, 1 - wall / height) + (-wall, wall)
    yield body(np.vstack([outside, inside])) if rng.random() < 0.85 else body(np.vstack([outside, inside]), 0.7, 5)
    if height > 1.2 and rng.random() < 0.7:
        yield handle(rng, tuple(outside[rng.randint(1, 3)]), tuple(outside[7]), rng.uniform(0.5, 0.85))
        if rng.random() < 0.25:
            spout = smoothly([outside[2], (1.6, 0.5 * height), (rng.uniform(1.8, 2.6), 0.95 * height)], 8) * (-1, 1)
            yield tube(spout, np.linspace(0.25, 0.12, 8))
    elif height < 1.2 and rng.random() < 0.15:  # a pan
        yield tube(np.linspace((0.95, 0.85 * height), (rng.uniform(2, 2.8), height + 0.2), 3), 0.06, 2)


def figurine(rng: Random) -> Parts:
    """An animal or a doll, which faces +x."""
    length, width, height = rng.uniform(0.5, 1), rng.uniform(0.35, 0.65), rng.uniform(0.35, 0.9)
    legs, head = rng.choice([0, rng.uniform(0.1, 0.9)]), rng.uniform(0.25, 0.5)
    yield block((length, width, height), 0, 2, rng.uniform(2, 3))
    face = np.array([length * rng.uniform(0.1, 1), 0, height + head * rng.uniform(-0.6, 0.7)])
    yield block(head * np.array([rng.uniform(0.9, 1.3), 1, 1]), face)
    if rng.random() < 0.6:
        yield block(head * np.array([0.6, 0.45, 0.3]), face + head * np.array([1, 0, -0.2]))
    ears, arms, stance = rng.choice([0, rng.uniform(0.3, 1)]), rng.random() < 0.4, rng.choice([(0,), (-0.6, 0.6)])
    thickness = rng.uniform(0.1, 0.22)
    for side in -1, 1:
        if ears:
            yield block(head * np.array([0.15, 0.28, ears]), face + head * np.array([0, 0.6 * side, 0.9]))
        if arms:
            yield moved(block((0.16, 0.16, 0.7 * height)), (side * 15, -25, 0), (0.3 * length, side * width, -0.1))
        for x in stance if legs else ():
            place = x * length, 0.55 * side * width, -(height + legs) / 2
            yield block((thickness, thickness, (height + legs) / 2), place, 2, 5)
    if rng.random() < 0.5:
        tail = smoothly([(-0.8 * length, 0), (-1.15 * length, 0.3), (-rng.uniform(1, 1.5) * length, rng.random())], 6)
        yield tube(tail, np.linspace(0.2, 0.06, 6))


def tool(rng: Random) -> Parts:
    """A head on a grip, as in a drill, a hair dryer or a hammer."""
    grip, length, radius = rng.uniform(0.6, 1.4), rng.uniform(0.4, 1), rng.uniform(0.14, 0.33)
    lean, forward = rng.uniform(-5, 20), rng.uniform(0, 0.5) * length
    yield moved(block((rng.uniform(0.12, 0.22), 0.13, grip / 2 + 0.1), 0, 2.5, 8), (0, lean, 0), (0, 0, -grip / 2))
    yield moved(block((radius * 1.1, radius, length), 0, rng.uniform(2, 4), 5), (0, 90, 0), (forward, 0, 0))
    if rng.random() < 0.6:
        yield moved(block((radius / 2, radius / 2, 0.3), 0, 2, 8), (0, 90, 0), (forward + length, 0, 0))
    if rng.random() < 0.6:
        base = rng.uniform(0.3, 0.55), rng.uniform(0.2, 0.38), rng.uniform(0.1, 0.22)
        yield block(base, (rng.uniform(-0.2, 0.15), 0, -grip), 6, 6)


def device(rng: Random) -> Parts:
    """A case with parts on it, and a plane of symmetry: an appliance, a fitting or a toy."""
    case = np.array([1, between(rng, 0.35, 1), between(rng, 0.15, 0.9)])
    yield block(case, 0, rng.choice([2, 3, 6, 30]), rng.choice([3, 6, 30]))
    for _ in range(rng.randint(1, 4)):
        half_sizes = np.array([between(rng, 0.12, 0.8), case[1] * between(rng, 0.2, 1), between(rng, 0.1, 0.6)])
        part = block(half_sizes, 0, rng.choice([2, 2, 6, 30]), rng.choice([2, 6, 30, 30]))
        turn = rng.choice([(0, 0, 0), (0, 0, 0), (0, 90, 0), (0, rng.uniform(-40, 40), 0)])
        on_top = rng.uniform(-0.7, 0.7), 0, case[2]
        x, _, z = rng.choice([on_top, on_top, (rng.choice([-1, 1]), 0, rng.uniform(0, 0.5) * case[2])])
        for y in rng.choice([(0,), (0,), (-0.65, 0.65)]) if half_sizes[1] < 0.5 * case[1] else (0,):
            yield moved(part, turn, (x, y * case[1], max(z, half_sizes[2] - case[2])))


def produce(rng: Random) -> Parts:
    if rng.random() < 0.35:  # long and bent
        along = np.linspace(-1, 1, 15)
        path = np.column_stack([along, rng.uniform(0, 0.55) * along**2])
        long = tube(path, rng.uniform(0.14, 0.3) * (1.01 - np.abs(along) ** rng.uniform(2, 5)) ** 0.5)
        yield moved(long, (90, 0, 0), 0)
        return
    angles = np.linspace(0.1, math.pi - 0.1, 15)
    radii = np.sin(angles) * (1 + rng.uniform(-0.15, 0.4) * np.cos(angles))
    yield body(np.column_stack([radii, -np.cos(angles) * between(rng, 0.7, 1.5)]), rng.choice([1, rng.uniform(0.7, 1)]))


# Each design, and how many shapes are made from it.
DESIGNS: dict[Callable[[Random], Parts], int] = {
    carton: 110, can: 110, bottle: 130, vessel: 130, figurine: 100, tool: 50, device: 110, produce: 40,
}  # fmt: skip


def everyday_shapes() -> Iterator[tuple[str, int, Mesh]]:
    """Each one's kind, number and mesh."""
    for design, count in DESIGNS.items():
        for number in range(1, count + 1):
            yield design.__name__, number, join(design(Random(draw("everyday", design.__name__, number))))
