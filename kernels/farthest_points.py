"""Farthest-point sampling: (B, N, 3) points give (B, count) int32 indices.

It starts at index 0, never repeats an index, and gives ties to the lower one.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcstudio.kernels import tree_sampling
from pcstudio.kernels.cpu import fill, kernel, round_up, run, split_axes, squared_distances
from pcstudio.kernels.cuda import THREADS, WARP, Kernel, held_for, launch
from pcstudio.kernels.reference import squared_length, take
from pcstudio.kernels.simd import LANES, largest, load, lowest_bit, mask_at_most, maximum, minimum, splat, store
from pcstudio.kernels.tree import PROBES

_TAKEN = -1.0
_MOST_HELD = 16
# From so many samples of so many points, building a tree beats looking at every point for each sample.
_TREE_SAMPLES = 256
_TREE_POINTS = 5000
_GPU_TREE_POINTS = 1 << 16
_INFINITY_BITS = 0x7F800000


def reference(points: Tensor, count: int) -> Tensor:
    nearest = torch.full(points.shape[:2], math.inf, device=points.device)
    chosen = [torch.zeros(len(points), 1, dtype=torch.long, device=points.device)]
    while len(chosen) < count:
        nearest = torch.minimum(nearest, squared_length(points - take(points, chosen[-1])))
        chosen.append(nearest.scatter_(1, chosen[-1], _TAKEN).argmax(1, keepdim=True))
    return torch.cat(chosen, 1).int()


def cpu(points: Tensor, count: int) -> Tensor:
    if count >= _TREE_SAMPLES and points.shape[1] >= _TREE_POINTS:
        return tree_sampling.sample(points, count)
    chosen = torch.empty(len(points), count, dtype=torch.int32)
    run(_sample, len(points), count * points.shape[1], points, chosen)
    return chosen


def cuda(points: Tensor, count: int) -> Tensor:
    clouds, size, _ = points.shape
    held = held_for(size, THREADS, _MOST_HELD)
    chosen = points.new_empty((clouds, count), dtype=torch.int32)
    if count >= _TREE_SAMPLES and size > _GPU_TREE_POINTS:
        name, scratch = "farthest_points_in_boxes", _boxes(points)
    else:
        name, scratch = "farthest_points", [points.new_empty((clouds, max(0, size - held * THREADS)))]
    launch(Kernel("farthest_points", name, held), clouds, points, size, count, *scratch, chosen)
    return chosen


def _boxes(points: Tensor) -> list[Any]:
    """Each cloud's count of top boxes, then the fields of `Tree` in farthest_points.cu.

    A cloud repeats its first rows up to a power of two, and is halved along its widest axis down to a warp's worth.
    """
    clouds, size, _ = points.shape
    padded = width = max(1 << (size - 1).bit_length(), WARP**2)
    rows = (torch.arange(padded, dtype=torch.int32, device=points.device) % size).expand(clouds, -1)
    ordered = take(points, rows)
    while width > WARP:
        ordered, rows = ordered.view(-1, width, 3), rows.reshape(-1, width)
        low, high = ordered[:, :: width // PROBES].aminmax(dim=1, keepdim=True)
        order = ordered.take_along_dim((high - low).argmax(2, keepdim=True), 2).argsort(1)
        ordered, rows, width = ordered.take_along_dim(order, 1), rows.gather(1, order[..., 0]), width // 2
    leaves = torch.stack(ordered.view(-1, WARP, 3).aminmax(dim=1), 1)
    tops = torch.stack(leaves.view(-1, 2 * WARP, 3).aminmax(dim=1), 1)
    unreached = torch.stack([torch.full_like(rows, _INFINITY_BITS), rows], 2).view(-1, 2)
    return [padded // WARP**2, ordered, leaves, tops, *(unreached[:: WARP**level].clone() for level in range(3))]


@kernel
def _sample(first: int, last: int, points: np.ndarray, chosen: np.ndarray) -> None:
    size = points.shape[1]
    width = round_up(size, LANES)
    axes = np.zeros((3, width), np.float32)
    nearest = np.empty(width, np.float32)
    for cloud in range(first, last):
        split_axes(points, cloud, axes)
        fill(nearest, 0, size, math.inf)
        fill(nearest, size, width, _TAKEN)
        pick = chosen[cloud, 0] = 0
        for step in range(1, chosen.shape[1]):
            nearest[pick] = _TAKEN
            x, y, z = axes[0, pick], axes[1, pick], axes[2, pick]
            best = splat(_TAKEN)
            for offset in range(0, width, LANES):
                closer = minimum(load(nearest, offset), squared_distances(axes, offset, x, y, z))
                store(nearest, offset, closer, LANES)
                best = maximum(best, closer)
            farthest = largest(best)
            for offset in range(0, width, LANES):
                found = mask_at_most(farthest, load(nearest, offset))
                if found:
                    pick = offset + lowest_bit(found)
                    break
            chosen[cloud, step] = pick
