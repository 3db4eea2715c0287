"""The simple solids that the designs are assembled from. z is up."""

from collections.abc import Sequence

import numpy as np

from mpc_bench.geometry.mesh import Mesh

Point = Sequence[float]


def loft(rings: Sequence[Sequence[Point]] | np.ndarray, closed: bool = True) -> Mesh:
    """A skin over convex rings with equal numbers of points. If `closed`, both ends are capped."""
    points = np.array(rings, float)
    index = np.arange(points[..., 0].size).reshape(points.shape[:2])
    turned = np.roll(index, -1, axis=1)
    corners = [(index[:-1], turned[:-1], turned[1:]), (index[:-1], turned[1:], index[1:])]
    if closed:
        corners += [(np.full(len(ring) - 2, ring[0]), ring[1:-1], ring[2:]) for ring in (index[0, ::-1], index[-1])]
    return Mesh(points.reshape(-1, 3), np.concatenate([np.stack(three, -1).reshape(-1, 3) for three in corners]))


def rectangle(x0: float, x1: float, y0: float, y1: float, z: float) -> list[Point]:
    return [(x0, y0, z), (x1, y0, z), (x1, y1, z), (x0, y1, z)]


def box(x0: float, x1: float, y0: float, y1: float, z0: float, z1: float) -> Mesh:
    return loft([rectangle(x0, x1, y0, y1, z0), rectangle(x0, x1, y0, y1, z1)])


def circle(sides: int) -> np.ndarray:
    """(sides, 2) points at radius 1."""
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def lathe(profile: Sequence[Point], closed: bool = True) -> Mesh:
    """A profile of (radius, z) turned about the z axis."""
    return loft([[(radius * x, radius * y, z) for x, y in circle(24)] for radius, z in profile], closed)


def rod(start: Point, end: Point, radius: float, sides: int = 12) -> Mesh:
    axis = np.subtract(end, start, dtype=float)
    across = np.cross(axis, (0, 1, 0) if abs(axis[1]) < 0.9 * np.linalg.norm(axis) else (1, 0, 0))
    frame = np.stack([across, np.cross(axis, across)])
    ring = radius * circle(sides) @ (frame / np.linalg.norm(frame, axis=1, keepdims=True))
    return loft(np.stack([ring + start, ring + end]))
