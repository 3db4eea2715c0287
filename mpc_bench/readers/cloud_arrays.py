"""Finding x, y and z in an array of numbers, and noticing when unnamed columns hold something else."""

from itertools import pairwise

import numpy as np

from mpc_bench.errors import ContentError

SAMPLE_ROWS = 2000  # on which the meaning of columns is judged
_USUAL_COLUMNS = 12  # coordinates, colour, normal and a few more
_MOST_COLUMNS = 64
_NARROWEST_IMAGE = 8
_FEWEST_ROWS = 16  # in which order and repeats mean anything
_PAST_ANY_MAP = 1e8  # metres or feet on the Earth stay below this, and seconds since 1970 do not
_RENAME = "Keep only x, y and z, or give those columns these names"


def coordinates(array: np.ndarray) -> np.ndarray:
    """A float64 (N, 3) copy from (N, 3 or more), from (3, N), or from fields named x, y and z."""
    fields = {name.lower(): name for name in array.dtype.names or ()}
    if {"x", "y", "z"} <= set(fields):
        array = np.stack([array[fields[axis]].ravel() for axis in "xyz"], axis=1)
    if array.dtype.kind not in "fiu" or array.ndim < 2:
        raise ContentError(f"it holds {array.dtype} in the shape {array.shape}, not rows of x, y and z")
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    if array.ndim > 2:
        raise ContentError(f"its shape {array.shape} may be a batch of clouds. If it is one, reshape it to (N, 3)")
    if len(array) == 3:  # three points are no scan, so these are the axes
        array = array.T
    if array.shape[1] < 3:
        raise ContentError(f"its shape is {array.shape}, but each point needs a row of x, y and z")
    check_shape(*array.shape)
    check_image(array[:SAMPLE_ROWS], len(array))
    check_leading_columns(array[:SAMPLE_ROWS])
    check_first_column(array[:SAMPLE_ROWS], array[:, 0])
    return array[:, :3].astype(np.float64, order="C")


def check_shape(rows: int, columns: int) -> None:
    """A cloud has many more points than columns, and an image does not."""
    if columns > _MOST_COLUMNS or columns > max(3, rows) or (columns > _USUAL_COLUMNS and rows <= 4 * columns):
        raise _image_error(rows, columns)


def check_image(sample: np.ndarray, rows: int) -> None:
    """Depths are positive and close to those beside them. A point's x, y, z and colour have no reason to be."""
    if sample.shape[1] < _NARROWEST_IMAGE or (sample < 0).any():
        return
    depths = sample.astype(np.float64)
    close = {}
    for column, (left, right) in enumerate(pairwise(depths.T)):
        measured = np.isfinite(left) & np.isfinite(right) & (left > 0) & (right > 0)
        if measured.any():
            close[column] = np.median(np.minimum(left, right)[measured] / np.maximum(left, right)[measured]) > 0.75
    starts_alike = sum(not close.get(column, True) for column in range(3)) < 2  # x, y and z before a spectrum do not
    if starts_alike and sum(close.values()) >= max(_NARROWEST_IMAGE - 2, 0.75 * len(close)):
        raise _image_error(rows, sample.shape[1])


def check_leading_columns(sample: np.ndarray) -> None:
    """Ids, labels and a pixel's row and column are whole numbers, where coordinates that follow them are not."""
    leading = _leading(sample)
    if leading.shape[1] < 4 or len(leading) < 4:
        return
    whole = _whole(leading)
    counts_rows = whole[0] and (np.diff(leading[:, 0]) == 1).all()
    if counts_rows or whole[:4] == [True, False, False, False] or whole == [True, True, False, False, False]:
        raise ContentError(f"its first column looks like an id or a pixel's place, and not like x. {_RENAME}")


def check_first_column(sample: np.ndarray, first: np.ndarray) -> None:
    """Times and ids, told from a sorted or gridded x. `first` is the whole column: one line of a grid is like both."""
    leading = _leading(sample)
    if leading.shape[1] < 4 or len(leading) < _FEWEST_ROWS:
        return
    whole = _whole(leading)
    if len(set(whole[1:4])) > 1:  # the next three are not of one kind, as with y, z and a colour
        return
    start, following = leading[:, 0], leading[:, 1:4]
    far_off = start.min() > 1000 * np.abs(following).max(where=np.isfinite(following), initial=0)
    is_date = far_off and (start.min() > _PAST_ANY_MAP or (np.diff(start) >= 0).all())
    if is_date or (_ticks(start) and _ticks(first)) or (whole[0] and _never_repeats(start) and _never_repeats(first)):
        raise ContentError(f"its first column looks like an id or a time, and not like x. {_RENAME}")


def _ticks(column: np.ndarray) -> bool:
    """Whether it rises in every row, mostly by one step. A sorted x rises unevenly, and a gridded one repeats."""
    column = column[np.isfinite(column)].astype(np.float64)
    steps = np.diff(column)
    if column[0] < 0 or (steps <= 0).any():
        return False
    usual = np.median(steps)
    return bool((np.abs(steps - usual) < usual / 4).mean() > 2 / 3)


def _never_repeats(column: np.ndarray) -> bool:
    """Whether these whole numbers all differ, though as many coordinates in their range would meet 7 times or more."""
    column = column[np.isfinite(column)].astype(np.float64)
    return bool(len(column) ** 2 / 2 >= 7 * np.ptp(column) and len(np.unique(column)) == len(column))


def _leading(sample: np.ndarray) -> np.ndarray:
    leading = sample[:, :5].astype(np.float64)
    return leading[np.isfinite(leading[:, :3]).all(axis=1)]


def _whole(rows: np.ndarray) -> list[bool]:
    return [bool(column.all()) for column in (~np.isfinite(rows) | (rows == np.floor(rows))).T]


def _image_error(rows: int, columns: int) -> ContentError:
    return ContentError(
        f"its {rows:,} x {columns:,} numbers look like a depth image, or like points in columns. "
        "A depth image needs --intrinsics. A cloud needs a row of x, y and z for each point. "
        "If it has that, give those columns these names"
    )
