"""Synthetic samples, the same on every machine, on which a run records what its network computes.

Stored runs are checked against these, so they must never change.
"""

import numpy as np
import torch

from mpc_bench.datasets.batches import Labelled, stack, to_device
from mpc_bench.datasets.padding import padded
from mpc_bench.datasets.samples import Arrays
from mpc_bench.protocol.cameras import camera_matrix
from mpc_bench.protocol.draws import draw, uniform
from mpc_bench.records.datasets import SampleFormat


def specimens(count: int, sample_format: SampleFormat, device: torch.device) -> Labelled:
    return to_device(stack([_ellipsoid(number, sample_format) for number in range(count)]), device)


def _ellipsoid(number: int, sample_format: SampleFormat) -> Arrays:
    points, images = sample_format.complete_points, sample_format.images
    radii = 0.4 + 0.6 * uniform(draw("specimen radii", number), 3)
    directions = uniform(draw("specimen", number), 3 * points).reshape(points, 3) - 0.5
    complete = (radii * directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(np.float32)
    side = complete[np.argsort(complete.sum(axis=1), kind="stable")[: points // 3]]
    partial = padded(side, sample_format.partial_points, "cyclic", number)
    camera = camera_matrix(images.size, 3, 40).astype(np.float32)
    if not images.channels:
        return Arrays(partial, None, complete, camera if images.lens else None)

    x, y = np.meshgrid(*2 * [np.linspace(-1.1, 1.1, images.size)])
    inside = (x / radii[0]) ** 2 + (y / radii[1]) ** 2 < 1
    grey = np.where(inside, 140 - 50 * x - 30 * y, images.background).round().astype(np.uint8)
    return Arrays(partial, np.stack([grey] * images.channels), complete, camera)
