"""Clouds and images as small pictures."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from mpc_bench.protocol.cameras import about_x, about_y

_STRIP = 192
Colour = tuple[int, int, int]
INPUT: Colour = (230, 126, 34)
PREDICTION: Colour = (46, 117, 200)
GROUND_TRUTH: Colour = (110, 120, 130)
NOISY: Colour = (200, 60, 90)
GHOST: Colour = (228, 231, 235)


def draw_clouds(layers: Sequence[tuple[np.ndarray, Colour]], size: int, reach: float = 1.05) -> Image.Image:
    """Clouds in a camera's frame, seen from far away, darker with depth. GHOST lies flat behind the others."""
    fine = 3 * size
    picture = Image.new("RGB", (fine, fine), "white")
    pen, radius = ImageDraw.Draw(picture), max(3, fine / 125)
    clouds = [(np.unique(cloud, axis=0), colour) for cloud, colour in layers]
    points = np.concatenate([cloud for cloud, _ in clouds]).clip(-100, 100) / reach
    colours = np.concatenate([np.tile(colour, (len(cloud), 1)) for cloud, colour in clouds])
    ghost = (colours == GHOST).all(axis=1)
    shade = np.where(ghost, 1, np.interp(points[:, 2], (-0.7, 0.7), (0.55, 1.3)))
    fills = (colours * shade[:, None]).clip(0, 255).astype(int)
    x, y = fine / 2 * (1 + points[:, 0]), fine / 2 * (1 - points[:, 1])
    boxes = np.column_stack([x - radius, y - radius, x + radius, y + radius]).tolist()
    inks, rims, flat = _inks(fills), _inks((fills * 0.7).astype(int)), ghost.tolist()
    for row in np.lexsort((points[:, 2], ~ghost)).tolist():
        pen.ellipse(boxes[row], inks[row], None if flat[row] else rims[row])
    return picture.reduce(3)


def _inks(colours: np.ndarray) -> list[tuple[int, ...]]:
    return list(zip(*colours.T.tolist(), strict=True))


def draw_image(pixels: np.ndarray, size: int | None = None) -> Image.Image:
    """From (C, H, W) uint8."""
    picture = Image.fromarray(np.broadcast_to(pixels.transpose(1, 2, 0), (*pixels.shape[1:], 3)).copy())
    return picture.resize((size, size), Image.Resampling.LANCZOS) if size else picture


def completion_strip(
    pixels: np.ndarray | None, partial: np.ndarray, prediction: np.ndarray, ground_truth: np.ndarray
) -> np.ndarray:
    """(H, W, 3) uint8: any image, the input, the completion and the ground truth, seen from beside the camera."""
    turn = about_x(20) @ about_y(-35)
    clouds = (partial, INPUT), (prediction, PREDICTION), (ground_truth, GROUND_TRUTH)
    tiles = [] if pixels is None else [draw_image(pixels, _STRIP)]
    tiles += [draw_clouds([(cloud @ turn.T, colour)], _STRIP) for cloud, colour in clouds]
    return np.concatenate([np.asarray(tile) for tile in tiles], axis=1)


def png_bytes(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()
