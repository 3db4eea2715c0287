"""What training and evaluation need from a dataset, wherever and however it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpc_bench import defaults
from mpc_bench.protocol import Metric
from mpc_bench.protocol.cameras import rotation_at
from mpc_bench.protocol.draws import draw
from mpc_bench.records.datasets import DatasetInfo, SampleFormat


class Choice(NamedTuple):
    """Which sample, with which image."""

    id: str
    view: int
    image_view: int
    variant: int = 0  # drawn anew in each epoch of training, where a dataset crops or shuffles at random

    @property
    def seed(self) -> int:
        return draw("sample", self.id, self.view, self.variant)

    def __str__(self) -> str:
        return f"{self.id}/{self.view}"


class Geometry(NamedTuple):
    """A sample without its image. All are float32, in the sample's frame."""

    partial: np.ndarray  # (any number, 3), not yet padded
    # (complete_points, 3). Without ground truth it is the measured points, padded with zeros, for fidelity.
    complete: np.ndarray
    camera: np.ndarray | None  # (3, 4): (x, y, z, 1) to the image's (column w, row w, w), with w the depth
    depth_image: np.ndarray | None = None  # (2, S, S) from that camera: the depth or 0, and the object's mask


class Dataset(ABC):
    info: DatasetInfo
    format: SampleFormat
    is_scanned: bool = False  # whether a sample's image, and so its frame, is that of its partial's own view
    no_camera: str | None = None  # why the samples have no camera, as a clause, if they have none
    why_empty: str = "See `mpc-bench inspect`."  # what to say of a split with no objects

    @abstractmethod
    def tasks(self) -> list[str]:
        """The tasks that it can be used for."""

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
        """(C, H, W) uint8, if its format has images."""

    @abstractmethod
    def pose(self, choice: Choice, training: bool = False) -> np.ndarray:
        """(4, 4): from the object's own frame to the sample's."""

    def default_task(self, wished: str = defaults.TASK) -> str:
        """The task for a user who names none. It is `wished`, unless the dataset has only one task."""
        tasks = self.tasks()
        return tasks[0] if len(tasks) == 1 else wished

    def training_defaults(self) -> dict[str, Any]:
        """The training settings with which it overrides a network's preset."""
        return {}

    def require_files(self, ids: Collection[str]) -> None:  # noqa: B027 - most know that once they are open
        """Raises UserError, naming the files, if any files of those objects are missing."""

    def varied(self, choice: Choice, number: int) -> Choice:
        """What a training sample is in one epoch, for a `number` that is drawn for it."""
        return choice

    def level(self, choice: Choice) -> Metric | None:
        """Which of LEVELS a sample counts for, if the dataset has them."""
        return None

    def reference_clouds(self) -> Iterator[np.ndarray]:
        """The clouds among which MMD finds the closest, if MMD is one of its metrics."""
        return iter(())

    def upright(self, choice: Choice) -> np.ndarray:
        """The rotation from a sample's frame to one with z up."""
        return rotation_at(0, 0).T

    def file_hash(self, object_id: str) -> str:
        """The SHA-256 of what the object was made from, or its ShapeNet model id, or "" if neither is known."""
        return ""

    def trains_elsewhere(self) -> set[str]:
        """The `file_hash` of each object of another dataset that models for this one are meant to train on."""
        return set()

    def copies(self, task: str) -> dict[str, str]:
        """The task's test objects whose files are copies of a training object's, each with that object."""
        return {}

    def shared_ids(self, task: str) -> set[str] | None:
        """The task's test objects whose ShapeNet model id is also a training object's. None if it has no such ids."""
        return None

    def duplicates(self, task: str, ids: Collection[str]) -> dict[str, str] | None:
        """As `copies`, but by shape, and among the test objects `ids`. None if shapes are unknown."""
        return None

    def shape(self, object_id: str) -> np.ndarray | None:
        """The object's complete cloud in its own frame, if it has one."""
        return None

    def resampled(self, object_id: str) -> np.ndarray | None:
        """The scores of a second sampling of the true surface, if they are known."""
        return None
