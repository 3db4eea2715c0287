"""The lower convex hull of points on an integer grid, by Quickhull.

Every side test is exact in int64, so the result is a true hull and the loop ends on any input. One extra vertex,
infinitely far up, closes the hull from above; its faces are the vertical walls around the points' outline.
"""

import numpy as np

from mpc_bench.kernels import compiled, inlined

# With |x|, |y| <= HALF_WIDTH and |height| <= HALF_HEIGHT, no product or sum below reaches 2**63.
HALF_WIDTH = 500_000
HALF_HEIGHT = 2_000_000
_THINNEST = 4  # grid steps; a thinner outline is a line that rounding has roughened

# A face is a row of `planes`: (normal, offset), and a row of `links`: 3 corners, the neighbour across the edge that
# starts at each, the first and the farthest of the points outside it, and the last step that could see it.
_CORNER, _NEIGHBOUR, _OUTSIDE, _FARTHEST, _SEEN = 0, 3, 6, 7, 8
_NONE = -1


@inlined
def _height(planes: np.ndarray, face: int, x: int, y: int, z: int) -> int:
    row = np.uint32(face)
    return planes[row, 0] * x + planes[row, 1] * y + planes[row, 2] * z - planes[row, 3]


@inlined
def _make_face(grid: np.ndarray, planes: np.ndarray, links: np.ndarray, face: int, a: int, b: int, c: int) -> None:
    """Corners run anticlockwise seen from outside. `grid` is homogeneous, and c is finite."""
    f, i, j, k = np.uint32(face), np.uint32(a), np.uint32(b), np.uint32(c)
    x, y, z = grid[k, 0], grid[k, 1], grid[k, 2]
    ux, uy, uz = grid[i, 0] - grid[i, 3] * x, grid[i, 1] - grid[i, 3] * y, grid[i, 2] - grid[i, 3] * z
    vx, vy, vz = grid[j, 0] - grid[j, 3] * x, grid[j, 1] - grid[j, 3] * y, grid[j, 2] - grid[j, 3] * z
    nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
    planes[f, 0], planes[f, 1], planes[f, 2], planes[f, 3] = nx, ny, nz, nx * x + ny * y + nz * z
    links[f, _CORNER], links[f, _CORNER + 1], links[f, _CORNER + 2] = a, b, c
    links[f, _OUTSIDE], links[f, _SEEN] = _NONE, _NONE


@inlined
def _wide_triangle(grid: np.ndarray, count: int) -> tuple[int, int, int]:
    """Three corners of the outline, anticlockwise from above, or _NONE if the outline is a line."""
    a = b = c = length = area = 0
    for _ in range(2):
        a, length = b, 0
        for point in range(count):
            squared = (grid[point, 0] - grid[a, 0]) ** 2 + (grid[point, 1] - grid[a, 1]) ** 2
            if squared > length:
                b, length = point, squared
    dx, dy = grid[b, 0] - grid[a, 0], grid[b, 1] - grid[a, 1]
    for point in range(count):
        turn = dx * (grid[point, 1] - grid[a, 1]) - dy * (grid[point, 0] - grid[a, 0])
        if abs(turn) > abs(area):
            c, area = point, turn
    if abs(area) <= _THINNEST * np.sqrt(length):
        return _NONE, _NONE, _NONE
    return (a, b, c) if area > 0 else (b, a, c)


@compiled
def lower_hull(grid: np.ndarray) -> np.ndarray:
    """Which points are vertices. `grid` is (N + 1, 4) int64: N rows (x, y, height, 1), then (0, 0, 1, 0)."""
    count = sky = len(grid) - 1
    on_hull = np.zeros(count + 1, np.bool_)
    a, b, c = _wide_triangle(grid, count)
    if a == _NONE:
        return on_hull[:count]

    capacity = 3 * count + 8  # at most 2N faces, and N more while a step replaces some
    planes, links = np.empty((capacity, 4), np.int64), np.empty((capacity, 9), np.int32)
    unused, queued = np.empty(capacity, np.int32), np.zeros(capacity, np.bool_)
    stack, seen, fresh = np.empty(capacity, np.int32), np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    following, loose = np.empty(count, np.int32), np.empty(count, np.int32)
    face_from = np.empty(count + 1, np.int32)

    tetrahedron = (a, c, b, 3, 2, 1), (sky, a, b, 3, 0, 2), (sky, b, c, 1, 0, 3), (sky, c, a, 2, 0, 1)
    for face in range(4):
        row = tetrahedron[face]
        _make_face(grid, planes, links, face, row[0], row[1], row[2])
        links[face, _NEIGHBOUR], links[face, _NEIGHBOUR + 1], links[face, _NEIGHBOUR + 2] = row[3], row[4], row[5]
        fresh[face] = face
    for point in range(count):
        loose[point] = point
    made, fresh_count, loose_count, unused_count, stacked = 4, 4, count, 0, 0

    for step in range(count + 1):
        # Each fresh face takes the loose points that lie outside it. The rest are inside the hull for good.
        for turn in range(fresh_count):
            face = np.uint32(fresh[turn])
            first, farthest, greatest, left = np.int32(_NONE), np.int32(_NONE), 0, np.uint32(0)
            for place in range(loose_count):  # without a branch, since none here could be predicted
                point = np.uint32(loose[place])
                height = _height(planes, face, grid[point, 0], grid[point, 1], grid[point, 2])
                following[point], loose[left] = first, point
                left += np.uint32(height <= 0)
                first = np.int32(point) if height > 0 else first
                farthest = np.int32(point) if height > greatest else farthest
                greatest = max(greatest, height)
            links[face, _OUTSIDE], links[face, _FARTHEST], loose_count = first, farthest, np.int64(left)
            stack[stacked] = face
            wanted = (first != _NONE) & (not queued[face])
            stacked += wanted
            queued[face] |= wanted

        start = _NONE
        while stacked and start == _NONE:
            stacked -= 1
            queued[stack[stacked]] = False
            if links[stack[stacked], _OUTSIDE] != _NONE:
                start = stack[stacked]
        if start == _NONE:
            break

        # Replace the faces that the farthest point sees by a fan from it to their horizon.
        apex = links[start, _FARTHEST]
        x, y, z = grid[apex, 0], grid[apex, 1], grid[apex, 2]
        seen[0], links[start, _SEEN] = start, step
        seen_count, visited, fresh_count, loose_count = 1, 0, 0, 0
        while visited < seen_count:
            face = np.uint32(seen[visited])
            visited += 1
            outside = links[face, _OUTSIDE]
            while outside != _NONE:
                loose[loose_count] = outside
                loose_count += outside != apex
                outside = following[np.uint32(outside)]
            links[face, _OUTSIDE] = _NONE
            for edge in range(3):
                other = np.uint32(links[face, _NEIGHBOUR + edge])
                if _height(planes, other, x, y, z) > 0:
                    seen[seen_count] = other
                    seen_count += links[other, _SEEN] != step
                    links[other, _SEEN] = step
                    continue
                if unused_count:
                    unused_count -= 1
                    new = np.uint32(unused[unused_count])
                else:
                    new, made = np.uint32(made), made + 1
                tail, head = links[face, _CORNER + edge], links[face, _CORNER + (edge + 1) % 3]
                _make_face(grid, planes, links, new, tail, head, apex)
                back = (links[other, _CORNER + 1] == head) + 2 * (links[other, _CORNER + 2] == head)
                links[new, _NEIGHBOUR], links[other, np.uint32(_NEIGHBOUR + back)] = other, new
                face_from[np.uint32(tail)] = fresh[fresh_count] = new
                fresh_count += 1
        for turn in range(fresh_count):
            face = np.uint32(fresh[turn])
            after = np.uint32(face_from[np.uint32(links[face, _CORNER + 1])])
            links[face, _NEIGHBOUR + 1], links[after, _NEIGHBOUR + 2] = after, face
        for turn in range(seen_count):
            unused[unused_count + turn] = seen[turn]
        unused_count += seen_count

    for face in range(made):
        if links[face, _SEEN] == _NONE:
            for corner in range(3):
                on_hull[links[face, _CORNER + corner]] = True
    return on_hull[:count]
