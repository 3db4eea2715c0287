"""Fitting a camera to silhouettes, when the directions that it looked from are known.

Each side of a silhouette's bounding box is a plane through the camera that just touches the object. Once the field of
view is given, that is linear in the point that the cameras look at and in their distance from it. Those are fitted for
each object, so it does not matter by what rule the meshes were centred and scaled for rendering.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog, minimize_scalar

from mpc_bench.geometry.transforms import rotate
from mpc_bench.protocol.cameras import Rig, focal_length

# A cloud reaches its surface's outline only here and there, so most planes pass outside it. This share may cut it.
_CUTTING = 0.25
_FIELDS_OF_VIEW = 5, 120
_FEWEST_PLANES = 16


class Views(NamedTuple):
    """One object's ground truth and silhouettes."""

    complete: np.ndarray  # (N, 3)
    masks: np.ndarray  # (V, S, S) bool, true on the object
    rotations: np.ndarray  # (V, 3, 3), with the rows right, up and back


class Aim(NamedTuple):
    target: np.ndarray  # (3,), which the cameras look at
    distance: float
    gaps: np.ndarray  # from the ground truth out to each plane, in the cloud's units


def fit_field_of_view(objects: Sequence[Views]) -> float:
    def misfit(fov_degrees: float) -> float:
        aims = [fit_aim(views, fov_degrees) for views in objects]
        # The quantile loss that `fit_aim` minimises.
        return sum(float(np.maximum(_CUTTING * aim.gaps, (_CUTTING - 1) * aim.gaps).sum()) for aim in aims if aim)

    best = minimize_scalar(misfit, bounds=_FIELDS_OF_VIEW, method="bounded", options={"xatol": 0.05})
    return round(float(best.x), 1)


def fit_aim(views: Views, fov_degrees: float) -> Aim | None:
    """None if the silhouettes are blank or fill their images, or if they put the camera inside the object."""
    normals, slopes = _touching_planes(views, fov_degrees)
    count = len(normals)
    if count < _FEWEST_PLANES:
        return None
    reach = np.einsum("pk,kn->pn", normals, views.complete.T.astype(np.float64, order="C")).max(axis=1)
    # A plane lies at normal . target + slope * distance. This is quantile regression, in its small dual form.
    terms = np.column_stack([normals, slopes])
    solved = linprog(-reach, A_eq=terms.T, b_eq=np.zeros(4), bounds=(-_CUTTING, 1 - _CUTTING))
    if not solved.success:
        return None
    unknowns = -solved.eqlin.marginals
    target, distance = unknowns[:3], float(unknowns[3])
    if distance <= np.linalg.norm(views.complete - target, axis=1).max():
        return None
    return Aim(target, distance, (terms * unknowns).sum(axis=1) - reach)


def share_on_silhouettes(views: Views, aim: Aim, fov_degrees: float) -> float:
    """The fraction of ground-truth points, over all views, that land on the silhouette or on a pixel next to it."""
    rig, size = Rig(views.rotations, aim.distance, fov_degrees), views.masks.shape[1]
    centred, landed = views.complete - aim.target, 0
    for rotation, mask in zip(views.rotations, views.masks, strict=True):
        padded = np.pad(mask, 3)
        wide = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
        near = wide[:-2] | wide[1:-1] | wide[2:]  # with a margin of 2 pixels, whose outer one is empty
        pixels = np.floor(rig.project(rotate(centred, rotation), size)) + 2
        columns, rows = pixels.clip(0, size + 3).astype(int).T
        landed += int(near[rows, columns].sum())
    return landed / (len(centred) * len(views.masks))


def _touching_planes(views: Views, fov_degrees: float) -> tuple[np.ndarray, np.ndarray]:
    """(P, 3) outward unit normals, and (P,) how far each plane moves out as the camera moves back."""
    size = views.masks.shape[1]
    focal = focal_length(size, fov_degrees)
    normals, slopes = [], []
    for (right, up, back), mask in zip(views.rotations, views.masks, strict=True):
        columns, rows = mask.any(axis=0), mask.any(axis=1)
        for outward, filled in (-right, columns), (right, columns[::-1]), (up, rows), (-up, rows[::-1]):
            margin = int(filled.argmax())
            if margin:  # or else the image is blank, or its edge cuts the object
                slope = (size / 2 - margin - 0.5) / focal
                normals.append(outward + slope * back)
                slopes.append(slope)
    lengths = np.sqrt(1 + np.square(slopes))
    return np.reshape(normals, (-1, 3)) / lengths[:, None], slopes / lengths
