"""The rows that follow a PLY header, as text or in binary. Both kinds answer the same three questions."""

import numpy as np

from mpc_bench.geometry.formats import rows
from mpc_bench.geometry.formats.ply.header import Element, Header
from mpc_bench.geometry.formats.scanner import with_last_break
from mpc_bench.geometry.mesh import MeshError
from mpc_bench.kernels import compiled


class TextBody:
    def __init__(self, content: bytes, header: Header) -> None:
        self._text, self._header = with_last_break(content), header

    def check_whole(self) -> None:
        found = rows.count_rows(self._text, self._header.size)
        promised = sum(element.rows for element in self._header.elements)
        if found != promised:
            raise MeshError(f"it is cut short or miscounted: {found:,} lines follow, not {promised:,}")

    def points(self, name: str) -> np.ndarray:
        element, at = self._find(name)
        return rows.read_points(self._text, at, element.rows, _lists(element), element.axis_columns())

    def index_lists(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        element, at = self._find(name)
        return rows.read_lists(self._text, at, element.rows, _lists(element), element.index_column())

    def _find(self, name: str) -> tuple[Element, int]:
        self.check_whole()  # the rows are read without further checks
        before, element = _split(self._header, name)
        return element, rows.skip_rows(self._text, self._header.size, sum(earlier.rows for earlier in before))


class BinaryBody:
    def __init__(self, content: bytes, header: Header) -> None:
        self._content, self._header = content, header

    def check_whole(self) -> None:
        rest = self._content[self._end_of(self._header.elements) :]
        if rest.strip(b"\0\r\n "):
            raise MeshError(f"it is miscounted: {len(rest):,} bytes follow the rows that its header promises")

    def points(self, name: str) -> np.ndarray:
        before, element = _split(self._header, name)
        self._end_of([*before, element])  # before memory is taken for rows that may not be there
        points = np.empty((element.rows, 3))
        for axis, column in enumerate(element.axis_columns()):
            points[:, axis] = self._column(before, element, column)[0]
        return points

    def index_lists(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        before, element = _split(self._header, name)
        corners, sizes = self._column(before, element, element.index_column())
        if corners.dtype.kind == "f" and (corners % 1 != 0).any():
            raise MeshError("a vertex index must be a whole number")
        return corners, sizes

    def _end_of(self, elements: list[Element]) -> int:
        at = self._header.size
        for element in elements:
            at = self._walk(at, element, -1, np.empty(0, np.uint8), np.empty(0, np.int32))
        return at

    def _column(self, before: list[Element], element: Element, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Its values, joined, and how many each row has."""
        start, end = self._end_of(before), self._end_of([*before, element])
        kept, sizes = np.empty(end - start, np.uint8), np.empty(element.rows, np.int32)
        self._walk(start, element, column, kept, sizes)
        return np.frombuffer(kept, element.properties[column].type, sizes.sum()), sizes

    def _walk(self, at: int, element: Element, column: int, kept: np.ndarray, sizes: np.ndarray) -> int:
        layout = np.zeros((len(element.properties), 2), np.int64)
        for place, (_, item_type, count_type) in enumerate(element.properties):
            layout[place] = 0 if count_type is None else count_type.itemsize, item_type.itemsize
        big_endian = self._header.encoding == "binary_big_endian"
        end = _walk_rows(
            np.frombuffer(self._content, np.uint8), at, element.rows, layout, big_endian, column, kept, sizes
        )
        if end < 0:
            raise MeshError(f"it is cut short: the header promises {element.rows:,} rows of {element.name}")
        return end


def _lists(element: Element) -> list[bool]:
    return [column.count_type is not None for column in element.properties]


def _split(header: Header, name: str) -> tuple[list[Element], Element]:
    place = [element.name for element in header.elements].index(name)
    return header.elements[:place], header.elements[place]


@compiled
def _walk_rows(
    content: np.ndarray,
    at: int,
    count: int,
    layout: np.ndarray,
    big_endian: bool,
    column: int,
    kept: np.ndarray,
    sizes: np.ndarray,
) -> int:
    """Returns the end of the rows, or -1 if they are cut short. One column's bytes go to `kept`.

    `layout` has, for each column, the bytes of its count (0 unless it is a list) and of one item.
    """
    used = 0
    for row in range(count):
        for place in range(len(layout)):
            count_bytes, items = layout[place, 0], 1
            if at + count_bytes > len(content):
                return -1
            if count_bytes:
                items = 0
                for digit in range(count_bytes):
                    byte = content[at + digit] if big_endian else content[at + count_bytes - 1 - digit]
                    items = min(items * 256 + byte, len(content))
            at += count_bytes
            length = items * layout[place, 1]
            if at + length > len(content):
                return -1
            if place == column:
                for offset in range(length):
                    kept[used + offset] = content[at + offset]
                used += length
                sizes[row] = items
            at += length
    return at
