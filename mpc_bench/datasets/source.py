"""What training and evaluation need from a dataset, wherever and however it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from mpc_bench.documents import Record
from mpc_bench.protocol.keys import full_key


class Choice(NamedTuple):
    """Which sample, with which image."""

    id: str
    view: int
    image_view: int

    def __str__(self) -> str:
        return f"{self.id}/{self.view}"


class DatasetInfo(Record):
    """What a result says about its dataset."""

    origin: str
    objects: int
    recipe_changes: dict[str, Any]
    unseen: tuple[str, ...]
    average: Literal["samples", "categories"] = "samples"
    split_by: Literal["object", "view"] = "object"
    benchmark_key: str
    fingerprint: str

    def describe(self) -> str:
        if self.benchmark_key == full_key():
            return "ModelNet-MPC, the full dataset"
        kind = {
            "modelnet40": "objects from the ModelNet40 archive",
            "demo": "procedural demo objects, not ModelNet",
        }.get(self.origin, "objects")
        changes = ", ".join(f"{key}={value}" for key, value in self.recipe_changes.items())
        return f"{self.objects:,} {kind}" + (f" ({changes})" if changes else "")

    def notes(self) -> list[str]:
        """What a reader must know to use scores on this dataset."""
        if self.benchmark_key == full_key():
            return ["Rebuilt from ModelNet40: a close variant of the authors' data, not to be ranked with the paper."]
        return ["Not the full ModelNet-MPC: compare only with results that have the same benchmark key."]


class Source(ABC):
    info: DatasetInfo
    points: int
    background = 255  # of an image as a model gets it

    @abstractmethod
    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        """The split's objects, sorted by id, each with the views of its partials."""

    @abstractmethod
    def image_views(self, object_id: str) -> Sequence[int]:
        """The views that a sample's image is drawn from."""

    @abstractmethod
    def clouds(self, choice: Choice, noisy: bool, training: bool) -> tuple[np.ndarray, np.ndarray]:
        """The partial and the complete cloud, each (points, 3) float32, in the sample's frame."""

    @abstractmethod
    def image(self, object_id: str, view: int) -> np.ndarray:
        """(C, H, W) uint8."""

    def file_hash(self, object_id: str) -> str:
        """The SHA-256 of what the object was made from, or "" if that is unknown."""
        return ""

    def resampled(self, object_id: str) -> np.ndarray | None:
        """The scores of a second sampling of the true surface, if they are known."""
        return None
