"""What a user says about a scan, checked, and the scan read by it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpc_bench.errors import UserError, unknown
from mpc_bench.progress import say
from mpc_bench.readers.cloud_files import read_cloud, usable_points
from mpc_bench.readers.stored_pixels import Pixels
from mpc_bench.scans import viewpoints
from mpc_bench.scans.completion import FEWEST_POINTS, require_a_shape
from mpc_bench.scans.depth_images import IMAGE_SUFFIXES, DepthImage, DepthView, read_depth_image
from mpc_bench.scans.masks import Mask, read_mask
from mpc_bench.scans.one_object import require_one_object
from mpc_bench.scans.organised_clouds import read_organised
from mpc_bench.scans.outliers import without_outliers
from mpc_bench.scans.viewpoints import SENSOR_FRAMES, UPRIGHT, Viewpoint

_DEPTH_CAUSES = """\
Likely causes:
- It shows the background or other objects. Give --mask, bright on one object alone.
- Empty pixels hold a number, such as 65535 in an image of floats. Set them to 0.
- The values are not depths, or each has its two bytes swapped, as in a PGM that was written low byte first."""
_CLOUD_CAUSES = """\
This organised cloud seems to show the background or other objects. Keep only one object's points.
If it does show just one object, give --frame {}."""


class Scan(NamedTuple):
    measured: np.ndarray  # (N, 3) float64: every point
    surface: np.ndarray  # a sample of them, without outliers
    frame: str | None  # its sensor's, or None for world coordinates
    depth: DepthView | None = None


@dataclass(frozen=True)
class Capture:
    """How a scan was taken. docs/scans.md describes each field."""

    camera: tuple[float, float] | None = None
    up: str | None = None
    frame: str | None = None
    intrinsics: object = None
    depth_scale: float | None = None
    mask: Pixels | None = None
    label: int | str | None = None  # a number, or "all"
    ray_depth: bool = False

    def __post_init__(self) -> None:
        if self.camera is not None and (np.shape(self.camera) != (2,) or not np.isfinite(self.camera).all()):
            raise UserError("--camera takes two finite angles in degrees: an azimuth and an elevation.")
        if self.up not in (None, *UPRIGHT):
            raise UserError(f"The upward axis is z or y, not {self.up!r}.")
        if self.frame not in (None, *SENSOR_FRAMES):
            raise unknown("frame", str(self.frame), SENSOR_FRAMES)
        if self.intrinsics is None and (self.mask is not None or self.depth_scale is not None or self.ray_depth):
            raise UserError("--mask, --depth-scale and --ray-depth are for a depth image, which needs --intrinsics.")
        if not isinstance(self.label, int | None) and self.label != "all":
            raise UserError(f"--label takes a whole number or all, not {self.label!r}.")
        if self.label is not None and self.mask is None:
            raise UserError("--label picks among the objects of a mask. Give --mask too.")
        if self.intrinsics is not None and self.frame == "opengl":
            raise UserError("A depth image's points are in the opencv frame. Leave out --frame.")
        if (self.frame or self.intrinsics is not None) and (self.camera is not None or self.up is not None):
            raise UserError(
                "--up and --camera are for world coordinates. A scan in its sensor's own frame needs neither."
            )

    def read(self, given: Pixels) -> Scan:
        """The scan's one object, or the one that has the label."""
        if self.intrinsics is not None:
            assert not isinstance(self.label, str)
            image, mask = self.read_scene(given)
            return object_in(image, None if mask is None else mask.of(self.label))
        if not isinstance(given, Path):
            return _scan(usable_points(given), self.frame)
        if given.suffix.lower() in IMAGE_SUFFIXES:
            raise UserError(f"{given} is an image. If it holds depths, give --intrinsics FX FY CX CY.")
        is_told = self.frame or self.up or self.camera is not None
        organised = None if is_told else read_organised(given)
        if organised is None:
            return _scan(read_cloud(given), self.frame)
        say(f"This organised cloud is in its sensor's frame, so it is read as with --frame {organised.frame}.")
        scan = _scan(organised.points, organised.frame)
        require_one_object(scan.measured, organised.pixels, scan.surface, False, _CLOUD_CAUSES.format(scan.frame))
        return scan

    def read_scene(self, given: Pixels) -> tuple[DepthImage, Mask | None]:
        image = read_depth_image(given, self.intrinsics, self.depth_scale, self.ray_depth)
        return image, None if self.mask is None else read_mask(self.mask, image.depths.shape, self.label is not None)

    def viewpoint(self, scan: Scan, wants_sensor: bool, usual_up: str = "z") -> Viewpoint:
        """`wants_sensor` says that the model goes by where the scan was seen from, and not by a photo."""
        if scan.frame:
            return viewpoints.of_a_sensor(scan.surface, scan.frame)
        up = self.up or usual_up
        if self.camera is not None:
            return Viewpoint(UPRIGHT[up], float(self.camera[0]), float(self.camera[1]), is_sensor=wants_sensor)
        if not wants_sensor:
            return Viewpoint(UPRIGHT[up])
        guess = viewpoints.guessed(scan.surface, up)
        say(
            f"With {up} up, the scan seems to be taken from azimuth {guess.azimuth:.0f} and elevation "
            f"{guess.elevation:.0f}. If you know better, give --camera, or --frame for a cloud in its sensor's frame."
        )
        return guess


def object_in(image: DepthImage, mask: np.ndarray | None) -> Scan:
    view = image.view(mask)
    scan = _scan(view.points, "opencv", view)
    require_one_object(view.points, view.pixels, scan.surface, mask is not None, _DEPTH_CAUSES)
    return scan


def _scan(measured: np.ndarray, frame: str | None, depth: DepthView | None = None) -> Scan:
    surface = without_outliers(require_a_shape(measured))
    return Scan(measured, surface if len(surface) >= FEWEST_POINTS else measured, frame, depth)
