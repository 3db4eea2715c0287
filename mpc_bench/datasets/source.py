"""What training and evaluation need from a dataset, wherever and however it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from mpc_bench.documents import Record
from mpc_bench.protocol.cameras import rotation_at
from mpc_bench.protocol.catalogue import CATEGORY_SIZES
from mpc_bench.protocol.keys import full_key


class Choice(NamedTuple):
    """Which sample, with which image."""

    id: str
    view: int
    image_view: int

    def __str__(self) -> str:
        return f"{self.id}/{self.view}"


class ImageFormat(Record):
    """A dataset's images as a model gets them, and the frame that its clouds are turned to."""

    size: int = 224
    channels: int = 1
    background: int = 255
    frame: Literal["camera", "authors", "vipc"] = "camera"


class DatasetInfo(Record):
    """What a result says about its dataset."""

    origin: str
    objects: int
    recipe_changes: dict[str, Any]
    unseen: tuple[str, ...]
    average: Literal["samples", "categories"] = "samples"
    split_by: Literal["object", "view"] = "object"
    left_out: int = 0  # listed samples whose files are missing
    benchmark_key: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    fingerprint: str

    @property
    def is_full(self) -> bool:
        return self.benchmark_key == full_key()

    @property
    def is_the_authors(self) -> bool:
        """All of the authors' own samples: the only data on which the paper's numbers compare directly."""
        return self.origin == "authors" and self.objects == sum(CATEGORY_SIZES.values())

    def describe(self) -> str:
        if self.is_full:
            return "ModelNet-MPC, the full dataset"
        if self.is_the_authors:
            return "ModelNet-MPC, the authors' own samples"
        kind = {
            "modelnet40": "objects from the ModelNet40 archive",
            "demo": "procedural demo objects, not ModelNet",
            "authors": "objects imported in the authors' layout",
            "derived": "objects imported with the authors' conventions, not their dataset",
            "vipc": "objects of ShapeNet-ViPC",
        }.get(self.origin, "objects")
        changes = ", ".join(f"{key}={value}" for key, value in self.recipe_changes.items())
        return f"{self.objects:,} {kind}" + (f" ({changes})" if changes else "")

    def notes(self) -> list[str]:
        """What a reader must know to use scores on this dataset."""
        if self.origin == "vipc":
            missing = [f"{self.left_out:,} listed samples were left out, because their files are missing."]
            return [
                "ShapeNet-ViPC splits by view, so its test objects also occur in training.",
                "Its mean is over categories, not samples.",
                *missing[: self.left_out],
            ]
        if self.is_the_authors:
            return ["The authors' samples and split: directly comparable with the paper's tables."]
        if self.is_full:
            return ["Rebuilt from ModelNet40: a close variant of the authors' data, not to be ranked with the paper."]
        return ["Not the full ModelNet-MPC: compare only with results that have the same benchmark key."]


class Source(ABC):
    info: DatasetInfo
    points: int
    images: ImageFormat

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

    def upright(self, choice: Choice) -> np.ndarray:
        """The rotation from a sample's frame to one with z up."""
        return rotation_at(0, 0).T

    def file_hash(self, object_id: str) -> str:
        """The SHA-256 of what the object was made from, or "" if that is unknown."""
        return ""

    def resampled(self, object_id: str) -> np.ndarray | None:
        """The scores of a second sampling of the true surface, if they are known."""
        return None
