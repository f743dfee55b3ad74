"""A level's [max ‖ mean] over its points: (B, S, C) gives (B, 2C).

torch's own reductions choose their order by the batch's size, which would let it change a descriptor's bits.
"""

import math

import numpy as np
import torch
from torch import Tensor

from pcstudio.kernels.cpu import empty, kernel, padded, run
from pcstudio.kernels.cuda import WARP, Kernel, blocks_for, launch
from pcstudio.kernels.simd import LANES, load, maximum, splat, store

_ROWS_PER_SUM = 256  # partial sums keep float32 accurate on long levels


def reference(features: Tensor) -> Tensor:
    return torch.cat([features.amax(1), features.mean(1)], 1)


def cpu(features: Tensor) -> Tensor:
    clouds, count, width = features.shape
    out = empty(clouds, 2 * width)
    run(_summarize, clouds, 3 * count * width, padded(features), out)
    return out


def cuda(features: Tensor) -> Tensor:
    clouds, count, width = features.shape
    out = features.new_empty((clouds, 2 * width))
    launch(Kernel("summarize", "summarize"), clouds * blocks_for(width, WARP), features, count, width, out)
    return out


@kernel
def _summarize(first: int, last: int, features: np.ndarray, out: np.ndarray) -> None:
    _, count, width = features.shape
    for cloud in range(first, last):
        for channel in range(0, width, LANES):
            top, total = splat(-math.inf), splat(0.0)
            for start in range(0, count, _ROWS_PER_SUM):
                part = splat(0.0)
                for row in range(start, min(start + _ROWS_PER_SUM, count)):
                    value = load(features, (cloud * count + row) * width + channel)
                    top, part = maximum(top, value), part + value
                total = total + part
            store(out, 2 * cloud * width + channel, top, width - channel)
            store(out, (2 * cloud + 1) * width + channel, total / count, width - channel)
