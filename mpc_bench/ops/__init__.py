"""Operations on point clouds: nearest neighbours, ball query, farthest-point sampling and matching.

These conventions hold for every op:

- Clouds are (B, N, 3) tensors on any device. A float64 cloud may lie far from the origin.
- Indices are int64 and carry no gradient. `gather` turns them into values, which do.
- A point that is not finite is chosen only when no finite point is left. `assign` and `match` pair clouds with such a
  point row by row.
- The searches are torch custom ops, so `torch.compile` keeps them in its graph.
- There is nothing to build. They run as Numba kernels on a CPU and as Triton kernels on a CUDA device. Each also has a
  reference implementation in plain torch, which takes over where Triton cannot run.

`knn` and `fps` also take padded batches. Their `lengths` has B integers from 1 to N, or is None for whole clouds. The
result is that of each cloud cut to its length, and the rows after it may hold anything, NaN included. Inside a compiled
step or a CUDA graph, the range of the lengths is not checked.
"""

import torch
from torch import Tensor

from mpc_bench.errors import UserError
from mpc_bench.ops.library import registered
from mpc_bench.ops.padding import Lengths, PairOfLengths, real_rows, real_rows_of_pair

__all__ = [
    "assign",
    "fps",
    "gather",
    "knn",
    "match",
    "merge",
    "nearest",
    "smallest",
    "spanning_tree",
    "sparsest",
    "within",
]

EMD_TOLERANCE = 0.01


def nearest(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Finds each point's nearest neighbour in the other cloud, in both directions.

    Args:
        a: (B, N, 3) points.
        b: (B, M, 3) points.

    Returns:
        (B, N) indices into `b`, and (B, M) indices into `a`.

    Example:
        >>> import torch
        >>> from mpc_bench import ops
        >>> a = torch.tensor([[[0.0, 0, 0], [5, 0, 0]]])
        >>> b = torch.tensor([[[4.0, 0, 0], [1, 0, 0], [9, 0, 0]]])
        >>> ops.nearest(a, b)
        (tensor([[1, 0]]), tensor([[1, 0, 1]]))
    """
    a, b = _prepare(a, b)
    return registered.nearest(a, b)


def knn(queries: Tensor, points: Tensor, k: int, lengths: PairOfLengths | None = None) -> Tensor:
    """Finds the k nearest neighbours (kNN) of each query, exactly.

    Args:
        queries: (B, Q, 3) points.
        points: (B, N, 3) points to search.
        k: How many neighbours, from 1 to N. `blocks.nearest_to` also takes a cloud with fewer points.
        lengths: For padded batches, a pair with the (B,) lengths of the queries and of the points. Either may be None.

    Returns:
        (B, Q, k) indices into `points`, nearest first. As in PyTorch3D, the index is 0 for a query that is padding, and
        in the places past a cloud's length. Mask those places, because 0 is also a real row.

    Example:
        >>> import torch
        >>> from mpc_bench import ops
        >>> points = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [3, 0, 0]]])
        >>> ops.knn(points, points, 2).tolist()
        [[[0, 1], [1, 0], [2, 1]]]
    """
    queries, points = _prepare(queries, points)
    _check_count(k, points)
    if lengths is None:
        return registered.knn(queries, points, k)
    is_query, is_point = real_rows_of_pair(queries, points, lengths)
    found = registered.knn(queries.where(is_query, torch.nan), points.where(is_point, torch.nan), k)
    return found.where(is_query & (found < is_point.sum(dim=1, keepdim=True)), 0)


def smallest(values: Tensor, k: int) -> Tensor:
    """Finds the k smallest values in each row, such as distances among features.

    Args:
        values: (B, N, M) values.
        k: How many, from 1 to M.

    Returns:
        (B, N, k) indices along the last axis, smallest first.

    Example:
        >>> import torch
        >>> from mpc_bench import ops
        >>> ops.smallest(torch.tensor([[[0.7, 0.1, 0.9, 0.4]]]), 2).tolist()
        [[[1, 3]]]
    """
    if values.ndim != 3 or not 1 <= k <= values.shape[2]:
        raise UserError(f"Cannot pick {k} from each row of {tuple(values.shape)}, which must be (B, N, M).")
    return registered.smallest(values.detach().to(torch.promote_types(values.dtype, torch.float32)), k)


def within(queries: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    """Ball query, as in PointNet++: finds the first k points within a radius of each query.

    Args:
        queries: (B, Q, 3) centres of the balls.
        points: (B, N, 3) points to search.
        radius: A point is in a ball if its distance is below this.
        k: How many points for each ball, from 1 to N.

    Returns:
        (B, Q, k) indices into `points`, in the order of their rows. A ball with fewer points is filled up with its
        first one, and an empty ball with 0.

    Example:
        >>> import torch
        >>> from mpc_bench import ops
        >>> points = torch.tensor([[[9.0, 0, 0], [1, 0, 0], [0, 0, 0]]])
        >>> ops.within(torch.zeros(1, 1, 3), points, radius=2.0, k=3).tolist()
        [[[1, 2, 1]]]
    """
    queries, points = _prepare(queries, points)
    _check_count(k, points)
    return registered.within(queries, points, radius, k)


def fps(points: Tensor, count: int, lengths: Lengths | None = None) -> Tensor:
    """Farthest-point sampling (FPS): takes the first finite point, then always the farthest from those chosen.

    No row is taken twice, and ties go to the lowest index.

    Args:
        points: (B, N, 3) points.
        count: How many to take, from 1 to N. `blocks.farthest_rows` also takes a cloud with fewer points.
        lengths: For a padded batch, the (B,) lengths of the clouds.

    Returns:
        (B, count) indices, in the order in which they were chosen. As in PyTorch3D, the index is -1 in the places past
        a cloud's length. Mask those places, because `gather` refuses -1.

    Example:
        >>> import torch
        >>> from mpc_bench import ops
        >>> points = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [4, 0, 0], [9, 0, 0]]])
        >>> ops.fps(points, 3).tolist()
        [[0, 3, 2]]
        >>> ops.fps(points, 3, lengths=[2]).tolist()
        [[0, 1, -1]]
    """
    if lengths is not None:
        (points,) = _prepare(points)
        is_point = real_rows(points, lengths)
        chosen = fps(points.where(is_point, torch.nan), count)
        return chosen.where(chosen < is_point.sum(dim=1), -1)
    (points,) = _in_float32(points)
    _check_count(count, points)
    return registered.fps(points, count)


def sparsest(points: Tensor, count: int, reach: Tensor) -> Tensor:
    """MSN's minimum-density sampling: takes the first finite point, then always the one of least density.

    The density at a point is the sum of exp(-(distance / reach)²) over the points that are already chosen, to within
    0.002 a term. No row is taken twice, and ties go to the lowest index.

    Args:
        points: (B, N, 3) points.
        count: How many to take, from 1 to N.
        reach: (B,) distances, on the device of `points`, at which a point's density has fallen to 1/e.

    Returns:
        (B, count) indices, in the order in which they were chosen.

    Example:
        >>> import torch
        >>> from mpc_bench import ops
        >>> points = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [4, 0, 0], [9, 0, 0]]])
        >>> ops.sparsest(points, 3, reach=torch.tensor([3.0])).tolist()
        [[0, 3, 2]]
    """
    (points,) = _in_float32(points)
    _check_count(count, points)
    if reach.shape != points.shape[:1] or reach.device != points.device:
        raise UserError(f"`reach` must have one value for each of the {len(points)} clouds, on their device.")
    return registered.sparsest(points, reach.detach().float().square().clamp(min=1e-12).reciprocal(), count)


def spanning_tree(points: Tensor) -> Tensor:
    """Finds the minimum spanning tree of each cloud.

    Args:
        points: (B, N, 3) points.

    Returns:
        (B, N) indices of each point's parent. The first finite point is the root. It is its own parent, and the parent
        of every point that is not finite.

    Example:
        >>> import torch
        >>> from mpc_bench import ops
        >>> ops.spanning_tree(torch.tensor([[[0.0, 0, 0], [3, 0, 0], [1, 0, 0]]])).tolist()
        [[0, 2, 0]]
    """
    (points,) = _in_float32(points)
    return registered.spanning_tree(points)


def match(a: Tensor, b: Tensor, eps: float, rounds: int | None) -> Tensor:
    """Matches two clouds by MSN's auction. For the earth mover's distance, use `mpc_bench.emd` or `assign`.

    The points that are still unmatched after the last round take their cheapest partner. So partners repeat, and their
    mean distance can be far below the earth mover's distance. Clouds with a point that is not finite are paired row by
    row, so that their mean distance is not finite either.

    Args:
        a: (B, N, 3) points.
        b: (B, N, 3) points.
        eps: The smallest raise of a bid, in the clouds' units.
        rounds: How many rounds of bidding. With None, the auction runs to its end. The pairing is then one to one, and
            its mean distance is within `eps` of the smallest possible. That needs finite points, and an `eps` of at
            least 1e-5 of their coordinates.

    Returns:
        (B, N) indices of each point's partner in `b`.

    Example:
        >>> import torch
        >>> from mpc_bench import ops
        >>> a = torch.tensor([[[0.0, 0, 0], [1, 0, 0]]])
        >>> b = torch.tensor([[[3.0, 0.5, 0], [0, 1, 0]]])
        >>> ops.match(a, b, eps=0.005, rounds=1).tolist(), ops.match(a, b, eps=0.005, rounds=None).tolist()
        ([[1, 1]], [[1, 0]])
    """
    a, b = _in_float32(a, b)
    if a.shape != b.shape or not eps > 0 or (rounds is not None and rounds < 1):
        raise UserError(
            f"Matching needs clouds of one size, eps > 0 and rounds > 0, not "
            f"{a.shape[1]} and {b.shape[1]} points, {eps} and {rounds}."
        )
    if rounds is None and len(a) and not torch.maximum(a.abs().max(), b.abs().max()) < 1e5 * eps:
        raise UserError("To end, an auction needs finite points, and an eps of at least 1e-5 of their coordinates.")
    is_finite = (a - b).isfinite().flatten(1).all(dim=1, keepdim=True)
    return torch.where(is_finite, registered.match(a, b, eps, rounds), torch.arange(a.shape[1], device=a.device))


def assign(a: Tensor, b: Tensor, tolerance: float = EMD_TOLERANCE) -> Tensor:
    """Pairs two clouds one to one, at nearly the smallest mean distance. It is the pairing behind `mpc_bench.emd`.

    The search runs on the CPU. Clouds with a point that is not finite are paired row by row.

    Args:
        a: (B, N, 3) points.
        b: (B, N, 3) points.
        tolerance: The mean distance is at most 1 + `tolerance` times the smallest possible. For clouds that nearly
            coincide, it exceeds that by at most 1e-5 of the side of the box around both.

    Returns:
        (B, N) indices of each point's partner in `b`, on the clouds' device.

    Example:
        >>> import torch
        >>> from mpc_bench import ops
        >>> a = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [2, 0, 0]]])
        >>> ops.assign(a, a.flip(1)).tolist()
        [[2, 1, 0]]
    """
    a, b = _in_float32(a, b)
    if a.shape != b.shape:
        raise UserError(
            f"The earth mover's distance pairs points one to one, so it cannot take {a.shape[1]} and {b.shape[1]}. "
            f"Thin the larger cloud with `ops.merge(cloud, count={min(a.shape[1], b.shape[1])})`."
        )
    if not tolerance > 0:
        raise UserError(f"`tolerance` is a share of the distance, and must be above 0, not {tolerance}.")
    return registered.assign(a, b, tolerance)


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """Takes rows of points or features by their indices. It is differentiable in the values.

    Args:
        values: (B, N, C) points or features.
        indices: (B, ...) integers from 0 to N - 1. Any other index is an error, also a negative one.

    Returns:
        (B, ..., C) values.

    Example:
        >>> import torch
        >>> from mpc_bench import ops
        >>> points, features = torch.rand(2, 100, 3), torch.rand(2, 100, 16)
        >>> ops.gather(features, ops.knn(points, points, 8)).shape
        torch.Size([2, 100, 8, 16])
    """
    if values.ndim != 3 or indices.ndim < 2 or len(indices) != len(values) or indices.is_floating_point():
        raise UserError(
            "Gathering needs (B, N, C) values and (B, ...) integer indices, "
            f"not {tuple(values.shape)} and {tuple(indices.shape)} of {indices.dtype}."
        )
    batch, rows, channels = values.shape
    # Looked up and not added to an offset, so that torch checks each index against its own sample, on the device.
    flat_rows = torch.arange(batch * rows, device=values.device).view(batch, rows).gather(1, indices.flatten(1).long())
    return values.reshape(-1, channels).index_select(0, flat_rows.flatten()).view(*indices.shape, channels)


def merge(*clouds: Tensor, count: int) -> Tensor:
    """Joins clouds, and thins them by farthest-point sampling. It is differentiable in the points that it keeps.

    Args:
        *clouds: One or more (B, N, 3) clouds, whose N may differ.
        count: How many points to keep, at most as many as they have together.

    Returns:
        (B, count, 3) points.

    Example:
        >>> import torch
        >>> from mpc_bench import ops
        >>> ops.merge(torch.rand(2, 100, 3), torch.rand(2, 50, 3), count=64).shape
        torch.Size([2, 64, 3])
    """
    points = torch.cat(clouds, dim=1)
    return gather(points, fps(points, count))


def _prepare(*clouds: Tensor) -> list[Tensor]:
    shapes = [tuple(cloud.shape) for cloud in clouds]
    if any(len(shape) != 3 or shape[2] != 3 or not shape[1] or shape[0] != shapes[0][0] for shape in shapes):
        raise UserError(f"Clouds must be (B, N, 3) with one B and N > 0, not {' and '.join(map(str, shapes))}.")
    if len({cloud.device for cloud in clouds}) > 1:
        raise UserError(f"Clouds must be on one device, not {' and '.join(str(cloud.device) for cloud in clouds)}.")
    dtype = torch.float64 if any(cloud.dtype == torch.float64 for cloud in clouds) else torch.float32
    return [cloud.detach().to(dtype).contiguous() for cloud in clouds]


def _in_float32(*clouds: Tensor) -> list[Tensor]:
    """For the kernels that have no float64. Moved to the origin first, a far cloud keeps the digits of its shape."""
    prepared = _prepare(*clouds)
    if prepared[0].dtype == torch.float32:
        return prepared
    middle = prepared[0].where(prepared[0].isfinite(), torch.nan).nanmedian(dim=1, keepdim=True).values.nan_to_num()
    return [(cloud - middle).float() for cloud in prepared]


def _check_count(count: int, points: Tensor) -> None:
    if not 1 <= count <= points.shape[1]:
        raise UserError(f"Cannot pick {count} of {points.shape[1]} points.")
