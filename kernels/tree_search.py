"""The nearest points by a walk of the tree, which gives exactly what an exhaustive search does."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcstudio.kernels.cpu import ROW_BITS, kernel, run, squared_distances, squared_gaps
from pcstudio.kernels.simd import LANES, inlined, load, lowest_bit, mask_at_most, shift_in, smallest, store
from pcstudio.kernels.tree import Tree

WIDEST = 1024  # beyond this many neighbours, keeping them in order costs more than sorting them afterwards
_ANY_DISTANCE = float(np.finfo(np.float32).max)
_DEEPEST = 8
_IN_CACHE = 1 << 12  # points
_REMEMBERED = 251  # recent queries; a prime, since round coordinates end in zero bits


def search(
    queries: Tensor,
    counts: list[int],
    points: Tensor,
    sizes: list[int],
    width: int,
    squared_reach: float = _ANY_DISTANCE,
    packed: bool = False,
) -> tuple[Tensor, Tensor]:
    """(ΣQ, width) int64 indices and distances, nearest first. Indices count from each cloud's start unless `packed`."""
    tree = Tree.of(points, sizes, len(queries))
    clouds = np.arange(len(sizes), dtype=np.int32).repeat(counts)
    origins = np.cumsum([0, *sizes]) * (not packed)
    turns = np.arange(len(queries))
    if max(sizes) > _IN_CACHE:  # queries that end in one leaf walk the same nodes, so they take their turns together
        run(_put_home_leaves_first, len(turns), 1000, queries, clouds, *tree, turns)
        turns.sort()
    indices, distances = np.empty((len(turns), width), np.int64), np.empty((len(turns), width), np.float32)
    run(_walk, len(turns), 500 * width, queries, clouds, *tree, turns, origins, squared_reach, indices, distances)
    return torch.from_numpy(indices), torch.from_numpy(distances)


def search_batch(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`search` for (B, S, 3) queries and (B, N, 3) points."""
    (clouds, count, _), size = queries.shape, points.shape[1]
    indices, distances = search(queries.view(-1, 3), [count] * clouds, points.view(-1, 3), [size] * clouds, k)
    return indices.view(clouds, count, k), distances.view(clouds, count, k)


@inlined
def _key(squared: float, row: int) -> Any:
    """Orders by distance, then by row."""
    return np.int64(np.float32(squared).view(np.int32)) << 32 | row


@inlined
def _squared(key: int) -> Any:
    return np.int32(key >> 32).view(np.float32)


@inlined
def _insert(best: np.ndarray, filled: int, key: int) -> None:
    """Into ascending keys, of which none past `filled` matters."""
    offset = filled // LANES * LANES
    while offset and best[np.uint64(offset - 1)] > key:
        shift_in(best, offset, best[np.uint64(offset - 1)])
        offset -= LANES
    shift_in(best, offset, key)


@kernel
def _put_home_leaves_first(
    first: int,
    last: int,
    queries: np.ndarray,
    clouds: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    rows: np.ndarray,
    children: np.ndarray,
    roots: np.ndarray,
    turns: np.ndarray,
) -> None:
    for query in range(first, last):
        node = np.int64(roots[clouds[query]])
        while children[node] >= 0:
            gaps = squared_gaps(lows, highs, node, queries[query, 0], queries[query, 1], queries[query, 2])
            node = children[node] + lowest_bit(mask_at_most(gaps, smallest(gaps)))
        turns[query] = node << 32 | query


@kernel
def _walk(
    first: int,
    last: int,
    queries: np.ndarray,
    clouds: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    rows: np.ndarray,
    children: np.ndarray,
    roots: np.ndarray,
    turns: np.ndarray,
    origins: np.ndarray,
    squared_reach: float,
    indices: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Depth first and nearest child first. A child is left out if even its best key could not be kept."""
    width, unfound = indices.shape[1], _key(squared_reach, ROW_BITS)
    best = np.empty(width + LANES, np.int64)
    path = np.empty(_DEEPEST, np.int64)
    gaps = np.empty(_DEEPEST * LANES, np.float32)  # to the children of each node on the path; infinite once visited
    squared = np.empty(LANES, np.float32)
    recent = np.full(_REMEMBERED, turns[first] & ROW_BITS)
    for turn in range(first, last):
        query = turns[turn] & ROW_BITS
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        place = np.float32(x + y * math.e + z * math.pi).view(np.uint32) % np.uint32(_REMEMBERED)
        twin, recent[place] = recent[place], query
        same = queries[twin, 0] == x and queries[twin, 1] == y and queries[twin, 2] == z
        if same and twin != query and clouds[twin] == clouds[query]:  # ties make repeats the slowest to search
            for slot in range(width):
                indices[query, slot], distances[query, slot] = indices[twin, slot], distances[twin, slot]
            continue
        for slot in range(len(best)):
            best[slot] = unfound
        node: Any = np.int64(roots[clouds[query]])
        depth, found, worst = -1, 0, unfound
        while node >= 0:
            if children[np.uint64(node)] >= 0:
                depth += 1
                path[np.uint64(depth)] = node
                store(gaps, depth * LANES, squared_gaps(lows, highs, node, x, y, z), LANES)
            else:
                to_points = squared_distances(lows, node * LANES, x, y, z)
                store(squared, 0, to_points, LANES)
                close = mask_at_most(to_points, _squared(worst))
                while close:
                    lane = lowest_bit(close)
                    close &= close - 1
                    key = _key(squared[np.uint64(lane)], rows[np.uint64(node * LANES + lane)])
                    _insert(best, min(found, width - 1), key)
                    found += 1
                worst = best[np.uint64(width - 1)]
            node = -1
            while depth >= 0 and node < 0:
                left = load(gaps, depth * LANES)
                if not mask_at_most(left, _squared(worst)):
                    depth -= 1
                    continue
                gap, parent = smallest(left), path[np.uint64(depth)]
                lane = lowest_bit(mask_at_most(left, gap))
                gaps[np.uint64(depth * LANES + lane)] = math.inf
                if _key(gap, rows[np.uint64(parent * LANES + lane)]) < worst:
                    node = children[np.uint64(parent)] + lane
        origin = origins[clouds[query]]
        for slot in range(width):
            key = best[slot]
            indices[query, slot] = (key & ROW_BITS) - origin if key < unfound else -1
            distances[query, slot] = np.sqrt(_squared(key)) if key < unfound else np.float32(math.inf)
