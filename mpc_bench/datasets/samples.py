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
    """The samples of one task and split, ordered by object id and then by view. `load` describes an item."""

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
        # An item's number of reads serves as its epoch. The counts are in shared memory, for the loader's workers.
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
        """Make a resumed training loop draw the images and crops that an uninterrupted one would in `epoch`."""
        if self._reads is not None:
            self._reads.fill_(epoch)

    def choose(self, index: int, epoch: int | None = None) -> Choice:
        """The sample at `index`, with its image for that epoch of training, or else with its fixed image."""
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
        f"{task} tests on unseen categories, and this dataset has no object in them ({some_of(unseen) or 'none'}).\n"
        "Build it with some of its categories withheld, such as --set 'unseen=[\"lamp\"]', or choose another task."
    )


def load(
    data: str | os.PathLike[str] = DEFAULT_DATA,
    task: str | None = None,
    split: str = defaults.SPLIT,
    *,
    seed: int = 0,
) -> Samples:
    """Open one split of a dataset as a torch Dataset, for your own training or evaluation loop.

    It works in any DataLoader, with any number of workers. A training item's image or crop is drawn again each time
    that the item is read, so epochs differ with no further call. After resuming, call `set_epoch(n)` on the dataset
    to get the draws of epoch n. Validation and test items never change.

    Args:
        data: The dataset's folder. It may be a built or imported dataset, or PCN, ShapeNet-55/34, ShapeNet-ViPC,
            KITTI, your own pairs of clouds, or meshes for simulated scans.
        task: `supervised`, `denoise` or `zeroshot`. The default is `supervised`, unless the dataset has only
            another task.
        split: `train`, `val`, `trainval` or `test`.
        seed: The seed for the random images and crops of training items.

    Returns:
        A map-style Dataset, ordered by object id and then by view. Each item is a dict, whose tensors are float32.

        - `partial`: (N, 3), the input cloud, padded to the dataset's input size.
        - `complete`: (M, 3), the ground truth, in the same frame. KITTI has none.
        - `image`: (3, H, W), with values in [0, 1], if the dataset has images.
        - `camera`: (3, 4), if it is known. It takes a point (x, y, z, 1) to (column w, row w, w) in the image, where
          w is the depth. See `project`.
        - `depth_image`: (2, S, S), the depth and the object's mask, only for simulated scans.
        - `id`: the object's id, which is the string `<category>/<name>`.
        - `category`: the object's category, as a string.
        - `view`: the number of the partial cloud's view.
        - `image_view`: the number of the image's view.

    Raises:
        UserError: If the folder is not a dataset, lacks some files, or does not have that task or split.

    Example:
        >>> import mpc_bench
        >>> from torch.utils.data import DataLoader
        >>> samples = mpc_bench.load("data/modelnet-mpc", "supervised", "train")
        >>> sorted(samples[0])
        ['camera', 'category', 'complete', 'id', 'image', 'image_view', 'partial', 'view']
        >>> batch = next(iter(DataLoader(samples, batch_size=2, shuffle=True)))
        >>> batch["partial"].shape, batch["image"].shape, batch["complete"].shape
        (torch.Size([2, 2048, 3]), torch.Size([2, 3, 224, 224]), torch.Size([2, 2048, 3]))
    """
    dataset = open_dataset(data)
    samples = Samples(dataset, task or dataset.default_task(), split, seed)
    dataset.require_files(samples.ids)
    return samples


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
