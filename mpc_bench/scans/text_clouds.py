"""Points as rows of text, the way scanners, scripts and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from mpc_bench.errors import ContentError

_MOST_TITLE_LINES = 200
_DECORATION = r"^(pos|position|point|coord)[._ ]?|[._ ]?(m|mm|cm|coord)$"  # as in pos_x or Points:0, but not nx
_DECIMAL_COMMAS = re.compile(r" *+([-+]?\d++(,\d++)?+([eE][-+]?\d++)?+( ++|$)){3,}+")


def read_table(content: bytes) -> np.ndarray:
    """The columns named x, y and z, or else the first three. Lines above the first row of numbers are a header."""
    if b"\0" in content[:200]:
        raise ContentError("it is binary or UTF-16; save it as plain or UTF-8 text")
    lines = content.decode("utf-8-sig", "replace").splitlines()
    for first, line in enumerate(lines[:_MOST_TITLE_LINES]):
        delimiter = " " if _DECIMAL_COMMAS.fullmatch(line) else next((mark for mark in ";\t," if mark in line), " ")
        cells = _cells(line, delimiter)
        numbers = sum(map(_is_number, cells))  # 2 of 3 is a first row with a bad cell, and no header
        if not _is_comment(line) and numbers >= 2 + (len(cells) != 3) and not _counts_columns(cells, first):
            break
    else:
        raise ContentError("it has no row of three numbers near its start")
    columns = _named_columns(lines[:first], delimiter, cells)
    # Beside decimal points a comma could only mark thousands, and that is refused.
    comma = "," if any("." in line and not _is_comment(line) for line in islice(lines, first, None)) else "."
    if delimiter == "," and comma == "." and len(cells) >= 6 and not columns:
        raise ContentError("its commas may be decimal ones. Add a header with x, y and z, or save with decimal points")
    return np.fromiter(_rows(lines, first, delimiter, comma, columns or [0, 1, 2]), (np.float64, 3))


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//"))


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    return (
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if '"' in line else line.split(delimiter)
    )


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _counts_columns(cells: list[str], line: int) -> bool:
    """pandas heads unnamed columns with 0, 1, 2, after an empty cell if it also writes its index."""
    numbers = cells[1:] if not cells[0] else cells
    return line == 0 and numbers == [str(column) for column in range(len(numbers))]


def _named_columns(above: list[str], delimiter: str, cells: list[str]) -> list[int] | None:
    """From the last line that has one name for each cell of the first row, with x, y and z among them."""
    unclear = None
    for line in reversed(above):
        bare = re.sub(r"\s*[(\[][^)\]]*[)\]]|^[#/ ]+(\w+:\s)?", "", line.lower())  # without units and "# Format:"
        names = [re.sub(_DECORATION, "", name.strip()) for name in _cells(bare, delimiter)]
        fits = len(names) == len(cells) or (len(names) == len(cells) - 1 and not cells[-1].strip())
        for axes in ("x", "y", "z"), ("s:0", "s:1", "s:2"), ("0", "1", "2"):
            if all(axis in names for axis in axes) and fits:
                return [names.index(axis) for axis in axes]
        if not _is_comment(line) and len(cells) > 3 and any(names) and (fits or {"x", "y", "z"} <= set(names)):
            unclear = unclear or line
    if unclear:
        raise ContentError(f"its columns are {unclear[:80]!r}. Name every column, and the coordinates x, y and z")
    return None


def _rows(lines: list[str], first: int, delimiter: str, comma: str, columns: list[int]) -> Iterator[list[float]]:
    width = len(_cells(lines[first], delimiter))
    for number, line in enumerate(islice(lines, first, None), first + 1):
        if not line.strip(' \t;,"\x1a') or _is_comment(line):
            continue
        cells = _cells(line, delimiter)
        try:
            if any(map(str.strip, cells[width:])):
                raise ValueError  # a stray separator has shifted the columns
            yield [float(cells[column].replace(",", comma).strip() or "nan") for column in columns]
        except (ValueError, IndexError):
            raise ContentError(f"line {number} ({line[:60]!r}) does not have x, y and z as plain numbers") from None
