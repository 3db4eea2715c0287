"""Compiled scanning of numbers in text, shared by the OFF and OBJ readers.

`text` is a uint8 array that ends with a line break, so that no scan of a word or line can run off its end.
"""

import codecs
import re

import numpy as np

from mpc_bench.geometry.mesh import MeshError
from mpc_bench.kernels import inlined

_LF, _CR, _SPACE, _TAB, _HASH, _PLUS, _MINUS, _DOT, _ZERO, _LOWER_E, _UPPER_E = b"\n\r \t#+-.0eE"
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # all exact
_WORD = re.compile(rb"[^ \t\r\n#]*")


# What a scan returns in place of raising: in older Numba, an exception with a position gets that position wrong.
SOUND, TOO_FEW_LINES, NO_SIZE, SHORT_FACE, NOT_WHOLE, OUT_OF_RANGE, TOO_MANY_LINES, NOT_A_VERTEX = range(8)
_CAUSES = {
    NO_SIZE: "a face must start with its number of corners, at least 3",
    SHORT_FACE: "the face is cut short",
    NOT_WHOLE: "a vertex index must be a whole number",
    OUT_OF_RANGE: "a vertex index is out of range",
    TOO_MANY_LINES: "the header's counts end before this line",
    NOT_A_VERTEX: "a vertex needs three numbers, with a decimal point and spaces between",
}


def prepare(content: bytes) -> bytes:
    """The text to scan."""
    if b"\0" in content[:200]:
        raise MeshError("it is binary or UTF-16; save it as plain ASCII or UTF-8 text")
    return content.removeprefix(codecs.BOM_UTF8) + b"\n"


def bad_line(text: bytes, problem: int, position: int) -> MeshError:
    start = max(text.rfind(b"\n", 0, position), text.rfind(b"\r", 0, position)) + 1
    number = 1 + text.count(b"\n", 0, start) + text.count(b"\r", 0, start) - text.count(b"\r\n", 0, start)
    line = text[start : start + 60].splitlines()[0].decode(errors="replace")
    return MeshError(f"line {number} ({line!r}): {_CAUSES[problem]}")


@inlined
def ends_line(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR) | (byte == _HASH)


@inlined
def ends_word(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | ends_line(byte)


@inlined
def skip_spaces(text: np.ndarray, at: int) -> int:
    while text[at] == _SPACE or text[at] == _TAB:
        at += 1
    return at


@inlined
def skip_word(text: np.ndarray, at: int) -> int:
    while not ends_word(text[at]):
        at += 1
    return at


@inlined
def skip_line(text: np.ndarray, at: int) -> int:
    while text[at] != _LF and text[at] != _CR:
        at += 1
    return at + 1


@inlined
def next_content(text: np.ndarray, at: int) -> int:
    """The first byte from `at` on that is no white space or comment, or the length of the text."""
    while at < len(text) and ends_word(text[at]):
        at = skip_line(text, at) if text[at] == _HASH else at + 1
    return at


@inlined
def read_digits(text: np.ndarray, at: int, value: int) -> tuple[int, int]:
    """Append the digits at `at` to `value`, which stops growing before it overflows. Returns it and their end."""
    while _ZERO <= text[at] <= _ZERO + 9:
        value = min(value * 10 + (text[at] - _ZERO), 10**17)
        at += 1
    return value, at


@inlined
def read_integer(text: np.ndarray, at: int) -> tuple[int, int]:
    """A signed integer and its end, which is `at` itself if there is none."""
    first = at + ((text[at] == _MINUS) | (text[at] == _PLUS))
    value, end = read_digits(text, first, 0)
    return -value if text[at] == _MINUS else value, end if end > first else at


@inlined
def _read_float(text: np.ndarray, at: int) -> tuple[float, int]:
    """A word's value and its end. NaN unless one exact multiplication or division gives the correctly rounded value."""
    first = at + ((text[at] == _MINUS) | (text[at] == _PLUS))
    mantissa, end = read_digits(text, first, 0)
    digits, power = end - first, 0
    if text[end] == _DOT:
        point = end + 1
        mantissa, end = read_digits(text, point, mantissa)
        digits, power = digits + end - point, point - end
    if text[end] == _LOWER_E or text[end] == _UPPER_E:
        exponent, after = read_integer(text, end + 1)
        if after > end + 1:
            power, end = power + exponent, after
    if not digits or mantissa > 2**53 or abs(power) > 22 or not ends_word(text[end]):
        return np.nan, skip_word(text, end)
    value = mantissa * _POWERS_OF_TEN[power] if power > 0 else mantissa / _POWERS_OF_TEN[-power]
    return -value if text[at] == _MINUS else value, end


@inlined
def read_vertex(text: np.ndarray, at: int, vertices: np.ndarray, positions: np.ndarray, row: int) -> int:
    """Three coordinates into `vertices[row]`, and where they stand into `positions[row]`. Returns their end."""
    for axis in range(3):
        at = positions[row, axis] = skip_spaces(text, at)
        vertices[row, axis], at = _read_float(text, at)
    return at


def finish_vertices(text: bytes, vertices: np.ndarray, positions: np.ndarray) -> None:
    """Give Python the words that `read_vertex` left as NaN: long numbers, and anything that is no number."""
    values = vertices.reshape(-1)
    unread = np.flatnonzero(np.isnan(values))
    for start in range(0, len(unread), 65536):
        batch = unread[start : start + 65536]
        values[batch] = [_parse_word(text, position) for position in positions.reshape(-1)[batch].tolist()]


def _parse_word(text: bytes, position: int) -> float:
    word = _WORD.match(text, position)
    assert word
    try:
        return float(word[0])
    except ValueError:
        raise bad_line(text, NOT_A_VERTEX, position) from None
