"""A scan into a model's frame, through the model, and back."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree

from mpc_bench import ops
from mpc_bench.datasets.batches import Batch, float_images
from mpc_bench.datasets.padding import padded
from mpc_bench.errors import UserError
from mpc_bench.geometry.sampling import box_of, longest_side
from mpc_bench.loading.model import Model, check_prediction, partial_frame
from mpc_bench.loading.modes import evaluating
from mpc_bench.protocol.cameras import camera_matrix
from mpc_bench.protocol.recipe import MAX_SHARE
from mpc_bench.records.datasets import Extent, ImageFormat, Lens, SampleFormat
from mpc_bench.runtime.seeding import seeded
from mpc_bench.scans.depth_images import DepthView
from mpc_bench.scans.viewpoints import Viewpoint, unitless

FEWEST_POINTS = 16
ESTIMATED_RADIUS = 0.97  # the median of a benchmark partial, about the middle of its bounding box
_HIDDEN = 0.03  # of the object's radius: a point that far from the scan is no part of it
_NEAREST_SENSOR = 1.2  # radii


@dataclass(frozen=True)
class Placed:
    """A scan as a model gets it."""

    partial: np.ndarray  # (points, 3) float32
    viewpoint: Viewpoint
    rotation: np.ndarray
    center: np.ndarray  # in the scan's coordinates
    radius: float

    def outwards(self, points: np.ndarray) -> np.ndarray:
        return points.astype(np.float64) @ self.rotation * self.radius + self.center

    def sensor(self) -> np.ndarray | None:
        """Its place in the viewpoint's frame, in radii, if that is known and a camera there could frame the scan."""
        if self.viewpoint.position is None:
            return None
        place = self.viewpoint.rotation() @ (self.viewpoint.position - self.center) / self.radius
        return place if place[2] > _NEAREST_SENSOR else None

    def camera(self, size: int, lens: Lens) -> np.ndarray:
        """(3, 4), for the scan's own coordinates. It frames the object as `lens` does, from the sensor if it can."""
        turn, shear = self.viewpoint.rotation() / self.radius, np.eye(4)
        distance, fov_degrees = lens.distance, lens.fov_degrees
        if (sensor := self.sensor()) is not None:
            x, y, z = sensor
            shear[:2, 2] = -x / z, -y / z
            half_width = distance * math.tan(math.radians(fov_degrees / 2))
            distance, fov_degrees = z, 2 * math.degrees(math.atan(half_width / z))
        return camera_matrix(size, distance, fov_degrees) @ shear @ _affine(turn, -turn @ self.center)

    def camera_inside(self, size: int, lens: Lens) -> np.ndarray:
        """The same, for the model's coordinates."""
        return self.camera(size, lens) @ _affine(self.rotation.T * self.radius, self.center)


@dataclass(frozen=True)
class Completer:
    """A network, with the kind of samples that it trained on."""

    model: Model
    format: SampleFormat
    device: torch.device

    @property
    def images(self) -> ImageFormat:
        return self.format.images

    @property
    def reads_image(self) -> bool:
        return self.model.needs.image and self.images.channels > 0

    def place(self, scan: np.ndarray, viewpoint: Viewpoint) -> Placed:
        frame, count = self.images.frame, self.format.partial_points
        rotation, unit = viewpoint.rotation(frame), longest_side(scan)
        kept = thinned(scan, count if self.images.is_object_frame else int(MAX_SHARE * count))
        if self.lies_as_in_training(scan, viewpoint):
            partial = padded((kept @ rotation.T).astype(np.float32), count, self.format.padding, 0)
            return Placed(partial, viewpoint, rotation, np.zeros(3), 1.0)
        # Float32 comes only after the offset and the unit are gone.
        turned = ((kept - scan[0]) / unit @ rotation.T).astype(np.float32)
        center, radius = (tensor[0, 0].numpy() for tensor in partial_frame(torch.from_numpy(turned)[None]))
        scale = radius / np.float32(ESTIMATED_RADIUS * self.images.extent.radius)
        center = center - scale * np.array(self.images.extent.center, np.float32)
        partial = padded((turned - center) / scale, count, self.format.padding, 0)
        return Placed(partial, viewpoint, rotation, scan[0] + center @ rotation * unit, float(scale[0]) * unit)

    def lies_as_in_training(self, scan: np.ndarray, viewpoint: Viewpoint) -> bool:
        """Whether it is already placed as the clouds of PCN, ShapeNet-55 or the user's own pairs are."""
        if not self.images.is_object_frame or viewpoint.position is not None:
            return False
        center, radius = self.images.extent.center, self.images.extent.radius
        return np.linalg.norm(scan - center, axis=1).max() <= 1.2 * radius and box_of(scan)[1] >= radius / 4

    def complete(self, placed: Placed, pixels: np.ndarray | None, view: DepthView | None = None) -> np.ndarray:
        """(points, 3) float64, in the scan's coordinates. Without `pixels` the image is blank."""
        if pixels is None:
            pixels = np.full((1, self.images.size, self.images.size), self.images.background, np.uint8)
        partial = torch.tensor(placed.partial[None], device=self.device)
        image = float_images(torch.tensor(pixels[None], device=self.device)) if self.images.channels else None
        batch = Batch(partial, image, self._camera(placed), placed.viewpoint.is_sensor, self._depth_image(placed, view))
        with evaluating(self.model, self.device), seeded(0, self.device):
            prediction = check_prediction(self.model(batch), ["the scan"], partial, None)
        points = prediction[0].cpu().numpy()
        if self.format.padding == "zeros" and points.any():  # a network that keeps its input keeps its padding too
            points = points[points.any(axis=1)]
        return placed.outwards(points)

    def _depth_image(self, placed: Placed, view: DepthView | None) -> torch.Tensor | None:
        size, lens = self.images.size, self.images.lens
        if not self.images.has_depth or lens is None or view is None or placed.sensor() is None:
            return None
        return torch.tensor(view.crop(placed.camera(size, lens), size)[None], device=self.device)

    def _camera(self, placed: Placed) -> torch.Tensor | None:
        if self.images.lens is None:
            if self.model.needs.camera:
                raise UserError("This model needs a camera, but the camera of its training data is unknown.")
            return None
        camera = placed.camera_inside(self.images.size, self.images.lens)
        return torch.tensor(camera[None], dtype=torch.float32, device=self.device)


def require_a_shape(scan: np.ndarray) -> np.ndarray:
    if len(scan) < FEWEST_POINTS or not 0 < longest_side(scan) < np.inf:
        raise UserError(f"A scan needs {FEWEST_POINTS} or more points that are not all the same. This has {len(scan)}.")
    return scan


def hidden_part(whole: np.ndarray, surface: np.ndarray, placed: Placed, extent: Extent) -> np.ndarray:
    """The points of a completion that do not lie on the measured surface."""
    return whole[KDTree(surface).query(whole)[0] > _HIDDEN * placed.radius * extent.radius]


def thinned(scan: np.ndarray, most: int) -> np.ndarray:
    """Its farthest points, if it has too many."""
    if len(scan) <= most:
        return scan
    return scan[ops.fps(unitless(scan)[None], most)[0].numpy()]


def _affine(linear: np.ndarray, offset: np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = linear, offset
    return matrix
