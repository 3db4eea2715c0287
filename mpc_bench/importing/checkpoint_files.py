"""Reading the tensors in a file of `torch.save`, in its zip or its legacy format, without running any code in it.

`torch.load` either runs what a file names, or with `weights_only` refuses the whole file for one object of its authors'
own class. Here nothing that a file names is ever imported or called. Each name becomes a placeholder that only keeps
its arguments, and a tensor is read from those.
"""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import torch
from torch import Tensor

from mpc_bench.errors import ContentError

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LEGACY_COUNT_BYTES = 8  # before each storage's values
_DTYPES = {
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


class Placeholder(dict):
    """What a call in the file gives. It is a dict, so that an OrderedDict keeps its items."""

    name: str
    arguments: tuple[Any, ...]
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __new__(cls, *arguments: Any, **_: Any) -> Self:
        placeholder = super().__new__(cls)
        placeholder.arguments = arguments
        return placeholder

    def __call__(self, *arguments: Any) -> Self:
        return type(self)(*arguments)

    def _ignore(self, *arguments: Any, **keywords: Any) -> None:
        pass

    __init__ = __setstate__ = append = extend = add = _ignore


class Storage(NamedTuple):
    key: str
    dtype: torch.dtype
    size: int  # in bytes


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], storages: dict[str, Storage]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages = storages

    def find_class(self, module: str, name: str) -> type[Placeholder]:
        return type("Placeholder", (Placeholder,), {"name": f"{module}.{name}"})

    def persistent_load(self, saved: Any) -> Storage:
        _, kind, key, _, count, *_ = saved
        dtype = _DTYPES[kind.name]
        return self.storages.setdefault(key, Storage(key, dtype, count * dtype.itemsize))


class Checkpoint:
    """Only the tensors that are asked for are read, so an optimiser's state costs nothing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._folder: str | None = None  # within a zip
        self._offsets: dict[str, int] = {}  # of each storage, in a legacy file
        with self._opened() as file:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            self._content = self._unpickle_zip(file) if is_zip else self._unpickle_legacy(file)

    def state_dicts(self) -> dict[str | None, dict[str, Placeholder]]:
        """The tensors of each dict in the file, and under None its own, without the prefix of DataParallel."""
        if not isinstance(self._content, dict):
            return {}
        return {
            container: {
                str(key).removeprefix("module."): tensor
                for key, tensor in table.items()
                if isinstance(tensor, Placeholder) and type(tensor).name == "torch._utils._rebuild_tensor_v2"
            }
            for container, table in [*self._content.items(), (None, self._content)]
            if isinstance(table, dict)
        }

    def read(self, table: Mapping[str, Placeholder]) -> dict[str, Tensor]:
        tensors = {}
        with self._opened() as file:
            archive = None if self._folder is None else zipfile.ZipFile(file)
            for key, tensor in table.items():
                storage, offset, shape, strides, *_ = tensor.arguments
                if archive:
                    content = archive.read(f"{self._folder}data/{storage.key}")
                else:
                    file.seek(self._offsets[storage.key])
                    content = file.read(storage.size)
                values = torch.frombuffer(bytearray(content), dtype=storage.dtype) if content else torch.empty(0)
                tensors[key] = values.as_strided(shape, strides, offset)
        return tensors

    def _unpickle_zip(self, file: IO[bytes]) -> Any:
        archive = zipfile.ZipFile(file)
        pickles = [name for name in archive.namelist() if name.partition("/")[2] == "data.pkl"]
        if not pickles:
            raise ContentError("it is an archive of other files. Unpack it, and name one checkpoint.")
        self._folder = pickles[0].removesuffix("data.pkl")
        return _Unpickler(archive.open(pickles[0]), {}).load()

    def _unpickle_legacy(self, file: IO[bytes]) -> Any:
        """Five pickles, and then the storages in the order that the last one gives."""
        storages: dict[str, Storage] = {}
        if _Unpickler(file, storages).load() != _LEGACY_MAGIC:
            raise ValueError
        _version, _system, content, keys = (_Unpickler(file, storages).load() for _ in range(4))
        offset = file.tell()
        for key in keys:
            self._offsets[key] = offset + _LEGACY_COUNT_BYTES
            offset += _LEGACY_COUNT_BYTES + storages[key].size
        if offset > self._path.stat().st_size:
            raise EOFError
        return content

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with self._path.open("rb") as file:
                yield file
        except ContentError:
            raise
        except OSError as error:
            raise ContentError(f"it cannot be read ({error.strerror or error}).") from None
        except Exception as error:  # noqa: BLE001 - a damaged pickle may raise anything
            raise ContentError(
                f"it is damaged, or is not a state dict from `torch.save` ({type(error).__name__}). Download it again."
            ) from None
