"""The check that a depth image's pixels form one object's surface.

Such a surface is mostly smooth, is not much deeper than it is wide, and ends within the image. Depths are compared by
their logarithms and widths as angles, so no limit depends on the unit. The limits are far from what thin, holed, partly
hidden and loosely masked objects reach in simulated scans.
"""

import numpy as np
from scipy import ndimage

from mpc_bench.errors import UserError
from mpc_bench.progress import say
from mpc_bench.scans.depth_images import window_about

_JUMP, _STEEPEST = 0.02, 5  # neighbours lie apart by this share of their depth, and by so many pixels' widths
_MOST_JUMPS = 0.5
_ENDS = 0.05  # the share of the nearest and of the farthest points that do not count
_DEEPEST = 5  # the farthest depth over the nearest
_WIDEST_GAP = 3  # between two layers, in widths of the object
_INSET = 0.07  # of the image's size, since sensors measure nothing along its very edge
_MOST_BORDER, _MOST_MASKED_BORDER = 0.4, 0.7
_PIECE = 0.2  # of the pixels: a second piece that large may be another object


def require_one_object(
    points: np.ndarray, pixels: np.ndarray, surface: np.ndarray, is_masked: bool, causes: str
) -> None:
    """`points` are in the sensor's frame, one for each of the (H, W) `pixels`. `surface` lacks their outliers."""
    own = pixels[window_about(pixels)]
    fault = _roughness(points, own) or _layers(points, surface) or _open_border(pixels, is_masked)
    if fault:
        raise UserError(f"The pixels do not form one object's surface: {fault}.\n{causes}")
    if not is_masked and pixels.mean() > 0.5:
        say(
            "Most pixels have a depth, and all of them are treated as the object. "
            "If some are its background, remove them."
        )
    elif _is_in_pieces(own):  # which are all that is seen of an object behind another, so they cannot be refused
        say("The pixels lie in separate pieces, which are treated as parts of one object.")


def _roughness(points: np.ndarray, pixels: np.ndarray) -> str | None:
    logs = np.full(pixels.shape, np.nan, np.float32)
    logs[pixels] = np.log(np.abs(points[:, 2]))
    steps = np.concatenate([step[np.isfinite(step)] for step in (np.diff(logs, axis=0), np.diff(logs, axis=1))])
    pixel_width = _angular_width(points) / np.hypot(*np.ptp(np.nonzero(pixels), axis=1))
    jumps = np.count_nonzero(np.abs(steps) > max(_JUMP, _STEEPEST * pixel_width))
    if jumps > _MOST_JUMPS * len(steps):
        return f"the depth jumps between {jumps / len(steps):.0%} of neighbouring pixels"
    return None


def _layers(points: np.ndarray, surface: np.ndarray) -> str | None:
    ends = int(_ENDS * len(surface))
    depths = np.sort(np.abs(surface[:, 2]))[ends : len(surface) - ends]
    gaps = np.diff(np.log(depths))
    if gaps.max() > _WIDEST_GAP * _angular_width(surface):
        near, far = depths[gaps.argmax() :][:2]
        return f"they lie in layers, with nothing between the depths {near:g} and {far:g}"
    nearest = np.quantile(np.abs(points[:, 2]), _ENDS)  # with outliers, which are the object if the rest outnumber it
    if depths[-1] > _DEEPEST * nearest:
        return f"their depths run from {nearest:g} to {depths[-1]:g}"
    return None


def _open_border(pixels: np.ndarray, is_masked: bool) -> str | None:
    """An object may be cut off by the image's edge, and with a mask the user has said that it is one."""
    top, left = (int(_INSET * length) for length in pixels.shape)
    inner = pixels[top : pixels.shape[0] - top, left : pixels.shape[1] - left]
    share = np.concatenate([inner[0], inner[-1], inner[:, 0], inner[:, -1]]).mean()
    if share > (_MOST_MASKED_BORDER if is_masked else _MOST_BORDER):
        return f"they cover {share:.0%} of the image's border, as a whole scene does"
    return None


def _is_in_pieces(pixels: np.ndarray) -> bool:
    pieces = ndimage.label(ndimage.maximum_filter(pixels, 5))[0][pixels]
    return bool(np.count_nonzero(np.bincount(pieces) > _PIECE * len(pieces)) > 1)


def _angular_width(points: np.ndarray) -> float:
    return float(np.hypot(*(np.ptp(points[:, axis] / points[:, 2]) for axis in (0, 1))))
