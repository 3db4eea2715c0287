"""Detecting data leakage between training and scoring. An object is recognised by its id, file and shape."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mpc_bench.errors import UserError, some_of
from mpc_bench.protocol.cameras import about_x
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.tasks import withheld
from mpc_bench.protocol.training_sets import TRAINING_SETS
from mpc_bench.records.datasets import DatasetInfo
from mpc_bench.records.runs import Exposure, Run
from mpc_bench.records.settings import TrainSettings
from mpc_bench.records.shapes import Sketch, find_duplicates, find_likenesses, sketch
from mpc_bench.shards.manifest import Manifest

Members = Mapping[str, Sequence[int]]  # objects, each with the views of its partials
_SHA256_LETTERS = 64
_OTHER_UPS = about_x(90), about_x(-90)  # the same mesh, built with another --up


class Objects(Protocol):
    """What these checks ask of a dataset."""

    info: DatasetInfo

    def members(self, task: str, split: str) -> dict[str, Sequence[int]]: ...
    def file_hash(self, object_id: str) -> str: ...
    def trains_elsewhere(self) -> set[str]: ...
    def shape(self, object_id: str) -> np.ndarray | None: ...


class Scoring(NamedTuple):
    """What a run is to be scored on."""

    task: str
    split: str
    members: Members


def shape_key(object_id: str, file_hash: str) -> str:
    """An id alone may mean different objects in the datasets of a run and of its ancestors."""
    return f"{file_hash[:16]}/{object_id}"


def sketch_objects(dataset: Objects, ids: Iterable[str]) -> dict[str, Sketch]:
    sketches = {}
    for object_id in ids:
        cloud = dataset.shape(object_id)
        if cloud is not None:
            sketches[shape_key(object_id, dataset.file_hash(object_id))] = sketch(cloud)
    return sketches


def view_masks(members: Members) -> dict[str, int]:
    return {object_id: sum(1 << view for view in views) for object_id, views in members.items()}


def refuse_leaks_by_id(run: Run, name: str, info: DatasetInfo, scoring: Scoring) -> None:
    """The checks that need only a result, and not its dataset."""
    if scoring.split not in ("test", "val"):
        return
    tested = view_masks(scoring.members)
    for exposure in run.exposures:
        _refuse_authors_leaks(exposure.settings, name, info, scoring)
        seen = _seen(exposure, scoring.split)
        unseen = sorted({category_of(object_id) for object_id in seen} & set(withheld(scoring.task, info.unseen) or ()))
        if unseen and scoring.split == "test":
            raise UserError(
                f"{name} trained on {some_of(unseen)}, which zeroshot keeps unseen.\n"
                "Train a run for this task with `mpc-bench train --task zeroshot`."
            )
        if info.origin == "pairs":  # ids repeat across people's datasets, so only files and shapes count
            seen = {object_id: source for object_id, source in seen.items() if len(source) != _SHA256_LETTERS}
        views = exposure.seen_views if exposure.seen_views and info.split_by == "view" else {}
        leaked = [item for item, mask in tested.items() if item in seen and views.get(item, mask) & mask]
        _refuse(leaked, name, scoring.split)


def refuse_leaks(run: Run, sketches: Mapping[str, Sketch], name: str, dataset: Objects, scoring: Scoring) -> int:
    """Raises UserError if the run learned from what these samples must keep from it.

    Returns how many of the objects that it saw are not among the task's training objects. Only those can leak under
    another name: a copy that this dataset's own split has put on the training side is the dataset's doing.
    """
    refuse_leaks_by_id(run, name, dataset.info, scoring)
    if scoring.split not in ("test", "val"):
        return 0
    allowed = dataset.members(scoring.task, "trainval" if scoring.split == "test" else "train")
    allowed_files = {dataset.file_hash(object_id) or object_id for object_id in allowed} | dataset.trains_elsewhere()
    outside = {
        shape_key(object_id, file_hash): file_hash
        for exposure in run.exposures
        for object_id, file_hash in _seen(exposure, scoring.split).items()
        if (file_hash or object_id) not in allowed_files
    }
    files = set(outside.values()) - {""}
    _refuse([object_id for object_id in scoring.members if dataset.file_hash(object_id) in files], name, scoring.split)

    suspects = [sketches[key] for key in outside if key in sketches]
    converted = {row for _, row in _matches(suspects, dataset, allowed)}
    suspects = [item for row, item in enumerate(suspects) if row not in converted]
    leaked = sorted({object_id for object_id, _ in _matches(suspects, dataset, scoring.members)})
    _refuse(leaked, name, scoring.split)
    return len(outside) - len(converted) + _authors_objects_outside(run, dataset.info, scoring.task)


def _refuse_authors_leaks(settings: TrainSettings, name: str, info: DatasetInfo, scoring: Scoring) -> None:
    """Authors' weights have seen most of ShapeNet's objects of their categories, but for their own test list."""
    if not settings.authors_dataset or info.origin not in {each.origin for each in TRAINING_SETS.values()}:
        return
    trained = TRAINING_SETS[settings.authors_dataset]
    is_their_own = (info.origin, scoring.task) == (trained.origin, trained.task)
    if is_their_own and (scoring.split == "test" or trained.origin == "pcn"):  # only PCN has a validation list
        return
    seen = sorted(set(map(category_of, scoring.members)).intersection(settings.categories or trained.categories))
    if seen:
        raise UserError(
            f"{name} has the authors' weights for {trained.title}, or started from them. Those trained on many of "
            f"these {scoring.split} objects, in {some_of(seen)}.\nEvaluate it on the test objects of {trained.title}."
        )


def _authors_objects_outside(run: Run, info: DatasetInfo, task: str) -> int:
    """A model for KITTI is meant to train on PCN."""
    own = "pcn" if info.origin == "kitti" else info.origin, task
    names = {exposure.settings.authors_dataset for exposure in run.exposures}
    trained = [TRAINING_SETS[name] for name in names if name]
    return max((each.objects for each in trained if (each.origin, each.task) != own), default=0)


def duplicates_in(
    manifest: Manifest, task: str, cloud_of: Callable[[str], np.ndarray], ids: Collection[str]
) -> dict[str, str]:
    """Those of the task's test objects `ids` that repeat a training object's shape, each with that object."""
    # Two samplings of one mesh now and then look unlike, so equal files count whatever their clouds say.
    found = {name: original for name, original in manifest.copies(task).items() if name in ids}
    others = [name for name in ids if name not in found]
    found |= find_duplicates(manifest.tasks[task].ids("trainval"), others, cloud_of)
    return dict(sorted(found.items()))


def _seen(exposure: Exposure, split: str) -> dict[str, str]:
    """Choosing a checkpoint on an object spoils it for testing, but is what validation objects are for."""
    return exposure.train_ids | exposure.val_ids if split == "test" else exposure.train_ids


def _matches(known: Sequence[Sketch], dataset: Objects, ids: Collection[str]) -> list[tuple[str, int]]:
    clouds = ((object_id, dataset.shape(object_id)) for object_id in ids)
    return list(find_likenesses(known, ((name, cloud) for name, cloud in clouds if cloud is not None), _OTHER_UPS))


def _refuse(leaked: Sequence[str], name: str, split: str) -> None:
    if leaked:
        how = "trained or validated" if split == "test" else "trained"
        raise UserError(
            f"{name} {how} on {len(leaked):,} of these {split} objects: {some_of(leaked)}.\n"
            "Evaluate it on the task and dataset that it trained on, or train again on these."
        )
