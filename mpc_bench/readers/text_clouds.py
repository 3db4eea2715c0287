"""Points as rows of text, the way scanners, scripts and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from mpc_bench.errors import ContentError
from mpc_bench.geometry.formats.scanner import to_number
from mpc_bench.readers.cloud_arrays import (
    SAMPLE_ROWS,
    check_first_column,
    check_image,
    check_leading_columns,
    check_shape,
)
from mpc_bench.readers.text_layout import Layout, find_layout, has_content, is_number, split_cells

_Lines = Iterator[tuple[int, str]]  # each with its number, from 1
_INTEGER = re.compile(r"0|-?[1-9]\d*")  # as programs write them, so not 05 or -0


def read_table(content: bytes) -> np.ndarray:
    """The columns named x, y and z, or else the first three. Lines above the first row of numbers are a header."""
    return _read(content, counted=False)


def read_pts(content: bytes) -> np.ndarray:
    """As `read_table`, but a line with one whole number starts a scan, and says how many rows that has."""
    return _read(content, counted=True)


def _read(content: bytes, counted: bool) -> np.ndarray:
    if b"\0" in content[:200]:
        raise ContentError("it is binary or UTF-16; save it as plain or UTF-8 text")
    try:
        layout = find_layout(list(islice(_lines(content), SAMPLE_ROWS)))
        # Beside decimal points a comma could only mark thousands, and that is refused.
        comma = "," if any("." in line for _, line in _rows(content, layout, counted)) else "."
        sample = [
            split_cells(line, layout.delimiter) for _, line in islice(_rows(content, layout, counted), SAMPLE_ROWS)
        ]
        points = _points(_rows(content, layout, counted), layout, comma)
        if layout.header == "names":
            return np.fromiter(points, (np.float64, 3))
        if len(sample) == 3:  # three points are no scan, so these are the axes
            return _from_axes(sample, layout, comma)
        count = len(sample) if len(sample) < SAMPLE_ROWS else max(SAMPLE_ROWS, content.count(b"\n"))
        leading = _check_unnamed(sample, count, layout, comma)
        cloud = np.fromiter(points, (np.float64, 3))
        check_first_column(leading, cloud[:, 0])
        return cloud
    except csv.Error as error:
        raise ContentError(f"it is not a table of numbers ({error})") from None


def _lines(content: bytes) -> Iterator[str]:
    for line in io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace"):
        yield line.removesuffix("\n")


def _rows(content: bytes, layout: Layout, counted: bool) -> _Lines:
    lines: _Lines = ((number, line) for number, line in enumerate(_lines(content), 1) if has_content(line))
    if counted:
        lines = _honour_counts(lines, layout.first)
    return ((number, line) for number, line in lines if number > layout.first)


def _honour_counts(lines: _Lines, titles: int) -> _Lines:
    promised, found = None, 0
    for number, line in lines:
        word = line.strip(' \t;,"')
        if word.isdecimal() and len(word) < 19:
            if number > titles:
                _check_count(promised, found)
            promised, found = int(word), 0
        elif number > titles:
            found += 1
            yield number, line
    _check_count(promised, found)


def _check_count(promised: int | None, found: int) -> None:
    if promised is not None and found != promised:
        cause = "cut short" if found < promised else "miscounted"
        raise ContentError(f"it is {cause}: {promised:,} points promised, {found:,} found")


def _number(cell: str, comma: str) -> float:
    return to_number(cell.replace(",", comma).strip() or "nan")


def _from_axes(rows: list[list[str]], layout: Layout, comma: str) -> np.ndarray:
    labels = [row[0].strip().lower() for row in rows]
    if sorted(labels) == ["x", "y", "z"]:
        rows = [rows[labels.index(axis)][1:] for axis in "xyz"]
    else:
        rows = [row[layout.columns[0] :] for row in rows]
    if len(set(map(len, rows))) > 1:
        raise ContentError("it is cut short: its three rows, for x, y and z, differ in length")
    try:
        return np.array([[_number(cell, comma) for cell in row] for row in rows]).T
    except ValueError as error:
        raise ContentError(f"its three rows, for x, y and z, are not plain numbers ({error!s:.100})") from None


def _check_unnamed(sample: list[list[str]], rows: int, layout: Layout, comma: str) -> np.ndarray:
    """Gives the first five or four columns of the sample, if it has that many with numbers."""
    assert layout.width
    start = layout.columns[0]
    check_shape(rows, layout.width - start)
    cells = [row[start:] for row in sample]
    width = layout.width - start
    if not any(row[-1].strip() for row in sample):  # rows may end with a separator
        width -= 1
    check_image(_numbers(cells, width), rows)
    bare_commas = layout.delimiter == "," and comma == "." and layout.header == "none"
    if bare_commas and layout.width >= 6 and _may_be_split_decimals(sample):
        raise ContentError("its commas may be decimal ones. Add a header with x, y and z, or save with decimal points")
    leading = _numbers(cells, 5)
    leading = leading if leading.size else _numbers(cells, 4)
    check_leading_columns(leading)
    return leading


def _numbers(rows: list[list[str]], width: int) -> np.ndarray:
    """The rows that start with `width` numbers, or none unless most do."""
    numbers = [
        [_number(cell, ".") for cell in row[:width]] for row in rows if sum(map(is_number, row[:width])) == width
    ]
    return np.array(numbers) if len(numbers) > len(rows) / 2 else np.empty((0, width))


def _may_be_split_decimals(sample: list[list[str]]) -> bool:
    """Whether 1,25,3,5,2,75 may be three numbers, and not six."""
    if any("," in cell for row in sample for cell in row):  # in quotes, so the other commas separate
        return False
    rows = [[cell.strip() for cell in row[:6]] for row in sample]
    if len(set(map(len, sample))) > 1 or not all(_INTEGER.fullmatch(cell) for row in rows for cell in row):
        return True
    columns = [set(column) for column in zip(*rows, strict=True)]
    return all(map(_may_be_fractions, columns[1::2], columns[::2]))


def _may_be_fractions(cells: set[str], wholes: set[str]) -> bool:
    """For cells of which none has a leading zero, and those before them."""
    if any(cell.startswith("-") for cell in cells):
        return False
    if len(cells) >= 30 and len(wholes) >= 5:  # a tenth of such fractions would start with 0
        return False
    # Fractions are padded to one length, or else lose their last zeros.
    return len(set(map(len, cells))) == 1 or not any(cell.endswith("0") for cell in cells - {"0"})


def _points(rows: _Lines, layout: Layout, comma: str) -> Iterator[list[float]]:
    for number, line in rows:
        cells = split_cells(line, layout.delimiter)
        try:
            if layout.width and any(map(str.strip, cells[layout.width :])):
                raise ValueError  # an extra separator has shifted the columns
            yield [_number(cells[column], comma) for column in layout.columns]
        except (ValueError, IndexError):
            raise ContentError(f"line {number} ({line[:60]!r}) does not have x, y and z as plain numbers") from None
