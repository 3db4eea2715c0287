"""The ways in which loaders bring a partial cloud to a fixed number of rows."""

import numpy as np
import torch

from mpc_bench.geometry.sampling import repeat_in_place
from mpc_bench.kernels.fps import farthest_points
from mpc_bench.ops.authors_fps import authors_fps
from mpc_bench.protocol import Padding
from mpc_bench.protocol.draws import draw, uniform

_VIPC_STORED_POINTS = 3500


def padded(partial: np.ndarray, count: int, padding: Padding, seed: int) -> np.ndarray:
    """(count, 3). Where a published loader draws random numbers, these follow from `seed`."""
    match padding:
        case "cyclic":
            return np.resize(some_points(partial, count, seed), (count, 3))
        case "repeat":  # as SeedFormer does, which keeps only the first rows of a longer cloud
            return np.resize(partial, (count, 3))
        case "resampled":  # as SnowflakeNet does: a quarter to a half of `count` farthest points, from a random row
            size = max(1, count // 4 + draw("resampled", seed) % (count // 4 + 1))
            shuffled = _shuffled(partial, seed)
            return np.resize(shuffled[farthest_points(shuffled, min(size, len(partial)))], (count, 3))
        case "zeros":  # as PoinTr and GRNet do
            kept = _shuffled(partial, seed)[:count]
            return np.concatenate([kept, np.zeros((count - len(kept), 3), kept.dtype)])
        case "in_place":
            return repeat_in_place(partial, count)
        case "farthest":
            return _as_duinnet_gets_it(partial, count)
        case "vipc":
            rows = _as_vipc_stores_it(partial, count)
            return rows[farthest_points(rows, count)]
        case "vipc_kernel":  # as XMFNet and EGIInet do, whose kernel repeats one point once the distinct ones run out
            rows = _as_vipc_stores_it(partial, count)
            return rows[authors_fps(torch.from_numpy(rows)[None], count, "pointnet2_batch")[0].numpy()]


def some_points(cloud: np.ndarray, most: int, seed: int) -> np.ndarray:
    """A random subset, if the cloud has too many points. For one seed, the `zeros` padding keeps the same ones."""
    return cloud if len(cloud) <= most else _shuffled(cloud, seed)[:most]


def _shuffled(cloud: np.ndarray, seed: int) -> np.ndarray:
    return cloud[np.argsort(uniform(seed, len(cloud)))]  # no two draws are equal, so any sort gives one order


def _as_vipc_stores_it(partial: np.ndarray, count: int) -> np.ndarray:
    stored = max(_VIPC_STORED_POINTS, count)
    return repeat_in_place(partial, stored) if len(partial) < stored else partial


def _as_duinnet_gets_it(partial: np.ndarray, count: int) -> np.ndarray:
    """DuInNet pads the cloud and then runs FPS, which gives each distinct point once and then repeats the first."""
    if len(partial) < count:
        rows = repeat_in_place(np.arange(len(partial)), count)
        partial = partial[: rows[-1] + 1]
    _, firsts = np.unique(partial.view("V12"), return_index=True)  # a row's 12 bytes as one value
    distinct = partial[np.sort(firsts)]
    order = farthest_points(distinct, min(count, len(distinct)))
    return distinct[np.pad(order, (0, count - len(order)))]
