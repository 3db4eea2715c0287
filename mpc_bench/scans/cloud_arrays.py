"""Finding x, y and z in an array of numbers, and noticing when unnamed columns hold something else."""

import numpy as np

from mpc_bench.errors import ContentError

SAMPLE_ROWS = 2000  # on which the meaning of columns is judged
_USUAL_COLUMNS = 12  # coordinates, colour, normal and a few more
_MOST_COLUMNS = 64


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
    check_leading_columns(array[:SAMPLE_ROWS])
    return array[:, :3].astype(np.float64, order="C")


def check_shape(rows: int, columns: int) -> None:
    """A cloud has many more points than columns, and an image does not."""
    if columns > _MOST_COLUMNS or columns > max(3, rows) or (columns > _USUAL_COLUMNS and rows <= 4 * columns):
        raise ContentError(
            f"its {rows:,} x {columns:,} numbers look like a depth image, or like points in columns. "
            "A cloud needs a row of x, y and z for each point"
        )


def check_leading_columns(rows: np.ndarray) -> None:
    """Ids, labels and a pixel's row and column are whole numbers, where coordinates that follow them are not."""
    if rows.shape[1] < 4:
        return
    leading = rows[:, :5].astype(np.float64)
    leading = leading[np.isfinite(leading[:, :3]).all(axis=1)]
    if len(leading) < 4:
        return
    whole = (~np.isfinite(leading) | (leading == np.floor(leading))).all(axis=0).tolist()
    counts_rows = whole[0] and (np.diff(leading[:, 0]) == 1).all()
    if counts_rows or whole[:4] == [True, False, False, False] or whole == [True, True, False, False, False]:
        raise ContentError(
            "its first column looks like an id or a pixel's place, and not like x. "
            "Keep only x, y and z, or give those columns these names"
        )
