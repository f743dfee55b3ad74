"""k nearest on the CPU for large clouds: a k-d tree that gives exactly what the exhaustive search does.

The tree is implicit: node n has children 2n and 2n + 1, and each split halves a range of the reordered points.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcstudio.kernels.cpu import kernel, run, squared_distances
from pcstudio.kernels.simd import LANES, inlined, lowest_bit, mask_at_most, store

_UNFOUND = (0x7F800000 << 32) | 0x7FFFFFFF  # an infinite distance and the last index


def pays(queries: int, points: int, k: int) -> bool:
    """Whether building and walking a tree beats looking at every point."""
    return queries >= 256 and points >= 2048 + 192 * k


def search(queries: Tensor, points: Tensor, near: Tensor) -> None:
    """Fill `near`, (B, S, k)."""
    size = points.shape[1]
    leaves = 1 << ((size - 1) // LANES).bit_length()
    for cloud in range(len(points)):
        axes = np.zeros((3, size + LANES), np.float32)
        axes[:, :size] = points[cloud].numpy().T
        order = np.arange(size, dtype=np.int32)
        spans = np.zeros((2 * leaves, 3), np.int32)  # first row, last row and lowest index under each node
        boxes = np.empty((2 * leaves, 6), np.float32)
        spans[1, 1] = size
        for level in range(leaves.bit_length()):
            run(_split, 1 << level, 100 * (size >> level), 1 << level, axes, order, spans, boxes)
        # Queries that end in one leaf walk the same nodes, so taking them in turn keeps those in cache.
        homes = torch.empty(queries.shape[1], dtype=torch.int32)
        run(_home_leaves, len(homes), 1000, queries[cloud], boxes, homes)
        tree = (axes, order, spans, boxes)
        run(_walk, len(homes), 2000 * near.shape[2], queries[cloud], homes.argsort(), *tree, near[cloud])


@inlined
def _key(squared: float, index: int) -> Any:
    """Orders by distance, then by index."""
    return np.int64(np.float32(squared).view(np.int32)) << 32 | index


@inlined
def _squared_gap(boxes: np.ndarray, node: int, x: float, y: float, z: float) -> Any:
    zero = np.float32(0)
    dx = max(boxes[node, 0] - x, x - boxes[node, 3], zero)
    dy = max(boxes[node, 1] - y, y - boxes[node, 4], zero)
    dz = max(boxes[node, 2] - z, z - boxes[node, 5], zero)
    return dx * dx + dy * dy + dz * dz


@kernel
def _split(
    first: int, last: int, base: int, axes: np.ndarray, order: np.ndarray, spans: np.ndarray, boxes: np.ndarray
) -> None:
    """Bound each node of one level, and part its points at the median of its longest side."""
    for node in range(base + first, base + last):
        start, stop = spans[node, 0], spans[node, 1]
        spans[node, 2] = order[start:stop].min()
        longest = 0
        for axis in range(3):
            least, most = np.float32(math.inf), np.float32(-math.inf)
            for row in range(start, stop):
                least, most = min(least, axes[axis, row]), max(most, axes[axis, row])
            boxes[node, axis], boxes[node, 3 + axis] = least, most
            if most - least > boxes[node, 3 + longest] - boxes[node, longest]:
                longest = axis
        if 2 * node >= len(spans):
            continue
        middle = (start + stop) // 2
        spans[2 * node, 0], spans[2 * node, 1] = start, middle
        spans[2 * node + 1, 0], spans[2 * node + 1, 1] = middle, stop
        low, high, draw = int(start), int(stop) - 1, node
        while low < high:  # Hoare's selection; scattered pivots keep it linear on ordered scans
            draw = (draw * 48271 + 11) % 2147483647
            row = low + draw % (high - low + 1)
            pivot = (axes[longest, row], order[row])
            left, right = low, high
            while left <= right:
                while (axes[longest, left], order[left]) < pivot:
                    left += 1
                while pivot < (axes[longest, right], order[right]):
                    right -= 1
                if left <= right:
                    order[left], order[right] = order[right], order[left]
                    for axis in range(3):
                        axes[axis, left], axes[axis, right] = axes[axis, right], axes[axis, left]
                    left, right = left + 1, right - 1
            if right < middle:
                low = left
            if middle < left:
                high = right


@kernel
def _home_leaves(first: int, last: int, queries: np.ndarray, boxes: np.ndarray, homes: np.ndarray) -> None:
    for query in range(first, last):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        node = 1
        while 2 * node < len(boxes):
            node = 2 * node + (_squared_gap(boxes, 2 * node + 1, x, y, z) < _squared_gap(boxes, 2 * node, x, y, z))
        homes[query] = node


@kernel
def _walk(
    first: int,
    last: int,
    queries: np.ndarray,
    turns: np.ndarray,
    axes: np.ndarray,
    order: np.ndarray,
    spans: np.ndarray,
    boxes: np.ndarray,
    near: np.ndarray,
) -> None:
    k = near.shape[1]
    best = np.empty(k, np.int64)  # ascending keys
    pending = np.empty((64, 2), np.int64)  # nodes to visit, with the least key that each could hold
    squared = np.empty(LANES, np.float32)
    for query in turns[first:last]:
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        best[:] = _UNFOUND
        pending[0, 0], pending[0, 1], depth, found = 1, 0, 1, 0
        while depth:
            depth -= 1
            node = pending[depth, 0]
            if pending[depth, 1] > best[k - 1]:
                continue
            if 2 * node < len(spans):
                left = _key(_squared_gap(boxes, 2 * node, x, y, z), spans[2 * node, 2])
                right = _key(_squared_gap(boxes, 2 * node + 1, x, y, z), spans[2 * node + 1, 2])
                pending[depth, 0], pending[depth, 1] = 2 * node + (left < right), max(left, right)
                pending[depth + 1, 0], pending[depth + 1, 1] = 2 * node + (left >= right), min(left, right)
                depth += 2
                continue
            start = spans[node, 0]
            distances = squared_distances(axes, start, x, y, z)
            store(squared, 0, distances, LANES)
            close = mask_at_most(distances, np.int32(best[k - 1] >> 32).view(np.float32))
            close &= (1 << (spans[node, 1] - start)) - 1
            while close:
                lane = lowest_bit(close)
                close &= close - 1
                key = _key(squared[lane], order[start + lane])
                if key < best[k - 1]:
                    slot = min(found, k - 1)
                    while slot and best[slot - 1] > key:
                        best[slot] = best[slot - 1]
                        slot -= 1
                    best[slot] = key
                    found += 1
        for slot in range(k):
            near[query, slot] = best[slot] & 0x7FFFFFFF
