"""The benchmarks' rules as plain data: categories, splits, tasks, cameras, the recipe, and each dataset's protocol."""

from typing import Literal, get_args

PROTOCOL_VERSION = 1

Task = Literal["supervised", "denoise", "zeroshot"]
TASKS: tuple[str, ...] = get_args(Task)

# Compared with the squared distance, so the radius is 0.0316.
FSCORE_THRESHOLD = 0.001

# Every score that some dataset has. Arrays of scores have these columns, with NaN where a sample has no such score.
Metric = Literal["cd_l2", "cd_l1", "fscore", "cd_s", "cd_m", "cd_h", "fidelity", "mmd"]
METRICS: tuple[Metric, ...] = get_args(Metric)
# `cd_l2` on the samples of one of ShapeNet-55's levels: simple, moderate and hard.
LEVELS: tuple[Metric, ...] = ("cd_s", "cd_m", "cd_h")

Padding = Literal["cyclic", "repeat", "resampled", "zeros", "in_place", "farthest", "vipc", "vipc_kernel"]
Augmentation = Literal["flip", "roll", "zoom", "mirror", "noise", "crop", "camera_error", "clutter", "color"]
IN_THE_PICTURE: tuple[Augmentation, ...] = ("flip", "roll", "zoom")  # those that change the image too
MOST_POINTS = 2**17  # in an input, an output or a ground truth
