"""Compiled scanning of numbers in text, shared by the readers of every text format.

`text` is a uint8 array that ends with a line break, so that no scan of a word or line can run off its end.
"""

import codecs
import re

import numpy as np

from mpc_bench.geometry.mesh import MeshError
from mpc_bench.kernels import compiled, inlined

_LF, _CR, _SPACE, _TAB, _HASH, _PLUS, _MINUS, _DOT, _ZERO, _LOWER_E, _UPPER_E = b"\n\r \t#+-.0eE"
_COMMA, _UPPER_A, _UPPER_Z = b",AZ"
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # all exact
_WINDOWS_NAN = re.compile(r"[-+]?(1\.#[A-Z][\w+-]*|(?i:nan)\(\w*\)|∞)")  # 1.#QNAN, -1.#IND00, 1.#INF, -nan(ind)
BLOCK = 65536  # rows that are worked on at once, so that what is kept for each of them stays small


# What a scan returns in place of raising: in older Numba, an exception with a position gets that position wrong.
SOUND, TOO_FEW_LINES, NO_SIZE, SHORT_FACE, NOT_WHOLE, OUT_OF_RANGE, TOO_MANY_LINES, NOT_A_VERTEX, TWO_MARKS = range(9)
_CAUSES = {
    NO_SIZE: "a face must start with its number of corners",
    SHORT_FACE: "the face is cut short",
    NOT_WHOLE: "a vertex index must be a whole number",
    OUT_OF_RANGE: "a vertex index is out of range",
    TOO_MANY_LINES: "the header's counts end before this line",
    NOT_A_VERTEX: "a vertex needs three numbers, with spaces between",
    TWO_MARKS: "the coordinates have both commas and decimal points, so these may not be decimal commas: remove them",
}


def prepare(content: bytes) -> bytes:
    """The text to scan. An ordinary file is not copied."""
    if b"\0" in content[:200]:
        raise MeshError("it is binary or UTF-16; save it as plain ASCII or UTF-8 text")
    return with_last_break(content.removeprefix(codecs.BOM_UTF8))


def with_last_break(content: bytes) -> bytes:
    text = content.removesuffix(b"\x1a")  # DOS's mark for the end of a file
    return text if text.endswith((b"\n", b"\r")) else text + b"\n"


def to_number(word: str) -> float:
    """As `float`, but what Windows prints for NaN or infinity is NaN."""
    try:
        return float(word)
    except ValueError:
        if _WINDOWS_NAN.fullmatch(word.strip()):
            return np.nan
        raise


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
def _in_word(text: np.ndarray, at: int) -> bool:
    """The hash in Windows' 1.#QNAN starts no comment."""
    if text[at] == _HASH:
        return (text[at - 1] == _DOT or text[at - 1] == _COMMA) and _UPPER_A <= text[at + 1] <= _UPPER_Z
    return not ends_word(text[at])


@inlined
def skip_word(text: np.ndarray, at: int) -> int:
    while _in_word(text, at):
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
def read_whole(text: np.ndarray, at: int) -> tuple[int, int]:
    """As `read_integer`, but also for a whole number that is written like 12.0 or 1.2e+01."""
    whole, end = read_integer(text, at)
    if end == at or ends_word(text[end]):
        return whole, end
    value, place = float(abs(whole)), 1.0
    if text[end] == _DOT or text[end] == _COMMA:
        end += 1
        while _ZERO <= text[end] <= _ZERO + 9:
            place /= 10
            value += place * (text[end] - _ZERO)
            end += 1
    if text[end] == _LOWER_E or text[end] == _UPPER_E:
        exponent, end = read_integer(text, end + 1)
        value *= _POWERS_OF_TEN[exponent] if 0 <= exponent < len(_POWERS_OF_TEN) else np.nan
    if not (value < 2**31 and abs(value - np.rint(value)) < 1e-5):
        return 0, at
    whole = int(np.rint(value))
    return -whole if text[at] == _MINUS else whole, end


@inlined
def read_float(text: np.ndarray, at: int) -> tuple[float, int]:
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
    if not digits or mantissa > 2**53 or abs(power) > 22 or _in_word(text, end):
        return np.nan, skip_word(text, end)
    value = mantissa * _POWERS_OF_TEN[power] if power > 0 else mantissa / _POWERS_OF_TEN[-power]
    return -value if text[at] == _MINUS else value, end


@inlined
def read_vertex(text: np.ndarray, at: int, vertices: np.ndarray, positions: np.ndarray, row: int) -> int:
    """Three coordinates into `vertices[row]`, and where they stand into `positions[row]`. Returns their end."""
    for axis in range(3):
        at = positions[row, axis] = skip_spaces(text, at)
        vertices[row, axis], at = read_float(text, at)
    return at


def finish_vertices(text: bytes, vertices: np.ndarray, positions: np.ndarray) -> None:
    """Give Python the words that `read_float` left as NaN: long numbers, decimal commas, and what is no number."""
    for first in range(0, len(vertices), BLOCK):
        values, starts = vertices[first : first + BLOCK].reshape(-1), positions[first : first + BLOCK].reshape(-1)
        unread = np.isnan(values)
        if not unread.any():
            continue
        words = _words_at(text, starts[unread])
        if "," in words and "." in _words_at(text, starts):  # then 1,234 may be over a thousand
            place = words.count("\n", 0, words.index(","))
            raise bad_line(text, TWO_MARKS, int(starts[unread][place]))
        values[unread] = _parse_words(text, words.replace(",", ".").split("\n")[:-1], starts[unread])


def _words_at(text: bytes, starts: np.ndarray) -> str:
    """Each on a line of its own."""
    return _copy_words(np.frombuffer(text, np.uint8), starts).tobytes().decode(errors="replace")


@compiled
def _copy_words(text: np.ndarray, starts: np.ndarray) -> np.ndarray:
    lengths = np.empty(len(starts), np.int64)
    for word in range(len(starts)):
        lengths[word] = skip_word(text, starts[word]) - starts[word]
    words = np.empty(lengths.sum() + len(starts), np.uint8)
    used = 0
    for word in range(len(starts)):
        for offset in range(lengths[word]):
            words[used + offset] = text[starts[word] + offset]
        used += lengths[word] + 1
        words[used - 1] = _LF
    return words


def _parse_words(text: bytes, words: list[str], starts: np.ndarray) -> list[float]:
    numbers: list[float] = []
    try:
        for word in words:
            numbers.append(to_number(word))
    except ValueError:
        raise bad_line(text, NOT_A_VERTEX, int(starts[len(numbers)])) from None
    return numbers
