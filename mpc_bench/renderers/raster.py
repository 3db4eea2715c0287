"""The default renderer: a scanline rasteriser that needs no OpenGL, at 2 x 2 samples a pixel.

A sample is one int32 with inverse depth above 8 bits of grey, so that one maximum does the depth test and the write.
Most faces are slivers, whose rows hold a few samples or none, and a CPU cannot predict loops over those. So the rows of
many faces are first queued as spans and then painted, and both loops run in whole vectors.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from mpc_bench.geometry.mesh import Mesh, face_normals
from mpc_bench.kernels import compiled, inlined
from mpc_bench.protocol.cameras import Rig
from mpc_bench.renderers.lighting import AMBIENT_GREY, BACKGROUND_GREY, FILL, FILL_GREY, KEY, KEY_GREY

_NEAREST = 2.0**30  # the inverse depth stored for the near plane
_NEAR_PLANE = 30  # times nearer to the camera than the origin is
_LANES = 8
_QUEUED = 512  # spans that wait to be painted
_Triple = tuple[float, float, float]

# A span is a column of `spans`: its first sample's place in the flat image, its length, the inverse depth there, the
# change of that from one sample to the next, and its grey.
_PLACE, _LENGTH, _DEPTH, _STEP, _GREY = range(5)


def render(mesh: Mesh, rig: Rig, size: int) -> Iterator[np.ndarray]:
    """One (size, size) uint8 image for each camera."""
    normals = face_normals(*mesh)[0]
    # The last span's vector may reach past the image.
    flat = np.full((2 * size) ** 2 + _LANES, BACKGROUND_GREY, np.int32)
    samples = flat[:-_LANES].reshape(2 * size, 2 * size)
    screen = np.empty_like(mesh.vertices)
    faces = mesh.faces.view(np.uint32)
    focal = rig.focal_length(2 * size)
    for rotation in rig.rotations:
        _draw(mesh.vertices, faces, normals, rotation, rig.distance, focal, screen, flat, 2 * size)
        yield _resolve(samples)


def render_depths(mesh: Mesh, cameras: Iterable[tuple[np.ndarray, float, float]], size: int) -> Iterator[np.ndarray]:
    """For each camera's rotation, distance and focal length: the (size, size) depths at the pixels' centres, or 0."""
    normals, faces, screen = face_normals(*mesh)[0], mesh.faces.view(np.uint32), np.empty_like(mesh.vertices)
    for rotation, distance, focal in cameras:
        flat = np.zeros(size**2 + _LANES, np.int32)
        _draw(mesh.vertices, faces, normals, rotation, distance, focal, screen, flat, size)
        inverse = (flat[:-_LANES] & -256).reshape(size, size)
        yield np.divide(_NEAREST * distance / _NEAR_PLANE, inverse, out=np.zeros(inverse.shape), where=inverse > 0)


@inlined
def _dot(a: _Triple, b: _Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _row(table: np.ndarray, row: int) -> _Triple:
    return table[row, 0], table[row, 1], table[row, 2]


@inlined
def _turn(axes: tuple[_Triple, _Triple, _Triple], point: _Triple) -> _Triple:
    return _dot(axes[0], point), _dot(axes[1], point), _dot(axes[2], point)


@inlined
def _project(point: _Triple, depth: float, near: float, focal: float, size: int) -> _Triple:
    """Column and row, with sample centres at whole numbers, and the stored inverse depth."""
    inverse = 1 / depth
    middle = (size - 1) / 2
    return middle + focal * point[0] * inverse, middle - focal * point[1] * inverse, _NEAREST * near * inverse


@inlined
def _first_sample(position: float, size: int) -> float:
    return np.ceil(min(max(0.0, position), float(size)))


@inlined
def _in_whole_vectors(count: int) -> int:
    return (count + _LANES - 1) // _LANES * _LANES


@inlined
def _queue(spans: np.ndarray, queued: int, size: int, a: _Triple, b: _Triple, c: _Triple, grey: int) -> int:
    """Add a span for each row of a triangle. Returns how many are queued then."""
    if b[1] < a[1]:
        a, b = b, a
    if c[1] < b[1]:
        b, c = c, b
    if b[1] < a[1]:
        a, b = b, a
    area = (b[0] - a[0]) * (c[1] - a[1]) - (c[0] - a[0]) * (b[1] - a[1])
    if area == 0:
        return queued
    across = ((b[2] - a[2]) * (c[1] - a[1]) - (c[2] - a[2]) * (b[1] - a[1])) / area
    down = ((c[2] - a[2]) * (b[0] - a[0]) - (b[2] - a[2]) * (c[0] - a[0])) / area
    step = np.int32(min(max(-_NEAREST, across), _NEAREST))
    long_slope = (c[0] - a[0]) / (c[1] - a[1])
    upper_slope, lower_slope = (b[0] - a[0]) / (b[1] - a[1]), (c[0] - b[0]) / (c[1] - b[1])
    top = int(_first_sample(a[1], size))
    rows = int(_first_sample(c[1], size)) - top
    for offset in range(_in_whole_vectors(rows)):
        row, span = np.int32(top + offset), np.uint64(queued + offset)
        # Each edge is evaluated from its upper end, so two faces that share it leave no gap.
        one = a[0] + (row - a[1]) * long_slope
        upper, lower = a[0] + (row - a[1]) * upper_slope, b[0] + (row - b[1]) * lower_slope
        other = upper if row < b[1] else lower
        start, stop = _first_sample(min(one, other), size), _first_sample(max(one, other), size)
        depth = a[2] + (start - a[0]) * across + (row - a[1]) * down
        spans[_PLACE, span], spans[_LENGTH, span] = row * size + np.int32(start), np.int32(stop - start)
        spans[_DEPTH, span] = np.int32(min(max(0.0, depth), _NEAREST))
        spans[_STEP, span], spans[_GREY, span] = step, grey
    return queued + rows


@compiled
def _paint(spans: np.ndarray, queued: int, flat: np.ndarray) -> None:
    filled, count = np.empty(queued, np.uint32), np.uint64(0)
    for span in range(queued):
        filled[count] = span
        count += np.uint64(spans[_LENGTH, span] > 0)
    for turn in range(count):
        span = filled[turn]
        first, length = spans[_PLACE, span], spans[_LENGTH, span]
        depth, step, grey = spans[_DEPTH, span], spans[_STEP, span], spans[_GREY, span]
        for offset in range(_in_whole_vectors(length)):
            place = np.uint64(first + offset)
            sample = np.int32(np.int32(depth + np.int32(offset) * step) & np.int32(-256) | grey)
            flat[place] = max(flat[place], sample if np.int32(offset) < length else np.int32(0))


@compiled
def _draw(
    vertices: np.ndarray,
    faces: np.ndarray,
    normals: np.ndarray,
    rotation: np.ndarray,
    distance: float,
    focal: float,
    screen: np.ndarray,
    flat: np.ndarray,
    size: int,
) -> None:
    near = distance / _NEAR_PLANE
    axes = _row(rotation, 0), _row(rotation, 1), _row(rotation, 2)
    for vertex in range(len(vertices)):
        point = _turn(axes, _row(vertices, vertex))
        column, row, inverse = _project(point, distance - point[2], near, focal, size)
        screen[vertex, 0], screen[vertex, 1] = column, row
        screen[vertex, 2] = inverse if distance - point[2] >= near else -1.0

    outline = np.empty((4, 3))
    spans, queued = np.empty((5, _QUEUED + _in_whole_vectors(size)), np.int32), np.int64(0)
    for face in range(len(faces)):
        a, b, c = _row(screen, faces[face, 0]), _row(screen, faces[face, 1]), _row(screen, faces[face, 2])
        corners = 3
        if min(a[2], min(b[2], c[2])) < 0:  # cut off what lies behind the near plane
            corners = 0
            for edge in range(3):
                tail, head = faces[face, edge], faces[face, (edge + 1) % 3]
                if screen[tail, 2] >= 0:
                    outline[corners, 0], outline[corners, 1], outline[corners, 2] = _row(screen, tail)
                    corners += 1
                if (screen[tail, 2] >= 0) != (screen[head, 2] >= 0):
                    p, q = _turn(axes, _row(vertices, min(tail, head))), _turn(axes, _row(vertices, max(tail, head)))
                    share = (distance - near - p[2]) / (q[2] - p[2])
                    cut = p[0] + share * (q[0] - p[0]), p[1] + share * (q[1] - p[1]), 0.0
                    outline[corners, 0], outline[corners, 1], outline[corners, 2] = _project(
                        cut, near, near, focal, size
                    )
                    corners += 1
            a, b, c = _row(outline, 0), _row(outline, 1), _row(outline, 2)
        elif (np.ceil(min(a[1], min(b[1], c[1]))) >= max(a[1], max(b[1], c[1]))) | (
            np.ceil(min(a[0], min(b[0], c[0]))) >= max(a[0], max(b[0], c[0]))
        ):
            continue  # it falls between the samples, as most faces of a dense mesh do

        normal = _turn(axes, _row(normals, face))
        clockwise = (b[0] - a[0]) * (c[1] - a[1]) > (c[0] - a[0]) * (b[1] - a[1])
        side = -1.0 if clockwise else 1.0  # light whichever side the camera sees
        key, fill = max(0.0, side * _dot(normal, KEY)), max(0.0, side * _dot(normal, FILL))
        for piece in range(corners - 2):
            if piece:
                b, c = c, _row(outline, 3)
            queued = _queue(spans, queued, size, a, b, c, int(AMBIENT_GREY + KEY_GREY * key + FILL_GREY * fill))
            if queued > _QUEUED:
                _paint(spans, queued, flat)
                queued = np.int64(0)
    _paint(spans, queued, flat)


@compiled
def _resolve(samples: np.ndarray) -> np.ndarray:
    """Average each pixel's four greys, and clear the samples for the next view."""
    pairs = samples.view(np.uint64)
    image = np.empty((len(samples) // 2, len(samples) // 2), np.uint8)
    greys, background = np.uint64(0xFF000000FF), np.uint64(BACKGROUND_GREY << 32 | BACKGROUND_GREY)
    for row in range(len(image)):
        for column in range(len(image)):
            sums = (pairs[2 * row, column] & greys) + (pairs[2 * row + 1, column] & greys)
            image[row, column] = (sums + (sums >> np.uint64(32)) + np.uint64(2)) >> np.uint64(2)
        for line in range(2 * row, 2 * row + 2):
            for column in range(len(image)):
                pairs[line, column] = background
    return image
