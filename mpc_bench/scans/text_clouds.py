"""Points as rows of text, the way scanners, scripts and spreadsheets save them."""

import csv
import io
from collections.abc import Iterator
from itertools import islice

import numpy as np

from mpc_bench.errors import ContentError
from mpc_bench.geometry.formats.scanner import to_number
from mpc_bench.scans.cloud_arrays import SAMPLE_ROWS, check_leading_columns, check_shape
from mpc_bench.scans.text_layout import Layout, find_layout, has_content, is_number, split_cells

_Lines = Iterator[tuple[int, str]]  # each with its number, from 1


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
        if layout.header != "names":
            if len(sample) == 3:  # three points are no scan, so these are the axes
                return _from_axes(sample, layout, comma)
            count = len(sample) if len(sample) < SAMPLE_ROWS else max(SAMPLE_ROWS, content.count(b"\n"))
            _check_unnamed(sample, count, layout, comma)
        return np.fromiter(_points(_rows(content, layout, counted), layout, comma), (np.float64, 3))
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


def _check_unnamed(sample: list[list[str]], rows: int, layout: Layout, comma: str) -> None:
    assert layout.width
    start = layout.columns[0]
    check_shape(rows, layout.width - start)
    if layout.delimiter == "," and comma == "." and layout.width >= 6 and layout.header == "none":
        raise ContentError("its commas may be decimal ones. Add a header with x, y and z, or save with decimal points")
    for width in 5, 4:
        leading = [row[start : start + width] for row in sample]
        numbers = [[_number(cell, ".") for cell in row] for row in leading if sum(map(is_number, row)) == width]
        if len(numbers) > len(sample) / 2:
            check_leading_columns(np.array(numbers))
            return


def _points(rows: _Lines, layout: Layout, comma: str) -> Iterator[list[float]]:
    for number, line in rows:
        cells = split_cells(line, layout.delimiter)
        try:
            if layout.width and any(map(str.strip, cells[layout.width :])):
                raise ValueError  # a stray separator has shifted the columns
            yield [_number(cells[column], comma) for column in layout.columns]
        except (ValueError, IndexError):
            raise ContentError(f"line {number} ({line[:60]!r}) does not have x, y and z as plain numbers") from None
