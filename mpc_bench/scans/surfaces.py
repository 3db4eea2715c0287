"""The surface through a scan and its completion, as surfels, and any number of points on it.

A surfel is a small disc in the plane that fits a point's neighbours (Pfister et al. 2000).
"""

import math

import numpy as np
from scipy.spatial import KDTree

from mpc_bench.geometry.mesh import Mesh, join
from mpc_bench.geometry.sampling import box_of, surface_points, thinned_evenly
from mpc_bench.geometry.visibility import visible_points
from mpc_bench.kernels.poisson_disk import throw_darts
from mpc_bench.protocol.cameras import even_rotations

_MOST_SURFELS = 8192  # from the scan, and as many from the model
_CLUMP = 0.003  # of the scan's diagonal: a model's points that are nearer to each other count as one
_NEIGHBOURS = 12
_FLAT = 0.08  # the most variance across a plane, as a share of the lesser one along it
_NARROWEST = 0.2  # of a surfel's length
# In spacings, which is how far a point of the model's usually is from its fourth neighbour:
_MEASURED = 0.4  # a point this near to the scan adds nothing to it
_ISOLATED = 6.0  # a point whose fourth neighbour is farther is an outlier
_WIDEST, _WIDEST_NOT_FLAT = 1.3, 0.4  # radii: to leave no gaps on a surface, and to claim little where none is clear
_VIEWS, _DISTANCE, _FLIP_RADIUS = 20, 1.5, 200.0  # of hidden point removal, in diagonals of the bounding box
_CANDIDATES, _FEWEST_CANDIDATES = 5, 20_000  # for each point, and in all
_ANGLES = np.radians(np.arange(0, 360, 60))
_HEXAGON = Mesh(
    np.stack([np.zeros(6), np.cos(_ANGLES), np.sin(_ANGLES)], axis=1),
    np.array([[0, 1, 2], [2, 3, 4], [4, 5, 0], [0, 2, 4]], np.int32),
)


def surfels(
    scan: np.ndarray, made: np.ndarray, widest_not_flat: float = _WIDEST_NOT_FLAT, isolated: float = _ISOLATED
) -> Mesh:
    """Loose hexagons on the scan, and on the outer side of what the model `made` where the scan has nothing."""
    center, size = box_of(scan)
    seen = thinned_evenly(np.unique((scan - center) / size, axis=0), _MOST_SURFELS)
    made = _spaced((made - center) / size, _CLUMP)
    made = thinned_evenly(made, _MOST_SURFELS) if len(made) > _NEIGHBOURS else seen
    apart = _neighbours(made, made, 5)[0][:, -1]
    spacing = float(np.median(apart))
    is_hidden = KDTree(seen).query(made)[0] > _MEASURED * spacing
    hidden = made[is_hidden & (apart < isolated * spacing)]
    # The scan is made as sparse as the model's points, or it would supply all the neighbours along their seam.
    sparse = _spaced(seen, _MEASURED * spacing)
    hidden = hidden[_is_outer(np.concatenate([hidden, sparse]))[: len(hidden)]]
    parts = [_hexagons(seen, seen, spacing, widest_not_flat)]
    if len(hidden):
        parts.append(_hexagons(hidden, np.concatenate([hidden, sparse]), spacing, widest_not_flat))
    vertices, faces = join(parts)
    return Mesh(vertices * size + center, faces)


def points_on(surface: Mesh, count: int) -> np.ndarray:
    """(count, 3) Poisson-disk points, in time linear in `count`. Where faces overlap they are no denser."""
    corner, size = surface.vertices.min(axis=0), box_of(surface.vertices)[1]
    unitless = Mesh((surface.vertices - corner) / size, surface.faces)
    candidates = surface_points(unitless, max(_CANDIDATES * count, _FEWEST_CANDIDATES), seed=0)
    chosen, radius = np.empty(0, np.int64), 2 / math.sqrt(count)
    while len(chosen) < count:
        added = throw_darts(candidates, chosen, radius)
        chosen = np.concatenate([chosen, np.random.default_rng(0).permutation(added)])
        radius *= 0.97 * math.sqrt(len(chosen) / count)  # on a surface their number goes by 1 / radius^2
    return candidates[chosen[:count]] * size + corner


def _spaced(points: np.ndarray, radius: float) -> np.ndarray:
    return points[throw_darts(points - points.min(axis=0), np.empty(0, np.int64), radius)]


def _is_outer(points: np.ndarray) -> np.ndarray:
    """Which can be seen from any side. Models also put points inside a closed shape."""
    center, size = box_of(points)
    centred = (points - center) / (size or 1)
    return np.any([visible_points(centred @ turn.T, _DISTANCE, _FLIP_RADIUS) for turn in even_rotations(_VIEWS)], 0)


def _hexagons(points: np.ndarray, cloud: np.ndarray, spacing: float, widest_not_flat: float) -> Mesh:
    """Each is stretched as its neighbours in `cloud` are, so that a thin part stays thin."""
    distances, rows = _neighbours(points, cloud, _NEIGHBOURS)
    middles = cloud[rows].mean(axis=1)
    offsets = cloud[rows] - middles[:, None]
    variances, axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)  # ascending, so the normal comes first
    is_flat = variances[:, :1] < _FLAT * variances[:, 1:2]
    # Moving a point onto its plane takes out noise. At an edge or on a thin part it would shrink the shape.
    normals = axes[:, :, 0] * is_flat
    centers = points - normals * ((points - middles) * normals).sum(axis=1, keepdims=True)
    widest = spacing * np.where(is_flat, _WIDEST, widest_not_flat)
    radii = np.minimum(distances[:, :5].max(axis=1, keepdims=True), widest)
    radii = radii * np.sqrt((variances / variances[:, 2:]).clip(_NARROWEST**2))  # (N, 3), along each axis
    vertices = centers[:, None] + (_HEXAGON.vertices * radii[:, None]) @ axes.transpose(0, 2, 1)
    faces = _HEXAGON.faces + 6 * np.arange(len(points), dtype=np.int32)[:, None, None]
    return Mesh(vertices.reshape(-1, 3), faces.reshape(-1, 3))


def _neighbours(points: np.ndarray, cloud: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances and rows, nearest first. A point of the cloud is its own first neighbour."""
    return KDTree(cloud).query(points, min(most, len(cloud)))
