"""One decoder step: each query's own features, then a mean of its neighbours' weighted by 1/(distance² + 1e-8).

Takes (B, M, 3) queries with (B, M, D) features, (B, N, 3) points with (B, N, C) features and (B, M, K)
neighbours among those points, and gives (B, M, D + C).
"""

import numpy as np
import torch
from torch import Tensor

from pcstudio.kernels.cpu import empty, kernel, padded, run
from pcstudio.kernels.cuda import THREADS, WARP, Kernel, blocks_for, launch
from pcstudio.kernels.reference import squared_length, take
from pcstudio.kernels.simd import LANES, fma, load, splat, store

NEIGHBOURS = 6  # K is at most this; interpolate.cu has the same number
_SOFTENING = 1e-8


def reference(queries: Tensor, own: Tensor, points: Tensor, features: Tensor, near: Tensor) -> Tensor:
    weight = 1 / (squared_length(take(points, near) - queries[:, :, None]) + _SOFTENING)  # (B, M, K)
    weight = weight / weight.sum(-1, keepdim=True)
    return torch.cat([own, (take(features, near) * weight[..., None]).sum(2)], -1)


def cpu(queries: Tensor, own: Tensor, points: Tensor, features: Tensor, near: Tensor) -> Tensor:
    clouds, count, own_width = own.shape
    out = empty(clouds, count, own_width + features.shape[2])
    run(_interpolate, clouds * count, 10 * out.shape[2], queries, padded(own), points, padded(features), near, out)
    return out


def cuda(queries: Tensor, own: Tensor, points: Tensor, features: Tensor, near: Tensor) -> Tensor:
    (clouds, count, own_width), (_, size, width) = own.shape, features.shape
    out = own.new_empty((clouds, count, own_width + width))
    blocks, sizes = clouds * blocks_for(count, THREADS // WARP), (count, own_width, size, width, near.shape[2])
    launch(Kernel("interpolate", "interpolate"), blocks, queries, own, points, features, near, *sizes, out)
    return out


@kernel
def _interpolate(
    first: int,
    last: int,
    queries: np.ndarray,
    own: np.ndarray,
    points: np.ndarray,
    features: np.ndarray,
    near: np.ndarray,
    out: np.ndarray,
) -> None:
    (_, count, own_width), (_, size, width) = own.shape, features.shape
    # A fixed count lets the inner loop unroll; spare slots keep a weight of zero.
    weights, rows = np.zeros(NEIGHBOURS, np.float32), np.zeros(NEIGHBOURS, np.int64)
    for item in range(first, last):
        cloud, query = divmod(item, count)
        total = 0.0
        for slot in range(near.shape[2]):
            other = near[cloud, query, slot]
            squared = _SOFTENING
            for axis in range(3):
                squared += (points[cloud, other, axis] - queries[cloud, query, axis]) ** 2
            weights[slot], rows[slot] = 1 / squared, (cloud * size + other) * width
            total += weights[slot]
        start = item * (own_width + width)
        for channel in range(0, own_width, LANES):
            store(out, start + channel, load(own, item * own_width + channel), own_width - channel)
        share = np.float32(1 / total)
        for channel in range(0, width, LANES):
            mixed = splat(0.0)
            for slot in range(NEIGHBOURS):
                mixed = fma(load(features, rows[slot] + channel), weights[slot], mixed)
            store(out, start + own_width + channel, mixed * share, width - channel)
