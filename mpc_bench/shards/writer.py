"""Objects to the bytes of a shard. docs/formats.md gives the layout."""

import io
from collections.abc import Sequence

import h5py
import numpy as np

from mpc_bench.protocol.cameras import Rig
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.shards.manifest import FORMAT_VERSION
from mpc_bench.shards.objects import StoredObject


def encode_shard(objects: Sequence[StoredObject], rig: Rig, sample_rotations: np.ndarray) -> bytes:
    """In memory, because HDF5 can crash the process when the disk fills up under it."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        texts = {
            "id": [item.id for item in objects],
            "category": [category_of(item.id) for item in objects],
            "split": [str(item.split) for item in objects],
        }
        for name, values in texts.items():
            file.create_dataset(name, data=values, dtype=h5py.string_dtype())
        for name, dtype in ("complete", "<f4"), ("center", "<f8"), ("scale", "<f8"), ("resampled", "<f8"):
            if getattr(objects[0], name) is not None:
                file[name] = np.array([getattr(item, name) for item in objects], dtype)
        ragged = {name: [cloud for item in objects for cloud in getattr(item, name)] for name in ("partial", "noisy")}
        if objects[0].train_truth is not None:
            ragged["train_truth"] = [item.train_truth for item in objects]
        for name, clouds in ragged.items():
            file[f"{name}/points"] = np.concatenate(clouds, dtype="<f4")
            file[f"{name}/offsets"] = np.cumsum([0, *map(len, clouds)], dtype=np.int64)
        file["camera/rotation"], file["sample/rotation"] = rig.rotations, sample_rotations
        file["camera"].attrs.update(distance=rig.distance, fov_degrees=rig.fov_degrees)

        shape = objects[0].images.shape
        images = file.create_dataset(
            "image",
            (len(objects), len(rig.rotations), *shape),
            np.uint8,
            chunks=(1, 1, *shape),
            compression="gzip",
            compression_opts=1,
        )
        for row, item in enumerate(objects):
            for view, chunk in enumerate(item.images.chunks):
                images.id.write_direct_chunk((row, view, 0, 0, 0), chunk)
    return buffer.getvalue()
