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
    """`cd_l2`: the mean squared distance to the other cloud, summed over both directions. Differentiable."""
    a, b, real = _without_padding(a, b, lengths)
    forward, backward = nearest_offsets(a, b)
    if real is not None:
        forward, backward = _means([forward.square().sum(dim=-1), backward.square().sum(dim=-1)], real)
        return forward + backward
    return 3 * (forward.square().mean(dim=(-2, -1)) + backward.square().mean(dim=(-2, -1)))


def chamfer_l1(a: Clouds, b: Clouds, lengths: PairOfLengths | None = None) -> Tensor:
    """`cd_l1`: the mean distance, averaged over both directions. Its gradient is 0 where a distance is."""
    a, b, real = _without_padding(a, b, lengths)
    forward, backward = _means([torch.linalg.vector_norm(offsets, dim=-1) for offsets in nearest_offsets(a, b)], real)
    return (forward + backward) / 2


def fscore(a: Clouds, b: Clouds, threshold: float = FSCORE_THRESHOLD, lengths: PairOfLengths | None = None) -> Tensor:
    """The harmonic mean of the two shares of points whose *squared* distance is below `threshold`."""
    a, b, real = _without_padding(a, b, lengths)
    value = fscore_of(exact_squared_distances(a, b), threshold, real)
    return value.to(a.device, torch.promote_types(a.dtype, torch.float32))


def emd(a: Clouds, b: Clouds, tolerance: float = EMD_TOLERANCE) -> Tensor:
    """The earth mover's distance: the mean distance under the best one-to-one pairing. Differentiable in both clouds.

    It is never below the exact value, and at most `tolerance` of it above. See `ops.assign`.
    """
    a, b = as_tensor(a), as_tensor(b)
    if a.ndim == b.ndim == 2:
        return emd(a[None], b[None], tolerance)[0]
    partners = gather(b, assign(a, b, tolerance))
    return torch.linalg.vector_norm(a.to(torch.promote_types(a.dtype, torch.float32)) - partners, dim=-1).mean(dim=-1)


def auction_emd(a: Tensor, b: Tensor, eps: float = AUCTION_EPS, rounds: int | None = 50, parts: int = 1) -> Tensor:
    """MSN's loss: the mean distance under `ops.match`, for batches. It can read far below `emd`.

    An auction costs the square of its size, so dense clouds may be paired in several interleaved `parts`.
    """
    if parts > 1:
        pairs = [(a[:, first::parts], b[:, first::parts]) for first in range(parts)]
        return torch.stack([auction_emd(*pair, eps, rounds) for pair in pairs]).mean(dim=0)
    return torch.linalg.vector_norm(a - gather(b, match(a, b, eps, rounds)), dim=-1).mean(dim=-1)


def nearest_offsets(a: Clouds, b: Clouds, least: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    """From the nearest point of the other cloud to each point, in `least` precision or more."""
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
