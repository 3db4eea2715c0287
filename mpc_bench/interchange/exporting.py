"""Any dataset to the authors' layout. Clouds are written with enough digits to come back bit for bit."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from mpc_bench.builder.scheduling import run_all
from mpc_bench.errors import UserError
from mpc_bench.files import exclusive
from mpc_bench.interchange import layout
from mpc_bench.interchange.lists import write_lists
from mpc_bench.progress import Progress, say
from mpc_bench.shards.manifest import ObjectEntry
from mpc_bench.shards.reader import Store


def export_dataset(data: Path, out: Path, workers: int | None = None) -> None:
    store, path = Store(data), out / layout.EXPORT_RECORD
    manifest = store.manifest
    if manifest.recipe.views != "protocol" or manifest.recipe.points != 2048:
        say("The authors' loader expects the protocol's 32 cameras and 2,048 points, and this dataset differs.")
    with exclusive(out, "export"):
        occupied = any(not child.name.startswith(".") for child in out.iterdir())
        if occupied and not (
            path.exists() and layout.ExportRecord.read(path).manifest.fingerprint == manifest.fingerprint
        ):
            raise UserError(f"{out} holds something other than an export of this dataset. Choose another --out.")
        layout.ExportRecord(finished=False, manifest=manifest).write(path)
        work = [(store.folder, manifest.fingerprint, out.absolute(), shard.objects) for shard in manifest.shards]
        with (
            Progress("Exporting objects", len(store.ids)) as bar,
            run_all(_export_shard, work, workers, None) as results,
        ):
            for _, count in results:
                bar.advance(count)
        write_lists(out, manifest, store.views)
        layout.ExportRecord(finished=True, manifest=manifest).write(path)


@lru_cache(maxsize=1)
def _open_store(folder: Path, fingerprint: str) -> Store:
    return Store(folder)


def _export_shard(work: tuple[Path, str, Path, list[ObjectEntry]]) -> int:
    data, fingerprint, out, entries = work
    for entry in entries:
        _export_object(_open_store(data, fingerprint), entry, out)
    return len(entries)


def _export_object(store: Store, entry: ObjectEntry, out: Path) -> None:
    for path in layout.test_truth(entry.id), *layout.view_files(entry.id, 0):
        (out / path).parent.mkdir(parents=True, exist_ok=True)
    complete, train_truth = store.complete(entry.id), store.train_truth(entry.id)
    _write_cloud(out / layout.test_truth(entry.id), complete)
    _write_cloud(out / layout.train_truth(entry.id), complete if train_truth is None else train_truth)
    for view, clouds in enumerate(zip(store.partials(entry.id), store.partials(entry.id, "noisy"), strict=True)):
        *cloud_paths, image_path = layout.view_files(entry.id, view)
        for path, cloud in zip(cloud_paths, clouds, strict=True):
            _write_cloud(out / path, cloud)
        pixels = store.image(entry.id, view)
        Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).convert("RGB").save(
            out / image_path, compress_level=1
        )
    center, scale = store.placement(entry.id)
    resampled = store.resampled(entry.id)
    layout.ObjectRecord(
        entry=entry,
        center=center.tolist(),
        scale=scale,
        resampled=None if resampled is None else resampled.tolist(),
        channels=pixels.shape[2],
        two_truths=train_truth is not None,
    ).write(out / layout.object_record(entry.id))


def _write_cloud(path: Path, points: np.ndarray) -> None:
    path.write_bytes(b"%.9g %.9g %.9g\n" * len(points) % tuple(points.ravel().tolist()))
