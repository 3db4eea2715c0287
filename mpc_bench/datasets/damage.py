"""Corruptions of a sample's input, for robustness tests and for data augmentation."""

import math
from collections.abc import Callable
from typing import Annotated

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from pydantic import Field, PositiveInt

from mpc_bench.datasets.padding import padded
from mpc_bench.datasets.samples import Arrays
from mpc_bench.documents import Record
from mpc_bench.errors import UserError
from mpc_bench.geometry.randomness import gaussian
from mpc_bench.protocol import Padding
from mpc_bench.protocol.draws import uniform
from mpc_bench.records.datasets import SampleFormat

_Strength = Annotated[float, Field(gt=0, le=1)]
Seeds = Callable[[str], int]  # a sample's seed for each purpose
_CLUTTER_SHAPES = 16


class Damage(Record):
    """docs/evaluating.md describes each field. With one seed, more of a damage is the same damage, only stronger."""

    noise: _Strength | None = None
    input_points: PositiveInt | None = None
    crop: Annotated[float, Field(gt=0, lt=1)] | None = None
    camera_error: Annotated[float, Field(gt=0, le=180)] | None = None
    clutter: _Strength | None = None
    color: _Strength | None = None

    def label(self) -> str | None:
        amounts = {name: getattr(self, name) for name in Damage.model_fields}
        parts = [f"{name.removeprefix('input_')}={amount:g}" for name, amount in amounts.items() if amount]
        return ", ".join(parts) or None

    def require_an_image(self, sample_format: SampleFormat) -> None:
        for name in OF_THE_IMAGE:
            if getattr(self, name) and not sample_format.images.channels:
                raise UserError(f"{name} needs an image, and this dataset has none.")

    def apply(self, sample: Arrays, sample_format: SampleFormat, seeds: Seeds) -> Arrays:
        partial, pixels, complete, camera, depth_image = sample
        if self.noise or self.input_points or self.crop:
            partial = self._degraded(partial, sample_format.padding, seeds)
            depth_image = None  # which would show the partial as it was
        if self.camera_error:
            rotation = self.wrong_rotation(seeds).astype(np.float32)
            partial, complete = partial @ rotation.T, complete @ rotation.T
        if pixels is not None and (self.clutter or self.color):
            pixels = self._repainted(pixels, sample_format.images.background, seeds)
        return Arrays(partial, pixels, complete, camera, depth_image)

    def wrong_rotation(self, seeds: Seeds) -> np.ndarray:
        """What a wrong camera pose does to the clouds that it brings into the camera's frame."""
        axis, angle = gaussian(seeds("camera"), 3), math.radians(self.camera_error or 0)
        cross = np.cross(np.eye(3), axis / np.linalg.norm(axis))
        return np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross

    def _degraded(self, partial: np.ndarray, padding: Padding, seeds: Seeds) -> np.ndarray:
        """Acts on the distinct points, so that the copies of one point stay copies."""
        points = partial[np.sort(np.unique(partial, axis=0, return_index=True)[1])]
        if padding == "zeros":
            points = points[points.any(axis=1)]
        if self.crop:
            heights = points @ gaussian(seeds("crop"), 3)
            points = points[np.sort(np.argsort(heights, kind="stable")[: math.ceil((1 - self.crop) * len(points))])]
        if self.input_points:
            shuffled = np.argsort(uniform(seeds("fewer"), len(points)), kind="stable")
            points = points[np.sort(shuffled[: self.input_points])]
        if self.noise:
            points = points + self.noise * gaussian(seeds("noise"), points.size).reshape(-1, 3)
        return padded(
            points.astype(np.float32), len(partial), "zeros" if padding == "zeros" else "cyclic", seeds("pad")
        )

    def _repainted(self, pixels: np.ndarray, background: int, seeds: Seeds) -> np.ndarray:
        """(3, H, W) uint8. The background is the pixels that have the dataset's background colour."""
        height, width = pixels.shape[1:]
        is_background = (pixels == background).all(axis=0)
        # A pixel on the outline is about half background, and would otherwise be left as a halo.
        touches_it = np.asarray(Image.fromarray(np.uint8(is_background)).filter(ImageFilter.MaxFilter(3)))
        share_of_background = (is_background + touches_it.astype(np.float32)) / 2
        behind = share_of_background * np.float32(background)
        own = pixels - behind
        if self.color:
            tint = _as_array(_gradient(seeds("color"), width, height)) / 255
            own = own * (1 + self.color * (tint - 1))
        if self.clutter:
            scene = _as_array(_cluttered_scene(seeds("clutter"), width, height))
            behind = behind + self.clutter * (share_of_background * scene - behind)
        return (own + behind).round().clip(0, 255).astype(np.uint8)


OF_THE_IMAGE = "camera_error", "clutter", "color"


def _gradient(seed: int, width: int, height: int) -> Image.Image:
    """Random colours that blend into each other."""
    corners = (255 * uniform(seed, 4 * 4 * 3)).astype(np.uint8).reshape(4, 4, 3)
    return Image.fromarray(corners).resize((width, height), Image.Resampling.BILINEAR)


def _cluttered_scene(seed: int, width: int, height: int) -> Image.Image:
    """Coloured boxes and ellipses in front of a gradient."""
    scene = _gradient(seed, width, height)
    pen = ImageDraw.Draw(scene)
    for number, (x, y, across, down, *colour) in enumerate(uniform(seed + 1, 7 * _CLUTTER_SHAPES).reshape(-1, 7)):
        box = (x - across / 5) * width, (y - down / 5) * height, (x + across / 5) * width, (y + down / 5) * height
        (pen.ellipse if number % 2 else pen.rectangle)(box, fill=tuple(int(255 * part) for part in colour))
    return scene


def _as_array(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture, np.float32).transpose(2, 0, 1)
