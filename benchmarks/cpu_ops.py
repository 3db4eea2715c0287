"""Each op against the fastest library for it, on one core, with surface samples of meshes.

Ours is called as a user calls it, on tensors. A baseline's time includes building its tree, as ours does.
"""

import os
import time
import timeit
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
os.environ["OMP_NUM_THREADS"] = "1"  # pykdtree's threads

import fpsample
import numpy as np
import torch
from common import arguments, head, row
from pykdtree.kdtree import KDTree

import mpc_bench
from mpc_bench import ops
from mpc_bench.evaluation.metrics import exact_emd
from mpc_bench.geometry.formats import read_mesh
from mpc_bench.geometry.sampling import normalisation, surface_points
from mpc_bench.protocol.extra_metrics import EMD_TOLERANCE

MESHES = 8
BALL = 32  # points at most
TREE_HEIGHTS = 3, 5, 7, 9  # those that fpsample's manual suggests


class Case(NamedTuple):
    work: str
    sizes: tuple[int, ...]  # of the clouds, which are separate samplings of one mesh
    ours: Callable
    baseline: str
    theirs: list[Callable]  # the fastest counts
    repeats: int = 5


def kd_neighbours(queries: np.ndarray, points: np.ndarray, k: int, radius: float | None = None) -> np.ndarray:
    return KDTree(points).query(queries, k, distance_upper_bound=radius, sqr_dists=True)[1]


def kd_chamfer(a: np.ndarray, b: np.ndarray) -> float:
    return KDTree(b).query(a, sqr_dists=True)[0].mean() + KDTree(a).query(b, sqr_dists=True)[0].mean()


def scipy_emd(a: np.ndarray, b: np.ndarray) -> float:
    return exact_emd(torch.from_numpy(a), torch.from_numpy(b))


def cases() -> Iterator[Case]:
    for size in 2048, 16384:
        ours, theirs = partial(ops.knn, k=16), partial(kd_neighbours, k=16)
        yield Case(f"16 nearest, {size:,} in {size:,}", (size, size), ours, "pykdtree", [theirs])
    for radius in 0.05, 0.2:
        ours, theirs = partial(ops.within, radius=radius, k=BALL), partial(kd_neighbours, k=BALL, radius=radius)
        yield Case(f"Ball query of radius {radius}, 2,048 in 16,384", (2048, 16384), ours, "pykdtree", [theirs])
    for size in 2048, 16384, 100_000:
        yield Case(f"Chamfer, {size:,} points", (size, size), mpc_bench.chamfer, "pykdtree", [kd_chamfer])
    for size, count in (2048, 512), (16384, 2048), (100_000, 2048), (1_000_000, 16384):
        trees = [partial(fpsample.bucket_fps_kdline_sampling, n_samples=count, h=h, start_idx=0) for h in TREE_HEIGHTS]
        repeats = 5 if size < 100_000 else 1
        if size == 1_000_000:  # where the low trees take many times as long
            trees = trees[-2:]
        yield Case(
            f"Farthest {count:,} of {size:,}", (size,), partial(ops.fps, count=count), "fpsample", trees, repeats
        )
    ours = partial(mpc_bench.emd, tolerance=EMD_TOLERANCE)
    yield Case("The `emd` metric, 2,048 points", (2048, 2048), ours, "SciPy's assignment", [scipy_emd], 1)


def surfaces(archive: Path, meshes: int, points: int) -> list[np.ndarray]:
    """Random points of meshes from all over the archive, in the unit sphere and in random order."""
    clouds = []
    with zipfile.ZipFile(archive) as files:
        names = sorted(name for name in files.namelist() if name.endswith(".off"))
        for name in names[:: max(1, len(names) // meshes)][:meshes]:
            cloud = surface_points(read_mesh(files.read(name), ".off"), points, seed=0)
            center, radius = normalisation(cloud)
            clouds.append(np.random.default_rng(0).permutation((cloud - center) / radius).astype(np.float32))
    return clouds


def mean_milliseconds(function: Callable, inputs: list[list], repeats: int) -> float:
    """Of each input's best run, in CPU time."""
    function(*inputs[0])
    timers = [timeit.Timer(partial(function, *clouds), timer=time.process_time) for clouds in inputs]
    return 1000 * float(np.mean([min(timer.repeat(repeats, number=1)) for timer in timers]))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("meshes", type=Path, help="a zip of OFF files")
    given = parser.parse_args()
    torch.set_num_threads(1)
    chosen = [case for case in cases() if not given.quick or min(case.sizes) == 2048]
    pools = surfaces(given.meshes, 1 if given.quick else MESHES, max(sum(case.sizes) for case in chosen))
    head("Work", "Ours, ms", "Baseline", "Baseline, ms", "Times as fast")
    for case in chosen:
        arrays = [np.split(pool, np.cumsum(case.sizes))[:-1] for pool in pools]
        tensors = [[torch.from_numpy(cloud)[None] for cloud in clouds] for clouds in arrays]
        ours = mean_milliseconds(case.ours, tensors, case.repeats)
        theirs = min(mean_milliseconds(function, arrays, case.repeats) for function in case.theirs)
        row(case.work, ours, case.baseline, theirs, theirs / ours)
