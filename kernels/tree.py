"""A k-d tree over packed clouds on the CPU, sixteen wide so that one instruction tests all children of a node.

A leaf holds sixteen points, and any other node the boxes of sixteen children. Node n owns the slots from 16n on.
All leaves come first. Splitting by count keeps the depth the same whatever the duplicates and outliers.
"""

import math
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from pcstudio.kernels.cpu import ROW_BITS, kernel, run
from pcstudio.kernels.simd import LANES, inlined, largest, load, smallest

_ONE_TASK = 1 << 12  # points that are split all the way down while they are in cache
_MOVES = (1 << 16, 1 << 20, 1 << 24)  # widths at which each span's points are moved together, to stay in cache
PROBES = 16  # points that choose an axis: so few that an outlier is seldom among them


class Tree(NamedTuple):
    lows: np.ndarray  # (3, slots) a point, or a box's low corner; x is infinite in an empty slot
    highs: np.ndarray  # (3, slots after the leaves') a box's high corner
    rows: np.ndarray  # (slots,) a point's packed row, or the lowest in a box
    children: np.ndarray  # (nodes,) the first of a node's consecutive children, or -1 for a leaf
    roots: np.ndarray  # (clouds,)

    @classmethod
    def of(cls, points: Tensor, sizes: list[int], uses: int) -> "Tree":
        """For (ΣN, 3) points. The fewer `uses` (queries or samples) it will have, the sooner splitting stops."""
        starts, moved = [0, *accumulate(sizes)], points.numpy()
        keys, rows = np.arange(len(moved)), np.arange(len(moved), dtype=np.int32)
        width = 1 << (max(sizes) - 1).bit_length()
        finest = max(LANES, 1 << (len(moved) // uses).bit_length() >> 1)
        while width > finest:
            if width in _MOVES and 4 * width < max(sizes):
                before, moved, rows = (moved, rows), np.empty_like(moved), np.empty_like(rows)
                run(_move, len(keys), 100, *before, keys, moved, rows)
            until = width // 2 if width > _ONE_TASK else finest
            spans = [(at, min(at + width, end)) for start, end in pairwise(starts) for at in range(start, end, width)]
            cost = 100 * len(keys) // len(spans) * (width // until).bit_length()
            run(_split, len(spans), cost, np.array(spans), width, until, moved, keys)
            width = until
        return cls(*_bound(moved, rows, keys, np.array(starts)))


@inlined
def _widest_axis(points: np.ndarray, keys: np.ndarray, start: int, stop: int, probes: int) -> int:
    """Judged from so many points; -1 if they coincide."""
    widest, extent = -1, np.float32(0)
    for axis in range(3):
        least, most = np.float32(math.inf), np.float32(-math.inf)
        for probe in range(probes):
            value = points[keys[np.uint64(start + (stop - start) * probe // probes)] & ROW_BITS, axis]
            least, most = value if value < least else least, value if value > most else most
        if most - least > extent:
            widest, extent = axis, most - least
    return widest


@inlined
def _select(keys: np.ndarray, start: int, middle: int, stop: int) -> None:
    """Move the smaller of distinct keys before `middle`: quickselect, with no branch on a key."""
    draw = start
    while start < middle < stop:
        draw = (draw * 1103515245 + 12345) & ROW_BITS  # scattered pivots keep it linear on ordered scans
        size = stop - start
        offset = draw * (size // 3) >> 31
        a, b, c = keys[start + offset], keys[start + size // 2], keys[stop - 1 - offset]
        pivot = max(min(a, b), min(max(a, b), c))
        pivot -= pivot == max(a, b, c)  # of two keys, only the first may go left
        left = np.uint64(start)
        for place in range(np.uint64(start), np.uint64(stop)):
            key = keys[place]
            keys[place], keys[left] = keys[left], key
            left += np.uint64(key <= pivot)
        cut: Any = np.int64(left)
        start, stop = (cut, stop) if cut <= middle else (start, cut)


@kernel
def _split(
    first: int, last: int, spans: np.ndarray, widest: int, finest: int, points: np.ndarray, keys: np.ndarray
) -> None:
    """Halve each span again and again, from `widest` points to `finest`. A key is a coordinate above a row."""
    for span in range(first, last):
        width = widest
        while width > finest:
            for start in range(spans[span, 0], spans[span, 1] - width // 2, width):
                stop = min(start + width, spans[span, 1])
                axis = _widest_axis(points, keys, start, stop, PROBES)
                if axis < 0:  # a few others, left among the duplicates, would widen every box
                    axis = max(_widest_axis(points, keys, start, stop, stop - start), 0)
                for place in range(np.uint64(start), np.uint64(stop)):
                    row = keys[place] & ROW_BITS
                    bits = np.int64(np.float32(points[row, axis]).view(np.int32))
                    keys[place] = (bits ^ (bits >> 31 & ROW_BITS)) << 32 | row  # negative floats order backwards
                _select(keys, start, start + width // 2, stop)
            width //= 2


@kernel
def _move(
    first: int, last: int, points: np.ndarray, rows: np.ndarray, keys: np.ndarray, moved: np.ndarray, names: np.ndarray
) -> None:
    """Copy points and their rows into the order of the keys, which then refer to the copies."""
    for place in range(np.uint64(first), np.uint64(last)):
        point = np.uint64(keys[place] & ROW_BITS)
        keys[place], names[place] = place, rows[point]
        moved[place, 0], moved[place, 1], moved[place, 2] = points[point, 0], points[point, 1], points[point, 2]


@inlined
def _parents(count: int) -> int:
    return (count + LANES - 1) // LANES


@kernel
def _bound(
    points: np.ndarray, rows_of_points: np.ndarray, keys: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The fields of `Tree`, from the leaves up."""
    leaves = nodes = 0
    for cloud in range(len(starts) - 1):
        count = _parents(starts[cloud + 1] - starts[cloud])
        leaves, nodes = leaves + count, nodes + count
        while count > 1:
            count = _parents(count)
            nodes += count
    lows, highs = np.empty((3, nodes * LANES), np.float32), np.empty((3, (nodes - leaves) * LANES), np.float32)
    rows, children = np.empty(nodes * LANES, np.int32), np.full(nodes, -1, np.int32)
    roots = np.empty(len(starts) - 1, np.int32)

    leaf, parent = 0, leaves
    for cloud in range(len(roots)):
        size = starts[cloud + 1] - starts[cloud]
        level, count = leaf, _parents(size)
        for place in range(count * LANES):  # the last point fills spare slots until the boxes are made
            point, slot = keys[np.uint64(starts[cloud] + min(place, size - 1))] & ROW_BITS, leaf * LANES + place
            rows[np.uint64(slot)] = rows_of_points[point]
            for axis in range(3):
                lows[axis, np.uint64(slot)] = points[point, axis]
        used, spare = leaf * LANES + size, (leaf + count) * LANES
        leaf += count
        while True:
            for place in range(_parents(count) * LANES if count > 1 else 0):
                child, slot = level + min(place, count - 1), parent * LANES + place
                children[slot // LANES] = level + place // LANES * LANES
                lowest = ROW_BITS
                for lane in range(LANES):
                    lowest = min(lowest, rows[np.uint64(child * LANES + lane)])
                rows[slot] = lowest
                for axis in range(3):
                    low = load(lows, axis * lows.shape[1] + child * LANES)
                    high = low if child < leaves else load(highs, axis * highs.shape[1] + (child - leaves) * LANES)
                    lows[axis, slot], highs[axis, slot - leaves * LANES] = smallest(low), largest(high)
            for slot in range(used, spare):
                lows[0, slot] = math.inf
            if count == 1:
                break
            used, spare = parent * LANES + count, (parent + _parents(count)) * LANES
            level, count, parent = parent, _parents(count), parent + _parents(count)
        roots[cloud] = level
    return lows, highs, rows, children, roots
