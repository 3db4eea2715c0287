"""What a PLY header declares: elements, each a number of rows with the same properties."""

import re
from typing import NamedTuple

import numpy as np

from mpc_bench.geometry.mesh import MeshError

_END = re.compile(rb"[\r\n][ \t]*+end_header(?:[ \t\r]*+\n|[ \t]*+\r|[ \t]*+\Z)")
_MAX_BYTES = 2**20
_ENCODINGS = ("ascii", "binary_little_endian", "binary_big_endian")
_TYPES = {
    **{"char": "i1", "short": "i2", "int": "i4", "int8": "i1", "int16": "i2", "int32": "i4", "int64": "i8"},
    **{"uchar": "u1", "ushort": "u2", "uint": "u4", "uint8": "u1", "uint16": "u2", "uint32": "u4", "uint64": "u8"},
    **{"float": "f4", "double": "f8", "float16": "f2", "float32": "f4", "float64": "f8"},
}


class Property(NamedTuple):
    name: str
    type: np.dtype  # of its value, or of each item of its list
    count_type: np.dtype | None  # only a list has one


class Element(NamedTuple):
    name: str
    rows: int
    properties: list[Property]

    def axis_columns(self) -> list[int]:
        names = [column.name if column.count_type is None else None for column in self.properties]
        if not {"x", "y", "z"} <= set(names):
            raise MeshError("its vertices have no properties named x, y and z")
        return [names.index(axis) for axis in "xyz"]

    def index_column(self) -> int:
        lists = {column.name: place for place, column in enumerate(self.properties) if column.count_type is not None}
        for name in "vertex_indices", "vertex_index":
            if name in lists:
                return lists[name]
        if len(lists) != 1:
            raise MeshError(f"its element {self.name} has no list named vertex_indices")
        return next(iter(lists.values()))


class Header(NamedTuple):
    encoding: str
    elements: list[Element]  # those that take up room, in the file's order
    size: int  # in bytes

    def count(self, name: str) -> int:
        return next((element.rows for element in self.elements if element.name == name), 0)


def read_header(content: bytes) -> Header:
    end = _END.search(content, 0, _MAX_BYTES)
    if not end:
        raise MeshError("it has no whole PLY header in plain ASCII or UTF-8 text")
    encoding = ""
    elements: list[Element] = []
    for line in content[: end.start()].lower().splitlines():
        text = line.decode(errors="replace")
        match text.split():
            case ["format", name, *_] if name in _ENCODINGS:
                encoding = name
            case ["element", name, rows] if re.fullmatch(r"[0-9]{1,18}", rows):
                elements.append(Element(name, int(rows), []))
            case ["property", "list", count, kind, name] if elements and count in _TYPES and kind in _TYPES:
                elements[-1].properties.append(Property(name, _dtype(kind, encoding), _dtype(count, encoding)))
            case ["property", kind, *name_words] if elements and kind in _TYPES:
                elements[-1].properties.append(Property(" ".join(name_words), _dtype(kind, encoding), None))
            case ["format" | "element" | "property", *_]:
                raise MeshError(f"the line {text[:80]!r} in its header is not valid PLY")
    if not encoding:
        raise MeshError("its PLY header has no format line")
    return Header(encoding, [element for element in elements if element.rows and element.properties], end.end())


def _dtype(name: str, encoding: str) -> np.dtype:
    order = ">" if encoding == "binary_big_endian" else "<"
    return np.dtype(order + _TYPES[name])
