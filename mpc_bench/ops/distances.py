"""The protocol's scores. Each takes two (B, N, 3) batches and gives (B,), or two (N, 3) clouds and gives a scalar."""

import numpy as np
import torch
from torch import Tensor

from mpc_bench.ops import EMD_TOLERANCE, assign, gather, match, nearest
from mpc_bench.ops.padding import PairOfLengths, real_rows_of_pair
from mpc_bench.protocol import FSCORE_THRESHOLD

AUCTION_EPS = 0.005  # MSN's, which the networks after it kept
Clouds = Tensor | np.ndarray
Squared = tuple[Tensor, Tensor]
RealRows = tuple[Tensor, Tensor] | None  # (B, N) and (B, M) masks, where the clouds are padded


def chamfer(a: Clouds, b: Clouds, lengths: PairOfLengths | None = None) -> Tensor:
    """The Chamfer distance `cd_l2`: the mean squared distance to the other cloud, summed over both directions.

    It is differentiable in both clouds.

    Args:
        a: (B, N, 3) points or one (N, 3) cloud, as a tensor or an array.
        b: (B, M, 3) points or one (M, 3) cloud.
        lengths: For padded batches, a pair with the lengths of `a` and of `b`. Each has B integers from 1 to the number
            of rows, or is None for whole clouds. The rows after a cloud's length may hold anything, NaN included, and
            get no gradient.

    Returns:
        (B,) distances, or a scalar tensor for two clouds.

    Example:
        >>> import torch
        >>> import mpc_bench
        >>> a, b = torch.tensor([[0.0, 0, 0]]), torch.tensor([[0.0, 3, 0]])
        >>> mpc_bench.chamfer(a, b)
        tensor(18.)
        >>> mpc_bench.chamfer(torch.rand(2, 500, 3), torch.rand(2, 800, 3), lengths=([500, 320], None)).shape
        torch.Size([2])
    """
    a, b, real = _without_padding(a, b, lengths)
    forward, backward = nearest_offsets(a, b)
    if real is not None:
        forward, backward = _means([forward.square().sum(dim=-1), backward.square().sum(dim=-1)], real)
        return forward + backward
    return 3 * (forward.square().mean(dim=(-2, -1)) + backward.square().mean(dim=(-2, -1)))


def chamfer_l1(a: Clouds, b: Clouds, lengths: PairOfLengths | None = None) -> Tensor:
    """The Chamfer distance `cd_l1`: the mean distance to the other cloud, averaged over both directions.

    The distances are Euclidean and not squared. It is differentiable in both clouds, and a distance of 0 has a gradient
    of 0.

    Args:
        a: (B, N, 3) points or one (N, 3) cloud, as a tensor or an array.
        b: (B, M, 3) points or one (M, 3) cloud.
        lengths: For padded batches, a pair with the lengths of `a` and of `b`, as in `chamfer`.

    Returns:
        (B,) distances, or a scalar tensor for two clouds.

    Example:
        >>> import torch
        >>> import mpc_bench
        >>> mpc_bench.chamfer_l1(torch.tensor([[0.0, 0, 0]]), torch.tensor([[0.0, 3, 0]]))
        tensor(3.)
    """
    a, b, real = _without_padding(a, b, lengths)
    forward, backward = _means([torch.linalg.vector_norm(offsets, dim=-1) for offsets in nearest_offsets(a, b)], real)
    return (forward + backward) / 2


def fscore(a: Clouds, b: Clouds, threshold: float = FSCORE_THRESHOLD, lengths: PairOfLengths | None = None) -> Tensor:
    """The F-score: the harmonic mean of precision and recall. It has no gradient.

    Precision and recall are the shares of each cloud's points that lie near the other cloud.

    Args:
        a: (B, N, 3) points or one (N, 3) cloud, as a tensor or an array.
        b: (B, M, 3) points or one (M, 3) cloud.
        threshold: A point is near if its *squared* distance is below this. The default, 0.001, is a distance of 0.0316.
        lengths: For padded batches, a pair with the lengths of `a` and of `b`, as in `chamfer`.

    Returns:
        (B,) scores from 0 to 1, or a scalar tensor for two clouds. A pair with a point that is not finite gets NaN.

    Example:
        >>> import torch
        >>> import mpc_bench
        >>> a, b = torch.tensor([[0.0, 0, 0], [1, 0, 0]]), torch.tensor([[0.0, 0, 0.01], [5, 0, 0]])
        >>> mpc_bench.fscore(a, b)
        tensor(0.5000)
    """
    a, b, real = _without_padding(a, b, lengths)
    value = fscore_of(exact_squared_distances(a, b), threshold, real)
    return value.to(a.device, torch.promote_types(a.dtype, torch.float32))


def emd(a: Clouds, b: Clouds, tolerance: float = EMD_TOLERANCE) -> Tensor:
    """The earth mover's distance (EMD): the mean distance under the best one-to-one pairing.

    It is differentiable in both clouds. The pairing is searched on the CPU, with a thread for each pair, and the
    gradient stays on the clouds' device. So a loss with `emd` compiles, but cannot be a CUDA graph.

    Args:
        a: (B, N, 3) points or one (N, 3) cloud, as a tensor or an array.
        b: As many points as `a`. Thin the larger cloud with `ops.merge(cloud, count=N)`.
        tolerance: The result is never below the exact value, and at most this share above it, in any units. For clouds
            that nearly coincide, the bound is 1e-5 of the side of the box around both.

    Returns:
        (B,) distances, or a scalar tensor for two clouds.

    Example:
        >>> import torch
        >>> import mpc_bench
        >>> a = torch.tensor([[0.0, 0, 0], [4, 0, 0]])
        >>> mpc_bench.emd(a, torch.tensor([[4.0, 1, 0], [0, 2, 0]]))
        tensor(1.5000)
    """
    a, b = as_tensor(a), as_tensor(b)
    if a.ndim == b.ndim == 2:
        return emd(a[None], b[None], tolerance)[0]
    partners = gather(b, assign(a, b, tolerance))
    return torch.linalg.vector_norm(a.to(torch.promote_types(a.dtype, torch.float32)) - partners, dim=-1).mean(dim=-1)


def auction_emd(a: Tensor, b: Tensor, eps: float = AUCTION_EPS, rounds: int | None = 50, parts: int = 1) -> Tensor:
    """The loss that MSN published: the mean distance under the pairing of `ops.match`.

    It stays on the GPU, but its pairing is not one to one, and it can read a fifth of the earth mover's distance. Use
    it only to reproduce a paper's training, and `mpc_bench.emd` otherwise.

    Args:
        a: (B, N, 3) points.
        b: (B, N, 3) points.
        eps: The smallest raise of a bid, in the clouds' units.
        rounds: How many rounds of bidding. With None, the auction runs to its end.
        parts: Into how many interleaved parts both clouds are cut, which are paired separately. An auction's cost grows
            with the square of its size, so this is for dense clouds.

    Returns:
        (B,) distances.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.auction_emd(torch.rand(2, 64, 3), torch.rand(2, 64, 3)).shape
        torch.Size([2])
    """
    if parts > 1:
        pairs = [(a[:, first::parts], b[:, first::parts]) for first in range(parts)]
        return torch.stack([auction_emd(*pair, eps, rounds) for pair in pairs]).mean(dim=0)
    return torch.linalg.vector_norm(a - gather(b, match(a, b, eps, rounds)), dim=-1).mean(dim=-1)


def nearest_offsets(a: Clouds, b: Clouds, least: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    """Each point minus its nearest neighbour in the other cloud, from which to build a loss. It is differentiable.

    Args:
        a: (B, N, 3) points or one (N, 3) cloud, as a tensor or an array.
        b: (B, M, 3) points or one (M, 3) cloud.
        least: The lowest precision of the result.

    Returns:
        The offsets of `a` and those of `b`, each in the shape of its cloud.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> of_a, of_b = blocks.nearest_offsets(torch.zeros(1, 1, 3), torch.tensor([[[1.0, 0, 0], [0, 2, 0]]]))
        >>> of_a.tolist(), of_b.tolist()
        ([[[-1.0, 0.0, 0.0]]], [[[1.0, 0.0, 0.0], [0.0, 2.0, 0.0]]])
    """
    a, b = as_tensor(a), as_tensor(b)
    if a.ndim == b.ndim == 2:
        forward, backward = nearest_offsets(a[None], b[None], least)
        return forward[0], backward[0]
    rows_of_b, rows_of_a = nearest(a, b)
    dtype = torch.promote_types(torch.promote_types(a.dtype, b.dtype), least)
    a, b = a.to(dtype), b.to(dtype)
    # One launch each, where `ops.gather` takes three.
    return a - b.gather(1, rows_of_b[..., None].expand_as(a)), b - a.gather(1, rows_of_a[..., None].expand_as(b))


def exact_squared_distances(a: Clouds, b: Clouds) -> Squared:
    """In float64, so that rounding never moves a point across the F-score's threshold."""
    clouds = [as_tensor(cloud).detach() for cloud in (a, b)]
    a, b = (cloud.cpu() if cloud.is_mps else cloud for cloud in clouds)  # Apple's GPUs have no float64
    forward, backward = nearest_offsets(a, b, torch.float64)
    return forward.square().sum(dim=-1), backward.square().sum(dim=-1)


def fscore_of(squared: Squared, threshold: float, real: RealRows = None) -> Tensor:
    precision, recall = _means([(side < threshold).double() for side in squared], real)
    value = 2 * precision * recall / (precision + recall).clamp(min=1e-300)
    return torch.where((squared[0].sum(dim=-1) + squared[1].sum(dim=-1)).isfinite(), value, torch.nan)


def as_tensor(cloud: Clouds) -> Tensor:
    return cloud if isinstance(cloud, Tensor) else torch.from_numpy(np.array(cloud))


def _without_padding(a: Clouds, b: Clouds, lengths: PairOfLengths | None) -> tuple[Tensor, Tensor, RealRows]:
    """Padding becomes copies of the first point, which change nobody's distance to the cloud."""
    a, b = as_tensor(a), as_tensor(b)
    if lengths is None:
        return a, b, None
    in_a, in_b = real_rows_of_pair(a, b, lengths)
    return a.where(in_a, a[:, :1]), b.where(in_b, b[:, :1]), (in_a[..., 0], in_b[..., 0])


def _means(sides: list[Tensor], real: RealRows) -> list[Tensor]:
    """Of each direction's (..., N) values, over the real rows."""
    if real is None:
        return [side.mean(dim=-1) for side in sides]
    masks = [mask.to(sides[0].device) for mask in real]
    return [side.where(mask, 0).sum(dim=-1) / mask.sum(dim=-1) for side, mask in zip(sides, masks, strict=True)]
