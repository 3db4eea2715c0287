"""The authors' farthest-point sampling, against a loop that does what their kernels' threads do."""

import numpy as np
import pytest
import torch

from mpc_bench.errors import UserError
from mpc_bench.ops.authors_fps import authors_fps

RULES = {"pointnet2_ops": (512, 1e-3), "pointnet2_batch": (1024, -1.0)}


def emulated(points, count, most_threads, skipped):
    threads = min(most_threads, 2 ** int(np.log2(len(points))))
    gaps, picks = np.full(len(points), 1e10, dtype=np.float32), [0]
    is_kept = (points**2).sum(axis=1) > skipped
    for _ in range(count - 1):
        gaps = np.minimum(gaps, ((points - points[picks[-1]]) ** 2).sum(axis=1))
        best, rows = np.full(threads, -1.0), np.zeros(threads, dtype=int)
        for first in range(0, len(points), threads):
            mine = np.arange(first, min(first + threads, len(points)))
            wins = mine[is_kept[mine] & (gaps[mine] > best[mine - first])]
            best[wins - first], rows[wins - first] = gaps[wins], wins
        while half := len(best) // 2:
            rows = np.where(best[half:] > best[:half], rows[half:], rows[:half])
            best = np.maximum(best[:half], best[half:])
        picks.append(rows[0])
    return picks


def clouds(rows):
    """Without ties; on a lattice, full of ties and copies; that from the origin; zero-padded; and all skipped."""
    random = np.random.default_rng(rows)
    plain = random.uniform(-0.1, 0.1, (rows, 3))
    lattice = random.integers(-2, 3, (rows, 3)) / 64
    from_origin = lattice * (np.arange(rows) > 2)[:, None]
    padded = plain * (np.arange(rows) < 20)[:, None]
    return np.stack([plain, lattice, from_origin, padded, plain / 100]).astype(np.float32)


@pytest.mark.parametrize("kernel", RULES)
@pytest.mark.parametrize(("rows", "count"), [(1, 1), (1, 3), (7, 12), (64, 64), (700, 140), (2100, 140)])
def test_it_picks_what_the_kernel_picks(kernel, rows, count):
    batch = clouds(rows)
    expected = [emulated(cloud, count, *RULES[kernel]) for cloud in batch]
    assert authors_fps(torch.from_numpy(batch), count, kernel).tolist() == expected


def test_it_compiles_as_one_graph():
    batch = torch.from_numpy(clouds(100))
    compiled = torch.compile(authors_fps, fullgraph=True, backend="eager")
    assert torch.equal(compiled(batch, 50), authors_fps(batch, 50))


@pytest.mark.parametrize(
    ("shape", "count", "kernel"),
    [((4, 3), 2, "pointnet2_ops"), ((1, 4, 3), 0, "pointnet2_ops"), ((1, 4, 3), 2, "other")],
)
def test_bad_arguments_are_refused(shape, count, kernel):
    with pytest.raises(UserError):
        authors_fps(torch.zeros(shape), count, kernel)
