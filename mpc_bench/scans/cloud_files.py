"""Point clouds in PLY, PCD, XYZ, CSV and NPY files. Only the coordinates are read, in float64."""

import io
from pathlib import Path

import numpy as np

from mpc_bench.errors import ContentError, UserError
from mpc_bench.geometry.formats.foreign import read_ply_points
from mpc_bench.progress import say
from mpc_bench.scans.pcd import read_pcd
from mpc_bench.scans.text_clouds import read_table

MAX_BYTES = 2 * 2**30
SUFFIXES = (".ply", ".pcd", ".xyz", ".csv", ".npy")
_TABLES = (".xyz", ".csv", ".tsv", ".txt", ".pts", ".asc")


def read_cloud(path: Path) -> np.ndarray:
    """(N, 3) finite points. Rows with NaN, which depth cameras write for empty pixels, are dropped."""
    readers = {".ply": read_ply_points, ".pcd": read_pcd, ".npy": _read_npy} | dict.fromkeys(_TABLES, read_table)
    if path.suffix.lower() not in readers:
        raise UserError(f"Cannot read {path}: a scan's name must end in {', '.join(readers)}.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is past the limit of {MAX_BYTES // 2**30} GiB. Thin it first.")
    try:
        points = np.asarray(readers[path.suffix.lower()](path.read_bytes()), np.float64)
    except ContentError as error:
        raise UserError(f"Cannot read {path}: {error}.") from None
    finite = np.isfinite(points).all(axis=1)
    if not finite.all():
        say(f"Left out {int((~finite).sum()):,} of {len(points):,} points, which are NaN or infinite.")
    return points[finite]


def _read_npy(content: bytes) -> np.ndarray:
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise ContentError(f"it is cut short, or not an NPY array of numbers ({error})") from None
    if {"x", "y", "z"} <= set(array.dtype.names or ()):
        return np.stack([array[axis].ravel() for axis in "xyz"], axis=1)
    if array.dtype.kind not in "fiu" or array.ndim < 2:
        raise ContentError(f"it holds {array.dtype} in the shape {array.shape}, not rows of x, y and z")
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    if array.ndim == 3:
        raise ContentError(
            f"its shape {array.shape} may be a batch of clouds. If it is one, save it reshaped to (N, 3)"
        )
    if array.ndim == 2 and len(array) == 3:  # three points are no scan, so these are the axes
        return array.T
    if array.shape[-1] < 3 or array.shape[-1] > min(64, array.size // array.shape[-1]) or array.ndim > 2:
        raise ContentError(f"its shape is {array.shape}. Save one cloud, with a row of x, y and z for each point")
    return array[:, :3]


def encode_cloud(points: np.ndarray, suffix: str) -> bytes:
    """Nothing is rounded, since a scan may lie millions of units from its origin."""
    count, rows = len(points), points.astype("<f8")
    match suffix.lower():
        case ".ply":
            properties = "".join(f"property double {axis}\n" for axis in "xyz")
            return (
                f"ply\nformat binary_little_endian 1.0\nelement vertex {count}\n{properties}end_header\n".encode()
                + rows.tobytes()
            )
        case ".npy":
            buffer = io.BytesIO()
            np.save(buffer, rows)
            return buffer.getvalue()
    text = "".join(f"{x!r} {y!r} {z!r}\n" for x, y, z in rows.tolist())
    match suffix.lower():
        case ".pcd":
            # PCL's point types are float32, so doubles are declared only where float32 would blur the shape.
            size = 4 if np.abs(rows).max() < 100 * np.ptp(rows, axis=0).max() else 8
            fields = f"FIELDS x y z\nSIZE {size} {size} {size}\nTYPE F F F\nCOUNT 1 1 1"
            layout = f"WIDTH {count}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {count}"
            text = f"VERSION 0.7\n{fields}\n{layout}\nDATA ascii\n{text}"
        case ".csv":
            text = f"x y z\n{text}".replace(" ", ",")
    return text.encode()
