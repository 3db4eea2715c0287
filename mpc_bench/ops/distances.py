"""The protocol's scores. Each takes two (B, N, 3) batches and gives (B,), or two (N, 3) clouds and gives a scalar."""

import numpy as np
import torch
from torch import Tensor

from mpc_bench.ops import gather, match, nearest
from mpc_bench.protocol import FSCORE_THRESHOLD

AUCTION_EPS = 0.005  # MSN's, which the networks after it kept
Clouds = Tensor | np.ndarray
Squared = tuple[Tensor, Tensor]


def chamfer(a: Clouds, b: Clouds) -> Tensor:
    """`cd_l2`: the mean squared distance to the other cloud, summed over both directions. Differentiable."""
    forward, backward = nearest_offsets(a, b)
    return 3 * (forward.square().mean(dim=(-2, -1)) + backward.square().mean(dim=(-2, -1)))


def chamfer_l1(a: Clouds, b: Clouds) -> Tensor:
    """`cd_l1`: the mean distance, averaged over both directions. Its gradient is 0 where a distance is."""
    forward, backward = (torch.linalg.vector_norm(offsets, dim=-1).mean(dim=-1) for offsets in nearest_offsets(a, b))
    return (forward + backward) / 2


def fscore(a: Clouds, b: Clouds, threshold: float = FSCORE_THRESHOLD) -> Tensor:
    """The harmonic mean of the two shares of points whose *squared* distance is below `threshold`."""
    given = as_tensor(a)
    value = fscore_of(exact_squared_distances(given, b), threshold)
    return value.to(given.device, torch.promote_types(given.dtype, torch.float32))


def auction_emd(a: Tensor, b: Tensor, eps: float = AUCTION_EPS, rounds: int | None = 50) -> Tensor:
    """The mean distance under `ops.match`, for batches. With MSN's defaults it reads low, so use it as a loss only."""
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


def fscore_of(squared: Squared, threshold: float) -> Tensor:
    precision, recall = ((side < threshold).double().mean(dim=-1) for side in squared)
    value = 2 * precision * recall / (precision + recall).clamp(min=1e-300)
    return torch.where((squared[0].sum(dim=-1) + squared[1].sum(dim=-1)).isfinite(), value, torch.nan)


def as_tensor(cloud: Clouds) -> Tensor:
    return cloud if isinstance(cloud, Tensor) else torch.from_numpy(np.array(cloud))
