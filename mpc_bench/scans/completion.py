"""A scan into a model's frame, through the model, and back."""

from dataclasses import dataclass

import numpy as np
import torch

from mpc_bench.baselines.network import Network
from mpc_bench.datasets.batches import Batch, float_images
from mpc_bench.errors import UserError
from mpc_bench.kernels.fps import farthest_points
from mpc_bench.models.normalising import ESTIMATED_RADIUS, partial_frame
from mpc_bench.models.running import check_prediction, evaluating
from mpc_bench.protocol.cameras import about_x, authors_rotation_at, camera_matrix, rotation_at
from mpc_bench.records.datasets import ImageFormat
from mpc_bench.runtime.seeding import seeded

_FEWEST_POINTS = 16
_LARGEST_SHARE = 0.4  # of the complete cloud: the most that a benchmark partial holds


@dataclass(frozen=True)
class Viewpoint:
    """Where a scan's photo was taken from: in degrees, in the scan's coordinates."""

    azimuth: float = 0
    elevation: float = 0
    up: str = "z"

    def __post_init__(self) -> None:
        if not np.isfinite([self.azimuth, self.elevation]).all():
            raise UserError("--camera takes two finite angles in degrees.")
        if self.up not in ("z", "y"):
            raise UserError(f"The upward axis is z or y, not {self.up!r}.")

    def rotation(self, frame: str) -> np.ndarray:
        """From the scan's coordinates to those of a sample, in a dataset with that frame, whose image is from here."""
        turn = (authors_rotation_at if frame == "authors" else rotation_at)(self.azimuth, self.elevation)
        return turn @ about_x(90) if self.up == "y" else turn


@dataclass(frozen=True)
class Completer:
    """A network, with the kind of samples that it trained on."""

    network: Network
    points: int
    images: ImageFormat
    device: torch.device

    def blank_image(self) -> np.ndarray:
        return np.full((1, self.images.size, self.images.size), self.images.background, np.uint8)

    def complete(self, scan: np.ndarray, pixels: np.ndarray, viewpoint: Viewpoint) -> np.ndarray:
        """(points, 3) float64, in the scan's coordinates."""
        unit = np.ptp(scan, axis=0).max() if len(scan) >= _FEWEST_POINTS else 0
        if not 0 < unit < np.inf:
            raise UserError(
                f"A scan needs {_FEWEST_POINTS} or more points that are not all the same. This has {len(scan)}."
            )
        # Float32 comes only after the offset and the unit are gone.
        rotation = viewpoint.rotation(self.images.frame)
        turned = ((scan - scan[0]) / unit @ rotation.T).astype(np.float32)
        most = int(_LARGEST_SHARE * self.points)
        thinned = turned if len(turned) <= most else turned[farthest_points(turned, most)]
        partial = torch.from_numpy(np.resize(thinned, (self.points, 3)))[None].to(self.device)
        center, radius = partial_frame(partial)
        scale = radius / ESTIMATED_RADIUS

        image = float_images(torch.tensor(pixels[None], device=self.device))
        batch = Batch((partial - center) / scale, image, self._camera(viewpoint))
        with evaluating(self.network, self.device), seeded(0, self.device):
            prediction = check_prediction(self.network(batch), ["the scan"], partial)
        restored = (prediction * scale + center)[0].cpu().numpy().astype(np.float64)
        return restored @ rotation * unit + scan[0]

    def _camera(self, viewpoint: Viewpoint) -> torch.Tensor | None:
        """A photo is taken to be framed like the training images: it looks at the object's estimated centre."""
        lens = self.images.lens
        if lens is None:
            if self.network.needs.camera:
                raise UserError("This model needs a camera, and that of the data it trained on is unknown.")
            return None
        camera = camera_matrix(self.images.size, lens.distance, lens.fov_degrees)
        camera[:, :3] = camera[:, :3] @ viewpoint.rotation("camera") @ viewpoint.rotation(self.images.frame).T
        return torch.tensor(camera[None], dtype=torch.float32, device=self.device)
