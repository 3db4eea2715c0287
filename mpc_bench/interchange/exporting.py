"""Any dataset to the authors' layout. Clouds are written with enough digits to come back bit for bit."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np

from mpc_bench.builder.scheduling import run_all
from mpc_bench.errors import UserError, some_of
from mpc_bench.files import exclusive
from mpc_bench.interchange import layout
from mpc_bench.interchange.lists import write_lists
from mpc_bench.progress import Progress, say
from mpc_bench.shards.integrity import changed_while_read
from mpc_bench.shards.manifest import ObjectEntry
from mpc_bench.shards.reader import Store


class _Work(NamedTuple):
    data: Path
    fingerprint: str
    out: Path
    entries: list[ObjectEntry]
    renumbered: bool
    resuming: bool


def export_dataset(data: Path, out: Path, workers: int | None = None) -> None:
    """A stopped export resumes. A finished one is written again, which repairs it."""
    store, path = Store(data), out / layout.EXPORT_RECORD
    manifest = store.manifest
    if manifest.recipe.views != "protocol" or {manifest.recipe.points, manifest.recipe.input_points} != {2048}:
        say("The authors' loader expects the protocol's 32 cameras and 2,048 points, and this dataset differs.")
    if dotted := [object_id for object_id in store.ids if "." in object_id]:
        say(f"The authors' loader fails on a dot in a name, as in {some_of(dotted)}.")
    renumbered = manifest.recipe.views == "protocol" and not manifest.conventions.in_authors_order
    with exclusive(out, "export"):
        earlier = layout.ExportRecord.read(path) if path.exists() else None
        occupied = any(not child.name.startswith(".") for child in out.iterdir())
        if occupied and not (earlier and earlier.manifest.fingerprint == manifest.fingerprint):
            raise UserError(f"{out} holds something other than an export of this dataset. Choose another --out.")
        resuming = earlier is not None and not earlier.finished
        layout.ExportRecord(finished=False, renumbered=renumbered, manifest=manifest).write(path)
        work = [
            _Work(store.folder, manifest.fingerprint, out.absolute(), shard.objects, renumbered, resuming)
            for shard in manifest.shards
        ]
        with (
            Progress("Exporting objects", len(store.ids)) as bar,
            run_all(_export_shard, work, workers, None) as results,
        ):
            for done, _ in results:
                bar.advance(len(done.entries))
        write_lists(out, manifest, store.views)
        layout.ExportRecord(finished=True, renumbered=renumbered, manifest=manifest).write(path)


@lru_cache(maxsize=1)
def _open_store(folder: Path, fingerprint: str) -> Store:
    store = Store(folder)
    if store.manifest.fingerprint != fingerprint:
        raise changed_while_read(folder, "was rebuilt")
    return store


def _export_shard(work: _Work) -> None:
    store = _open_store(work.data, work.fingerprint)
    for entry in work.entries:
        record, path = _record_of(store, entry, work.renumbered), work.out / layout.object_record(entry.id)
        if work.resuming and path.is_file() and path.read_bytes() == record.encode():
            continue
        path.unlink(missing_ok=True)  # it is written last, and so marks a whole object
        _write_files(store, entry.id, work.out, work.renumbered)
        record.write(path)


def _record_of(store: Store, entry: ObjectEntry, renumbered: bool) -> layout.ObjectRecord:
    center, scale = store.placement(entry.id)
    resampled = store.resampled(entry.id)
    return layout.ObjectRecord(
        entry=entry,
        center=center.tolist(),
        scale=scale,
        resampled=None if resampled is None else resampled.tolist(),
        channels=store.image(entry.id, 0).shape[2],
        two_truths=store.train_truth(entry.id) is not None,
        renumbered=renumbered,
    )


def _write_files(store: Store, object_id: str, out: Path, renumbered: bool) -> None:
    test_path, train_path = layout.ground_truth_files(object_id)
    for path in test_path, *layout.view_files(object_id, 0):
        (out / path).parent.mkdir(parents=True, exist_ok=True)
    complete, train_truth = store.complete(object_id), store.train_truth(object_id)
    _write_cloud(out / test_path, complete)
    _write_cloud(out / train_path, complete if train_truth is None else train_truth)
    partials, noisy = store.partials(object_id), store.partials(object_id, "noisy")
    for view, number in enumerate(layout.file_order(store.views, renumbered)):
        partial_path, noisy_path, image_path = layout.view_files(object_id, number)
        _write_cloud(out / partial_path, partials[view])
        _write_cloud(out / noisy_path, noisy[view])
        _write_image(out / image_path, store.image(object_id, view))


def _write_image(path: Path, pixels: np.ndarray) -> None:
    """As RGB. Pillow tries every PNG filter on every row, which takes three times as long and gains nothing here."""
    rgb = pixels if pixels.shape[2] == 3 else np.dstack([pixels] * 3)
    path.write_bytes(imagecodecs.png_encode(rgb, level=1, filter=imagecodecs.PNG.FILTER.NONE))


def _write_cloud(path: Path, points: np.ndarray) -> None:
    path.write_bytes(b"%.9g %.9g %.9g\n" * len(points) % tuple(points.ravel().tolist()))
