"""Where a scan was seen from: as its user says, as its sensor's frame implies, or as its shape suggests."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mpc_bench.baselines.frustum.frames import LEVEL_BONUS, candidate_frames, frame_scores
from mpc_bench.baselines.frustum.partials import VisiblePoints, distinct_points, normal_projections
from mpc_bench.baselines.frustum.pictures import from_depths
from mpc_bench.errors import UserError
from mpc_bench.geometry.sampling import box_of, longest_side
from mpc_bench.loading.model import partial_frame
from mpc_bench.protocol.cameras import about_x, about_z, authors_rotation_at, even_rotations, rotation_at

# To a frame with z up.
UPRIGHT = {"z": np.eye(3), "y": about_x(90)}
# Each sensor frame's up and forward.
SENSOR_FRAMES = {"opencv": ((0, -1, 0), (0, 0, 1)), "opengl": ((0, 1, 0), (0, 0, -1))}

_FOR_FRAMES, _FOR_DIRECTIONS = 820, 2000  # points
_ROLLS, _FINER = range(-30, 31, 6), 3  # degrees; the best roll is then tried that much to either side
_PER_DEGREE_OF_ROLL, _FROM_BELOW = 0.012, 0.3  # what a frame's score loses
_DIRECTIONS, _DISTANCE, _BINS, _BEHIND = 400, 3.3, 56, 0.07
_HIDDEN, _BULGE, _SIDE, _BELOW = 40, 1.9, 3.7, 10  # the cues to a direction, weighted by a fit to training scans


@dataclass(frozen=True)
class Viewpoint:
    upright: np.ndarray  # from the scan's coordinates to a frame with z up
    azimuth: float = 0  # in that frame, in degrees
    elevation: float = 0
    is_sensor: bool = False  # whether the scan was seen from here, and not only a photo
    position: np.ndarray | None = None  # in the scan's coordinates, if more than a direction is known

    def rotation(self, frame: str = "camera") -> np.ndarray:
        """From the scan's coordinates to those of a sample, in a dataset with that frame, whose image is from here."""
        if frame == "own":  # the user's own pairs, which lie as their scans do
            return np.eye(3)
        if frame in ("pcn", "shapenet"):
            return UPRIGHT["y"].T @ self.upright
        return (authors_rotation_at if frame == "authors" else rotation_at)(self.azimuth, self.elevation) @ self.upright


def of_a_sensor(scan: np.ndarray, frame: str) -> Viewpoint:
    """For a scan in its sensor's frame. A hand-held sensor is never quite level, so up is taken from the object."""
    up, forward = (np.array(axis, float) for axis in SENSOR_FRAMES[frame])
    in_front = np.mean(scan @ forward > 0)
    if in_front < 0.99:
        other = next(name for name in SENSOR_FRAMES if name != frame)
        advice = f"Try --frame {other}" if in_front < 0.01 else "If it is in world coordinates, give --up instead"
        raise UserError(f"In the {frame} frame, {1 - in_front:.0%} of this scan lies behind the sensor. {advice}.")
    aimed = _aimed_at(scan, up)
    roll, elevation = _roll_and_elevation(_visible(scan @ aimed.T, _FOR_FRAMES))
    upright = rotation_at(0, elevation).T @ about_z(roll) @ aimed
    return Viewpoint(upright, 0, elevation, is_sensor=True, position=np.zeros(3))


def shared_viewpoint(viewpoints: Sequence[Viewpoint], scans: Sequence[np.ndarray]) -> Viewpoint:
    """For several objects in one sensor's frame: towards their middle, with the up that most points agree on."""
    ups = np.stack([viewpoint.upright[2] for viewpoint in viewpoints])
    disagreement = np.linalg.norm(ups[:, None] - ups, axis=2) @ [len(scan) for scan in scans]
    up = ups[disagreement.argmin()]
    aimed = _aimed_at(np.concatenate(scans), up)
    elevation = float(np.degrees(np.arcsin(aimed[2] @ up)))
    return Viewpoint(rotation_at(0, elevation).T @ aimed, 0, elevation, is_sensor=True, position=np.zeros(3))


def _aimed_at(scan: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The right, up and back of a camera at the origin that looks at the scan's middle."""
    back = _unit(-box_of(scan)[0])
    right = _unit(np.cross(up, back))
    return np.stack([right, np.cross(back, right), back])


def guessed(scan: np.ndarray, up: str) -> Viewpoint:
    """From its sensor, no point of a scan hides another and the scan bulges. And few sensors look up."""
    visible = _visible(scan @ UPRIGHT[up].T, _FOR_DIRECTIONS)
    rotations = torch.from_numpy(even_rotations(_DIRECTIONS)).float()
    directions, points, middle = rotations[:, 2], visible.points[0], visible.mean()[0, 0]
    normals = normal_projections(visible)[0]
    bulge = (normals @ (points[: len(normals)] - middle)[..., None]).mean(dim=0)[:, 0]
    towards = _BULGE * bulge / (bulge.norm() + 0.02) + _SIDE * middle / (middle.norm() + 0.05)
    scores = directions @ towards - _HIDDEN * (_hidden_shares(points, rotations) + 0.004).sqrt()
    scores -= _BELOW * (-directions[:, 2]).clamp(min=0)
    near_the_best = directions @ directions[scores.argmax()] > 0.5
    x, y, z = (scores[near_the_best].softmax(dim=0) @ directions[near_the_best]).tolist()
    azimuth, elevation = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    return Viewpoint(UPRIGHT[up], float(azimuth), float(elevation), is_sensor=True)


def _hidden_shares(points: Tensor, rotations: Tensor) -> Tensor:
    x, y, nearness = (rotations @ points.T).unbind(dim=1)
    zoom = 0.95 * _DISTANCE / (_DISTANCE - nearness)
    columns, rows = (((along * zoom + 1) * (_BINS / 2)).long().clamp(0, _BINS - 1) for along in (x, y))
    bins = rows * _BINS + columns
    front = torch.full((len(rotations), _BINS**2), -2.0).scatter_reduce(1, bins, nearness, "amax")
    return (front.gather(1, bins) - nearness > _BEHIND).float().mean(dim=1)


def _roll_and_elevation(visible: VisiblePoints) -> tuple[float, float]:
    """Of the camera whose frame the points are in, against the object's own axes."""
    _, up, back = torch.eye(3)[:, None]
    picture, normals, level = from_depths(visible.points, back, up), normal_projections(visible), candidate_frames()
    cosines, sines = level[:, 1, 1], level[:, 1, 2]

    def best_of(rolls: Sequence[int]) -> tuple[int, float]:
        turns = torch.from_numpy(np.stack([about_z(roll) for roll in rolls])).float()
        frames = (level @ turns[:, None]).flatten(0, 1)
        scores = frame_scores(frames[None], visible.points, normals, picture, centred=False).view(len(rolls), -1)
        scores += LEVEL_BONUS * cosines - _FROM_BELOW * (-sines).clamp(min=0)
        scores -= _PER_DEGREE_OF_ROLL * torch.tensor(rolls).abs()[:, None]
        roll, best = divmod(int(scores.argmax()), len(level))
        return rolls[roll], float(torch.atan2(sines[best], cosines[best]).rad2deg())

    roll, _ = best_of(_ROLLS)
    return best_of([roll - _FINER, roll, roll + _FINER])


def unitless(scan: np.ndarray) -> Tensor:
    """Without its offset and unit, and so fit for float32."""
    return torch.from_numpy((scan - scan[0]) / longest_side(scan))


def _visible(scan: np.ndarray, most: int) -> VisiblePoints:
    points = unitless(scan).float()[None]
    center, radius = partial_frame(points)
    return distinct_points((points - center) / radius, most)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
