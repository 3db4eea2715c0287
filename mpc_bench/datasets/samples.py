"""One sample for each object and view: a partial cloud, the complete cloud, and an image if the dataset has any."""

import copy
import os
from bisect import bisect_right
from collections.abc import Collection, Iterator
from itertools import accumulate, islice
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

import numpy as np
import torch
from torch import Tensor

from mpc_bench import defaults
from mpc_bench.datasets.dataset import Choice, Dataset, Geometry
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.datasets.padding import padded
from mpc_bench.errors import UserError, some_of, unknown
from mpc_bench.protocol import Padding
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.draws import draw, fixed_image_view
from mpc_bench.protocol.tasks import check_task
from mpc_bench.shards import DEFAULT_DATA


class Sample(TypedDict):
    partial: Tensor  # (N, 3) float32, in the frame of the image's camera if it has one
    image: NotRequired[Tensor]  # (3, H, W) float32 in [0, 1], where the dataset has images
    complete: NotRequired[Tensor]  # (M, 3) float32, in the same frame, where it has ground truth
    camera: NotRequired[Tensor]  # (3, 4) float32, where the dataset's is known
    depth_image: NotRequired[Tensor]  # (2, S, S) float32: the depth and the mask, of a simulated scan
    id: str
    category: str
    view: int
    image_view: int


class Arrays(NamedTuple):
    partial: np.ndarray
    pixels: np.ndarray | None  # (C, H, W) uint8
    complete: np.ndarray
    camera: np.ndarray | None
    depth_image: np.ndarray | None = None


class Samples(torch.utils.data.Dataset[Sample]):
    """Ordered by object id, then view."""

    def __init__(
        self, dataset: Dataset, task: str, split: str, seed: int = 0, categories: Collection[str] = ()
    ) -> None:
        self.dataset, self.task, self.split, self.seed = dataset, check_task(task), split, seed
        members = dataset.members(task, split)
        if task not in dataset.tasks():
            raise _nothing_unseen(dataset, task)
        self.members = {i: views for i, views in members.items() if not categories or category_of(i) in categories}
        self.ids = list(self.members)
        self.format = dataset.format
        self._starts = list(accumulate(map(len, self.members.values()), initial=0))
        self._rank = torch.distributed.get_rank() if _is_distributed() else 0
        # How often each item was read stands in for the epoch. Shared memory makes that hold across loader workers.
        self._reads = torch.zeros(len(self), dtype=torch.int32).share_memory_() if self.for_training else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._reads is not None:
            self._reads.share_memory_()  # a copy made by pickle or deepcopy is private at first

    @property
    def for_training(self) -> bool:
        return self.split in ("train", "trainval")

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Sample:
        index = range(len(self))[index]
        epoch = None
        if self._reads is not None:
            reads = self._reads.numpy()
            epoch = int(reads[index]) + (self._rank << 32)
            reads[index] += 1
        choice = self.choose(index, epoch)
        partial, pixels, complete, camera, depth_image = self.read(choice)
        sample = Sample(
            partial=torch.from_numpy(partial),
            id=choice.id,
            category=category_of(choice.id),
            view=choice.view,
            image_view=choice.image_view,
        )
        if pixels is not None:
            image = np.empty((3, *pixels.shape[1:]), np.float32)
            np.divide(pixels, np.float32(255), out=image[: len(pixels)])
            image[len(pixels) :] = image[0]
            sample["image"] = torch.from_numpy(image)
        if self.dataset.info.has_ground_truth:
            sample["complete"] = torch.from_numpy(complete)
        if camera is not None:
            sample["camera"] = torch.from_numpy(camera.copy())
        if depth_image is not None:
            sample["depth_image"] = torch.from_numpy(depth_image)
        return sample

    def for_model(self, output_points: int | None, padding: Padding | None) -> Self:
        """The same samples, for a model that may have a number of output points or a padding of its own."""
        changed = copy.copy(self)
        changed.format = self.format.with_choices(output_points, padding)
        return changed

    def set_epoch(self, epoch: int) -> None:
        """Optional: makes a resumed loop draw the images that an unbroken one would."""
        if self._reads is not None:
            self._reads.fill_(epoch)

    def choose(self, index: int, epoch: int | None = None) -> Choice:
        """With the image for that epoch of training, or else the fixed one of validation and test."""
        row = bisect_right(self._starts, index) - 1
        object_id = self.ids[row]
        view = self.members[object_id][index - self._starts[row]]
        choice = Choice(object_id, view, self._image_view(object_id, view, epoch))
        if epoch is None or not self.for_training:
            return choice
        return self.dataset.varied(choice, draw("variant", self.seed, epoch, object_id))

    def _image_view(self, object_id: str, view: int, epoch: int | None) -> int:
        if self.dataset.is_scanned or not self.format.images.channels:
            return view
        views = self.dataset.image_views(object_id)
        if epoch is None:
            return views[fixed_image_view(object_id, view, len(views))]
        return views[draw("image", self.seed, epoch, object_id, view) % len(views)]

    def interleaved(self, most: int | None = None) -> list[Choice]:
        """Every sample, with its fixed image, in rounds that hold each object once. Any prefix is a fair subset."""
        rows = sorted(range(len(self.ids)), key=lambda row: draw("order", self.ids[row]))
        counts = [len(self.members[self.ids[row]]) for row in rows]
        indices = (
            self._starts[row] + (turn + place) % counts[place]
            for turn in range(max(counts, default=0))
            for place, row in enumerate(rows)
            if turn < counts[place]
        )
        return [self.choose(index) for index in islice(indices, most)]

    def read(self, choice: Choice) -> Arrays:
        partial, complete, camera, depth_image = self.geometry(choice)
        pixels = self.dataset.image(choice.id, choice.image_view) if self.format.images.channels else None
        partial = padded(partial, self.format.partial_points, self.format.padding, choice.seed)
        return Arrays(partial, pixels, complete, camera, depth_image)

    def geometry(self, choice: Choice) -> Geometry:
        return self.dataset.geometry(choice, self.task == "denoise", self.for_training)

    def pose(self, choice: Choice) -> np.ndarray:
        """(4, 4): from the object's own frame to the sample's."""
        return self.dataset.pose(choice, self.for_training)

    def require(self, categories: Collection[str]) -> None:
        """Raises UserError unless there are samples, some of each of `categories`, and all of their files."""
        present = {category_of(object_id) for object_id in self.dataset.members(self.task, self.split)}
        if not present:
            raise UserError(f"{self.task} has no {self.split} objects in this dataset. {self.dataset.why_empty}")
        for category in categories:
            if category not in present:
                raise unknown(f"{self.task} {self.split} category", category, present)
        self.dataset.require_files(self.ids)


def _nothing_unseen(dataset: Dataset, task: str) -> UserError:
    unseen = dataset.info.unseen
    return UserError(
        f"{task} tests on unseen categories, and this dataset has no object of its own ({some_of(unseen) or 'none'}).\n"
        "Build it with some of its categories withheld, such as --set 'unseen=[\"lamp\"]', or choose another task."
    )


def load(
    data: str | os.PathLike[str] = DEFAULT_DATA,
    task: str | None = None,
    split: str = defaults.SPLIT,
    *,
    seed: int = 0,
) -> Samples:
    """A task's `train`, `val`, `trainval` or `test` samples. `seed` decides the training images and crops.

    The task defaults to supervised, unless the dataset has only another.
    """
    dataset = open_dataset(data)
    samples = Samples(dataset, task or dataset.default_task(), split, seed)
    dataset.require_files(samples.ids)
    return samples


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
