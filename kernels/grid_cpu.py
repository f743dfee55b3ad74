"""Sorting points into cells on the CPU: a cell's number and a row share one int64, which NumPy sorts quickly."""

import numpy as np

from pcstudio.kernels.cpu import kernel
from pcstudio.kernels.simd import inlined

_STRIPE = 3 * 64  # coordinates whose extremes are found side by side, which LLVM vectorises


def sort_into_cells(rows: np.ndarray, cell: float, sizes: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """The fields of `grid.Cells`, or None where cells are so many that their numbers leave no room for the row."""
    keys, row_bits = np.empty(len(rows), np.int64), len(rows).bit_length()
    side, most_cells = rows.dtype.type(cell), 2.0 ** (62 - row_bits) / len(sizes)
    if not _number(rows.ravel(), side, sizes, most_cells, row_bits, keys):
        closer = _closed_up(rows, side, int(most_cells ** (1 / 3)) // 4)
        if not _number(closer.ravel(), 1.0, sizes, most_cells, row_bits, keys):
            return None
    keys.sort()
    order, starts, inverse, counts = keys, np.empty(len(keys) + 1, np.int64), np.empty_like(keys), np.empty_like(sizes)
    cells = _group(order, sizes, row_bits, starts, inverse, counts)
    return order, starts[: cells + 1], inverse, counts


def _closed_up(rows: np.ndarray, side: np.floating, reach: int) -> np.ndarray:
    """The points' (N, 3) cells, in the same order along each axis but with no gaps beyond `reach` of their middle.

    A far outlier leaves most of the box empty. Only the far coordinates are sorted.
    """
    sample, closer = np.sort(rows[:: 1 + len(rows) // 32], 0), np.empty(rows.shape)
    np.floor(np.divide(rows, side, out=closer), out=closer)
    for axis, middle in enumerate(np.floor(sample[len(sample) // 2] / side).tolist()):
        closer[:, axis] -= middle
    far = np.flatnonzero((closer < -reach) | (closer > reach))
    values, ranks = np.unique(np.floor(rows.take(far) / side), return_inverse=True)
    closer.put(far, ranks + np.where(closer.take(far) > 0, reach + 1, -reach - len(values)))
    return closer


@inlined
def _extent(lows: np.ndarray, highs: np.ndarray, axis: int, cell: float) -> tuple[float, float]:
    """The first cell along an axis, and how many there are."""
    least, most = lows[axis], highs[axis]
    for place in range(axis, _STRIPE, 3):
        least, most = min(least, lows[place]), max(most, highs[place])
    low = np.float64(np.floor(least / cell))
    return low, np.floor(most / cell) - low + 1


@kernel
def _number(
    xyz: np.ndarray, cell: float, lengths: np.ndarray, most_cells: float, row_bits: int, keys: np.ndarray
) -> bool:
    """`xyz` is flat, so that its stride is known when compiling."""
    lows, highs = np.empty(_STRIPE, xyz.dtype), np.empty(_STRIPE, xyz.dtype)
    for place in range(_STRIPE):
        lows[place] = highs[place] = xyz[place % 3]
    for first in range(0, len(xyz), _STRIPE):
        for place in range(min(_STRIPE, len(xyz) - first)):
            value, low, high = xyz[np.uint64(first + place)], lows[place], highs[place]
            lows[place], highs[place] = value if value < low else low, value if value > high else high
    low_x, side_x = _extent(lows, highs, 0, cell)
    low_y, side_y = _extent(lows, highs, 1, cell)
    low_z, side_z = _extent(lows, highs, 2, cell)
    if not side_x * side_y * side_z < most_cells:
        return False
    start = 0
    for cloud in range(len(lengths)):
        for row in range(start, start + lengths[cloud]):
            key = cloud * int(side_x) + int(np.floor(xyz[np.uint64(3 * row)] / cell) - low_x)
            key = key * int(side_y) + int(np.floor(xyz[np.uint64(3 * row + 1)] / cell) - low_y)
            key = key * int(side_z) + int(np.floor(xyz[np.uint64(3 * row + 2)] / cell) - low_z)
            keys[np.uint64(row)] = key << row_bits | row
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
