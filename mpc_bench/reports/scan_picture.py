"""The picture beside a completed scan or scene: the clouds from the camera, from the side and from behind."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mpc_bench.protocol.cameras import rotation_at
from mpc_bench.reports import drawing

_TILE, _SCENE_TILE, _HEAD, _MARGIN = 300, 600, 30, 100  # pixels
_ELEVATION = 15  # degrees; low, to show what a camera above could not see
_SCENE_ELEVATION = 35  # higher, so that objects hide less of each other
_OBJECT_COLOURS: list[drawing.Colour] = [
    drawing.PREDICTION,
    drawing.INPUT,
    (60, 160, 80),
    drawing.NOISY,
    (140, 95, 190),
    (30, 175, 185),
    (150, 100, 70),
    (185, 180, 40),
    (225, 120, 195),
    drawing.GROUND_TRUTH,
]

Layers = Sequence[tuple[np.ndarray, drawing.Colour]]


class Overlay(NamedTuple):
    photo: np.ndarray  # (C, S, S) uint8
    camera: np.ndarray  # (3, 4), from the clouds' coordinates to its pixels


def scan_picture(
    scan: np.ndarray, whole: np.ndarray, seen: np.ndarray, upright: np.ndarray, overlay: Overlay | None
) -> Image.Image:
    """`seen` turns the clouds into the camera's frame, and `upright` into one with z up."""
    rows = [(scan, drawing.INPUT)], [(whole, drawing.PREDICTION)]
    columns = {"Over the photo": [_over_photo(row, overlay, _TILE) for row in rows]} if overlay else {}
    for title, turn in _views(seen, upright, _ELEVATION).items():
        columns[title] = [drawing.draw_clouds(row, _TILE, 1.08) for row in _filling_a_tile(rows, turn)]
    return _grid(columns, _TILE)


def scene_picture(
    objects: Mapping[int, tuple[np.ndarray, np.ndarray]], seen: np.ndarray, upright: np.ndarray, overlay: Overlay | None
) -> Image.Image:
    """The same for each label's scan and completion together. An object has one colour, and its label above it."""
    colours = [_OBJECT_COLOURS[place % len(_OBJECT_COLOURS)] for place in range(len(objects))]
    rows = [list(zip(clouds, colours, strict=True)) for clouds in zip(*objects.values(), strict=True)]
    columns = {"Over the photo": [_over_photo(row, overlay, _SCENE_TILE) for row in rows]} if overlay else {}
    for title, turn in _views(seen, upright, _SCENE_ELEVATION).items():
        columns[title] = [_labelled(row, list(objects)) for row in _filling_a_tile(rows, turn)]
    return _grid(columns, _SCENE_TILE)


def _views(seen: np.ndarray, upright: np.ndarray, elevation: float) -> dict[str, np.ndarray]:
    x, y, _ = upright @ seen[2]
    azimuth = math.degrees(math.atan2(y, x))
    side, behind = (rotation_at(azimuth + degrees, elevation) @ upright for degrees in (90, 180))
    return {"From the camera": seen, "From the side": side, "From behind": behind}


def _grid(columns: Mapping[str, Sequence[Image.Image]], size: int) -> Image.Image:
    picture = Image.new("RGB", (_MARGIN + size * len(columns), _HEAD + 2 * size), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(15)
    for column, (title, tiles) in enumerate(columns.items()):
        pen.text((_MARGIN + (column + 0.5) * size, _HEAD / 2), title, "black", font, anchor="mm")
        for row, tile in enumerate(tiles):
            picture.paste(tile, (_MARGIN + column * size, _HEAD + row * size))
    for row, title in enumerate(("Scan", "Completed")):
        pen.text((_MARGIN / 2, _HEAD + (row + 0.5) * size), title, "black", font, anchor="mm")
    return picture


def _filling_a_tile(rows: Sequence[Layers], turn: np.ndarray) -> list[Layers]:
    """Turned, and then moved and scaled alike so that together they reach from -1 to 1."""
    every = np.concatenate([cloud for row in rows for cloud, _ in row]) @ turn.T
    middle = (every.min(axis=0) + every.max(axis=0)) / 2
    reach = np.abs(every - middle)[:, :2].max() or 1
    return [[((cloud @ turn.T - middle) / reach, colour) for cloud, colour in row] for row in rows]


def _labelled(layers: Layers, labels: Sequence[int]) -> Image.Image:
    """With dots that suit the objects' size. Each is shaded by its own depth, which the scene's would drown."""
    fine, reach = 2 * _SCENE_TILE, 1.12
    tile = Image.new("RGB", (fine, fine), "white")
    pen, font = ImageDraw.Draw(tile), ImageFont.load_default(44)
    points = np.concatenate([cloud for cloud, _ in layers])
    places = fine / 2 * (1 + points[:, :2] * (1, -1) / reach)
    radius = max(1.5, fine / 250 * np.median([np.ptp(cloud, axis=0).max() for cloud, _ in layers]))
    shades = [np.interp(cloud[:, 2], (cloud[:, 2].min(), cloud[:, 2].max()), (0.5, 1.3)) for cloud, _ in layers]
    fills = np.concatenate([np.outer(shade, colour) for shade, (_, colour) in zip(shades, layers, strict=True)])
    order = points[:, 2].argsort()
    for (x, y), fill in zip(places[order].tolist(), fills[order].clip(0, 255).astype(int).tolist(), strict=True):
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), tuple(fill))
    for label, (cloud, colour) in zip(labels, layers, strict=True):
        x, y = np.median(cloud[:, 0]) / reach, np.quantile(cloud[:, 1], 0.99) / reach
        top = fine / 2 * (1 + x), fine / 2 * (1 - y) - 10
        pen.text(top, str(label), colour, font, anchor="ms", stroke_width=5, stroke_fill="white")
    return tile.reduce(2)


def _over_photo(layers: Layers, overlay: Overlay, size: int) -> Image.Image:
    """With small dots, so that the photo shows between them."""
    photo = drawing.draw_image(overlay.photo, 2 * size)
    pen = ImageDraw.Draw(photo)
    for cloud, colour in layers:
        seen = cloud @ overlay.camera[:, :3].T + overlay.camera[:, 3]
        seen = seen[seen[:, 2] > 0]
        for x, y in (seen[:, :2] / seen[:, 2:] * (2 * size / overlay.photo.shape[1])).clip(-9, 9999).tolist():
            pen.ellipse((x - 1.5, y - 1.5, x + 1.5, y + 1.5), colour)
    return photo.reduce(2)
