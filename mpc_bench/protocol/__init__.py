"""The benchmark's rules as plain data: categories, splits, tasks, cameras and the recipe."""

from typing import Literal, get_args

PROTOCOL_VERSION = 1

Task = Literal["supervised", "denoise", "zeroshot"]
TASKS: tuple[str, ...] = get_args(Task)

# Compared with the squared distance, so the radius is 0.0316.
FSCORE_THRESHOLD = 0.001
METRICS = ("cd_l2", "cd_l1", "fscore")
