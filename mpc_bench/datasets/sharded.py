"""Samples from a dataset of shards."""

from collections.abc import Sequence

import numpy as np

from mpc_bench.datasets.source import Choice, DatasetInfo, Source
from mpc_bench.shards.reader import Store


class ShardedSource(Source):
    def __init__(self, store: Store) -> None:
        self.store, manifest = store, store.manifest
        self.points = manifest.recipe.points
        self._views = range(store.views)
        self._files = {entry.id: entry.source_sha256 for entry in manifest.objects}
        self.info = DatasetInfo(
            origin=manifest.origin,
            objects=len(self._files),
            recipe_changes=manifest.recipe.changes(),
            unseen=manifest.recipe.unseen,
            benchmark_key=manifest.benchmark_key,
            fingerprint=manifest.fingerprint,
        )

    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        return dict.fromkeys(self.store.manifest.tasks[task].ids(split), self._views)

    def image_views(self, object_id: str) -> Sequence[int]:
        return self._views

    def clouds(self, choice: Choice, noisy: bool, training: bool) -> tuple[np.ndarray, np.ndarray]:
        partial = self.store.partial(choice.id, choice.view, "noisy" if noisy else "partial")
        turn = self.store.sample_rotations[choice.image_view].T
        partial, complete = (
            (cloud.astype(np.float64) @ turn).astype(np.float32) for cloud in (partial, self.store.complete(choice.id))
        )
        return np.resize(partial, complete.shape), complete

    def image(self, object_id: str, view: int) -> np.ndarray:
        return self.store.image(object_id, view).transpose(2, 0, 1)

    def file_hash(self, object_id: str) -> str:
        return self._files[object_id]

    def resampled(self, object_id: str) -> np.ndarray | None:
        return self.store.resampled(object_id)
