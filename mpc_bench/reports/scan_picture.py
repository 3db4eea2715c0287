"""The picture beside a completed scan: both clouds from the camera, from the side and from behind."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mpc_bench.protocol.cameras import rotation_at
from mpc_bench.reports import drawing

_TILE, _HEAD, _MARGIN = 300, 30, 100  # pixels
_ELEVATION = 15  # degrees; low, to show what a camera above could not see


class Overlay(NamedTuple):
    photo: np.ndarray  # (C, S, S) uint8
    camera: np.ndarray  # (3, 4), from the clouds' coordinates to its pixels


def scan_picture(
    scan: np.ndarray, whole: np.ndarray, seen: np.ndarray, upright: np.ndarray, overlay: Overlay | None
) -> Image.Image:
    """`seen` turns the clouds into the camera's frame, and `upright` into one with z up."""
    columns = {}
    if overlay:
        columns["Over the photo"] = [
            _over_photo(scan, overlay, drawing.INPUT),
            _over_photo(whole, overlay, drawing.PREDICTION),
        ]
    x, y, _ = upright @ seen[2]
    azimuth = math.degrees(math.atan2(y, x))
    side, behind = (rotation_at(azimuth + degrees, _ELEVATION) @ upright for degrees in (90, 180))
    for title, turn in {"From the camera": seen, "From the side": side, "From behind": behind}.items():
        columns[title] = _filling_their_tiles(*((cloud - scan[0]) @ turn.T for cloud in (scan, whole)))

    picture = Image.new("RGB", (_MARGIN + _TILE * len(columns), _HEAD + 2 * _TILE), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(15)
    for column, (title, tiles) in enumerate(columns.items()):
        pen.text((_MARGIN + (column + 0.5) * _TILE, _HEAD / 2), title, "black", font, anchor="mm")
        for row, tile in enumerate(tiles):
            picture.paste(tile, (_MARGIN + column * _TILE, _HEAD + row * _TILE))
    for row, title in enumerate(("Scan", "Completed")):
        pen.text((_MARGIN / 2, _HEAD + (row + 0.5) * _TILE), title, "black", font, anchor="mm")
    return picture


def _filling_their_tiles(scan: np.ndarray, whole: np.ndarray) -> list[Image.Image]:
    both = np.concatenate([scan, whole])
    middle = (both.min(axis=0) + both.max(axis=0)) / 2
    reach = np.abs(both - middle)[:, :2].max() or 1
    clouds = (scan, drawing.INPUT), (whole, drawing.PREDICTION)
    return [drawing.draw_clouds([((cloud - middle) / reach, colour)], _TILE, 1.08) for cloud, colour in clouds]


def _over_photo(cloud: np.ndarray, overlay: Overlay, colour: drawing.Colour) -> Image.Image:
    """With small dots, so that the photo shows between them."""
    photo = drawing.draw_image(overlay.photo, 2 * _TILE)
    seen = cloud @ overlay.camera[:, :3].T + overlay.camera[:, 3]
    seen = seen[seen[:, 2] > 0]
    pen = ImageDraw.Draw(photo)
    for x, y in (seen[:, :2] / seen[:, 2:] * (2 * _TILE / overlay.photo.shape[1])).clip(-9, 9999).tolist():
        pen.ellipse((x - 1.5, y - 1.5, x + 1.5, y + 1.5), colour)
    return photo.reduce(2)
