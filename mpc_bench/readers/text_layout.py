"""From the first lines of a table of points: its separator, where its rows start, and which columns are x, y and z."""

import csv
import re
from collections import Counter
from typing import Literal, NamedTuple

from mpc_bench.errors import ContentError
from mpc_bench.geometry.formats.scanner import to_number

MOST_TITLE_LINES = 200
_DECORATION = r"^(pos|position|point|coord)[._ ]?|[._ ]?(m|mm|cm|coord)$"  # as in pos_x or Points:0, but not nx
_WORD = re.compile(r'"[^"]*"(?!\S)|\S+')
_COLMAP = re.compile(r"#\s*POINT3D_ID\W+X\W+Y\W+Z\b")
_QUOTED_NAME = re.compile(r'("[^"]*"[ \t,;])+[^"]')  # where numbers have no quotes
_SPREADSHEET_ERROR = r"#(N/A|NAME\?|(VALUE|DIV/0|NUM|REF|NULL)!)"
_NO_VALUE = re.compile(rf"n/?a|null|none|-+|\?|{_SPREADSHEET_ERROR}", re.IGNORECASE)
_COMMENT = re.compile(rf"\s*(?!{_SPREADSHEET_ERROR})(#|//)")


class Layout(NamedTuple):
    first: int  # the line of the first row, from 0
    delimiter: str
    width: int | None  # the cells of a row, unless rows may differ
    columns: list[int]  # of x, y and z
    header: Literal["names", "numbers", "none"]  # only names say that the columns are x, y and z


def find_layout(lines: list[str]) -> Layout:
    first, delimiter = _first_good_row(lines)
    if any(map(_COLMAP.match, lines[:first])):  # each of its rows ends with a list of the images that saw the point
        return Layout(first, delimiter, None, [1, 2, 3], "names")
    rows = [split_cells(line, delimiter) for line in lines[first:] if has_content(line)]
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 3
    usual_row = next((row for row in rows if len(row) == width), [""] * width)
    first = _take_in_bad_rows(lines, first, delimiter, width)
    if from_r := _layout_from_r(lines, first, delimiter, rows):
        return from_r
    if columns := _named_columns(lines[:first], delimiter, usual_row):
        return Layout(first, delimiter, width, columns, "names")
    top = split_cells(lines[0], delimiter)
    if _counts_columns(top, 0):
        return Layout(first, delimiter, width, [0, 1, 2] if top[0] else [1, 2, 3], "numbers")
    return Layout(first, delimiter, width, [0, 1, 2], "none")


def has_content(line: str) -> bool:
    return bool(line.strip(' \t;,"\x1a')) and not _COMMENT.match(line)


def split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return [cell.strip('"') for cell in _WORD.findall(line)] if '"' in line else line.split()
    if '"' in line:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return line.split(delimiter)


def is_number(cell: str) -> bool:
    try:
        to_number(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _first_good_row(lines: list[str]) -> tuple[int, str]:
    for number, line in enumerate(lines[:MOST_TITLE_LINES]):
        delimiter = _delimiter(line)
        cells = split_cells(line, delimiter)
        if has_content(line) and sum(map(is_number, cells)) >= 3 and not _counts_columns(cells, number):
            return number, delimiter
    raise ContentError("it has no row of three numbers near its start")


def _delimiter(line: str) -> str:
    for mark in ";\t":
        if mark in line:
            return mark
    numbers = sum(is_number(word) and word == word.strip(",") for word in line.split())
    return "," if "," in line and numbers < 3 else " "  # between three numbers with spaces, commas are decimal ones


def _take_in_bad_rows(lines: list[str], first: int, delimiter: str, width: int) -> int:
    """The first row, good or bad. A line that follows no header is a title unless it is much like a row."""
    below_header = False
    for number, line in enumerate(lines[:first]):
        cells = [cell.strip() for cell in split_cells(line, delimiter)]
        if _axes(_names(line, delimiter)) or _counts_columns(cells, number):
            below_header = below_header or has_content(line)
        elif has_content(line) and _is_bad_row(cells, width, below_header):
            later_names = (_axes(_names(later, delimiter)) for later in lines[number + 1 : first])
            if not any(later_names):
                return number
    return first


def _is_bad_row(cells: list[str], width: int, below_header: bool) -> bool:
    numbers = [cell for cell in cells if is_number(cell)]
    if len(cells) != width:  # whole numbers alone are counts
        return len(cells) > 1 and len(numbers) == len(cells) and not "".join(cells).isdecimal()
    missing = [cell for cell in cells if _NO_VALUE.fullmatch(cell)]
    if not numbers:  # dashes alone are a row of units, or a rule
        return len(missing) >= 3 and bool("".join(missing).strip("-"))
    has_no_words = all(cells) and not any(letter.isalpha() for letter in "".join(cells))
    return below_header or len(numbers) >= 2 or len(numbers) + len(missing) >= 3 or has_no_words


def _layout_from_r(lines: list[str], first: int, delimiter: str, rows: list[list[str]]) -> Layout | None:
    """R starts each row with its name, which `write.table` gives no heading. It calls unnamed columns V1, V2, V3."""
    if first != 1 or not rows:
        return None
    names, width = _names(lines[0], delimiter), len(rows[0])
    counted = all(row[0] == str(number) for number, row in enumerate(rows, 1))
    if len(names) == width - 1 and (counted or _QUOTED_NAME.match(lines[1])):
        names = ["", *names]
        if columns := _axes(names):
            return Layout(first, delimiter, width, columns, "names")
    start = int(names[:1] == [""])
    if width - start >= 3 and names[start:] == [f"v{column + 1}" for column in range(width - start)]:
        return Layout(first, delimiter, width, [start, start + 1, start + 2], "numbers")
    return None


def _counts_columns(cells: list[str], line: int) -> bool:
    """pandas heads unnamed columns with 0, 1, 2, after an empty cell if it also writes its index."""
    numbers = cells[1:] if cells and not cells[0] else cells
    return line == 0 and len(numbers) >= 3 and numbers == [str(column) for column in range(len(numbers))]


def _names(line: str, delimiter: str) -> list[str]:
    bare = re.sub(r"\s*[(\[][^)\]]*[)\]]|^[#/ ]+(\w+:\s)?", "", line.lower())  # without units and "# Format:"
    names = [re.sub(_DECORATION, "", name.strip()) for name in split_cells(bare, delimiter)]
    words = [re.sub(_DECORATION, "", word) for word in re.split(r"[\s,;]+", bare.strip())]
    has_other_separator = len(names) == 1 or (delimiter == " " and "," in bare)  # as a header typed by hand may
    return words if has_other_separator and _axes(words) else names


def _axes(names: list[str]) -> list[int] | None:
    for axes in ("x", "y", "z"), ("s:0", "s:1", "s:2"):
        if all(axis in names for axis in axes):
            return [names.index(axis) for axis in axes]
    return None


def _named_columns(above: list[str], delimiter: str, cells: list[str]) -> list[int] | None:
    """From the last line that has one name for each cell of a row, with x, y and z among them."""
    unclear = None
    for number, line in reversed(list(enumerate(above))):
        if _counts_columns(split_cells(line, delimiter), number):
            continue
        names = _names(line, delimiter)
        fits = len(names) == len(cells) or (len(names) == len(cells) - 1 and not cells[-1].strip())
        if fits and (columns := _axes(names)):
            return columns
        if fits and {"0", "1", "2"} <= set(names):
            return [names.index(axis) for axis in "012"]
        if has_content(line) and len(cells) > 3 and any(names) and (fits or _axes(names)):
            unclear = unclear or line
    if unclear:
        raise ContentError(f"its columns are {unclear[:80]!r}. Name every column, and the coordinates x, y and z")
    return None
