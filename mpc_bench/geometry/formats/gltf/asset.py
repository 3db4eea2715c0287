"""A glTF file opened: its document, and the arrays that its accessors describe."""

import binascii
import json
import posixpath
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from mpc_bench.errors import ContentError
from mpc_bench.geometry.formats.gltf.schema import Accessor, Document, SparseValues
from mpc_bench.geometry.mesh import MAX_FILE_BYTES, MAX_VERTICES, MeshError

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_DATA_URI = re.compile(rb'"data:[\w/+-]*+;base64,([A-Za-z0-9+/=]*+)"')
_APPLIED = ("KHR_mesh_quantization", "EXT_mesh_gpu_instancing", "KHR_node_visibility")
# These change how a surface looks, sounds, moves later or is labelled, but not where it lies.
_NOT_GEOMETRY = re.compile(
    r"[A-Z0-9]+_(materials?_(?!displace)|texture|image|lights?|technique|packing|audio|animation|interactivity|physics"
    r"|xmp|lod|node_hoverability|node_selectability|mesh_features|instance_features|structural_metadata).*"
)


class Rows(NamedTuple):
    """An accessor's (count, width) values."""

    stored: np.ndarray  # in the file's own type
    normalized: bool

    def floats(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """In float64, with normalised integers scaled to their range."""
        if not self.normalized or self.stored.dtype.kind == "f":
            return self.stored[rows].astype(np.float64)
        return np.maximum(self.stored[rows] / np.iinfo(self.stored.dtype).max, -1.0)


class Asset:
    def __init__(self, content: bytes, beside: Callable[[str], bytes] | None) -> None:
        text, self._binary_chunk = _split_glb(content) if content.startswith(b"glTF") else (content, None)
        self._embedded: dict[str, memoryview] = {}
        text = _DATA_URI.sub(self._set_aside, text)
        tree = json.loads(text.rstrip(b"\0").decode("utf-8-sig", "replace"))
        _check_version(tree)
        self.document = Document.model_validate(tree)
        for name in self.document.extensions_required:
            if name not in _APPLIED and not _NOT_GEOMETRY.fullmatch(name):
                raise unreadable_extension(name)
        self._beside = beside
        self._loaded: dict[str, bytes] = {}
        self._loaded_bytes = 0

    def accessor(self, index: int) -> Accessor:
        if not 0 <= index < len(self.document.accessors):
            raise MeshError(f"it has no accessor {index}")
        return self.document.accessors[index]

    def rows(self, index: int, kind: str) -> Rows:
        """`kind` is the accessor's type that its use calls for."""
        accessor = self.accessor(index)
        if accessor.type != kind or accessor.component_type not in _COMPONENTS:
            raise MeshError(
                f"accessor {index} holds {accessor.type} of type {accessor.component_type}, not plain {kind}"
            )
        if accessor.count > MAX_VERTICES:
            raise MeshError(f"an accessor with {accessor.count:,} rows is past the limit of {MAX_VERTICES:,}")
        dtype, width = np.dtype(_COMPONENTS[accessor.component_type]), _WIDTHS[kind]
        if accessor.buffer_view is None:
            values = np.zeros((accessor.count, width), dtype)
        else:
            values = self._view(accessor, (accessor.count, width), dtype)
        if sparse := accessor.sparse:
            rows = self._view(sparse.indices, (sparse.count, 1), np.dtype(_COMPONENTS[sparse.indices.component_type]))
            values = values.copy()
            values[rows[:, 0]] = self._view(sparse.values, (sparse.count, width), dtype)
        return Rows(values, accessor.normalized)

    def _set_aside(self, data_uri: re.Match[bytes]) -> bytes:
        """Gives a short name in its place. Parsed as JSON, embedded buffers and images would be held three times."""
        name = f"data:#{len(self._embedded)}"
        self._embedded[name] = memoryview(data_uri.string)[data_uri.start(1) : data_uri.end(1)]
        return f'"{name}"'.encode()

    def _view(self, source: Accessor | SparseValues, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
        assert source.buffer_view is not None
        view = self.document.buffer_views[source.buffer_view]
        uri = self.document.buffers[view.buffer].uri
        if uri:
            buffer = memoryview(self._load(uri))
        elif view.buffer == 0 and self._binary_chunk is not None:
            buffer = self._binary_chunk
        elif view.extensions:  # compressed, and saved without a plain copy
            raise unreadable_extension(next(iter(view.extensions)))
        else:
            raise MeshError(f"it is cut short: buffer {view.buffer} has no data")
        data = buffer[view.byte_offset : view.byte_offset + view.byte_length]
        row_bytes = shape[1] * dtype.itemsize
        stride = view.byte_stride or row_bytes
        if source.byte_offset + (shape[0] - 1) * stride + row_bytes > len(data):
            raise MeshError(f"it is cut short: buffer {view.buffer} lacks some of the bytes that are read from it")
        return np.ndarray(shape, dtype, data, source.byte_offset, (stride, dtype.itemsize))

    def _load(self, uri: str) -> bytes:
        if uri not in self._loaded:
            if uri.startswith("data:"):  # one that is written with JSON's escapes was not set aside
                self._loaded[uri] = binascii.a2b_base64(self._embedded.get(uri, uri.partition(",")[2]))
            else:
                self._loaded[uri] = self._read_file(uri)
            self._loaded_bytes += len(self._loaded[uri])
            if self._loaded_bytes > MAX_FILE_BYTES:
                raise MeshError(f"its buffers are past the limit of {MAX_FILE_BYTES // 2**20} MiB in all")
        return self._loaded[uri]

    def _read_file(self, uri: str) -> bytes:
        path = unquote(uri).replace("\\", "/")
        if re.match(r"/|[A-Za-z][A-Za-z0-9+.-]*:", path):
            raise MeshError(f"its buffer {uri[:200]!r} is a URL or an absolute path: name a file beside it instead")
        if self._beside is None:
            raise MeshError(f"its buffer {path!r} is a separate file, which was not given")
        try:
            return self._beside(posixpath.normpath(path))
        except ContentError as error:
            raise MeshError(f"its buffer {path!r} is needed, but {error}") from error


def unreadable_extension(name: str) -> MeshError:
    what = "compression" if "compression" in name else "extension"
    return MeshError(f"it needs the {what} {name}, which cannot be read: export it again without")


def _check_version(tree: dict[str, Any]) -> None:
    """Version 2.1 lets a scene take parts from other files, which would be missed."""
    version = str(tree.get("asset", {}).get("version", "2.0"))
    if not re.fullmatch(r"2(\.0)*", version):
        raise MeshError(f"it is glTF {version}: export it as glTF 2.0")


def _split_glb(content: bytes) -> tuple[bytes, memoryview | None]:
    """The JSON chunk and any binary one. Chunks of other kinds are skipped."""
    version, length = struct.unpack_from("<II", content, 4)
    if version != 2:
        raise MeshError(f"it is GLB version {version}: export it as glTF 2.0")
    if len(content) < length:
        raise MeshError(f"it is cut short: {len(content):,} of its {length:,} bytes are there")
    chunks: dict[bytes, memoryview] = {}
    at = 12
    while at + 8 <= length and b"BIN\0" not in chunks:
        size, kind = struct.unpack_from("<I4s", content, at)
        chunks.setdefault(kind, memoryview(content)[at + 8 : at + 8 + size])
        at += 8 + size
    return bytes(chunks[b"JSON"]), chunks.get(b"BIN\0")
