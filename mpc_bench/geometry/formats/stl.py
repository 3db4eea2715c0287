"""STL, binary or text. Normals and colours are never read, so bad ones do no harm."""

import codecs
import re

import numpy as np

from mpc_bench.geometry.formats import scanner as scan
from mpc_bench.geometry.mesh import Mesh, MeshError, check_size
from mpc_bench.geometry.polygons import from_triangles, triangulate
from mpc_bench.kernels import compiled, inlined

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("colour", "<u2")])
_END_SOLID = re.compile(rb"[\r\n][ \t]*+(?:end[ \t]*(?:loop|facet)[ \t]*){0,2}end[ \t_-]*solid[^\r\n]*", re.IGNORECASE)
_MORE_SOLID = re.compile(rb"[\r\n][ \t]*(?:solid|facet|vertex)", re.IGNORECASE)
_LAST_LINES_BYTES = 8192
_VERTEX, _FACET_WORD, _LOOP, _SOLID, _ENDSOLID = (
    np.frombuffer(word, np.uint8) for word in (b"vertex", b"facet", b"loop", b"solid", b"endsolid")
)


def read_stl(content: bytes) -> Mesh:
    """Binary files may start with `solid` too. But read as a count, four letters promise gigabytes."""
    promised = int.from_bytes(content[80:_HEADER_BYTES], "little")
    if len(content) >= _HEADER_BYTES + promised * _FACET.itemsize:
        return _read_binary(content, promised)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise MeshError("it is UTF-16; save it as plain ASCII or UTF-8 text")
    return _read_text(content)


def _read_binary(content: bytes, promised: int) -> Mesh:
    room, spare = divmod(len(content) - _HEADER_BYTES, _FACET.itemsize)
    count = room if promised == 0 and spare == 0 else promised  # a program that streams its facets leaves 0
    check_size(0, count)
    rest = content[_HEADER_BYTES + count * _FACET.itemsize :]
    is_ending = not rest.strip(b"\0\r\n ") or _END_SOLID.fullmatch(b"\n" + rest.strip())
    if len(rest) >= _FACET.itemsize and not is_ending:
        raise MeshError(f"it is miscounted: the header promises {promised:,} faces, but there is room for {room:,}")
    corners = np.frombuffer(content, _FACET, count, _HEADER_BYTES)["corners"]
    return from_triangles(corners.reshape(-1, 3), np.arange(3 * count, dtype=np.int32).reshape(-1, 3))


def _read_text(content: bytes) -> Mesh:
    ends = list(_END_SOLID.finditer(content, max(0, len(content) - _LAST_LINES_BYTES)))
    if not ends or _MORE_SOLID.search(content, ends[-1].end()):
        raise MeshError("it is cut short: neither a whole binary STL nor text that ends with endsolid")
    letters = np.frombuffer(content, np.uint8, ends[-1].start() + 1)  # up to the break before the last line
    start = len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0
    count = _count_vertices(letters, start)
    check_size(count, count // 3)
    vertices, positions = np.empty((count, 3)), np.empty((count, 3), np.int32)
    opens_facet = np.empty(count, bool)
    _read_vertices(letters, start, vertices, positions, opens_facet)
    scan.finish_vertices(content, vertices, positions)
    del positions
    opens_facet[:1] = True
    sizes = np.diff(np.flatnonzero(opens_facet), append=count)
    return triangulate(vertices, np.arange(count, dtype=np.int32), sizes)


@inlined
def _is_word(text: np.ndarray, at: int, end: int, word: np.ndarray) -> bool:
    """In either case."""
    if end - at != len(word):
        return False
    matched = 0
    while matched < len(word) and text[at + matched] | 0x20 == word[matched]:
        matched += 1
    return matched == len(word)


@inlined
def _next_vertex(text: np.ndarray, at: int) -> tuple[int, bool]:
    """The end of the next word `vertex`, or else of the text, and whether a new facet began on the way."""
    opens_facet = False
    at = scan.next_content(text, at)
    while at < len(text):
        end = scan.skip_word(text, at)
        if _is_word(text, at, end, _VERTEX):
            return end, opens_facet
        if _is_word(text, at, end, _FACET_WORD) or _is_word(text, at, end, _LOOP):
            opens_facet = True
        elif _is_word(text, at, end, _SOLID) or _is_word(text, at, end, _ENDSOLID):
            end = scan.skip_line(text, end)  # a name may hold any word
        at = scan.next_content(text, end)
    return at, opens_facet


@compiled
def _count_vertices(text: np.ndarray, at: int) -> int:
    count = 0
    at, _ = _next_vertex(text, at)
    while at < len(text):
        count += 1
        at, _ = _next_vertex(text, at)
    return count


@compiled
def _read_vertices(
    text: np.ndarray, at: int, vertices: np.ndarray, positions: np.ndarray, opens_facet: np.ndarray
) -> None:
    for row in range(len(vertices)):
        at, opens_facet[row] = _next_vertex(text, at)
        scan.read_vertex(
            text, at, vertices, positions, row
        )  # `at` stays, so that the same words are met as in counting
