"""The Point Cloud Library's format: ascii, binary and binary_compressed."""

import re

import numpy as np

from mpc_bench.errors import ContentError
from mpc_bench.geometry.formats import rows
from mpc_bench.geometry.formats.scanner import with_last_break
from mpc_bench.kernels import compiled

LONGEST_HEADER = 10_000  # bytes


def read_pcd(content: bytes) -> np.ndarray:
    header, encoding, start = _read_header(content)
    try:
        return _read_body(content, start, encoding, header)
    except ContentError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ContentError(
            f"it is cut short, or does not match its PCD header, or has no x, y and z ({error})"
        ) from None


def pcd_width(content: bytes) -> int | None:
    """The length of an organised cloud's rows, and None for any other cloud. Only the header is needed."""
    try:
        header = _read_header(content)[0]
        width, height = int(header["WIDTH"][0]), int(header["HEIGHT"][0])
    except (KeyError, IndexError, ValueError):
        return None
    return width if min(width, height) > 1 else None


def _read_header(content: bytes) -> tuple[dict[str, list[str]], str, int]:
    """Its lines by their first words, the data's encoding, and where the data starts."""
    end = re.search(rb"(?m)^DATA[ \t]+(\w+)[ \t]*\r?\n", content[:LONGEST_HEADER])
    if not end:
        raise ContentError("it has no PCD header that ends in a DATA line")
    lines = (line.split() for line in content[: end.start()].decode("utf-8-sig", "replace").splitlines())
    return {words[0]: words[1:] for words in lines if words}, end[1].decode(), end.end()


def _read_body(content: bytes, start: int, encoding: str, header: dict[str, list[str]]) -> np.ndarray:
    names = header["FIELDS"]
    count = int(header["POINTS"][0]) if "POINTS" in header else int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
    repeats = [int(word) for word in header.get("COUNT", ["1"] * len(names))]
    axes = [names.index(axis) for axis in "xyz"]
    if encoding == "ascii":
        return _read_text(with_last_break(content), start, count, [sum(repeats[:axis]) for axis in axes])
    body = memoryview(content)[start:]
    types = [np.dtype(f"<{kind.lower()}{size}") for kind, size in zip(header["TYPE"], header["SIZE"], strict=True)]
    starts = np.cumsum([0, *(kind.itemsize * repeat for kind, repeat in zip(types, repeats, strict=True))]).tolist()
    if encoding == "binary":
        return np.stack([np.ndarray(count, types[axis], body, starts[axis], starts[-1]) for axis in axes], axis=1)
    if encoding != "binary_compressed":
        raise ValueError(f"DATA {encoding}")
    packed, size = np.frombuffer(body, "<u4", 2).tolist()
    if size != count * starts[-1] or size > 100 * packed:  # LZF cannot compress further than that
        raise ValueError("wrong sizes")
    columns = np.empty(size, np.uint8)  # one field after another
    if _inflate_lzf(np.frombuffer(body, np.uint8, packed, 8), columns) != size:
        raise ValueError("damaged LZF data")
    return np.stack([np.frombuffer(columns, types[axis], count, count * starts[axis]) for axis in axes], axis=1)


def _read_text(text: bytes, start: int, count: int, columns: list[int]) -> np.ndarray:
    if count < 0 or min(columns) < 0 or max(columns) > len(text):
        raise ValueError("wrong counts")
    try:
        points = rows.read_points(text, start, count + 1, [False] * (max(columns) + 1), columns)
        if len(points) == count:
            return points
    except ContentError:
        if rows.count_rows(text, start) == count:  # or else the broken row is where the file was cut
            raise
    raise ValueError(f"{rows.count_rows(text, start):,} points, not {count:,}")


@compiled
def _inflate_lzf(packed: np.ndarray, out: np.ndarray) -> int:
    """Returns the number of bytes written, or -1 for damaged data."""
    at = written = 0
    while at < len(packed):
        control = int(np.int64(packed[at]))
        at += 1
        if control < 32:  # literal bytes
            length = control + 1
            if at + length > len(packed) or written + length > len(out):
                return -1
            for offset in range(length):
                out[written + offset] = packed[at + offset]
            at += length
        else:  # a copy of earlier output
            length = (control >> 5) + 2
            if control >> 5 == 7 and at < len(packed):  # a long one, with a further byte of length
                length += packed[at]
                at += 1
            if at >= len(packed):
                return -1
            start = written - ((control & 31) << 8) - packed[at] - 1
            at += 1
            if start < 0 or written + length > len(out):
                return -1
            for offset in range(length):
                out[written + offset] = out[start + offset]
        written += length
    return written
