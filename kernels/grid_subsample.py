"""The mean of (N, C) values in each cell: (M, C). `order` and `starts` are those of `grid.Cells`."""

import numpy as np
import torch
from torch import Tensor

from pcstudio.kernels.cpu import empty, kernel, run
from pcstudio.kernels.cuda import Kernel, blocks_for, launch


def reference(values: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    counts = starts.diff()
    totals = values.new_zeros((len(counts), values.shape[1]), dtype=torch.float64)
    return (totals.index_add_(0, torch.repeat_interleave(counts), values[order].double()) / counts[:, None]).float()


def cpu(values: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    means = empty(len(starts) - 1, values.shape[1])
    run(_means, len(means), 4 * (8 + values.shape[1]) * len(values) // len(means), values, order, starts, means)
    return means


def cuda(values: Tensor, order: Tensor, starts: Tensor) -> Tensor:
    means = values.new_empty((len(starts) - 1, values.shape[1]))
    launch(
        Kernel("grid_subsample", "cell_means"), blocks_for(means.numel()), values, order, starts, *means.shape, means
    )
    return means


@kernel
def _means(first: int, last: int, values: np.ndarray, order: np.ndarray, starts: np.ndarray, means: np.ndarray) -> None:
    totals = np.zeros(values.shape[1])
    for cell in range(first, last):
        for place in range(starts[cell], starts[cell + 1]):
            row = order[place]
            for channel in range(len(totals)):
                totals[channel] += values[row, channel]
        for channel in range(len(totals)):
            means[cell, channel], totals[channel] = totals[channel] / (starts[cell + 1] - starts[cell]), 0
