"""Point clouds in files and arrays. Only the coordinates are read, in float64."""

import io
import math
import mmap
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.typing import ArrayLike

from mpc_bench.errors import ContentError, UserError
from mpc_bench.geometry.formats.ply import read_ply_points
from mpc_bench.geometry.mesh import Mesh
from mpc_bench.progress import say
from mpc_bench.readers.cloud_arrays import coordinates
from mpc_bench.readers.las import read_las
from mpc_bench.readers.pcd import read_pcd
from mpc_bench.readers.text_clouds import read_pts, read_table

MAX_BYTES = 2 * 2**30
SUFFIXES = (".ply", ".pcd", ".xyz", ".csv", ".npy")  # those that can be written
MESH_SUFFIX = ".obj"
_TABLES = (".xyz", ".csv", ".tsv", ".txt", ".asc")
_LONGEST_NPY_HEADER = 2**16  # bytes; NumPy refuses more than 10,000 characters


def _read_npy(content: bytes) -> np.ndarray:
    return coordinates(read_npy_array(content))


READERS: dict[str, Callable[[bytes], np.ndarray]] = {".ply": read_ply_points, ".pcd": read_pcd, ".npy": _read_npy}
READERS |= dict.fromkeys(_TABLES, read_table) | {".pts": read_pts, ".las": read_las, ".laz": read_las}


def read_cloud(path: Path, quiet: bool = False) -> np.ndarray:
    """A file's (N, 3) measured points."""
    with np.errstate(invalid="ignore"):  # widening some kinds of NaN would warn
        return _measured(read_rows(path), quiet)


def read_rows(path: Path) -> np.ndarray:
    """All of a file's (N, 3) coordinates, as it stores them."""
    if path.suffix.lower() not in READERS:
        raise UserError(f"Cannot read {path}: a scan's name must end in {', '.join(READERS)}.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is past the limit of {MAX_BYTES // 2**30} GiB. Downsample it first.")
    try:
        with np.errstate(invalid="ignore"):
            return READERS[path.suffix.lower()](path.read_bytes())
    except ContentError as error:
        raise UserError(f"Cannot read {path}: {error}.") from None


def usable_points(array: ArrayLike) -> np.ndarray:
    """An array's (N, 3) measured points, as if it had been saved as NPY and read."""
    try:
        return _measured(coordinates(np.asarray(array)))
    except ValueError as error:  # NumPy's for rows of different lengths, or else a ContentError
        raise UserError(f"Cannot use the scan: {str(error).rstrip('.')}.") from None


def _measured(points: np.ndarray, quiet: bool = False) -> np.ndarray:
    """In float64, and without what sensors write where they measured nothing: NaN, or their own position."""
    points = np.asarray(points, np.float64)
    x, y, z = points.T  # NumPy reduces along a short axis far more slowly
    finite = np.isfinite(x) & np.isfinite(y) & np.isfinite(z)
    if not finite.all() and not quiet:
        say(f"Left out {np.count_nonzero(~finite):,} of {len(points):,} points, which are NaN or infinite.")
    empty = (x == 0) & (y == 0) & (z == 0)
    kept = finite & ~empty
    if np.count_nonzero(empty) == 1 and _surround_origin(points, kept):
        kept = finite  # a point of an object that was modelled at the origin
    elif empty.any() and not quiet:
        count = np.count_nonzero(empty)
        say(f"Left out {count:,} of {len(points):,} points at (0, 0, 0), which depth cameras write for empty pixels.")
    return np.ascontiguousarray(points) if kept.all() else points[kept]


def _surround_origin(points: np.ndarray, kept: np.ndarray) -> bool:
    """Whether the origin is in their bounding box, or within a tenth of its size."""
    if not kept.any():
        return False
    low = points.min(axis=0, where=kept[:, None], initial=np.inf)
    high = points.max(axis=0, where=kept[:, None], initial=-np.inf)
    margin = (high - low).max() / 10
    return bool((low <= margin).all() and (high >= -margin).all())


def map_npy_array(path: Path) -> np.ndarray:
    """Only the header is read until the values are used, so an array that is refused for its shape costs nothing."""
    with path.open("rb") as file:
        return read_npy_array(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def read_npy_array(content: bytes | mmap.mmap) -> np.ndarray:
    """`np.load` would first take the memory that a damaged header asks for."""
    file, npy = io.BytesIO(content[:_LONGEST_NPY_HEADER]), np.lib.format
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, by_columns, dtype = read_header(file)
        values = np.frombuffer(content, dtype, math.prod(shape), file.tell())
        return values.reshape(shape, order="F" if by_columns else "C")
    except (OverflowError, SyntaxError, TokenError, ValueError) as error:
        raise ContentError(f"it is cut short, or not an NPY array of numbers ({error})") from None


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


def encode_mesh(mesh: Mesh) -> bytes:
    """As OBJ, and unrounded too."""
    lines = [f"v {x!r} {y!r} {z!r}\n" for x, y, z in mesh.vertices.tolist()]
    lines += [f"f {a} {b} {c}\n" for a, b, c in (mesh.faces + 1).tolist()]
    return "".join(lines).encode()
