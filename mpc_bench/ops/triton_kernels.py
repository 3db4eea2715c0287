"""The Triton kernels. Clouds are contiguous (B, N, 3) float32, and ties go to the lowest index, as in `reference`."""

import triton
import triton.language as tl

# Triton reads annotations: any but `tl.constexpr` would be taken for a type of its own.
# mypy: disable-error-code="no-untyped-def"

_LARGEST = tl.constexpr(3.4028234663852886e38)  # of the finite float32


@triton.jit
def _load(cloud, rows, count):
    """Rows past the end repeat the last one."""
    at = cloud + 3 * tl.minimum(rows, count - 1)
    return tl.load(at), tl.load(at + 1), tl.load(at + 2)


@triton.jit
def _squared(ax, ay, az, bx, by, bz):
    x, y, z = ax - bx, ay - by, az - bz
    return x * x + y * y + z * z


@triton.jit
def _is_finite(x, y, z):
    return (tl.abs(x) <= _LARGEST) & (tl.abs(y) <= _LARGEST) & (tl.abs(z) <= _LARGEST)


@triton.jit
def _place(count, ROWS: tl.constexpr):
    """This program's cloud, and its block of rows. One axis, because a grid's others end at 65,535."""
    blocks = tl.cdiv(count, ROWS)
    return (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS)


@triton.jit
def nearest(a, b, found, blocks, a_count, b_count, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Both directions from one pass over the distances. Each row of `a` gets its nearest row of `b` in `found`.

    Each row of `b` gets the first row of the block of `a` that comes nearest, in `blocks`, below that distance's bits.
    """
    cloud, rows = _place(a_count, ROWS)
    x, y, z = _load(a + cloud * a_count * 3, rows[:, None], a_count)
    first_row, lanes = tl.min(rows, 0), tl.arange(0, COLUMNS)
    # Each lane keeps its own best, so that direction has no reduction in the loop.
    best = tl.full((ROWS, COLUMNS), float("inf"), tl.float32)
    best_start = tl.zeros((ROWS, COLUMNS), tl.int32)
    for start in range(0, b_count, COLUMNS):
        px, py, pz = _load(b + cloud * b_count * 3, start + lanes[None, :], b_count)
        squared = _squared(x, y, z, px, py, pz)
        closer = squared < best
        best, best_start = tl.where(closer, squared, best), tl.where(closer, start, best_start)

        # A positive float sorts like its bits. Few blocks beat the best so far, so few need the atomic.
        least = tl.min(squared, 0)
        claim = (least.to(tl.int32, bitcast=True).to(tl.int64) << 32) + first_row
        places, is_real = blocks + cloud * b_count + start + lanes, start + lanes < b_count
        tl.atomic_min(places, claim, (least <= _LARGEST) & (claim < tl.load(places, is_real, 0)), sem="relaxed")
    columns = tl.where(best == tl.min(best, 1)[:, None], best_start + lanes[None, :], b_count)
    tl.store(found + cloud * a_count + rows, tl.minimum(tl.min(columns, 1), b_count - 1), rows < a_count)


@triton.jit
def nearest_in_block(a, b, blocks, a_count, b_count, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """Replaces each claim that `nearest` left in `blocks` with the nearest row of that block."""
    cloud, rows = _place(b_count, ROWS)
    places = blocks + cloud * b_count + rows
    first_rows = tl.load(places, rows < b_count, 0).to(tl.int32)
    x, y, z = _load(b + cloud * b_count * 3, rows[:, None], b_count)
    px, py, pz = _load(a + cloud * a_count * 3, first_rows[:, None] + tl.arange(0, BLOCK)[None, :], a_count)
    squared = _squared(px, py, pz, x, y, z)
    pick = tl.argmin(tl.where(squared <= _LARGEST, squared, float("inf")), 1)
    tl.store(places, tl.minimum(first_rows + pick, a_count - 1), rows < b_count)


@triton.jit
def _to_columns(queries, points, cloud, rows, columns, query_count, point_count):
    """(ROWS, COLUMNS) squared distances, which are infinite past the cloud's end."""
    x, y, z = _load(queries + cloud * query_count * 3, rows[:, None], query_count)
    px, py, pz = _load(points + cloud * point_count * 3, columns, point_count)
    return tl.where(columns < point_count, _squared(x, y, z, px, py, pz), float("inf"))


@triton.jit
def _store_least(values, columns, count, k, places, is_row):
    # NaN would derail `argmin`, and infinity marks the columns that are taken or past the end.
    values = tl.where(columns < count, tl.where(values < _LARGEST, values, _LARGEST), float("inf"))
    for rank in range(k):
        pick = tl.minimum(tl.argmin(values, 1), count - 1)
        tl.store(places + rank, pick, is_row)
        values = tl.where(columns == pick[:, None], float("inf"), values)


@triton.jit
def knn(queries, points, found, query_count, point_count, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    cloud, rows = _place(query_count, ROWS)
    columns = tl.arange(0, COLUMNS)[None, :]
    squared = _to_columns(queries, points, cloud, rows, columns, query_count, point_count)
    _store_least(squared, columns, point_count, k, found + (cloud * query_count + rows) * k, rows < query_count)


@triton.jit
def smallest(values, found, row_count, count, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    cloud, rows = _place(row_count, ROWS)
    columns, starts, is_row = tl.arange(0, COLUMNS)[None, :], cloud * row_count + rows, rows < row_count
    own = tl.load(values + starts[:, None] * count + columns, is_row[:, None] & (columns < count), float("inf"))
    _store_least(own, columns, count, k, found + starts * k, is_row)


@triton.jit
def within(queries, points, found, limit, query_count, point_count, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    cloud, rows = _place(query_count, ROWS)
    lanes, places = tl.arange(0, COLUMNS)[None, :], found + (cloud * query_count + rows[:, None]) * k
    is_row = rows[:, None] < query_count
    so_far, first = tl.zeros((ROWS, 1), tl.int32), tl.full((ROWS, COLUMNS), point_count, tl.int32)
    for start in range(0, point_count, COLUMNS):
        hits = _to_columns(queries, points, cloud, rows, start + lanes, query_count, point_count) < limit
        ranks = so_far + tl.cumsum(hits.to(tl.int32), 1)
        tl.store(places + ranks - 1, start + lanes, is_row & hits & (ranks <= k))
        so_far, first = tl.max(ranks, 1)[:, None], tl.minimum(first, tl.where(hits, start + lanes, point_count))
    for start in range(0, k, COLUMNS):
        is_empty = (start + lanes >= so_far) & (start + lanes < k)
        tl.store(places + start + lanes, tl.min(first, 1)[:, None] % point_count, is_row & is_empty)


@triton.jit
def _first_scores(x, y, z, SQUARINGS: tl.constexpr):
    """Sampling takes the point of the highest score next, and then gives it a score of minus infinity.

    With no SQUARINGS it is `fps`, and a score is the squared distance to the nearest chosen point. Otherwise it is
    `sparsest`, and a score is minus the density.
    """
    if SQUARINGS:
        scores = tl.where(_is_finite(x, y, z), 0.0, -_LARGEST)
    else:
        scores = tl.where(_is_finite(x, y, z), float("inf"), -1.0)
    return scores


@triton.jit
def _next_scores(scores, squared, slope, least_base, SQUARINGS: tl.constexpr):
    """After a point at those `squared` distances has been chosen."""
    if SQUARINGS:
        base = 1 - squared * slope
        falloff = tl.where(base > least_base, base, least_base)
        for _ in tl.static_range(SQUARINGS):
            falloff = falloff * falloff
        scores = scores - falloff
    else:
        scores = tl.where(squared < scores, squared, scores)
    return scores


@triton.jit
def sample(points, slopes, chosen, point_count, count, least_base, COLUMNS: tl.constexpr, SQUARINGS: tl.constexpr):
    """One program a cloud, with all of it in registers."""
    cloud, columns = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    points += cloud * point_count * 3
    x, y, z = _load(points, columns, point_count)
    slope = tl.load(slopes + cloud)
    scores = tl.where(columns < point_count, _first_scores(x, y, z, SQUARINGS), -float("inf"))
    pick = tl.argmax(scores, 0).to(tl.int32)
    for step in range(count):
        tl.store(chosen + cloud * count + step, pick)
        px, py, pz = _load(points, pick, point_count)
        scores = _next_scores(scores, _squared(px, py, pz, x, y, z), slope, least_base, SQUARINGS)
        scores = tl.where(columns == pick, -float("inf"), scores)
        pick = tl.argmax(scores, 0).to(tl.int32)


@triton.jit
def sample_in_tiles(
    scores, points, slopes, chosen, point_count, count, least_base, COLUMNS: tl.constexpr, SQUARINGS: tl.constexpr
):
    """`sample` for a cloud that is too large for the registers. Its `scores` are in memory."""
    cloud, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    points += cloud * point_count * 3
    scores += cloud * point_count
    slope, pick = tl.load(slopes + cloud), tl.zeros((), tl.int32)
    for step in range(count):
        px, py, pz = _load(points, pick, point_count)
        best, best_start = tl.full((COLUMNS,), -float("inf"), tl.float32), tl.zeros((COLUMNS,), tl.int32)
        for start in range(0, point_count, COLUMNS):
            columns = start + lanes
            x, y, z = _load(points, columns, point_count)
            score = tl.load(scores + columns, columns < point_count, -float("inf"))
            score = _next_scores(score, _squared(px, py, pz, x, y, z), slope, least_base, SQUARINGS)
            score = tl.where(columns == pick, -float("inf"), score)
            score = tl.where(step == 0, _first_scores(x, y, z, SQUARINGS), score)
            tl.store(scores + columns, score, columns < point_count)
            higher = (score > best) & (columns < point_count)
            best, best_start = tl.where(higher, score, best), tl.where(higher, start, best_start)
        pick = tl.min(tl.where(best == tl.max(best, 0), best_start + lanes, point_count - 1), 0)
        tl.store(chosen + cloud * count + step, pick)
        tl.debug_barrier()  # a score may be read by another thread than the one that wrote it


@triton.jit
def spanning_tree(points, found, point_count, COLUMNS: tl.constexpr):
    cloud, columns = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    points += cloud * point_count * 3
    x, y, z = _load(points, columns, point_count)
    gaps = tl.full((COLUMNS,), float("inf"), tl.float32)
    outside = (columns < point_count) & _is_finite(x, y, z)
    newest = tl.argmax(outside.to(tl.int32), 0).to(tl.int32)
    parents = tl.zeros((COLUMNS,), tl.int32) + newest
    for _ in range(point_count - 1):
        outside = outside & (columns != newest)
        px, py, pz = _load(points, newest, point_count)
        squared = _squared(px, py, pz, x, y, z)
        closer = outside & (squared < gaps)
        gaps, parents = tl.where(closer, squared, gaps), tl.where(closer, newest, parents)
        newest = tl.argmin(tl.where(outside, gaps, float("inf")), 0).to(tl.int32)
    tl.store(found + cloud * point_count + columns, parents, columns < point_count)


@triton.jit
def bid(bidders, items, prices, queue, waiting, wanted, offers, eps, count, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Each bidder in the queue offers, for its cheapest item, `eps` more than the next one would cost it."""
    cloud, slots = _place(count, ROWS)
    active = slots < tl.load(waiting + cloud)
    if tl.max(active.to(tl.int32), 0) > 0:
        rows = tl.load(queue + cloud * count + slots, active, 0)
        x, y, z = _load(bidders + cloud * count * 3, rows[:, None], count)
        lanes = tl.arange(0, COLUMNS)[None, :]
        best = tl.full((ROWS, COLUMNS), float("inf"), tl.float32)
        second = tl.full((ROWS, COLUMNS), float("inf"), tl.float32)
        best_start = tl.zeros((ROWS, COLUMNS), tl.int32)
        for start in range(0, count, COLUMNS):
            px, py, pz = _load(items + cloud * count * 3, start + lanes, count)
            price = tl.load(prices + cloud * count + start + lanes, start + lanes < count, float("inf"))
            cost = tl.sqrt_rn(_squared(x, y, z, px, py, pz)) + price
            cheaper = cost < best
            second = tl.where(cheaper, best, tl.minimum(second, cost))
            best, best_start = tl.where(cheaper, cost, best), tl.where(cheaper, start, best_start)
        least, columns = tl.min(best, 1), best_start + lanes
        pick = tl.minimum(tl.min(tl.where(best == least[:, None], columns, count), 1), count - 1)
        runner_up = tl.min(tl.where(columns == pick[:, None], second, best), 1)
        tl.store(wanted + cloud * count + rows, pick, active)
        # The highest raise wins an item, and then the lowest bidder: a positive float sorts like its bits.
        bits = (runner_up - least + eps).to(tl.float32).to(tl.int32, bitcast=True)
        tl.atomic_max(offers + cloud * count + pick, (bits.to(tl.int64) << 32) + (count - 1 - rows), active)


@triton.jit
def settle(prices, owners, queue, waiting, wanted, offers, count, COLUMNS: tl.constexpr):
    """One program a cloud: each item goes to its best offer, and the bidders left without one form the next queue."""
    cloud = tl.program_id(0).to(tl.int64)
    first, lanes = cloud * count, tl.arange(0, COLUMNS)
    for start in range(0, count, COLUMNS):
        items = first + start + lanes
        offer = tl.load(offers + items, start + lanes < count, -1)
        sold = offer >= 0
        price = tl.load(prices + items, sold, 0.0) + (offer >> 32).to(tl.int32).to(tl.float32, bitcast=True)
        tl.store(prices + items, price, sold)
        tl.store(owners + items, count - 1 - offer.to(tl.int32), sold)
        tl.store(offers + items, -1, sold)
    tl.debug_barrier()  # the owners are now read by other threads than those that wrote them
    length = tl.zeros((), tl.int32)
    for start in range(0, count, COLUMNS):
        bidders = start + lanes
        item = tl.load(wanted + first + bidders, bidders < count, 0)
        waits = (bidders < count) & (tl.load(owners + first + item) != bidders)
        tl.store(queue + first + length + tl.cumsum(waits.to(tl.int32), 0) - 1, bidders, waits)
        length += tl.sum(waits.to(tl.int32), 0)
    tl.store(waiting + cloud, length)
