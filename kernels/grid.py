"""Packed clouds sorted into the cells of a grid, which subsampling and the radius search both start from."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pcstudio.devices import backend_for
from pcstudio.kernels.grid_cpu import sort_into_cells

_MOST_CELLS = 2**62


def cloud_of_rows(lengths: Tensor, rows: int) -> Tensor:
    return torch.repeat_interleave(lengths, output_size=rows)


@dataclass(frozen=True)
class Numbering:
    """Gives each cell of each cloud one int64 key. Keys order by cloud, x, y and z, and the keys of touching
    cells differ by `steps`, with no wrapping round at the edges."""

    low: Tensor  # (3,) cell coordinates, as floats
    high: Tensor
    sides: tuple[int, int, int]
    # Where a far outlier makes the box too large to number: each axis's occupied coordinates and their numbers.
    occupied: list[tuple[Tensor, Tensor]] | None

    @classmethod
    def of(cls, cells: Tensor, clouds: int) -> "Numbering":
        """For (N, 3) whole-numbered floats."""
        low, high = (torch.stack(ends) for ends in zip(*(axis.aminmax() for axis in cells.unbind(1)), strict=True))
        spans, occupied = (high.double() - low.double()).tolist(), None
        if clouds * (spans[0] + 7) * (spans[1] + 7) * (spans[2] + 7) > _MOST_CELLS:
            values = [axis.unique().double() for axis in cells.unbind(1)]
            occupied = [(axis, axis.diff(prepend=axis[:1]).clamp(max=5).cumsum(0)) for axis in values]
            spans = [numbers[-1].item() for _, numbers in occupied]
        if not clouds * (spans[0] + 7) * (spans[1] + 7) * (spans[2] + 7) <= _MOST_CELLS:
            raise ValueError("the points are scattered over too many cells; use a larger cell or radius")
        return cls(low.double(), high.double(), (int(spans[0]) + 7, int(spans[1]) + 7, int(spans[2]) + 7), occupied)

    @property
    def steps(self) -> tuple[int, int]:
        """From a key to the next along x and along y; along z it is 1."""
        return self.sides[1] * self.sides[2], self.sides[2]

    def keys(self, cells: Tensor, lengths: Tensor) -> Tensor:
        """Any cell may be asked for: one far from all that were numbered gets the key of an empty region."""
        if self.occupied is None:
            numbers = cells.double().clamp(self.low - 2, self.high + 2).sub_(self.low - 3).long().unbind(1)
        else:
            numbers = tuple(
                _renumbered(axis.double(), *known) for axis, known in zip(cells.T, self.occupied, strict=True)
            )
        keys = numbers[2].add(numbers[0], alpha=self.steps[0]).add_(numbers[1], alpha=self.steps[1])
        return (
            keys
            if len(lengths) == 1
            else keys.add_(cloud_of_rows(lengths, len(keys)), alpha=self.sides[0] * self.steps[0])
        )


def _renumbered(coordinates: Tensor, values: Tensor, numbers: Tensor) -> Tensor:
    nearest = torch.searchsorted((values[1:] + values[:-1]) / 2, coordinates.contiguous())
    return (numbers[nearest] + (coordinates - values[nearest]).clamp(-2, 2) + 3).long()


@dataclass(frozen=True)
class Cells:
    """The occupied cells of a grid anchored at the origin, in the order of their keys."""

    order: Tensor  # (N,) rows, cell by cell
    starts: Tensor  # (M + 1,) where each cell begins in `order`
    inverse: Tensor  # (N,) each row's cell
    lengths: Tensor  # cells in each cloud

    @classmethod
    def of(cls, points: Tensor, cell: float, lengths: Tensor) -> "Cells":
        if backend_for(points.device) == "cpu" and (fields := sort_into_cells(points.numpy(), cell, lengths.numpy())):
            return cls(*map(torch.from_numpy, fields))
        # A tensor divisor, since a GPU would multiply by a number's inverse and move points across borders.
        cells = (points / points.new_full((1,), cell)).floor_()
        keys, order = Numbering.of(cells, len(lengths)).keys(cells, lengths).sort(stable=True)
        _, ranks, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
        starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        ends = torch.searchsorted(starts, lengths.cumsum(0))
        return cls(order, starts, torch.empty_like(ranks).scatter_(0, order, ranks), ends.diff(prepend=starts[:1]))


@dataclass(frozen=True)
class SearchGrid:
    """Points in cells just wider than a radius, so that a query's neighbours lie in the 27 cells around it."""

    points: Tensor
    lengths: Tensor
    radius: float
    numbering: Numbering
    keys: Tensor  # (N,) ascending
    order: Tensor  # (N,) the row that has each key

    @classmethod
    def of(cls, points: Tensor, radius: float, lengths: Tensor) -> "SearchGrid":
        cells = _search_cells(points, radius)
        numbering = Numbering.of(cells, len(lengths))
        return cls(points.contiguous(), lengths, radius, numbering, *numbering.keys(cells, lengths).sort())

    def keys_of(self, queries: Tensor, lengths: Tensor) -> Tensor:
        if queries is self.points:
            return torch.empty_like(self.keys).scatter_(0, self.order, self.keys)
        return self.numbering.keys(_search_cells(queries, self.radius), lengths)


def _search_cells(points: Tensor, radius: float) -> Tensor:
    return (points.double() / (radius * 1.001)).floor_()  # the margin covers the rounding of float32 distances
