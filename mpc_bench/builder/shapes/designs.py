"""One function a category, from a random generator to the parts of a shape. Furniture faces +x."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from random import Random

from mpc_bench.builder.shapes.solids import box, circle, lathe, loft, rectangle, rod
from mpc_bench.geometry.mesh import Mesh

Parts = Iterator[Mesh]
_SIDES = (-1, 1)


def _legs(rng: Random, x: float, y: float, height: float, radius: float) -> Parts:
    splay, sides = rng.choice([1, 1, rng.uniform(1.05, 1.25)]), rng.choice([4, 12])
    for i, j in product(_SIDES, _SIDES):
        yield rod((i * x * splay, j * y * splay, 0), (i * x, j * y, height), radius, sides)


def airplane(rng: Random) -> Parts:
    radius, span, sweep = rng.uniform(0.07, 0.13), rng.uniform(0.7, 1.1), rng.uniform(0.05, 0.55)
    body = (1, 0.1), (0.93, 0.55), (0.75, 1), (-0.5, 1), (-1, 0.25)
    yield loft([[(x, radius * r * y, radius * r * z) for y, z in circle(16)] for x, r in body])

    def wing(x: float, chord: float, back: float, y: float, z: float) -> Mesh:
        thick = (0, 0.015) if y else (0.015, 0)
        section = (0, 0), (0.3, 1), (1, 0), (0.3, -1)
        ends = (x, chord, 0, 0), (x - back, 0.4 * chord, y, z)
        return loft([[(a - c * u, b + thick[0] * v, h + thick[1] * v) for u, v in section] for a, c, b, h in ends])

    front, chord, engines = rng.uniform(0.2, 0.45), rng.uniform(0.3, 0.55), rng.choice([(), (0.35,), (0.3, 0.55)])
    yield wing(-0.62, 0.33, 0.25, 0, rng.uniform(0.3, 0.45))
    for side in _SIDES:
        yield wing(front, chord, sweep, side * span, 0.06)
        yield wing(-0.7, 0.24, 0.15, side * span * 0.36, 0.03)
        for share in engines:
            x, y = front - sweep * share, side * span * share
            yield rod((x + 0.08, y, -0.03), (x - 0.16, y, -0.03), 0.048)


def bookshelf(rng: Random) -> Parts:
    width, depth, height = rng.uniform(0.3, 0.8), rng.uniform(0.25, 0.4), rng.uniform(1.1, 2)
    shelves = rng.randint(3, 6)
    for side in _SIDES:
        yield box(0, depth, side * width, side * (width + 0.03), 0, height + 0.03)
    for shelf in range(shelves + 1):
        yield box(0, depth, -width, width, height * shelf / shelves, height * shelf / shelves + 0.03)
    if rng.random() < 0.7:
        yield box(0, 0.01, -width, width, 0, height)


def bottle(rng: Random) -> Parts:
    radius, neck = rng.uniform(0.13, 0.26), rng.uniform(0.04, 0.07)
    shoulder, slope, waist = rng.uniform(0.45, 0.68), rng.uniform(0.08, 0.22), rng.choice([1, rng.uniform(0.8, 1.1)])
    profile = [(0.9 * radius, 0), (radius, 0.03), (radius * waist, shoulder / 2)]
    for step in range(6):
        profile.append((neck + (radius - neck) * (1 + math.cos(math.pi * step / 5)) / 2, shoulder + slope * step / 5))
    yield lathe([*profile, (neck, 0.95), (1.2 * neck, 0.95), (1.2 * neck, 1)])


def car(rng: Random) -> Parts:
    width, waist, wheel = rng.uniform(0.36, 0.46), rng.uniform(0.38, 0.5), rng.uniform(0.15, 0.21)
    front, rear, roof = rng.uniform(0.3, 0.55), rng.choice([-0.95, -0.65, -0.3]), waist + rng.uniform(0.2, 0.33)
    levels = (0.95, 0.14), (1, 0.24), (0.94, waist)
    yield loft([rectangle(-length, length, -width, width, z) for length, z in levels])
    top = rectangle(rear + rng.uniform(0.03, 0.2), front - 0.24, -0.8 * width, 0.8 * width, roof)
    yield loft([rectangle(rear, front, -0.97 * width, 0.97 * width, waist), top])
    for end, side in product(_SIDES, _SIDES):
        yield rod((0.6 * end, side * (width - 0.1), wheel), (0.6 * end, side * (width + 0.03), wheel), wheel, 20)


def chair(rng: Random) -> Parts:
    x, y, seat = rng.uniform(0.2, 0.27), rng.uniform(0.2, 0.29), rng.uniform(0.38, 0.5)
    top, lean, thick = seat + rng.uniform(0.38, 0.62), rng.uniform(0, 0.12), rng.uniform(0.03, 0.07)
    yield from _legs(rng, x - 0.03, y - 0.03, seat, rng.uniform(0.016, 0.03))
    yield box(-x, x, -y, y, seat, seat + thick)

    def back(y0: float, y1: float, start: float) -> Mesh:
        shares = start, 1
        return loft([rectangle(-x - lean * s, 0.035 - x - lean * s, y0, y1, seat + (top - seat) * s) for s in shares])

    slats = rng.choice([0, 0, 2, 4, 5])
    yield back(-y, y, rng.uniform(0.55, 0.85) if slats else 0)
    for slat in range(slats):
        start = -y + (2 * y - 0.04) * slat / (slats - 1)
        yield back(start, start + 0.04, 0)
    for side in _SIDES if rng.random() < 0.35 else ():
        yield box(-x - lean / 2, x, side * y, side * (y - 0.05), seat + 0.22, seat + 0.25)
        yield box(x - 0.06, x - 0.02, side * y, side * (y - 0.04), seat, seat + 0.22)


def cup(rng: Random) -> Parts:
    rim, height = rng.uniform(0.36, 0.55), rng.uniform(0.7, 1.15)
    foot, reach = rim * rng.uniform(0.65, 1), rng.uniform(0.22, 0.33)
    yield lathe([(foot, 0), (rim, height), (rim - 0.04, height), (foot - 0.04, 0.05)])
    handle = []
    for step in range(9):
        share = 0.5 - 0.3 * math.cos(math.pi * step / 8)
        handle.append((0, foot + (rim - foot) * share - 0.02 + reach * math.sin(math.pi * step / 8), height * share))
    for start, end in pairwise(handle):
        yield rod(start, end, 0.04)


def lamp(rng: Random) -> Parts:
    base, shade, height = rng.uniform(0.14, 0.26), rng.uniform(0.22, 0.42), rng.uniform(0.8, 1.6)
    drop, belly = rng.uniform(0.25, 0.42), rng.choice([0.02, rng.uniform(0.06, 0.16)])
    stem = [(0.03, 0.06), (belly, 0.3 * (height - drop)), (0.02, 0.85 * (height - drop)), (0.02, height - 0.1)]
    yield lathe([(base, 0), (base, 0.035), *stem])
    yield lathe([(shade, height - drop), (shade * rng.uniform(0.35, 0.95), height)], closed=False)


def sofa(rng: Random) -> Parts:
    seats, depth, seat = rng.randint(2, 3), rng.uniform(0.7, 0.95), rng.uniform(0.28, 0.36)
    width, arm, back = seats * rng.uniform(0.26, 0.34), rng.uniform(0.1, 0.24), rng.uniform(0.7, 0.95)
    rest, floor = rng.uniform(0.5, 0.68), rng.uniform(0.04, 0.14)
    yield from _legs(rng, 0.36 * depth, 0.85 * width, floor, 0.035)
    yield box(-depth / 2, depth / 2, -width, width, floor, seat)
    yield loft([rectangle(-depth / 2, t - depth / 2, -width, width, z) for t, z in ((0.27, seat), (0.15, back))])
    for side in _SIDES:
        yield box(-depth / 2, depth / 2, side * width, side * (width + arm), floor, rest)
    for cushion in range(seats):
        y0, y1 = (width * (2 * edge / seats - 1) for edge in (cushion, cushion + 1))
        yield box(0.24 - depth / 2, depth / 2 + 0.02, y0 + 0.012, y1 - 0.012, seat, seat + 0.12)


def stool(rng: Random) -> Parts:
    radius, height, splay = rng.uniform(0.16, 0.24), rng.uniform(0.42, 0.8), rng.uniform(0.9, 1.35)
    yield lathe([(radius, height), (radius, height + rng.uniform(0.03, 0.07))])
    rungs, level = [], rng.uniform(0.25, 0.45)
    for x, y in radius * circle(rng.randint(3, 4)):
        yield rod((splay * x, splay * y, 0), (0.7 * x, 0.7 * y, height), 0.02)
        spread = splay + (0.7 - splay) * level
        rungs.append((spread * x, spread * y, level * height))
    for start, end in pairwise([*rungs, rungs[0]]):
        yield rod(start, end, 0.012)


def table(rng: Random) -> Parts:
    height, thick = rng.uniform(0.45, 0.8), rng.uniform(0.03, 0.07)
    if rng.random() < 0.3:
        radius, foot = rng.uniform(0.4, 0.65), rng.uniform(0.2, 0.33)
        yield lathe([(foot, 0), (foot, 0.03), (0.05, 0.08), (0.05, height), (radius, height), (radius, height + thick)])
        return
    x, y, inset = rng.uniform(0.33, 0.5), rng.uniform(0.45, 0.95), rng.uniform(0.05, 0.12)
    yield box(-x, x, -y, y, height, height + thick)
    yield from _legs(rng, x - inset, y - inset, height, rng.uniform(0.025, 0.05))
    if rng.random() < 0.3:
        yield box(inset - x, x - inset, inset - y, y - inset, 0.3 * height, 0.3 * height + 0.025)


def vase(rng: Random) -> Parts:
    foot, belly, neck = rng.uniform(0.14, 0.3), rng.uniform(0.3, 0.55), rng.uniform(0.13, 0.42)
    widest, flare = rng.uniform(0.25, 0.55), rng.uniform(0, 0.12)
    profile = []
    for (r0, z0), (r1, z1) in pairwise([(foot, 0), (belly, widest), (neck, 0.88), (neck + flare, 1)]):
        for step in range(1, 5):
            eased = math.sin(math.pi * step / 8) if z0 == 0 else (1 - math.cos(math.pi * step / 4)) / 2
            profile.append((r0 + (r1 - r0) * eased, z0 + (z1 - z0) * step / 4))
    yield lathe([(foot, 0), *profile, *((radius - 0.03, z) for radius, z in reversed(profile))])


DESIGNS: dict[str, Callable[[Random], Parts]] = {
    design.__name__: design for design in (airplane, bookshelf, bottle, car, chair, cup, lamp, sofa, stool, table, vase)
}
