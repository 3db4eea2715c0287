"""The reference implementation of each op, in plain torch for any device. Tests compare the fast kernels with it."""

from collections.abc import Iterator
from itertools import repeat

import torch
from torch import Tensor

from mpc_bench.kernels.sparsest import LEAST_BASE, SQUARINGS

_MOST_PAIRS, _MOST_PAIRS_ON_A_CPU = 2**24, 2**18  # in memory at once; a CPU is fastest within its cache


def nearest(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    def one_way(queries: Tensor, points: Tensor) -> Tensor:
        points = points.nan_to_num(torch.inf, torch.inf, torch.inf)  # `argmin` takes NaN for the least
        return torch.cat([squared.argmin(dim=2) for squared in _distance_blocks(queries, points)], dim=1)

    return one_way(a, b), one_way(b, a)


def knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    return torch.cat([smallest(squared, k) for squared in _distance_blocks(queries, points)], dim=1)


def smallest(values: Tensor, k: int) -> Tensor:
    return values.topk(k, dim=2, largest=False).indices


def within(queries: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    found = []
    for squared in _distance_blocks(queries, points):
        hits_so_far = (squared < radius * radius).cumsum(dim=2, dtype=torch.int32)
        ranks = torch.arange(1, k + 1, dtype=torch.int32, device=points.device).repeat(*squared.shape[:2], 1)
        rows = torch.searchsorted(hits_so_far, ranks)  # the number of points, where there is no such hit
        found.append(torch.where(rows < points.shape[1], rows, rows[..., :1] % points.shape[1]))
    return torch.cat(found, dim=1)


def fps(points: Tensor, count: int) -> Tensor:
    gaps = torch.where(points.isfinite().all(dim=2), torch.inf, -1.0)  # and -2 once chosen
    chosen = [gaps.argmax(dim=1, keepdim=True)]
    for _ in range(count - 1):
        last = points.gather(1, chosen[-1][..., None].expand(-1, 1, 3))
        gaps = torch.fmin(gaps, _squared_distances(last, points)[:, 0]).scatter(1, chosen[-1], -2)
        chosen.append(gaps.argmax(dim=1, keepdim=True))
    return torch.cat(chosen, dim=1)


def sparsest(points: Tensor, sharpness: Tensor, count: int) -> Tensor:
    densities = points.new_full(points.shape[:2], torch.finfo(points.dtype).max)  # and infinite once chosen
    densities = densities.masked_fill(points.isfinite().all(dim=2), 0)
    chosen = [densities.argmin(dim=1, keepdim=True)]
    for _ in range(count - 1):
        last = points.gather(1, chosen[-1][..., None].expand(-1, 1, 3))
        base = 1 - _squared_distances(last, points)[:, 0] * (sharpness[:, None] / 2**SQUARINGS)
        falloff = torch.where(base > LEAST_BASE, base, LEAST_BASE)
        for _ in range(SQUARINGS):
            falloff = falloff * falloff
        densities = (densities + falloff).scatter(1, chosen[-1], torch.inf)
        chosen.append(densities.argmin(dim=1, keepdim=True))
    return torch.cat(chosen, dim=1)


def spanning_tree(points: Tensor) -> Tensor:
    gaps = torch.full(points.shape[:2], torch.inf, device=points.device)
    outside = points.isfinite().all(dim=2)
    newest = outside.int().argmax(dim=1, keepdim=True)
    parents = newest.repeat(1, points.shape[1])
    for _ in range(points.shape[1] - 1):
        outside = outside.scatter(1, newest, False)
        squared = _squared_distances(points.gather(1, newest[..., None].expand(-1, 1, 3)), points)[:, 0]
        closer = outside & (squared < gaps)
        gaps, parents = torch.where(closer, squared, gaps), torch.where(closer, newest, parents)
        newest = torch.where(outside, gaps, torch.inf).argmin(dim=1, keepdim=True)
    return parents


def match(a: Tensor, b: Tensor, eps: float, rounds: int | None) -> Tensor:
    prices = a.new_zeros(a.shape[:2])
    wanted, owners = torch.zeros_like(prices, dtype=torch.int64), torch.full_like(prices, -1, dtype=torch.int64)
    bidders = torch.arange(a.shape[1], device=a.device).expand_as(wanted)
    for _ in repeat(None) if rounds is None else range(rounds):
        waiting = owners.gather(1, wanted) != bidders
        if rounds is None and not waiting.any():  # asking would stall a GPU, so a fixed number of rounds never does
            break
        cheapest, margins = _cheapest(a, b, prices)
        wanted = torch.where(waiting, cheapest, wanted)
        # The highest raise wins an item, and then the lowest bidder: a positive float sorts like its bits.
        raises = margins + eps
        offers = torch.where(waiting, raises.view(torch.int32).long() * 2**32 + (2**32 - 1 - bidders), -1)
        best = torch.full_like(offers, -1).scatter_reduce_(1, wanted, offers, "amax")
        sold = best >= 0
        owners = torch.where(sold, 2**32 - 1 - best % 2**32, owners)
        prices = prices + torch.where(sold, raises.gather(1, owners.clamp(min=0)), 0)
    return wanted


def assign(a: Tensor, b: Tensor, tolerance: float) -> Tensor:
    """Exact, and so within any tolerance."""
    from scipy.optimize import linear_sum_assignment

    partners = torch.arange(a.shape[1]).repeat(len(a), 1)
    for sample, distances in enumerate(_squared_distances(a.double(), b.double()).sqrt().cpu()):
        if distances.isfinite().all():
            partners[sample] = torch.from_numpy(linear_sum_assignment(distances.numpy())[1])
    return partners.to(a.device)


def _cheapest(a: Tensor, b: Tensor, prices: Tensor) -> tuple[Tensor, Tensor]:
    """Each bidder's cheapest item, and how much more the next one costs."""
    picks, margins = [], []
    for squared in _distance_blocks(a, b):
        costs = squared.sqrt() + prices[:, None]
        least, pick = costs.min(dim=2)
        picks.append(pick)
        margins.append(costs.scatter(2, pick[..., None], torch.inf).amin(dim=2) - least)
    return torch.cat(picks, dim=1), torch.cat(margins, dim=1)


def _squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """(B, N, M), from differences: the matrix product in `torch.cdist` loses the digits of small distances."""
    x, y, z = (a[:, :, None, axis] - b[:, None, :, axis] for axis in range(3))
    return x * x + y * y + z * z


def _distance_blocks(queries: Tensor, points: Tensor) -> Iterator[Tensor]:
    rows = max(1, (_MOST_PAIRS_ON_A_CPU if points.is_cpu else _MOST_PAIRS) // max(1, points.shape[0] * points.shape[1]))
    return (_squared_distances(block, points) for block in queries.split(rows, dim=1))
