"""A mesh as the simulator keeps it: with its outer surface, and the ways that it can lie on a table."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from mpc_bench.geometry.mesh import Mesh, clean, to_unit_box
from mpc_bench.geometry.sampling import normalisation, surface_points, thinned_evenly
from mpc_bench.protocol.cameras import even_rotations
from mpc_bench.records.shapes import SHAPE_POINTS
from mpc_bench.renderers.raster import render_depths

_CANDIDATES = 8  # random points of the surface for each one that is kept
_VIEWS, _PIXELS, _DISTANCE = 24, 256, 8.0  # from which the outer surface is seen
_BEHIND = 0.012  # radii: a point this far behind its pixel's depth still shows
_TOPPLING = 3.0  # how fast a pose gets rarer as it holds the centroid higher


class Solid(NamedTuple):
    """With z up, the centroid of its surface at the origin, and a radius of 1."""

    mesh: Mesh
    shape: np.ndarray  # (SHAPE_POINTS, 3) float32: of every face, as a built dataset would hold it
    outer: np.ndarray  # (points, 3) float32: of what can be seen from outside, in farthest-point order
    downs: np.ndarray  # (poses, 3): the directions that point down when it rests
    chances: np.ndarray  # (poses,)


def solid_of(mesh: Mesh, points: int) -> Solid:
    mesh = to_unit_box(clean(mesh))[0]
    dense = surface_points(mesh, _CANDIDATES * max(points, SHAPE_POINTS), seed=0)
    shape = thinned_evenly(dense, SHAPE_POINTS)
    center, radius = normalisation(shape)
    mesh, dense = Mesh((mesh.vertices - center) / radius, mesh.faces), ((dense - center) / radius).astype(np.float32)
    is_outer = seen_from_outside(mesh, dense)
    outer = thinned_evenly(dense[is_outer] if is_outer.any() else dense, points)
    shape = ((shape - center) / radius).astype(np.float32)
    return Solid(mesh, shape, np.resize(outer, (points, 3)), *resting_poses(mesh.vertices))


def seen_from_outside(mesh: Mesh, points: np.ndarray) -> np.ndarray:
    """Which of the (N, 3) points of a mesh of radius 1 any camera around it sees."""
    rotations, focal = even_rotations(_VIEWS), _PIXELS / 2 * math.sqrt(_DISTANCE**2 - 1) / 1.1
    cameras = [(rotation, _DISTANCE, focal) for rotation in rotations]
    hidden = np.arange(len(points))
    for rotation, image in zip(rotations, render_depths(mesh, cameras, _PIXELS), strict=True):
        x, y, z = rotation @ points[hidden].T
        depths = _DISTANCE - z
        columns, rows = (np.clip(_PIXELS / 2 + focal * way / depths, 0, _PIXELS - 1).astype(int) for way in (x, -y))
        front = image[rows, columns]
        hidden = hidden[(front > 0) & (depths > front + _BEHIND)]
    is_seen = np.ones(len(points), bool)
    is_seen[hidden] = False
    return is_seen


def resting_poses(vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outward normals of the convex hull's faces that it can rest on, and the chance that it falls on each.

    A face holds if the origin lies above it. A fall from any side ends on the nearest such face, or topples further.
    """
    hull = ConvexHull(np.vstack([vertices, np.zeros(3)]), qhull_options="QJ")  # so that even one triangle has a hull
    normals, heights = hull.equations[:, :3], -hull.equations[:, 3]
    corners = hull.points[hull.simplices] - (normals * heights[:, None])[:, None]
    turns = (np.cross(corners, np.roll(corners, 1, axis=1)) * normals[:, None]).sum(axis=2)
    holds = (turns.min(axis=1) > -1e-6) | (turns.max(axis=1) < 1e-6)
    holds[heights.argmin()] = True
    normals, heights = normals[holds], heights[holds]
    landings, counts = np.unique((even_rotations(100)[:, 2] @ normals.T).argmax(axis=1), return_counts=True)
    chances = counts * np.exp(-_TOPPLING * heights[landings])
    return normals[landings], chances / chances.sum()
