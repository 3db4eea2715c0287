"""What a user says about a scan, checked, and the scan read by it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpc_bench.errors import UserError, unknown
from mpc_bench.progress import say
from mpc_bench.readers.cloud_files import read_cloud, usable_points
from mpc_bench.scans import viewpoints
from mpc_bench.scans.completion import FEWEST_POINTS, require_a_shape
from mpc_bench.scans.depth_images import IMAGE_SUFFIXES, DepthView, Intrinsics, Pixels, read_depth_view
from mpc_bench.scans.outliers import without_outliers
from mpc_bench.scans.viewpoints import SENSOR_FRAMES, UPRIGHT, Viewpoint


class Scan(NamedTuple):
    measured: np.ndarray  # (N, 3) float64: every point
    surface: np.ndarray  # a sample of them, without outliers
    depth: DepthView | None


@dataclass(frozen=True)
class Capture:
    """How a scan was taken. docs/scans.md describes each field."""

    camera: tuple[float, float] | None = None
    up: str | None = None
    frame: str | None = None
    intrinsics: object = None
    depth_scale: float | None = None
    mask: Pixels | None = None

    def __post_init__(self) -> None:
        if self.camera is not None and (np.shape(self.camera) != (2,) or not np.isfinite(self.camera).all()):
            raise UserError("--camera takes two finite angles in degrees: an azimuth and an elevation.")
        if self.up not in (None, *UPRIGHT):
            raise UserError(f"The upward axis is z or y, not {self.up!r}.")
        if self.frame not in (None, *SENSOR_FRAMES):
            raise unknown("frame", str(self.frame), SENSOR_FRAMES)
        if self.intrinsics is None and (self.mask is not None or self.depth_scale is not None):
            raise UserError("--mask and --depth-scale are for a depth image, which also needs --intrinsics.")
        if self.intrinsics is not None and self.frame == "opengl":
            raise UserError("A depth image's points are in the opencv frame. Leave out --frame.")
        if self.sensor_frame and (self.camera is not None or self.up is not None):
            raise UserError("--up and --camera are for world coordinates. A sensor's own frame needs neither.")

    @property
    def sensor_frame(self) -> str | None:
        return self.frame if self.intrinsics is None else "opencv"

    def read(self, given: Path | np.ndarray) -> Scan:
        depth = None
        if self.intrinsics is not None:
            scale = 1 if self.depth_scale is None else self.depth_scale
            depth = read_depth_view(given, Intrinsics.of(self.intrinsics), scale, self.mask)
            measured = depth.points
        elif not isinstance(given, Path):
            measured = usable_points(given)
        elif given.suffix.lower() in IMAGE_SUFFIXES:
            raise UserError(f"{given} is an image. If it holds depths, give --intrinsics FX FY CX CY.")
        else:
            measured = read_cloud(given)
        if depth is not None and depth.mask is None and len(measured) > np.prod(depth.shape) / 2:
            say("Most pixels have a depth, and all are taken for the object. If some are its background, give --mask.")
        surface = without_outliers(require_a_shape(measured))
        return Scan(measured, surface if len(surface) >= FEWEST_POINTS else measured, depth)

    def viewpoint(self, surface: np.ndarray, wants_sensor: bool, usual_up: str = "z") -> Viewpoint:
        """`wants_sensor` says that the model goes by where the scan was seen from, and not by a photo."""
        if self.sensor_frame:
            return viewpoints.of_a_sensor(surface, self.sensor_frame)
        up = self.up or usual_up
        if self.camera is not None:
            return Viewpoint(UPRIGHT[up], float(self.camera[0]), float(self.camera[1]), is_sensor=wants_sensor)
        if not wants_sensor:
            return Viewpoint(UPRIGHT[up])
        guess = viewpoints.guessed(surface, up)
        say(
            f"With {up} up, the scan seems to be taken from azimuth {guess.azimuth:.0f} and elevation "
            f"{guess.elevation:.0f}. If you know better, give --camera, or --frame for a cloud in its sensor's frame."
        )
        return guess
