"""Matching two clouds by auction (Bertsekas), in MSN's rounds or to a tolerance."""

import numpy as np

from mpc_bench.kernels import compiled
from mpc_bench.kernels.buckets import LARGEST, Buckets, box_gap, float_bits, make_buckets, point_gap

_BUCKET = 32
# For clouds within ±1. Below the last, a raise could vanish in a float32 price, and the auction would never end.
_FIRST_EPS, _LAST_EPS = 2**-7, 2**-16


def assignment(bidders: np.ndarray, items: np.ndarray, tolerance: float) -> np.ndarray:
    """Each bidder's own row of `items`, by Bertsekas's ε-scaling: ever finer auctions, each from the last one's prices.

    A finished auction's mean distance is within ε of the least, which tells when it is within `tolerance`.
    """
    both = np.stack([bidders, items]).astype(np.float64)
    if len(bidders) == 1 or not np.isfinite(both).all():
        return np.arange(len(bidders))
    both -= (both.min(axis=(0, 1)) + both.max(axis=(0, 1))) / 2
    bidders, items = (both / (np.abs(both).max() or 1)).astype(np.float32)
    prices, eps = np.zeros(len(items), np.float32), _FIRST_EPS
    while True:
        # One bid a round: copies of a point that bid at once all want one item, and only one of them gets it.
        rows = auction(bidders, items, prices, eps, 2**62, 1)
        least_possible = np.linalg.norm(bidders - items[rows], axis=1).mean() - eps
        if eps <= max(tolerance * least_possible, _LAST_EPS):
            return rows
        prices -= prices.min()
        eps /= 8


def auction(
    bidders: np.ndarray, items: np.ndarray, item_prices: np.ndarray, eps: float, rounds: int, most_bids: int
) -> np.ndarray:
    """Each bidder's row of `items`; both are (N, 3) float32. An item costs its distance plus its price.

    Bidders that hold nothing after `rounds` rounds get the item that they last bid for. A round has at most
    `most_bids`, which are placed at once. The (N,) `item_prices` are raised in place.
    """
    return _bid(bidders, make_buckets(items, _BUCKET), item_prices, eps, rounds, most_bids)


@compiled
def _bid(
    bidders: np.ndarray, items: Buckets, item_prices: np.ndarray, eps: float, rounds: int, most_bids: int
) -> np.ndarray:
    count = len(bidders)
    xyz, source, low, high = items
    buckets, size = source.shape
    prices = np.full((buckets, size), np.inf, np.float32)
    for place in range(count):
        prices[place // size, place % size] = item_prices[source[place // size, place % size]]
    cheapest = np.zeros(buckets, np.float32)  # with a box's distance, a lower bound on the costs in it
    bounds, costs = np.empty(buckets, np.int32), np.empty(size, np.int32)
    pending = np.empty(buckets + 1, np.int32)
    # Items are known by their place, bucket * size + slot.
    owner, winner = np.full(buckets * size, -1, np.int32), np.full(buckets * size, -1, np.int32)
    wanted, raises = np.zeros(count, np.int32), np.zeros(count, np.float32)
    waiting = np.empty(count, np.int32)
    for bidder in range(count):
        waiting[bidder] = bidder
    waiting_count = count

    for _ in range(rounds):
        first = max(0, waiting_count - most_bids)
        for turn in range(first, waiting_count):
            bidder = waiting[turn]
            x, y, z = bidders[bidder, 0], bidders[bidder, 1], bidders[bidder, 2]
            for bucket in range(buckets):
                bounds[bucket] = float_bits(np.sqrt(box_gap(low, high, bucket, x, y, z)) + cheapest[bucket])
            best = second = best_row = LARGEST
            best_place = home = pending[0] = wanted[bidder] // _BUCKET  # where it bid last, which bounds the rest
            visits, visited = 1, 0
            while visited < visits:
                bucket = np.uint32(pending[visited])
                visited += 1
                if bounds[bucket] > second:
                    continue
                least = LARGEST
                for slot in range(size):
                    costs[slot] = float_bits(np.sqrt(point_gap(xyz, bucket, slot, x, y, z)) + prices[bucket, slot])
                    least = min(least, costs[slot])
                if least <= best:
                    tagged = LARGEST  # the lowest row that costs the least, with its slot
                    for slot in range(size):
                        tag = np.int32(source[bucket, slot] * _BUCKET + slot)
                        tagged = min(tagged, tag if costs[slot] == least else LARGEST)
                    runner_up = best
                    for slot in range(size):
                        cost = costs[slot]
                        is_cheapest = np.int32(slot) == np.int32(tagged & (_BUCKET - 1))
                        runner_up = min(runner_up, LARGEST if is_cheapest else cost)
                    if least < best or tagged // _BUCKET < best_row:
                        best_row, best_place = np.int32(tagged // _BUCKET), bucket * _BUCKET + tagged % _BUCKET
                    best, second = least, runner_up
                else:
                    second = min(second, least)
                if visited == 1:
                    for other in range(buckets):
                        pending[np.uint32(visits)] = other
                        visits += (bounds[other] <= second) & (other != home)
            wanted[bidder] = best_place
            gap = np.int32(second).view(np.float32) - np.int32(best).view(np.float32)
            raises[bidder] = gap + np.float32(eps)
            rival = winner[best_place]
            if rival < 0 or raises[bidder] > raises[rival] or (raises[bidder] == raises[rival] and bidder < rival):
                winner[best_place] = bidder

        next_count = first
        for turn in range(first, waiting_count):
            bidder = loser = waiting[turn]
            place = wanted[bidder]
            if winner[place] == bidder:
                loser, owner[place], winner[place] = owner[place], bidder, -1
                bucket = np.uint32(place // _BUCKET)
                prices[bucket, place % _BUCKET] += raises[bidder]
                least = LARGEST
                for slot in range(size):
                    least = min(least, float_bits(prices[bucket, slot]))
                cheapest[bucket] = np.int32(least).view(np.float32)
            if loser >= 0:
                waiting[next_count] = loser
                next_count += 1
        waiting_count = next_count
        if not waiting_count:
            break

    for place in range(count):
        item_prices[source[place // size, place % size]] = prices[place // size, place % size]
    rows = np.empty(count, np.int64)
    for bidder in range(count):
        rows[bidder] = source[wanted[bidder] // _BUCKET, wanted[bidder] % _BUCKET]
    return rows
