"""Leaving out the points that belong to no surface, such as the flying pixels at a depth image's edges."""

import numpy as np

from mpc_bench.kernels.knn import nearest_k

_MOST_POINTS = 30_000  # that are looked at; a network gets far fewer
_NEIGHBOURS = 6
_LONELY = 4.0  # times the usual distance to those neighbours,
_NEVER_LONELY = 0.03  # unless that is less than this share of the object's radius
_MOST_FAR_OFF, _GAP = 0.02, 0.25  # a share of the points, that lies so many radii beyond the rest


def without_strays(scan: np.ndarray) -> np.ndarray:
    """A sample of the (N, 3) points, less those that are alone or in a small group far from the rest."""
    if len(scan) > _MOST_POINTS:
        scan = scan[np.sort(np.random.default_rng(0).choice(len(scan), _MOST_POINTS, replace=False))]
    offsets = scan - np.median(scan, axis=0)
    distances = np.linalg.norm(offsets, axis=1)
    outermost = np.sort(distances)[-1 - int(_MOST_FAR_OFF * len(scan)) :]
    radius = outermost[0]
    if not 0 < radius < np.inf:
        return scan
    gaps = np.flatnonzero(np.diff(outermost) > _GAP * radius)
    near = distances <= outermost[gaps[0] if len(gaps) else -1]

    # Padding repeats points, and a point's copies are no neighbours.
    distinct, places = np.unique((offsets[near] / radius).astype(np.float32), axis=0, return_inverse=True)
    last = nearest_k(distinct, distinct, min(_NEIGHBOURS + 1, len(distinct)))[:, -1]
    spacing = np.linalg.norm(distinct - distinct[last], axis=1)
    has_company = spacing <= max(_LONELY * np.median(spacing), _NEVER_LONELY)
    return scan[near][has_company[places.ravel()]]
