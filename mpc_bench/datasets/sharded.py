"""Samples from a dataset of shards."""

from collections.abc import Collection, Sequence

import numpy as np

from mpc_bench.datasets.dataset import Choice, Dataset, Geometry
from mpc_bench.geometry.sampling import normalisation
from mpc_bench.kernels.fps import farthest_points
from mpc_bench.progress import say
from mpc_bench.protocol import TASKS
from mpc_bench.protocol.cameras import aimed_camera, camera_matrix
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.tasks import withheld
from mpc_bench.records.datasets import DatasetInfo, ImageFormat, Lens, SampleFormat
from mpc_bench.records.leaks import duplicates_in
from mpc_bench.records.shapes import SHAPE_POINTS
from mpc_bench.shards.reader import Store


class ShardedDataset(Dataset):
    def __init__(self, store: Store) -> None:
        self.store, manifest = store, store.manifest
        self.is_scanned = manifest.recipe.partials == "scanned"
        size, _, channels = store.image(store.ids[0], 0).shape
        conventions = manifest.conventions
        if conventions.padding == "in_place":
            say(
                f"{store.folder} pads partials as the authors' loader does, not as their network gets them. "
                "Import it again with --overwrite to change that. It then has another benchmark key."
            )
        lens, fit = None, manifest.camera_fit
        self._shared_camera = None
        if conventions.frame == "camera":
            lens = Lens(distance=store.rig.distance, fov_degrees=store.rig.fov_degrees)
            self._shared_camera = camera_matrix(size, lens.distance, lens.fov_degrees).astype(np.float32)
        elif fit is None:
            self.no_camera = "it was imported without its cameras, which the same `mpc-bench import` would now fit"
        elif fit.problem:
            self.no_camera = fit.problem
        else:
            lens = Lens(distance=fit.usual.distance, fov_degrees=fit.fov_degrees)
        images = ImageFormat(
            size=size, channels=channels, background=conventions.background, frame=conventions.frame, lens=lens
        )
        recipe = manifest.recipe
        self.format = SampleFormat(recipe.input_points, recipe.points, recipe.points, images, conventions.padding)
        self._turns = np.ascontiguousarray(store.sample_rotations.transpose(0, 2, 1))
        self._views = range(store.views)
        self._files = {entry.id: entry.source_sha256 for entry in manifest.objects}
        self.info = DatasetInfo.of(manifest)

    def tasks(self) -> list[str]:
        """Zeroshot is left out if no test object is in an unseen category, because it would equal supervised."""

        def tests_what_it_withholds(task: str) -> bool:
            unseen = withheld(task, self.info.unseen)
            return unseen is None or any(category_of(name) in unseen for name in self.store.manifest.tasks[task].test)

        return list(filter(tests_what_it_withholds, TASKS))

    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        return dict.fromkeys(self.store.manifest.tasks[task].ids(split), self._views)

    def image_views(self, object_id: str) -> Sequence[int]:
        return self._views

    def geometry(self, choice: Choice, noisy: bool, training: bool) -> Geometry:
        partial = self.store.partial(choice.id, choice.view, "noisy" if noisy else "partial")
        complete = self.store.train_truth(choice.id) if training else None
        center, radius = np.zeros(3), 1.0
        if complete is None:
            complete = self.store.complete(choice.id)
        else:  # the authors' loader normalises both clouds by whichever ground truth it reads
            center, radius = normalisation(complete.astype(np.float64))
            partial, complete = (((cloud - center) / radius).astype(np.float32) for cloud in (partial, complete))
            complete = complete[farthest_points(complete, self.format.complete_points)]
        turn = self._turns[choice.image_view]
        partial, complete = ((cloud.astype(np.float64) @ turn).astype(np.float32) for cloud in (partial, complete))
        return Geometry(partial, complete, self._camera(choice, center, radius))

    def _camera(self, choice: Choice, center: np.ndarray, radius: float) -> np.ndarray | None:
        """The camera for clouds that were moved by that centre and radius, and then turned for the image's view."""
        if self._shared_camera is not None:
            return self._shared_camera.copy()
        cameras = self.store.cameras(choice.id)
        if cameras is None:
            return None
        (rig, target), turn = cameras, self._turns[choice.image_view]
        rotation, target = rig.rotations[choice.image_view] @ turn, (target - center) / radius @ turn
        return aimed_camera(self.format.images.size, rig.distance / radius, rig.fov_degrees, rotation, target)

    def image(self, object_id: str, view: int) -> np.ndarray:
        pixels = self.store.image(object_id, view).transpose(2, 0, 1)
        return pixels if self.format.images.background else pixels * (pixels != 255)

    def pose(self, choice: Choice, training: bool = False) -> np.ndarray:
        pose = np.eye(4)
        pose[:3, :3] = self._turns[choice.image_view].T
        complete = self.store.train_truth(choice.id) if training else None
        if complete is not None:
            center, radius = normalisation(complete.astype(np.float64))
            pose[:3] = np.column_stack([pose[:3, :3], -pose[:3, :3] @ center]) / radius
        return pose

    def upright(self, choice: Choice) -> np.ndarray:
        return self._turns[choice.image_view]

    def file_hash(self, object_id: str) -> str:
        return self._files[object_id]

    def copies(self, task: str) -> dict[str, str]:
        return self.store.manifest.copies(task)

    def duplicates(self, task: str, ids: Collection[str]) -> dict[str, str]:
        return duplicates_in(self.store.manifest, task, self.store.unchecked_complete, ids)

    def shape(self, object_id: str) -> np.ndarray:
        """The whole cloud if the input has the same size, because stored runs on such datasets sketched all of it."""
        cloud = self.store.complete(object_id)
        return cloud if self.format.partial_points == len(cloud) else cloud[:SHAPE_POINTS]

    def resampled(self, object_id: str) -> np.ndarray | None:
        return self.store.resampled(object_id)
