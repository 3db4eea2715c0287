"""Partial clouds by hidden point removal (Katz, Tal and Basri 2007)."""

import math
from collections.abc import Callable

import numpy as np

from mpc_bench.geometry.hull import HALF_HEIGHT, HALF_WIDTH, lower_hull
from mpc_bench.kernels import compiled
from mpc_bench.protocol.recipe import Recipe

# (points in a camera's frame, the camera's distance along z, the flip radius) to a mask of the visible points
Visibility = Callable[[np.ndarray, float, float], np.ndarray]


def visible_points(points: np.ndarray, distance: float, radius: float) -> np.ndarray:
    """The vertices of the convex hull of the camera and the points flipped about a sphere around it.

    A projective map that sends the camera to infinity keeps hulls, and turns this one into the lower hull of
    (x / depth, y / depth, 1 / flipped depth). That is so shallow a surface that integers can hold it.
    """
    return lower_hull(_flip_onto_grid(points, distance, radius))


def partial_rows(points: np.ndarray, recipe: Recipe, visibility: Visibility) -> np.ndarray:
    """The rows, ascending, of the partial cloud of (N, 3) `points` in a camera's frame."""
    fewest, most = recipe.partial_sizes
    for doublings in range(recipe.flip_doublings + 1):
        visible = visibility(points, recipe.camera_distance, recipe.flip_radius * 2**doublings)
        rows = np.flatnonzero(visible)
        if len(rows) >= fewest:
            break
    if fewest <= len(rows) <= most:
        return rows
    x, y, z = (points - (0, 0, recipe.camera_distance)).T
    squared = x * x + y * y + z * z
    if len(rows) > most:
        return np.sort(rows[np.argsort(squared[rows], kind="stable")[:most]])
    return np.sort(np.argsort(np.where(visible, -1, squared), kind="stable")[:fewest])


@compiled
def _flip_onto_grid(points: np.ndarray, distance: float, radius: float) -> np.ndarray:
    count = len(points)
    u, v, heights = np.empty(count), np.empty(count), np.empty(count)
    for row in range(count):
        u[row], v[row] = points[row, 0] / (distance - points[row, 2]), points[row, 1] / (distance - points[row, 2])
    width = 1e-100
    for row in range(count):
        width = max(width, max(abs(u[row]), abs(v[row])))
    step = width / HALF_WIDTH
    for row in range(count):
        # The height is that of the point moved onto the grid, so that rounding never tilts the surface.
        u[row], v[row] = np.rint(u[row] / step), np.rint(v[row] / step)
        secant = math.sqrt(1 + (u[row] * u[row] + v[row] * v[row]) * (step * step))
        heights[row] = secant / (2 * radius - secant * (distance - points[row, 2]))
    low = high = heights[0]
    for height in heights:
        low, high = min(low, height), max(high, height)
    zoom = 2 * HALF_HEIGHT / max(high - low, 1e-100)
    grid = np.zeros((count + 1, 4), np.int64)
    for row in range(count):
        grid[row, 0], grid[row, 1], grid[row, 3] = u[row], v[row], 1
        grid[row, 2] = int((heights[row] - low) * zoom) - HALF_HEIGHT
    grid[count, 2] = 1
    return grid
