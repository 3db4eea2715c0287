"""Where the cameras stand, and how a point lands in an image."""

import math
from dataclasses import dataclass

import numpy as np

# (azimuth, elevation) in degrees, in the order of the table in the authors' loader, whose irregularity is theirs.
PROTOCOL_ANGLES = (
    (0, 90), (0, -90),
    (0, 0), (0, 45), (0, -45), (36, 0), (36, 45), (36, -45), (72, 0), (72, 45), (72, -45),
    (108, 0), (108, -45), (108, 45), (144, 0), (144, -45), (144, 45), (180, 0), (180, -45), (180, 45),
    (216, 0), (216, -45), (216, 45), (252, 0), (252, -45), (252, 45),
    (288, 0), (288, 45), (288, -45), (324, 0), (324, 45), (324, -45),
)  # fmt: skip

# Their pictures go level, above, below at every azimuth. So where the table does not, two views trade places.
_TRADED = {12: 13, 13: 12, 15: 16, 16: 15, 18: 19, 19: 18, 21: 22, 22: 21, 24: 25, 25: 24}
# For each of our views, the one of theirs that has its camera, and the other way round.
AUTHORS_ORDER = tuple(_TRADED.get(view, view) for view in range(len(PROTOCOL_ANGLES)))


@dataclass(frozen=True)
class Rig:
    """Cameras that look at the origin from `distance`."""

    rotations: np.ndarray  # (V, 3, 3), with the rows right, up and back
    distance: float
    fov_degrees: float

    def focal_length(self, size: int) -> float:
        return focal_length(size, self.fov_degrees)

    def project(self, rotated: np.ndarray, size: int) -> np.ndarray:
        """(N, 3) points in a camera's frame to (N, 2) columns and rows, with pixel centres at +0.5."""
        zoom = self.focal_length(size) / (self.distance - rotated[:, 2:])
        return size / 2 + rotated[:, :2] * zoom * (1, -1)


def focal_length(size: int, fov_degrees: float) -> float:
    """In pixels, for an image of `size` x `size`."""
    sine, cosine = _sin_cos(fov_degrees / 2)
    return size / 2 * cosine / sine


def intrinsics(size: int, focal: float) -> np.ndarray:
    """(3, 3): takes a point relative to a camera that looks along -z to (column w, row w, w), with w the depth."""
    middle = size / 2
    return np.array([[focal, 0, -middle], [0, -focal, -middle], [0, 0, -1]])


def camera_matrix(size: int, distance: float, fov_degrees: float) -> np.ndarray:
    """(3, 4): takes (x, y, z, 1), in the frame of a camera of a rig, to (column w, row w, w), with w the depth."""
    linear = intrinsics(size, focal_length(size, fov_degrees))
    return np.column_stack([linear, -distance * linear[:, 2]])


def aimed_camera(
    size: int, distance: float, fov_degrees: float, rotation: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """As `camera_matrix`, in float32, for a camera that looks at `target`. `rotation` has its right, up and back."""
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, -rotation @ target
    return (camera_matrix(size, distance, fov_degrees) @ pose).astype(np.float32)


def rotation_at(azimuth: float, elevation: float) -> np.ndarray:
    return _rotation(*_sin_cos(azimuth), *_sin_cos(elevation))


def protocol_rotations() -> np.ndarray:
    return np.stack([rotation_at(*angles) for angles in PROTOCOL_ANGLES])


def authors_rotation_at(azimuth: float, elevation: float) -> np.ndarray:
    """How the authors' loader turns a sample's clouds. For most views that is not the upright camera's rotation."""
    turn = about_y(-azimuth)
    for step in about_x(elevation), about_y(-90), about_x(-90):
        turn = sum(turn[:, [inner]] * step[inner] for inner in range(3)) + np.zeros((3, 3))  # `@` would use BLAS
    return turn


def about_x(degrees: float) -> np.ndarray:
    """Right-handed, on column vectors."""
    sine, cosine = _sin_cos(degrees)
    return np.array([[1, 0, 0], [0, cosine, -sine], [0, sine, cosine]])


def about_y(degrees: float) -> np.ndarray:
    sine, cosine = _sin_cos(degrees)
    return np.array([[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]])


def about_z(degrees: float) -> np.ndarray:
    sine, cosine = _sin_cos(degrees)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def even_rotations(count: int, lowest: float = -90, highest: float = 90) -> np.ndarray:
    """A Fibonacci spiral from top to bottom: each camera has an equal share of the sphere between two elevations."""
    golden_angle = 180 * (3 - math.sqrt(5))
    bottom, top = _sin_cos(lowest)[0], _sin_cos(highest)[0]
    heights = [top - (top - bottom) * (2 * view + 1) / (2 * count) for view in range(count)]
    return np.stack(
        [_rotation(*_sin_cos(golden_angle * view), z, math.sqrt(1 - z * z)) for view, z in enumerate(heights)]
    )


def _rotation(sin_a: float, cos_a: float, sin_e: float, cos_e: float) -> np.ndarray:
    right = (-sin_a, cos_a, 0.0)
    up = (-sin_e * cos_a, -sin_e * sin_a, cos_e)
    back = (cos_e * cos_a, cos_e * sin_a, sin_e)
    return np.array([right, up, back]) + 0.0  # no negative zeros


def _sin_cos(degrees: float) -> tuple[float, float]:
    """By Taylor series, because the C library's last bit depends on the CPU. Exact at right angles."""
    quarter = round(degrees / 90)
    angle = (degrees - 90 * quarter) * math.pi / 180
    sine = cosine = 1.0
    for order in range(20, 0, -2):
        sine = 1 - sine * angle * angle / (order * (order + 1))
        cosine = 1 - cosine * angle * angle / (order * (order - 1))
    sine *= angle
    return [(sine, cosine), (cosine, -sine), (-sine, -cosine), (-cosine, sine)][quarter % 4]
