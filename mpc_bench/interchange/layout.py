"""Where an object's files lie, and the records by which an export says where it came from."""

from collections.abc import Sequence
from typing import ClassVar

from mpc_bench.documents import Document
from mpc_bench.protocol.cameras import AUTHORS_ORDER
from mpc_bench.protocol.catalogue import name_of
from mpc_bench.shards.manifest import Manifest, ObjectEntry

EXPORT_RECORD = "mpc-bench-export.json"
LISTS = "TrainTest_List/ModelNetMPC"


def ground_truth_files(object_id: str) -> tuple[str, str]:
    """The ground truth for testing, and the one for training."""
    stem = f"GT/{object_id}/{name_of(object_id)}"
    return f"{stem}_fps.xyz", f"{stem}.xyz"


def object_record(object_id: str) -> str:
    return f"GT/{object_id}/mpc-bench.json"


def file_order(views: int, renumbered: bool) -> Sequence[int]:
    """For each of a dataset's views, the view that its files are named for, and the other way round."""
    return AUTHORS_ORDER if renumbered else range(views)


def view_stem(object_id: str, view: int) -> str:
    """The authors number views from 1."""
    return f"{object_id}/{name_of(object_id)}_{view + 1:03d}"


def view_files(object_id: str, view: int) -> tuple[str, str, str]:
    """The partial, the noisy partial and the image."""
    stem = view_stem(object_id, view)
    return f"Partial/{stem}.xyz", f"Noise_Partial/{stem}.xyz", f"Img/{stem}.png"


class ExportRecord(Document):
    KIND: ClassVar[str] = "export record"

    format_version: int = 1
    finished: bool
    renumbered: bool = False  # see `file_order`
    manifest: Manifest


class ObjectRecord(Document):
    """What the authors' layout has no place for."""

    KIND: ClassVar[str] = "exported object's record"

    format_version: int = 1
    entry: ObjectEntry
    center: tuple[float, float, float]
    scale: float
    resampled: tuple[float, float, float] | None
    channels: int
    two_truths: bool  # whether training has its own ground truth
    renumbered: bool = False
