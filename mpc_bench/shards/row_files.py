"""The HDF5 files that go to and come from other frameworks: test inputs, and predictions. Both are streamed."""

import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from mpc_bench.errors import UserError

_FORMAT_VERSION = 3


class _Stream(io.FileIO):
    """Hides a write error from HDF5, which cannot close a file after one and may crash the process."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        size = len(rest)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


class RowWriter:
    """A `sample` dataset of `keys`, and a dataset for each name in the blocks, whose rows follow the keys.

    With `done` rows, it resumes a file that was flushed at that row.
    """

    def __init__(self, path: Path, keys: Sequence[str], notes: Mapping[str, Any], done: int, compress: bool) -> None:
        self.rows, self.total, self.compresses, self._path = done, len(keys), compress, path
        self._stream = _Stream(path, "r+" if done else "w+")
        self._file = h5py.File(self._stream, "r+" if done else "w", rdcc_nbytes=0)
        if not done:
            self._file.attrs.update(format_version=_FORMAT_VERSION, mpc_bench=json.dumps(notes))
            self._file["sample"] = np.array(keys, "S")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: object) -> None:
        with self._stream:
            self._file.close()
            if not error:
                self._sync()

    def append(self, block: Mapping[str, np.ndarray]) -> None:
        for name, rows in block.items():
            if name not in self._file:
                layout = (
                    {"chunks": (1, *rows.shape[1:]), "compression": 1} if self.compresses and name != "camera" else {}
                )
                self._file.create_dataset(name, (self.total, *rows.shape[1:]), rows.dtype, **layout)
            self._file[name][self.rows : self.rows + len(rows)] = rows
            self._raise_failure()
        self.rows += len(rows)

    def flush(self) -> None:
        self._file.flush()
        self._sync()

    def _sync(self) -> None:
        self._raise_failure()
        os.fsync(self._stream.fileno())

    def _raise_failure(self) -> None:
        if self._stream.failure:
            raise OSError(self._stream.failure.errno, self._stream.failure.strerror, str(self._path))


class Predictions:
    def __init__(self, file: h5py.File, path: Path) -> None:
        self.path = path
        if file.attrs.get("format_version", _FORMAT_VERSION) > _FORMAT_VERSION:
            raise UserError(f"{path} is from a newer mpc-bench. Upgrade mpc-bench.")
        keys, self._points = self._dataset(file, "sample"), self._dataset(file, "points")
        self.shape: tuple[int, ...] = self._points.shape
        if keys.ndim != 1 or not h5py.check_string_dtype(keys.dtype) or self._points.dtype.kind != "f":
            raise UserError(f"In {path}, `sample` must be a list of strings and `points` an array of floats.")
        if self.shape[:1] != keys.shape:
            raise UserError(f"{path} names {len(keys):,} samples, but `points` has the shape {self.shape}.")
        self._keys = keys
        self.notes: dict[str, Any] = json.loads(file.attrs.get("mpc_bench", "{}"))

    def keys(self, most: int) -> list[str]:
        """The names of the first rows."""
        return list(self._keys.asstr("utf-8", "replace")[:most])

    def rows(self, rows: Sequence[int]) -> np.ndarray:
        try:
            return np.stack([self._points[row] for row in rows], dtype=np.float32)
        except OSError as error:
            raise UserError(f"{self.path} is damaged ({error}).") from None

    def _dataset(self, file: h5py.File, name: str) -> h5py.Dataset:
        """Never follows a link out of the file, because the file's hash would not cover that data."""
        found = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
        if not isinstance(found, h5py.Dataset) or found.is_virtual or found.external:
            raise UserError(f"{self.path} has no `{name}` dataset of its own. Predictions need `sample` and `points`.")
        return found


@contextmanager
def open_predictions(path: Path) -> Iterator[Predictions]:
    with path.open("rb") as stream:  # given a stream, HDF5 takes no lock
        try:
            file = h5py.File(stream)
        except OSError as error:
            raise UserError(f"{path} is cut short, or is not an HDF5 file ({error}).") from None
        with file:
            yield Predictions(file, path)
