"""The HDF5 files that go to and come from other frameworks: test inputs, and predictions. Both are streamed."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpc_bench.errors import UserError
from mpc_bench.files import drafting

_FORMAT_VERSION = 1


def write_rows(
    path: Path,
    keys: Sequence[str],
    blocks: Iterable[Mapping[str, np.ndarray]],
    notes: Mapping[str, Any],
    compress: bool,
) -> None:
    """A `sample` dataset of `keys`, and a dataset for each name in the blocks, whose rows follow the keys."""
    with drafting(path) as draft, draft.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs.update(format_version=_FORMAT_VERSION, mpc_bench=json.dumps(notes))
        file["sample"] = np.array(keys, "S")
        start = 0
        for block in blocks:
            for name, rows in block.items():
                if name not in file:
                    layout = {"chunks": (1, *rows.shape[1:]), "compression": 1} if compress else {}
                    file.create_dataset(name, (len(keys), *rows.shape[1:]), rows.dtype, **layout)
                file[name][start : start + len(rows)] = rows
            start += len(rows)


class Predictions:
    def __init__(self, file: h5py.File, path: Path, most: int) -> None:
        self._path = path
        if file.attrs.get("format_version", _FORMAT_VERSION) > _FORMAT_VERSION:
            raise UserError(f"{path} is from a newer mpc-bench. Upgrade mpc-bench.")
        keys, self._points = self._dataset(file, "sample"), self._dataset(file, "points")
        self.shape: tuple[int, ...] = self._points.shape
        if keys.ndim != 1 or not h5py.check_string_dtype(keys.dtype) or self._points.dtype.kind != "f":
            raise UserError(f"In {path}, `sample` must be a list of strings and `points` an array of floats.")
        if self.shape[:1] != keys.shape:
            raise UserError(f"{path} names {len(keys):,} samples, but `points` has the shape {self.shape}.")
        self.keys: list[str] = list(keys.asstr("utf-8", "replace")[: most + 1])  # one too many shows as an error
        self.notes: dict[str, Any] = json.loads(file.attrs.get("mpc_bench", "{}"))

    def rows(self, rows: Sequence[int]) -> np.ndarray:
        try:
            return np.stack([self._points[row] for row in rows], dtype=np.float32)
        except OSError as error:
            raise UserError(f"{self._path} is damaged ({error}).") from None

    def _dataset(self, file: h5py.File, name: str) -> h5py.Dataset:
        """Never follows a link out of the file, whose hash would then vouch for nothing."""
        found = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
        if not isinstance(found, h5py.Dataset) or found.is_virtual or found.external:
            raise UserError(f"{self._path} has no `{name}` dataset of its own. Predictions need `sample` and `points`.")
        return found


@contextmanager
def open_predictions(path: Path, most: int) -> Iterator[Predictions]:
    """For a test set of `most` samples."""
    with path.open("rb") as stream:  # given a stream, HDF5 takes no lock
        try:
            file = h5py.File(stream)
        except OSError as error:
            raise UserError(f"{path} is cut short, or is not an HDF5 file ({error}).") from None
        with file:
            yield Predictions(file, path, most)
