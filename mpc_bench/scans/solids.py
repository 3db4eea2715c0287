"""A closed mesh around a scan and its completion: surfels, a signed distance on a voxel grid, and marching cubes.

It needs no normals that point outwards, which a single sheet or a spray of points does not have.
"""

from importlib.util import find_spec

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from mpc_bench.errors import UserError
from mpc_bench.geometry.mesh import Mesh, face_normals
from mpc_bench.geometry.sampling import box_of, surface_points
from mpc_bench.scans.surfaces import surfels

_CELLS = 150  # along the diagonal of the bounding box
_WIDEST_NOT_FLAT = 0.7  # surfels are wider there than for points, since a mesh must close
_ISOLATED = 3.0  # spacings; each point that is farther from the others would be a piece of its own
_NECK = 0.85  # a hollow is inside if every way out is narrower than this share of it
_MOST_OPEN = 0.4  # and if no more than this share of its rim is a gap
_SPECK = 0.005  # of the largest piece's volume
# In voxels:
_BALL = 5.0  # the radius of a ball that is rolled over the outside. Gaps that it cannot enter are filled
_GAP = 2.5
_MARGIN = 8
_BLUR_MEASURED, _BLUR_HIDDEN, _SEAM = 1.0, 2.0, (2, 6)
_DEPTH, _MOST_SWELLING = 0.5, 2.5  # how far inside the middle of a thin part must be, and what may be added for that
_BIAS = 0.4  # the ball touches only the peaks of the noise, which makes the object too thick


def require_mesher() -> None:
    if not find_spec("skimage"):
        raise UserError('A mesh needs scikit-image. Run `pip install ".[mesh]"` in the mpc-bench folder.')


def closed_mesh(scan: np.ndarray, made: np.ndarray) -> Mesh:
    """Watertight, with its faces counter-clockwise from outside."""
    from skimage.measure import marching_cubes

    vertices, faces = surfels(scan, made, _WIDEST_NOT_FLAT, _ISOLATED)
    cell = box_of(vertices)[1] / _CELLS
    corner = vertices.min(axis=0) - _MARGIN * cell
    surface = Mesh((vertices - corner) / cell, faces)
    shape = np.ceil(surface.vertices.max(axis=0)).astype(int) + _MARGIN + 1
    points = surface_points(surface, len(faces) + int(face_normals(*surface)[1].sum()), seed=0)
    distances = _rough_distances(points, shape)
    is_near = distances < _BALL + 2
    distances[is_near] = KDTree(points).query(np.argwhere(is_near), eps=0.1)[0]
    field = _smoothed(_signed(distances), _rough_distances((scan - corner) / cell, shape))
    field = _with_thin_parts(field)
    # No node may lie on the surface, where the vertices of several edges would fall together.
    field = np.where(_without_specks(field < 0), -1, 1) * np.maximum(np.abs(field), 0.01)
    vertices, faces, _, _ = marching_cubes(field, 0)
    return Mesh(vertices.astype(np.float64) * cell + corner, np.ascontiguousarray(faces, np.int32))


def _rough_distances(points: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """From each node to the nearest one that holds a point."""
    is_empty = np.ones(shape, bool)
    is_empty[tuple(np.rint(points).astype(int).clip(0, shape - 1).T)] = False
    return ndimage.distance_transform_edt(is_empty).astype(np.float32)


def _signed(distances: np.ndarray) -> np.ndarray:
    """The distance to the space that the ball sweeps out, negative within the object."""
    is_inside = _enclosed(distances)
    to_ball, ball = ndimage.distance_transform_edt(is_inside | (distances <= _BALL), return_indices=True)
    signed = (distances[tuple(ball)] - to_ball).astype(np.float32) + _BIAS
    # A ball at a wide hole would reach far into the hollow behind it.
    return np.where(is_inside, np.minimum(signed, -distances), signed)


def _enclosed(distances: np.ndarray) -> np.ndarray:
    """The hollows behind a neck, such as a can's with a hole in its back, but not a cup's."""
    from skimage.segmentation import watershed

    is_border = np.pad(np.zeros(np.subtract(distances.shape, 2), bool), 1, constant_values=True)
    is_seed, radius = is_border.copy(), _GAP
    while radius < _NECK * distances.max():
        rooms = ndimage.label((distances > radius) | is_border)[0]  # where a ball of that radius can move
        is_seed |= (rooms != rooms[0, 0, 0]) & (distances > radius / _NECK)
        radius *= 1.25
    basins = watershed(-distances, ndimage.label(is_seed)[0])
    is_outside = basins == basins[0, 0, 0]
    # The space between a stool's legs and rungs has necks too, but hardly any walls.
    is_rim = ndimage.binary_dilation(is_outside) & ~is_outside
    openings = np.bincount(basins[is_rim], distances[is_rim] > _GAP, minlength=basins.max() + 1)
    is_walled = openings <= _MOST_OPEN * np.bincount(basins[is_rim], minlength=basins.max() + 1)
    return is_walled[basins] & ~is_outside


def _smoothed(field: np.ndarray, to_scan: np.ndarray) -> np.ndarray:
    """Predicted parts are smoothed more than measured ones."""
    hidden = np.interp(to_scan, _SEAM, (0, 1))
    fine, coarse = (ndimage.gaussian_filter(field, sigma) for sigma in (_BLUR_MEASURED, _BLUR_HIDDEN))
    return (1 - hidden) * fine + hidden * coarse


def _with_thin_parts(field: np.ndarray) -> np.ndarray:
    """A sheet or a leg is a valley of the field that hardly reaches zero, so lower it. A thick part's side stays."""
    swelling = (ndimage.minimum_filter(field, 3) + _DEPTH).clip(0, _MOST_SWELLING)
    lowered = field - ndimage.gaussian_filter(swelling, 1)
    return ndimage.grey_opening(lowered, 3)  # closes the crack where a sheet meets a thick part


def _without_specks(is_solid: np.ndarray) -> np.ndarray:
    """Small separate pieces are removed, and enclosed holes are filled."""
    pieces = ndimage.label(ndimage.binary_fill_holes(is_solid))[0]
    volumes = np.bincount(pieces.ravel())
    volumes[0] = 0
    return (volumes > _SPECK * volumes.max())[pieces]
