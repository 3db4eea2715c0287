"""Which pixels show which object, from a mask of one object or a label mask of several."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mpc_bench.errors import UserError, some_of
from mpc_bench.readers.stored_pixels import Pixels, read_pixels

_FLAT = 0.2  # a value fills an area if this share of its pixels has only that value around it
_ANOTHER = 0.03  # of a soft mask's marked pixels: more than that in another colour are a second object
_SMALL_IDS = 128  # whole numbers below this are labels, and no shades of grey
_BACKGROUND = -1


@dataclass(frozen=True)
class Mask:
    labels: np.ndarray  # (H, W) int, and -1 where there is no object
    colours: dict[int, str] = field(default_factory=dict)  # of the labels, if colours are all that the file has

    def objects(self) -> list[int]:
        return np.unique(self.labels[self.labels != _BACKGROUND]).tolist()

    def name(self, label: int) -> str:
        return f"{label} ({self.colours[label]})" if label in self.colours else str(label)

    def of(self, label: int | None) -> np.ndarray:
        """(H, W) bool. Without a `label`, there must be just one object."""
        objects = self.objects()
        listed = some_of([self.name(number) for number in objects], 30)
        if label is None and len(objects) > 1:
            raise UserError(
                f"The mask marks several objects, with the labels {listed}. "
                f"Choose one, as with --label {objects[0]}, or give --label all."
            )
        if label is not None and label not in objects:
            raise UserError(f"The mask has no object with the label {label}. It has {listed or 'none'}.")
        return self.labels != _BACKGROUND if label is None else self.labels == label


class _Levels(NamedTuple):
    """An image as the distinct values, or colours, that it has."""

    colours: np.ndarray  # (L, C) float64
    of_pixel: np.ndarray  # (H, W), from 0 to L - 1
    counts: np.ndarray  # (L,) pixels
    flat: np.ndarray  # (L,) bool: whether it fills an area, as a label does and an edge's shade does not
    background: int

    def are_labels(self) -> bool:
        return bool(np.delete(self.flat, self.background).mean() >= 0.5)


def read_mask(given: Pixels, shape: tuple[int, ...], has_labels: bool = False) -> Mask:
    """`has_labels` says that the user asked for one, so that colours on transparency are no cut-out photo."""
    pixels, indices = read_pixels(given, "mask")
    if pixels.shape[:2] != shape:
        raise UserError(
            f"The mask is {pixels.shape[1]} x {pixels.shape[0]} pixels, and the depth image {shape[1]} x {shape[0]}."
        )
    if pixels.dtype == bool and pixels.shape[2] == 1:
        return _one_object(pixels[..., 0])
    pixels, opaque = np.nan_to_num(pixels), None
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
        opaque = alpha > alpha.max() / 2 if alpha.min() < alpha.max() else None
    pixels = _grey_if_it_is(pixels)
    levels = _levels(pixels, indices, opaque)
    if len(levels.counts) == 1:
        return _one_object(pixels.max(axis=2) > 0)

    is_numbered = pixels.shape[2] == 1 and (levels.colours == levels.colours.round()).all()
    are_labels = levels.are_labels() or (is_numbered and levels.colours.max() < _SMALL_IDS)
    if opaque is not None:
        is_cut_out = indices is None and not has_labels and ndimage.label(opaque)[1] == 1
        if is_cut_out or not are_labels:
            return _one_object(opaque)
    if not are_labels:
        return _one_object(_inside_a_soft_edge(levels))

    objects = np.delete(np.arange(len(levels.counts)), levels.background)
    numbers, colours = np.full(len(levels.counts), _BACKGROUND), {}
    if indices is not None or (is_numbered and levels.colours[objects].min() >= 0):
        numbers[levels.of_pixel] = pixels[..., 0] if indices is None else indices
        numbers[levels.background] = _BACKGROUND
    else:
        for number, level in enumerate(objects[np.argsort(_brightness(levels.colours[objects]), kind="stable")], 1):
            numbers[level], colours[number] = number, " ".join(f"{part:g}" for part in levels.colours[level])
    return Mask(numbers[levels.of_pixel], colours)


def _one_object(inside: np.ndarray) -> Mask:
    return Mask(np.where(inside, 1, _BACKGROUND))


def _grey_if_it_is(pixels: np.ndarray) -> np.ndarray:
    """One channel, if the others repeat it or are empty."""
    used = pixels[..., pixels.any(axis=(0, 1))]
    return pixels.max(axis=2, keepdims=True) if (used == used[..., :1]).all() else pixels


def _brightness(colours: np.ndarray) -> np.ndarray:
    """By Rec. 601, along which matplotlib's usual colour maps rise."""
    return colours @ (0.299, 0.587, 0.114) if colours.shape[1] == 3 else colours[:, 0]


def _levels(pixels: np.ndarray, indices: np.ndarray | None, opaque: np.ndarray | None) -> _Levels:
    keys = np.zeros(pixels.shape[:2], np.int64)
    for channel in pixels.transpose(2, 0, 1) if indices is None else [indices]:
        values, ranks = np.unique(channel, return_inverse=True)
        keys = keys * len(values) + ranks.reshape(keys.shape)
    if opaque is not None:
        keys[~opaque] = -1
    _, firsts, of_pixel, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    of_pixel, colours = of_pixel.reshape(keys.shape), pixels.reshape(keys.size, -1)[firsts].astype(np.float64)
    is_inner = ndimage.minimum_filter(of_pixel, 3) == ndimage.maximum_filter(of_pixel, 3)
    flat = np.bincount(of_pixel[is_inner], minlength=len(counts)) >= _FLAT * counts

    darkest = int(colours.max(axis=1).argmin())
    if opaque is not None:
        background = 0
    elif colours[darkest].max() <= 0:
        background = darkest
    else:
        border = np.concatenate([of_pixel[0], of_pixel[-1], of_pixel[:, 0], of_pixel[:, -1]])
        background = int(np.bincount(border).argmax())
    return _Levels(colours, of_pixel, counts, flat, background)


def _inside_a_soft_edge(levels: _Levels) -> np.ndarray:
    """For probabilities, antialiasing and JPEG: where it is nearer to the object's value than the background's."""
    offsets = levels.colours.clip(min=0) - levels.colours[levels.background].clip(min=0)
    offsets /= np.linalg.norm(offsets, axis=1).max() or 1
    strength = np.linalg.norm(offsets, axis=1)
    marked, full = strength > 0.1, strength > 0.75
    off_colour = np.linalg.norm(offsets - offsets[(levels.counts * full).argmax()], axis=1)
    is_another = marked & ((levels.flat & (off_colour > 0.2)) | (full & (off_colour > 0.6)))
    in_all, in_full, in_others = (levels.counts[chosen].sum() for chosen in (marked, full, is_another))
    if in_others > _ANOTHER * in_all or in_full < in_all / 2:
        raise UserError(
            f"The mask has {len(offsets):,} values that blend into each other, as if it showed several objects. "
            "Save it as a PNG with one value for each object, and without smoothing."
        )
    return (strength > 0.5)[levels.of_pixel]
