"""What training and evaluation need from a dataset, wherever and however it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from mpc_bench.protocol.cameras import rotation_at
from mpc_bench.records.datasets import DatasetInfo, ImageFormat


class Choice(NamedTuple):
    """Which sample, with which image."""

    id: str
    view: int
    image_view: int

    def __str__(self) -> str:
        return f"{self.id}/{self.view}"


class Geometry(NamedTuple):
    """A sample without its image. All three are float32, in the sample's frame."""

    partial: np.ndarray  # (points, 3)
    complete: np.ndarray  # (points, 3)
    camera: np.ndarray | None  # (3, 4): (x, y, z, 1) to the image's (column w, row w, w), with w the depth


class Dataset(ABC):
    info: DatasetInfo
    points: int
    images: ImageFormat
    is_scanned: bool = False  # whether a sample's image, and so its frame, is that of its partial's own view
    no_camera: str | None = None  # why the samples have no camera, as a clause, if they have none

    @abstractmethod
    def tasks(self) -> list[str]:
        """Those that it can be used for."""

    @abstractmethod
    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        """The split's objects, sorted by id, each with the views of its partials."""

    @abstractmethod
    def image_views(self, object_id: str) -> Sequence[int]:
        """The views that a sample's image is drawn from."""

    @abstractmethod
    def geometry(self, choice: Choice, noisy: bool, training: bool) -> Geometry:
        """The clouds and the camera of one sample."""

    @abstractmethod
    def image(self, object_id: str, view: int) -> np.ndarray:
        """(C, H, W) uint8."""

    @abstractmethod
    def pose(self, choice: Choice, training: bool = False) -> np.ndarray:
        """(4, 4): from the object's own frame to the sample's."""

    def upright(self, choice: Choice) -> np.ndarray:
        """The rotation from a sample's frame to one with z up."""
        return rotation_at(0, 0).T

    def file_hash(self, object_id: str) -> str:
        """The SHA-256 of what the object was made from, or "" if that is unknown."""
        return ""

    def copies(self, task: str) -> dict[str, str]:
        """The task's test objects whose files are copies of a training object's, each with that object."""
        return {}

    def duplicates(self, task: str, ids: Collection[str]) -> dict[str, str] | None:
        """As `copies`, but by shape, and among the test objects `ids`. None if shapes are unknown."""
        return None

    def shape(self, object_id: str) -> np.ndarray | None:
        """The object's complete cloud in its own frame, if it has one."""
        return None

    def resampled(self, object_id: str) -> np.ndarray | None:
        """The scores of a second sampling of the true surface, if they are known."""
        return None
