"""Farthest-point sampling on the tree, which gives exactly what the exhaustive kind does.

Each slot knows the farthest point under it, so a new sample visits only the boxes that it could bring closer.
"""

import math

import numpy as np
import torch
from torch import Tensor

from pcstudio.kernels.cpu import ROW_BITS, kernel, run, squared_distances, squared_gaps
from pcstudio.kernels.simd import LANES, largest, load, lowest_bit, mask_at_most, minimum, store
from pcstudio.kernels.tree import Tree

_STEPS_AT_ONCE = 1 << 15  # between two chances to interrupt
_ALL_LANES = (1 << LANES) - 1


def sample(points: Tensor, count: int) -> Tensor:
    """(B, N, 3) points give (B, count) int32 indices."""
    clouds, size, _ = points.shape
    tree = Tree.of(points.view(-1, 3), [size] * clouds, clouds * count)
    farthest = np.where(tree.lows[0] < math.inf, np.float32(math.inf), np.float32(0))
    chosen = np.zeros((clouds, count), np.int32)
    for step in range(1, count, _STEPS_AT_ONCE):
        stop = min(step + _STEPS_AT_ONCE, count)
        run(_advance, clouds, 5000 * (stop - step), step, stop, points, *tree, farthest, chosen)
    # Once every point coincides with a sample, no step finds one, and the rest tie.
    for cloud in np.flatnonzero(chosen[:, -1] < 0):
        found = chosen[cloud, chosen[cloud] >= 0]
        chosen[cloud, len(found) :] = np.setdiff1d(np.arange(count), found)[: count - len(found)]
    return torch.from_numpy(chosen)


@kernel
def _advance(
    first: int,
    last: int,
    first_step: int,
    last_step: int,
    points: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    rows: np.ndarray,
    children: np.ndarray,
    roots: np.ndarray,
    farthest: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """`farthest` is a slot's largest squared distance from the samples; `rows` is overwritten with who has it."""
    visits = np.empty((len(children) // len(roots), 2), np.int64)  # a node, and its slot in its parent
    for cloud in range(first, last):
        for step in range(first_step, last_step):
            latest = chosen[cloud, step - 1]
            if latest < 0:
                chosen[cloud, step] = -1
                continue
            x, y, z = points[cloud, latest, 0], points[cloud, latest, 1], points[cloud, latest, 2]
            visits[0, 0], done, count = roots[cloud], 0, 1
            while done < count:
                node = visits[np.uint64(done), 0]
                child, before = children[np.uint64(node)], load(farthest, node * LANES)
                done += 1
                if child < 0:
                    store(
                        farthest, node * LANES, minimum(before, squared_distances(lows, node * LANES, x, y, z)), LANES
                    )
                    continue
                reached = mask_at_most(before, squared_gaps(lows, highs, node, x, y, z)) ^ _ALL_LANES
                while reached:
                    lane = lowest_bit(reached)
                    reached &= reached - 1
                    visits[np.uint64(count), 0], visits[np.uint64(count), 1] = child + lane, node * LANES + lane
                    count += 1
            for visit in range(count - 1, -1, -1):
                node, slot = visits[np.uint64(visit), 0], np.uint64(visits[np.uint64(visit), 1])
                after = load(farthest, node * LANES)
                most, row = largest(after), ROW_BITS
                tied = mask_at_most(most, after) if most > 0 else 0
                while tied:
                    row = min(row, rows[np.uint64(node * LANES + lowest_bit(tied))])
                    tied &= tied - 1
                if visit:
                    farthest[slot], rows[slot] = most, row
                else:
                    chosen[cloud, step] = row - cloud * points.shape[1] if most > 0 else -1
