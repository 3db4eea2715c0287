"""LAS and LAZ, the formats of laser scanners and surveys, through laspy."""

import io
import struct

import numpy as np

from mpc_bench.errors import ContentError

MAX_POINTS = 200_000_000  # the limit on a file's size says little about a compressed one
_POINTS_AT_ONCE = 1_000_000


def read_las(content: bytes) -> np.ndarray:
    """With the header's scales and offsets applied."""
    try:
        import laspy
        import lazrs
    except ImportError:
        raise ContentError('LAS and LAZ need laspy. Run `pip install ".[las]"` in the mpc-bench folder') from None

    try:
        with laspy.open(io.BytesIO(content), read_evlrs=False, laz_backend=laspy.LazBackend.Lazrs) as reader:
            promised = reader.header.point_count
            if promised > MAX_POINTS:
                raise ContentError(f"{promised:,} points is past the limit of {MAX_POINTS:,}. Downsample it first")
            room = (len(content) - reader.header.offset_to_point_data) // reader.header.point_format.size
            if room < promised and not reader.header.are_points_compressed:  # laspy would return those that are there
                raise ContentError(f"it is cut short: {promised:,} points promised, {max(room, 0):,} found")
            blocks = [np.column_stack([block.x, block.y, block.z]) for block in reader.chunk_iterator(_POINTS_AT_ONCE)]
    except ContentError:
        raise
    except (laspy.LaspyException, lazrs.LazrsError, ValueError, struct.error) as error:
        raise ContentError(f"it is cut short or is not valid LAS ({error})") from None
    if not blocks:
        raise ContentError("it has no points")
    return np.concatenate(blocks)
