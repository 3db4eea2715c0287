"""An organised PCD keeps the rows and columns of its depth image, which tell whether it is in the sensor's frame."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpc_bench.readers.cloud_files import read_rows
from mpc_bench.readers.pcd import LONGEST_HEADER, pcd_width
from mpc_bench.scans.completion import FEWEST_POINTS
from mpc_bench.scans.viewpoints import SENSOR_FRAMES

_MISFIT = 0.05  # of the pixels' spread, which leaves room for a lens's distortion


class OrganisedCloud(NamedTuple):
    points: np.ndarray  # (N, 3) float64: the measured ones, row by row
    pixels: np.ndarray  # (H, W) bool: where those are
    frame: str


def read_organised(path: Path) -> OrganisedCloud | None:
    """None for any other file, such as an organised cloud that was moved to world coordinates, or a lidar's."""
    if path.suffix.lower() != ".pcd":
        return None
    with path.open("rb") as file:
        width = pcd_width(file.read(LONGEST_HEADER))
    if width is None:
        return None
    with np.errstate(invalid="ignore"):  # widening some kinds of NaN would warn
        rows = read_rows(path).astype(np.float64)
    measured = np.isfinite(rows).all(axis=1) & rows.any(axis=1)
    if len(rows) % width or np.count_nonzero(measured) < FEWEST_POINTS:
        return None
    points, pixels = rows[measured], measured.reshape(-1, width)
    for frame, (up, forward) in SENSOR_FRAMES.items():
        depths = points @ forward
        if (depths > 0).all() and _lie_on_a_grid(points[:, 0] / depths, points @ up / depths, pixels):
            return OrganisedCloud(points, pixels, frame)
    return None


def _lie_on_a_grid(across: np.ndarray, upwards: np.ndarray, pixels: np.ndarray) -> bool:
    """Whether the points' directions step evenly with their columns and rows, as a pinhole camera's do."""
    rows, columns = np.nonzero(pixels)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.array([np.corrcoef(across, columns)[0, 1], np.corrcoef(upwards, rows)[0, 1]])
    return bool((1 - correlations**2 < _MISFIT**2).all())
