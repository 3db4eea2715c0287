"""Point-set operations on tensors of any device. Clouds are (B, N, 3), and indices are int64.

Each op has one meaning and up to three implementations: `cpu` (Numba), `cuda` (Triton) and `twins` (plain torch).
`library` chooses among them. Indices carry no gradient; `gather` does.

A point that is not finite is chosen only when no finite point is left, and is nobody's neighbour until then.
"""

import torch
from torch import Tensor

from mpc_bench.errors import UserError
from mpc_bench.ops.library import registered
from mpc_bench.ops.padding import Lengths, PairOfLengths, real_rows, real_rows_of_pair

EMD_TOLERANCE = 0.01


def nearest(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """(B, N) indices of each a's nearest point in `b`, and (B, M) of each b's nearest in `a`."""
    a, b = _prepare(a, b)
    return registered.nearest(a, b)


def knn(queries: Tensor, points: Tensor, k: int, lengths: PairOfLengths | None = None) -> Tensor:
    """(B, Q, k) indices of each query's k nearest `points`, nearest first.

    `lengths` are those of the queries and of the points. As in PyTorch3D, the index is 0 for a query that is padding,
    and in the places past a cloud's length.
    """
    queries, points = _prepare(queries, points)
    _check_count(k, points)
    if lengths is None:
        return registered.knn(queries, points, k)
    is_query, is_point = real_rows_of_pair(queries, points, lengths)
    found = registered.knn(queries.where(is_query, torch.nan), points.where(is_point, torch.nan), k)
    return found.where(is_query & (found < is_point.sum(dim=1, keepdim=True)), 0)


def smallest(values: Tensor, k: int) -> Tensor:
    """(B, N, k) indices of the k least in each row of (B, N, M) `values`, such as distances among features."""
    if values.ndim != 3 or not 1 <= k <= values.shape[2]:
        raise UserError(f"Cannot pick {k} from each row of {tuple(values.shape)}, which must be (B, N, M).")
    return registered.smallest(values.detach().to(torch.promote_types(values.dtype, torch.float32)), k)


def within(queries: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    """(B, Q, k) indices of the first k `points` nearer than `radius` to each query, filled up with the first, or 0."""
    queries, points = _prepare(queries, points)
    _check_count(k, points)
    return registered.within(queries, points, radius, k)


def fps(points: Tensor, count: int, lengths: Lengths | None = None) -> Tensor:
    """(B, count) distinct indices: the first finite point, then always the farthest from those chosen.

    Ties go to the lowest index. As in PyTorch3D, the index is -1 in the places past a cloud's length.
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
    """(B, count) distinct indices: the first finite point, then always the one where those chosen are least dense.

    The density is the sum of exp(-(distance / reach)²), to within 0.002 a term, with a (B,) `reach`. Ties go to the
    lowest index.
    """
    (points,) = _in_float32(points)
    _check_count(count, points)
    if reach.shape != points.shape[:1] or reach.device != points.device:
        raise UserError(f"`reach` must have one value for each of the {len(points)} clouds, on their device.")
    return registered.sparsest(points, reach.detach().float().square().clamp(min=1e-12).reciprocal(), count)


def spanning_tree(points: Tensor) -> Tensor:
    """(B, N) parents in the minimum spanning tree.

    The first finite point is the root. It is its own parent, and that of every point that is not finite.
    """
    (points,) = _in_float32(points)
    return registered.spanning_tree(points)


def match(a: Tensor, b: Tensor, eps: float, rounds: int | None) -> Tensor:
    """(B, N) indices into `b` after `rounds` rounds of MSN's auction. For the earth mover's distance, use `emd`.

    The points that are still unmatched then take their cheapest partner. So partners repeat, and the mean distance
    can be far below the earth mover's. With `rounds=None` the auction runs to its end: a bijection whose mean
    distance is within `eps`, in the clouds' units, of the least possible.
    Clouds with a point that is not finite are paired row by row, so that their mean distance is not finite either.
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
    """(B, N) indices into `b` that pair the clouds one to one, at nearly the least mean distance.

    That is at most 1 + `tolerance` times the least, or exceeds it by at most 1e-5 of the side of the box around both
    clouds. Clouds with a point that is not finite are paired row by row. The search runs on the CPU.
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
    """Rows of (B, N, C) `values` by (B, ...) `indices` from 0 to N - 1, as (B, ..., C)."""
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
    """The `count` farthest points of several clouds together."""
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
