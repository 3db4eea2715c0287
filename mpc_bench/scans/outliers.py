"""Leaving out the points that belong to no surface, such as the flying pixels at a depth image's edges."""

import numpy as np
from scipy.spatial import KDTree

from mpc_bench.progress import say

_MOST_POINTS = 20_000  # that are looked at; a network gets far fewer
_NEIGHBOURS = 6
_ISOLATED = 4.0  # times the usual distance to those neighbours
_NEVER_ISOLATED = 0.03  # of the object's radius
_MOST_ISOLATED = 0.03  # a larger share of the points is a part that was scanned more coarsely
_FAR_OFF = (0.02, 0.25), (0.2, 1.0)  # up to that share of the points, beyond a gap of so many radii
_OFF_THE_COMPLETION, _MOST_REJECTED = 0.1, 0.2  # in radii, and as a share of the points


def without_outliers(scan: np.ndarray) -> np.ndarray:
    """A sample of the (N, 3) points, without those that are isolated or in a small group far from the rest."""
    if len(scan) > _MOST_POINTS:
        scan = scan[np.sort(np.random.default_rng(0).choice(len(scan), _MOST_POINTS, replace=False))]
    offsets = scan - np.median(scan, axis=0)
    distances = np.linalg.norm(offsets, axis=1)
    radius = _radius_of_the_bulk(np.sort(distances))
    if not 0 < radius < np.inf:
        return scan
    near = distances <= radius
    kept = scan[near][_have_neighbours(offsets[near] / radius)]
    if len(kept) < 0.99 * len(scan):
        say(
            f"{1 - len(kept) / len(scan):.0%} of the points are outliers that lie apart from the rest. "
            "The model does not get them."
        )
    return kept


def inliers(scan: np.ndarray, surface: np.ndarray) -> np.ndarray:
    """All of the scan's points that are not outliers, given the sample of them that `without_outliers` kept."""
    if len(scan) <= _MOST_POINTS:
        return surface
    center = np.median(surface, axis=0)
    radius = np.linalg.norm(surface - center, axis=1).max()
    distinct = np.unique((surface - center) / radius, axis=0)
    distances = KDTree(distinct).query(
        (scan - center) / radius, distance_upper_bound=_outlier_spacing(_spacing(distinct))
    )
    return scan[np.isfinite(distances[0])]


def confirmed(surface: np.ndarray, completion: np.ndarray) -> np.ndarray:
    """The measured points that lie on a completion, from a model that has learned to leave outliers out."""
    radius = np.linalg.norm(completion - completion.mean(axis=0), axis=1).max()
    gaps = KDTree(completion).query(surface)[0]
    return surface[gaps <= max(_OFF_THE_COMPLETION * radius, np.quantile(gaps, 1 - _MOST_REJECTED))]


def _radius_of_the_bulk(ascending: np.ndarray) -> float:
    radius = ascending[-1]
    for share, gap in _FAR_OFF:
        outermost = ascending[-1 - int(share * len(ascending)) :]
        edges = outermost[:-1][outermost[1:] > (1 + gap) * outermost[:-1]]
        radius = edges.min(initial=radius)
    return float(radius)


def _have_neighbours(points: np.ndarray) -> np.ndarray:
    # Duplicates do not count as neighbours. One key for each point finds them, and sorts much faster than three.
    keys = points[:, 0] + np.pi * points[:, 1] + np.e**2 * points[:, 2]
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    spacing = _spacing(points[firsts])
    return (spacing <= _outlier_spacing(spacing))[places]


def _spacing(distinct: np.ndarray) -> np.ndarray:
    """The distance to each point's last neighbour. Our kNN kernel would make a new installation wait to compile it."""
    return KDTree(distinct, balanced_tree=False).query(distinct, [min(_NEIGHBOURS + 1, len(distinct))])[0][:, 0]


def _outlier_spacing(spacing: np.ndarray) -> float:
    usual, coarse = np.quantile(spacing, [0.5, 1 - _MOST_ISOLATED])
    return max(_ISOLATED * usual, 1.5 * coarse, _NEVER_ISOLATED)
