"""Rows of text whose columns a header has declared, as in PLY and PCD.

`is_list` says of each column whether it is a count followed by that many words. The text is as the scanner needs it.
Count its rows before `read_lists`, which trusts that they are there.
"""

import numpy as np

from mpc_bench.geometry.formats import scanner as scan
from mpc_bench.kernels import compiled, inlined


def count_rows(text: bytes, at: int) -> int:
    return _pass_rows(np.frombuffer(text, np.uint8), at, len(text))[0]


def skip_rows(text: bytes, at: int, count: int) -> int:
    return _pass_rows(np.frombuffer(text, np.uint8), at, count)[1]


def read_points(text: bytes, at: int, most: int, is_list: list[bool], columns: list[int]) -> np.ndarray:
    """(rows, 3) float64 from three columns. Text has all its digits, whatever type its header declares."""
    letters, most = np.frombuffer(text, np.uint8), min(most, len(text) // 2)
    points, positions = np.empty((most, 3)), np.empty((min(most, scan.BLOCK), 3), np.int64)
    for first in range(0, most, scan.BLOCK):
        block = points[first : first + scan.BLOCK]
        count, at = _read_points(letters, at, np.array(is_list), np.array(columns), block, positions)
        scan.finish_vertices(text, block[:count], positions[:count])
        if count < len(block):
            return points[: first + count]
    return points


def read_lists(text: bytes, at: int, count: int, is_list: list[bool], column: int) -> tuple[np.ndarray, np.ndarray]:
    """One column's lists of vertex indices, joined, and the length of each."""
    corners, sizes = np.empty((len(text) - at) // 2, np.int32), np.empty(count, np.int32)
    problem, where = _read_lists(np.frombuffer(text, np.uint8), at, np.array(is_list), column, corners, sizes)
    if problem:
        raise scan.bad_line(text, problem, where)
    return corners[: sizes.sum()], sizes


@compiled
def _pass_rows(text: np.ndarray, at: int, most: int) -> tuple[int, int]:
    """How many rows were passed, and where the next starts."""
    count = 0
    at = scan.next_content(text, at)
    while count < most and at < len(text):
        at = scan.next_content(text, scan.skip_line(text, at))
        count += 1
    return count, at


@inlined
def _find_column(text: np.ndarray, at: int, is_list: np.ndarray, column: int) -> int:
    """From the start of a row to that of a column, or to the end of a row that is too short."""
    for earlier in range(column):
        words = 1
        if is_list[earlier]:
            words += scan.read_whole(text, at)[0]
        while words > 0 and not scan.ends_line(text[at]):
            at = scan.skip_spaces(text, scan.skip_word(text, at))
            words -= 1
    return at


@compiled
def _read_points(
    text: np.ndarray, at: int, is_list: np.ndarray, columns: np.ndarray, points: np.ndarray, positions: np.ndarray
) -> tuple[int, int]:
    """How many rows were read, and where the next starts."""
    for row in range(len(points)):
        start = scan.next_content(text, at)
        if start == len(text):
            return row, start
        for axis in range(3):
            if axis and columns[axis] == columns[axis - 1] + 1:
                at = scan.skip_spaces(text, at)
            else:
                at = _find_column(text, start, is_list, columns[axis])
            positions[row, axis] = at
            points[row, axis], at = scan.read_float(text, at)
        at = scan.skip_line(text, at)
    return len(points), at


@compiled
def _read_lists(
    text: np.ndarray, at: int, is_list: np.ndarray, column: int, corners: np.ndarray, sizes: np.ndarray
) -> tuple[int, int]:
    """Returns any problem, and where it is."""
    used = 0
    for row in range(len(sizes)):
        start = _find_column(text, scan.next_content(text, at), is_list, column)
        size, at = scan.read_whole(text, start)
        if at == start or size < 0 or not scan.ends_word(text[at]):
            return scan.NO_SIZE, at
        for _ in range(size):
            at = scan.skip_spaces(text, at)
            if scan.ends_line(text[at]):
                return scan.SHORT_FACE, at
            index, at = scan.read_whole(text, at)
            if not scan.ends_word(text[at]):
                return scan.NOT_WHOLE, at
            if abs(index) >= 2**31:
                return scan.OUT_OF_RANGE, at
            corners[used] = index
            used += 1
        sizes[row] = size
        at = scan.skip_line(text, at)
    return scan.SOUND, at
