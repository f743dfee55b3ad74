"""Sorting points into cells on the CPU: a cell's number and a row share one int64, which NumPy sorts quickly."""

import math

import numpy as np
import torch
from torch import Tensor

from pcstudio.kernels.cpu import kernel
from pcstudio.kernels.simd import inlined


def sort_into_cells(points: Tensor, cell: float, lengths: Tensor) -> list[Tensor] | None:
    """The fields of `grid.Cells`, or None where cells are so many that their numbers leave no room for the row."""
    rows, sizes = points.contiguous().numpy(), lengths.numpy()
    keys, row_bits = np.empty(len(rows), np.int64), len(rows).bit_length()
    side = rows.dtype.type(cell)
    if not _number(rows, side, sizes, row_bits, keys):
        # A far outlier leaves most of the box empty, so count only each axis's occupied cells.
        ranks = np.stack([np.unique(np.floor(axis / side), return_inverse=True)[1] for axis in rows.T], 1)
        if not _number(ranks.astype(np.float64), 1.0, sizes, row_bits, keys):
            return None
    keys.sort()
    order, starts, inverse, counts = keys, np.empty(len(keys) + 1, np.int64), np.empty_like(keys), np.empty_like(sizes)
    cells = _group(order, sizes, row_bits, starts, inverse, counts)
    return [torch.from_numpy(part) for part in (order, starts[: cells + 1], inverse, counts)]


@inlined
def _extent(least: float, most: float, cell: float) -> tuple[float, float]:
    """The first cell along an axis, and how many there are."""
    low = np.float64(np.floor(least / cell))
    return low, np.floor(most / cell) - low + 1


@inlined
def _widened(ends: tuple[float, float], value: float) -> tuple[float, float]:
    return value if value < ends[0] else ends[0], value if value > ends[1] else ends[1]


@kernel
def _number(points: np.ndarray, cell: float, lengths: np.ndarray, row_bits: int, keys: np.ndarray) -> bool:
    x, y, z = (points[0, 0], points[0, 0]), (points[0, 1], points[0, 1]), (points[0, 2], points[0, 2])
    for point in range(len(points)):
        x, y, z = _widened(x, points[point, 0]), _widened(y, points[point, 1]), _widened(z, points[point, 2])
    (low_x, side_x), (low_y, side_y), (low_z, side_z) = _extent(*x, cell), _extent(*y, cell), _extent(*z, cell)
    if not len(lengths) * side_x * side_y * side_z < math.ldexp(1.0, 62 - row_bits):
        return False
    start = 0
    for cloud in range(len(lengths)):
        for row in range(np.uint64(start), np.uint64(start + lengths[cloud])):
            key = cloud * int(side_x) + int(np.floor(points[row, 0] / cell) - low_x)
            key = key * int(side_y) + int(np.floor(points[row, 1] / cell) - low_y)
            key = key * int(side_z) + int(np.floor(points[row, 2] / cell) - low_z)
            keys[row] = key << row_bits | np.int64(row)
        start += lengths[cloud]
    return True


@kernel
def _group(
    keys: np.ndarray, lengths: np.ndarray, row_bits: int, starts: np.ndarray, inverse: np.ndarray, counts: np.ndarray
) -> int:
    """Leave only the rows in the sorted keys, fill the other arrays, and count the cells."""
    start, cells, previous = 0, 0, -1
    for cloud in range(len(lengths)):
        before = cells
        for place in range(np.uint64(start), np.uint64(start + lengths[cloud])):
            number, row = keys[place] >> row_bits, keys[place] & ((1 << row_bits) - 1)
            starts[np.uint64(cells)] = place
            cells += number != previous
            keys[place], inverse[np.uint64(row)], previous = row, cells - 1, number
        start, counts[cloud] = start + lengths[cloud], cells - before
    starts[cells] = start
    return cells
