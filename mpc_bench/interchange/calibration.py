"""Finding the cameras of an imported dataset, whose authors published neither their distance nor their lens."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpc_bench.builder.scheduling import run_all
from mpc_bench.interchange.silhouettes import Views, fit_aim, fit_field_of_view, share_on_silhouettes
from mpc_bench.progress import Progress, say
from mpc_bench.protocol.cameras import focal_length
from mpc_bench.shards.manifest import CameraFit, Manifest, ObjectCamera
from mpc_bench.shards.reader import Store

_OBJECTS_FOR_THE_LENS = 32


class _Fitted(NamedTuple):
    camera: ObjectCamera | None
    share: float
    gap_pixels: float


def fit_cameras(folder: Path, manifest: Manifest, workers: int | None) -> CameraFit:
    store = Store(folder, manifest)
    spread = store.ids[:: math.ceil(len(store.ids) / _OBJECTS_FOR_THE_LENS)]
    fov_degrees = fit_field_of_view([_views(store, object_id) for object_id in spread])
    parts = [manifest.model_copy(update={"shards": [shard], "tasks": {}}) for shard in manifest.shards]
    work = [(store.folder, part, fov_degrees) for part in parts]
    fitted: dict[str, _Fitted] = {}
    with Progress("Fitting cameras", len(store.ids)) as progress, run_all(_fit_shard, work, workers, None) as results:
        for _, found in results:
            fitted |= found
            progress.advance(len(found))
    cameras, shares, gaps = zip(*(fitted[object_id] for object_id in store.ids), strict=True)
    fit = CameraFit(
        fov_degrees=fov_degrees,
        share=round(float(np.mean(shares)), 4),
        gap_pixels=round(float(np.median(gaps)), 1),
        objects={object_id: camera for object_id, camera in zip(store.ids, cameras, strict=True) if camera},
    )
    if fit.problem:
        say(f"The cameras are unknown: {fit.problem}.")
    else:
        say(
            f"Fitted the cameras: a field of view of {fov_degrees:g} degrees, at a usual distance of "
            f"{fit.usual.distance:.2f}. {fit.share:.1%} of the ground truth lands on the silhouettes."
        )
    return fit


def _views(store: Store, object_id: str) -> Views:
    images = np.stack([store.image(object_id, view) for view in range(store.views)])
    masks = (images[..., 0] & images[..., 1] & images[..., 2]) != 255
    return Views(store.complete(object_id), masks, store.rig.rotations)


def _fit_shard(work: tuple[Path, Manifest, float]) -> dict[str, _Fitted]:
    folder, manifest, fov_degrees = work
    store = Store(folder, manifest)
    return {object_id: _fit_object(_views(store, object_id), fov_degrees) for object_id in store.ids}


def _fit_object(views: Views, fov_degrees: float) -> _Fitted:
    size = views.masks.shape[1]
    aim = fit_aim(views, fov_degrees)
    if aim is None:
        return _Fitted(None, 0, size)
    camera = ObjectCamera(target=(aim.target.round(4) + 0.0).tolist(), distance=round(aim.distance, 4))
    gap_pixels = float(np.median(np.abs(aim.gaps))) * focal_length(size, fov_degrees) / aim.distance
    return _Fitted(camera, share_on_silhouettes(views, aim, fov_degrees), gap_pixels)
