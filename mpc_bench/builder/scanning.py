"""Partial clouds as a depth camera gives them: noisy, from any distance, and no subset of the complete cloud."""

import math
from collections.abc import Sequence

import numpy as np

from mpc_bench.geometry.mesh import Mesh
from mpc_bench.geometry.randomness import gaussian
from mpc_bench.geometry.transforms import rotate
from mpc_bench.kernels.fps import farthest_points
from mpc_bench.protocol.draws import draw, uniform
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.renderers.raster import render_depths

# In radii of the object.
_NEAREST, _FARTHEST = 1.6, 10.0
_MOST_NOISE = 0.012
_PIXELS = 160  # across the object


def scanned_partials(mesh: Mesh, recipe: Recipe, seed: int, visible: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A scan for each view of a mesh of radius 1. A view in which the sensor sees too little keeps its `visible`."""
    rotations = recipe.rig().rotations
    nearness, noisiness = uniform(seed, 2 * len(rotations)).reshape(2, -1)
    distances = 1 / (1 / _FARTHEST + nearness * (1 / _NEAREST - 1 / _FARTHEST))  # uniform in inverse distance
    focals = [_PIXELS / 2 * math.sqrt(distance * distance - 1) for distance in distances]
    fewest, most = recipe.partial_sizes

    partials = []
    for view, image in enumerate(render_depths(mesh, zip(rotations, distances, focals, strict=True), _PIXELS)):
        rows, columns = np.nonzero(image)
        if len(rows) < fewest:
            partials.append(visible[view])
            continue
        depths = image[rows, columns] + _MOST_NOISE * noisiness[view] * gaussian(draw(seed, view), len(rows))
        middle, zoom = (_PIXELS - 1) / 2, depths / focals[view]
        seen = np.stack([(columns - middle) * zoom, (middle - rows) * zoom, distances[view] - depths], axis=1)
        thinned = seen[farthest_points(seen.astype(np.float32), min(most, len(seen)))]
        partials.append(rotate(thinned, rotations[view].T).astype(np.float32))
    return partials
