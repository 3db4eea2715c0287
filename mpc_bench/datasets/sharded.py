"""Samples from a dataset of shards."""

from collections.abc import Sequence

import numpy as np

from mpc_bench.datasets.dataset import Choice, Dataset, Geometry
from mpc_bench.geometry.sampling import normalisation, repeat_in_place
from mpc_bench.kernels.fps import farthest_points
from mpc_bench.protocol.cameras import camera_matrix
from mpc_bench.records.datasets import DatasetInfo, ImageFormat, Lens
from mpc_bench.shards.reader import Store


class ShardedDataset(Dataset):
    def __init__(self, store: Store) -> None:
        self.store, manifest = store, store.manifest
        self.points = manifest.recipe.points
        size, _, channels = store.image(store.ids[0], 0).shape
        conventions = manifest.conventions
        lens = None
        if conventions.frame == "camera":
            lens = Lens(distance=store.rig.distance, fov_degrees=store.rig.fov_degrees)
        self.images = ImageFormat(
            size=size, channels=channels, background=conventions.background, frame=conventions.frame, lens=lens
        )
        self._turns = np.ascontiguousarray(store.sample_rotations.transpose(0, 2, 1))
        self._views = range(store.views)
        self._files = {entry.id: entry.source_sha256 for entry in manifest.objects}
        self.info = DatasetInfo.of(manifest)
        self._camera = None
        if lens:
            self._camera = camera_matrix(size, lens.distance, lens.fov_degrees).astype(np.float32)
        else:
            self.no_camera = "the authors did not publish their cameras' distance and field of view"

    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        return dict.fromkeys(self.store.manifest.tasks[task].ids(split), self._views)

    def image_views(self, object_id: str) -> Sequence[int]:
        return self._views

    def geometry(self, choice: Choice, noisy: bool, training: bool) -> Geometry:
        partial = self.store.partial(choice.id, choice.view, "noisy" if noisy else "partial")
        complete = self.store.train_truth(choice.id) if training else None
        if complete is None:
            complete = self.store.complete(choice.id)
        else:  # the authors' loader places both clouds by whichever truth it reads
            center, radius = normalisation(complete.astype(np.float64))
            partial, complete = (((cloud - center) / radius).astype(np.float32) for cloud in (partial, complete))
            complete = complete[farthest_points(complete, self.points)]
        turn = self._turns[choice.image_view]
        partial, complete = ((cloud.astype(np.float64) @ turn).astype(np.float32) for cloud in (partial, complete))
        if self.store.manifest.conventions.padding == "in_place":
            return Geometry(repeat_in_place(partial, self.points), complete, self._camera)
        return Geometry(np.resize(partial, complete.shape), complete, self._camera)

    def image(self, object_id: str, view: int) -> np.ndarray:
        pixels = self.store.image(object_id, view).transpose(2, 0, 1)
        return pixels if self.images.background else pixels * (pixels != 255)

    def upright(self, choice: Choice) -> np.ndarray:
        return self._turns[choice.image_view]

    def file_hash(self, object_id: str) -> str:
        return self._files[object_id]

    def shape(self, object_id: str) -> np.ndarray:
        return self.store.complete(object_id)

    def resampled(self, object_id: str) -> np.ndarray | None:
        return self.store.resampled(object_id)
