"""Up to `limit` points of a query's own cloud within a radius, the boundary included: (Q, limit) int32 rows.

The nearest come first, ties go to the lower index, and empty slots hold -1.
"""

import numpy as np
import torch
from torch import Tensor

from pcstudio.kernels.cpu import kernel, run, squared_distances
from pcstudio.kernels.cuda import Kernel, blocks_for, launch
from pcstudio.kernels.grid import SearchGrid, cloud_of_rows
from pcstudio.kernels.reference import squared_length
from pcstudio.kernels.simd import LANES, inlined, lowest_bit, mask_at_most, store

_QUERIES_AT_ONCE = 256
_WINDOW = 32
_SPARE_SLOTS = 48
_MOST_RANKED = 128  # counting smaller keys beats a sort up to about this many


def reference(queries: Tensor, lengths: Tensor, grid: SearchGrid, limit: int) -> Tensor:
    points, reach = grid.points, _squared_reach(grid)
    clouds = cloud_of_rows(grid.lengths, len(points))
    near = queries.new_full((len(queries), limit), -1, dtype=torch.int32)
    parts = (values.split(_QUERIES_AT_ONCE) for values in (queries, cloud_of_rows(lengths, len(queries)), near))
    for piece, own, out in zip(*parts, strict=True):
        # Only points near the box of these queries can be anyone's neighbour.
        gaps = torch.maximum(piece.amin(0) - points, points - piece.amax(0)).clamp(min=0)
        rows = ((squared_length(gaps) <= reach) & (clouds >= own[0]) & (clouds <= own[-1])).nonzero()[:, 0]
        squared = squared_length(piece[:, None] - points[rows]).masked_fill_(own[:, None] != clouds[rows], torch.inf)
        best = (squared.view(torch.int32).long() << 32 | rows).topk(min(limit, len(rows)), largest=False).indices
        out[:, : best.shape[1]] = torch.where(squared.gather(1, best) <= reach, rows[best], -1)
    return near


def cpu(queries: Tensor, lengths: Tensor, grid: SearchGrid, limit: int) -> Tensor:
    near = torch.empty(len(queries), limit, dtype=torch.int32)
    axes = torch.nn.functional.pad(grid.points.index_select(0, grid.order).T, (0, LANES)).contiguous()
    cells = (grid.keys, grid.order, axes, *grid.numbering.steps)
    run(_search, len(queries), 2000, queries, grid.keys_of(queries, lengths), *cells, _squared_reach(grid), near)
    return near


def cuda(queries: Tensor, lengths: Tensor, grid: SearchGrid, limit: int) -> Tensor:
    best = queries.new_full((limit, len(queries)), -1, dtype=torch.int64)
    asked = (queries, grid.keys_of(queries, lengths), len(queries))
    cells = (grid.points, grid.keys, grid.order, len(grid.keys), *map(np.int64, grid.numbering.steps))
    search = Kernel("radius_neighbors", "radius_neighbors")
    launch(search, blocks_for(len(queries)), *asked, *cells, _squared_reach(grid), limit, best)
    return best.T.to(torch.int32, memory_format=torch.contiguous_format)  # a key's low half is its row


def _squared_reach(grid: SearchGrid) -> float:
    return float(np.float32(grid.radius) ** 2)


@inlined
def _first_at_least(keys: np.ndarray, wanted: int, hint: int) -> int:
    """From the answer for the last query, which is close when queries come in spatial order."""
    start = hint - _WINDOW // 4
    if start >= 0 and start + _WINDOW <= len(keys):
        below = 0
        for offset in range(_WINDOW):  # counting has no branch to mispredict
            below += keys[np.uint64(start + offset)] < wanted
        if 0 < below < _WINDOW:
            return start + below
    low, high, stride = hint, hint, 1
    while low > 0 and keys[low - 1] >= wanted:
        low, high, stride = max(low - stride, 0), low - 1, 4 * stride
    while high < len(keys) and keys[high] < wanted:
        low, high, stride = high + 1, min(high + stride, len(keys)), 4 * stride
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < wanted else (low, middle)
    return low


@inlined
def _keep_best(found: np.ndarray, count: int, limit: int, spare: np.ndarray) -> int:
    """Put the `limit` smallest of `count` distinct keys first, in order."""
    if limit == 1:
        for other in range(1, count):
            found[0] = min(found[0], found[other])
        return min(count, 1)
    if count > _MOST_RANKED:
        gap = count
        while gap > 1:  # Shell's sort, since a helper may not allocate
            gap = max(gap * 5 // 11, 1)
            for one in range(gap, count):
                key, place = found[one], one
                while place >= gap and found[place - gap] > key:
                    found[place], place = found[place - gap], place - gap
                found[place] = key
        return min(count, limit)
    for one in range(count):
        key, rank = found[one], 0
        for other in range(count):
            rank += found[other] < key
        spare[rank] = key
    for rank in range(min(count, limit)):
        found[rank] = spare[rank]
    return min(count, limit)


@kernel
def _search(
    first: int,
    last: int,
    queries: np.ndarray,
    query_keys: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    axes: np.ndarray,
    step_x: int,
    step_y: int,
    reach: float,
    near: np.ndarray,
) -> None:
    limit = near.shape[1]
    room = 2 * limit + _SPARE_SLOTS
    found, spare = np.empty(room + LANES, np.int64), np.empty(room + LANES, np.int64)  # distance bits, then row
    squared = np.empty(LANES, np.float32)
    bits = squared.view(np.int32)
    spans = np.zeros((9, 2), np.int64)  # three cells along z are one span of the sorted points
    for query in range(first, last):
        key = query_keys[query]
        if query == first or key != query_keys[query - 1]:
            for column in range(9):
                middle = key + ((column // 3 + 1) % 3 - 1) * step_x + ((column + 1) % 3 - 1) * step_y
                spans[column, 0] = _first_at_least(keys, middle - 1, spans[column, 0])
                spans[column, 1] = _first_at_least(keys, middle + 2, spans[column, 1])
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        count, bound = 0, np.float32(reach)
        for column in range(9):
            for start in range(spans[column, 0], spans[column, 1], LANES):
                distances = squared_distances(axes, start, x, y, z)
                store(squared, 0, distances, LANES)
                close = mask_at_most(distances, bound) & ((1 << min(spans[column, 1] - start, LANES)) - 1)
                while close:
                    lane = lowest_bit(close)
                    close &= close - 1
                    found[count] = np.int64(bits[lane]) << 32 | order[start + lane]
                    count += 1
                if count > room:
                    count = _keep_best(found, count, limit, spare)
                    bound = np.int32(found[limit - 1] >> 32).view(np.float32)
        count = _keep_best(found, count, limit, spare)
        for slot in range(limit):
            near[query, slot] = found[slot] & 0x7FFFFFFF if slot < count else -1
