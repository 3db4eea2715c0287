"""Clouds as shaded spheres with soft shadows, as papers draw them. It is plain NumPy, and needs no display.

Clouds are in the camera's frame: x right, y up and z towards the viewer, who is far away. A wide light hangs above the
object. It is sampled at a few places, and the mean of their hard shadows is a soft one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

_SUPERSAMPLING = 2
_LIGHTS, _LIGHT_WIDTH = 12, 0.45  # samples of the light, and the tangent of its half angle
_FLOOR_PIXELS, _DARKEST_SHADOW = 128, 0.3
_AMBIENT, _DIFFUSE, _GLOSS = 0.58, 0.68, 0.2
_KEY = np.array([-0.4, 0.62, 0.675])  # to the light that shades a sphere
_MOST_SAMPLES = 2**21  # that are splatted at once


class Frame(NamedTuple):
    """The square that a picture shows."""

    x: float
    y: float
    half_side: float

    def holding(self, other: "Frame") -> "Frame":
        """The same centre, and large enough for both."""
        reach = max(abs(other.x - self.x), abs(other.y - self.y)) + other.half_side
        return self._replace(half_side=max(self.half_side, reach))

    def to_pixels(self, points: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Columns and rows."""
        zoom = size / (2 * self.half_side)
        return size / 2 + zoom * (points[..., 0] - self.x), size / 2 - zoom * (points[..., 1] - self.y)


class Stage(NamedTuple):
    """What the pictures of one object share."""

    up: np.ndarray  # the world's, in the camera's frame
    floor: float  # its height
    radius: float  # of a sphere

    @classmethod
    def under(cls, cloud: np.ndarray, up: np.ndarray, count: int) -> "Stage":
        """With spheres of a size at which so many of them nearly cover the cloud's surface."""
        extent = float(np.linalg.norm(cloud - cloud.mean(axis=0), axis=1).max()) or 1
        radius = extent * min(0.03, max(0.008, 1 / math.sqrt(count)))
        return Stage(up, float((cloud @ up).min()) - radius, radius)

    def lights(self) -> np.ndarray:
        """(_LIGHTS, 3) directions, on a spiral about a point above and a little before the object."""
        sideways = np.cross(self.up, [0.6, 0, 0.8] if abs(self.up[1]) > 0.1 else [0, 1, 0])
        sideways /= np.linalg.norm(sideways)
        turns = np.arange(_LIGHTS) * math.pi * (3 - math.sqrt(5))
        spread = _LIGHT_WIDTH * np.sqrt((np.arange(_LIGHTS) + 0.5) / _LIGHTS)
        around = np.outer(np.cos(turns), sideways) + np.outer(np.sin(turns), np.cross(self.up, sideways))
        directions = self.up + np.array([-0.12, 0, 0.12]) + spread[:, None] * around
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)

    def shadows_of(self, cloud: np.ndarray) -> np.ndarray:
        """(_LIGHTS, N, 3): where the points' shadows fall. None do if the camera does not look down on the floor."""
        heights, lights = cloud @ self.up - self.floor, self.lights()
        is_cast = (heights > 0) & (self.up[2] > 0.02)
        return cloud[is_cast] - heights[is_cast, None] * (lights / (lights @ self.up)[:, None])[:, None]

    def frame_around(self, clouds: Sequence[np.ndarray]) -> Frame:
        """With room for every sphere, and for all but the faintest of their shadows."""
        points = np.concatenate(clouds)
        shadows = self.shadows_of(points[:: math.ceil(len(points) / 2048)]).reshape(-1, 3)
        if len(shadows):
            points = np.concatenate([points, np.quantile(shadows, [0.003, 0.997], axis=0)])
        (left, bottom, _), (right, top, _) = points.min(axis=0), points.max(axis=0)
        half_side = 1.04 * max(right - left, top - bottom) / 2 + 2 * self.radius
        return Frame(float(left + right) / 2, float(bottom + top) / 2, float(half_side))


def draw_spheres(cloud: np.ndarray, colours: np.ndarray, stage: Stage, frame: Frame, size: int) -> Image.Image:
    """A picture of (N, 3) points, with (N, 3) or (3,) `colours` from 0 to 255."""
    fine = _SUPERSAMPLING * size
    picture = np.asarray(_floor(cloud, stage, frame).resize((fine, fine), Image.Resampling.BICUBIC))
    pixels = np.repeat(picture.reshape(-1, 1), 3, axis=1)

    radius = max(1.2, stage.radius * fine / (2 * frame.half_side))  # in pixels; a far outlier stays visible
    normals = _sphere_normals(radius)
    nearest = _nearest_spheres(cloud, frame, fine, normals, radius)
    covered = np.flatnonzero(nearest >= 0)
    point, place = np.divmod(nearest[covered], len(normals))

    lit = _share_of_the_light(cloud, stage)[point]
    halfway = (_KEY + np.array([0, 0, 1])) / np.linalg.norm(_KEY + np.array([0, 0, 1]))
    diffuse, gloss = (normals @ _KEY).clip(0)[place], ((normals @ halfway).clip(0) ** 24)[place]
    shade = _AMBIENT * (0.8 + 0.2 * lit) + _DIFFUSE * diffuse * (0.62 + 0.38 * lit)
    own = np.broadcast_to(colours, cloud.shape)[point]
    pixels[covered] = (own * shade[:, None] + (255 * _GLOSS * gloss * (0.4 + 0.6 * lit))[:, None]).clip(0, 255)
    return Image.fromarray(pixels.reshape(fine, fine, 3)).reduce(_SUPERSAMPLING)


def _sphere_normals(radius: float) -> np.ndarray:
    """(P, 3), one for each pixel of a sphere's picture."""
    steps = np.arange(-int(radius), int(radius) + 1) / radius
    x, y = (grid.ravel() for grid in np.meshgrid(steps, steps))
    is_inside = x * x + y * y < 1
    return np.column_stack([x, y, np.sqrt((1 - x * x - y * y).clip(0))])[is_inside]


def _nearest_spheres(cloud: np.ndarray, frame: Frame, size: int, normals: np.ndarray, radius: float) -> np.ndarray:
    """For each pixel, point * len(normals) + place of what it shows, or -1. One maximum does the depth test."""
    margin = 2 * int(radius) + 2
    side = size + 2 * margin
    columns, rows = frame.to_pixels(cloud, size)
    seen = np.flatnonzero((np.minimum(columns, rows) > -radius) & (np.maximum(columns, rows) < size + radius))
    centres = (np.floor(rows[seen]).astype(int) + margin) * side + np.floor(columns[seen]).astype(int) + margin
    offsets = np.rint(radius * normals[:, 0]).astype(int) - side * np.rint(radius * normals[:, 1]).astype(int)

    # The high 32 bits are the nearness, in eighths of a pixel, and the low ones say what is there.
    nearness = ((cloud[seen, 2] - np.median(cloud[:, 2])) * (4 * size / frame.half_side)).clip(-(2**29), 2**29)
    of_points = ((nearness.astype(np.int64) + 2**30) << 32) + seen * len(normals)
    of_places = ((8 * radius * normals[:, 2]).astype(np.int64) << 32) + np.arange(len(normals))
    keys, at_once = np.zeros(side * side, np.int64), max(1, _MOST_SAMPLES // len(normals))
    for start in range(0, len(seen), at_once):
        part = slice(start, start + at_once)
        np.maximum.at(keys, (centres[part, None] + offsets).ravel(), (of_points[part, None] + of_places).ravel())
    keys = keys.reshape(side, side)[margin:-margin, margin:-margin].ravel()
    return np.where(keys > 0, keys & (2**32 - 1), -1)


def _share_of_the_light(cloud: np.ndarray, stage: Stage) -> np.ndarray:
    """(N,): from how many of the light's samples each point is not hidden behind others."""
    lit = np.zeros(len(cloud))
    for light in stage.lights():
        across = np.cross(light, np.eye(3)[np.abs(light).argmin()])
        across /= np.linalg.norm(across)
        cells = np.floor(cloud @ np.column_stack([across, np.cross(light, across)]) / (2.5 * stage.radius))
        cell = np.unique(cells[:, 0] + 1e6 * cells[:, 1], return_inverse=True)[1]
        heights, highest = cloud @ light, np.full(cell.max() + 1, -np.inf)
        np.maximum.at(highest, cell, heights)
        lit += heights > highest[cell] - 6 * stage.radius
    return lit / _LIGHTS


def _floor(cloud: np.ndarray, stage: Stage, frame: Frame) -> Image.Image:
    """White, with the cloud's shadow."""
    size, hidden = _FLOOR_PIXELS, np.zeros((_FLOOR_PIXELS, _FLOOR_PIXELS))
    pixel = 2 * frame.half_side / size
    # How many pixels the shadow of one sphere covers, at the slant at which the floor is seen.
    area = math.pi * (stage.radius / pixel) ** 2 * max(0.0, stage.up[2])
    for shadows in stage.shadows_of(cloud):
        columns, rows = frame.to_pixels(shadows, size)
        counts = np.histogram2d(rows, columns, size, [[0, size], [0, size]])[0]
        hidden += 1 - np.exp(-area * _blurred(counts, max(0.7, stage.radius / pixel)))
    edge = np.minimum(np.arange(size), np.arange(size)[::-1]).clip(0, 6) / 6  # so that it never ends in a line
    darkness = _DARKEST_SHADOW * hidden / _LIGHTS * np.outer(edge, edge)
    return Image.fromarray(np.rint(255 * (1 - darkness)).astype(np.uint8)).filter(ImageFilter.GaussianBlur(0.8))


def _blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    places = np.arange(len(values))
    weights = np.exp(-(((places[:, None] - places) / sigma) ** 2) / 2) / (sigma * math.sqrt(2 * math.pi))
    return weights @ values @ weights
