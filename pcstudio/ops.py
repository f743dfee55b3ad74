"""The checked entry to every kernel.

Clouds come as (N, 3), (B, N, 3), or packed as (ΣN, 3) with `lengths`; indices into packed clouds count rows
of the packed array. Results are tensors on the input's device, without gradients. Ties go to the lower index.
"""

import math
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pcstudio import checks
from pcstudio.devices import backend_for
from pcstudio.kernels import dense as _dense
from pcstudio.kernels import embed as _embed
from pcstudio.kernels import farthest_points as _farthest_points
from pcstudio.kernels import grid_subsample as _grid_subsample
from pcstudio.kernels import interaction as _interaction
from pcstudio.kernels import interpolate as _interpolate
from pcstudio.kernels import knn as _knn
from pcstudio.kernels import radius_neighbors as _radius_neighbors
from pcstudio.kernels import stage as _stage
from pcstudio.kernels import summarize as _summarize
from pcstudio.kernels.code import Code
from pcstudio.kernels.grid import Cells, SearchGrid, cloud_of_rows
from pcstudio.kernels.interaction import Reach
from pcstudio.kernels.reference import squared_length, take
from pcstudio.layouts import (
    LARGEST_COORDINATE,
    MOST_VALUES,
    Clouds,
    alike,
    as_indices,
    as_tensor,
    check_finite,
    paired,
    recentred,
    recentred_rows,
    same_device,
)

__all__ = [
    "Neighborhood",
    "Neighbors",
    "Subsample",
    "farthest_points",
    "grid_subsample",
    "knn",
    "radius_neighbors",
    "stage",
]

AnyCode = Code | Callable[[Tensor, int], Tensor]

_MOST_RESULTS = 2**31
_VALUES_AT_ONCE = 2**20


class Neighbors(NamedTuple):
    """Nearest first. Distances are Euclidean, not squared. An empty slot holds -1 and infinity."""

    indices: Any
    distances: Any


class Subsample(NamedTuple):
    points: Tensor  # each occupied cell's mean, packed, in order of cloud, then x, y and z
    inverse: Tensor  # each input point's row of `points`
    lengths: Tensor  # cells in each cloud


class Neighborhood:
    """(Q, 3) queries, (N, 3) points, and each query's (Q, H) neighbours among them, with -1 in empty slots.

    It is checked once, so that the layers that share it need not wait for the device. Give the `lengths` of packed
    clouds that lie far apart, so that each keeps its detail in float32.
    """

    def __init__(
        self,
        queries: Any,
        points: Any,
        indices: Any,
        *,
        lengths: Any = None,
        query_lengths: Any = None,
        check: bool = True,
    ) -> None:
        if check:
            queries, _, points, _ = recentred_rows(*paired(queries, points, lengths, query_lengths))
            indices = as_indices("indices", indices, -1, len(points))
            same_device(points=points, indices=indices)
            if indices.dim() != 2 or len(indices) != len(queries):
                raise ValueError(f"expected indices of shape ({len(queries)}, H), got {tuple(indices.shape)}")
        self.queries: Tensor = queries.contiguous()
        self.points: Tensor = points.contiguous()
        self.indices: Tensor = indices.int().contiguous()

    def split(self, size: int) -> Iterator["Neighborhood"]:
        """In parts of `size` queries."""
        for queries, indices in zip(self.queries.split(size), self.indices.split(size), strict=True):
            yield Neighborhood(queries, self.points, indices, check=False)


def farthest_points(points: ArrayLike, count: int, *, lengths: ArrayLike | None = None) -> Tensor:
    """Indices of `count` points of each cloud, from its first on, each the farthest from those before it.

    Returns (count,) for one cloud, else (B, count). No index repeats, even where points do.
    """
    clouds = Clouds("points", points, lengths)
    count = checks.whole("count", count)
    for index, size in enumerate(clouds.sizes):
        if size < count:
            raise ValueError(f"cannot sample {count} points from cloud {index}, which has {size}")
    chosen = clouds.rows.new_empty((len(clouds.sizes), count), dtype=torch.long)
    for members in alike(clouds.sizes):
        (batch,) = recentred(clouds.batch(members))
        chosen[members] = unchecked.farthest_points(batch, count) + clouds.offsets(members)[:, None]
    return chosen[0] if clouds.single else chosen


def knn(
    queries: ArrayLike,
    points: ArrayLike,
    k: int,
    *,
    lengths: ArrayLike | None = None,
    query_lengths: ArrayLike | None = None,
) -> Neighbors:
    """Each query's `k` nearest points in its own cloud, or all of them if there are fewer.

    Packed queries have the points' `lengths` unless `query_lengths` is given. Both results have the
    queries' shape, with min(k, N) for the last axis; N is that of the largest cloud.
    """
    asked, clouds = paired(queries, points, lengths, query_lengths)
    width = min(checks.whole("k", k), max(clouds.sizes))
    _check_results(len(asked.rows), width)
    indices = clouds.rows.new_full((len(asked.rows), width), -1, dtype=torch.long)
    distances = torch.full_like(indices, math.inf, dtype=torch.float32)
    for members in alike(list(zip(asked.sizes, clouds.sizes, strict=True))):
        if not asked.sizes[members[0]]:
            continue
        batch, centres = recentred(clouds.batch(members), asked.batch(members))
        near = unchecked.knn(centres, batch, min(width, batch.shape[1]))
        rows, found = asked.row_numbers(members), near.shape[2]
        for part in _pieces(near.shape[1], len(members) * found):
            squared, order = squared_length(take(batch, near[:, part]) - centres[:, part, None]).sort(stable=True)
            indices[rows[:, part], :found] = near[:, part].gather(2, order) + clouds.offsets(members)[:, None, None]
            distances[rows[:, part], :found] = squared.sqrt()
    return Neighbors(indices.view(*asked.shape[:-1], width), distances.view(*asked.shape[:-1], width))


def radius_neighbors(
    queries: ArrayLike,
    points: ArrayLike,
    radius: float,
    limit: int,
    *,
    lengths: ArrayLike | None = None,
    query_lengths: ArrayLike | None = None,
) -> Neighbors:
    """Each query's `limit` nearest points in its own cloud within `radius`, the boundary included.

    The layouts are those of `knn`; both results have `limit` for their last axis.
    """
    asked, clouds = paired(queries, points, lengths, query_lengths)
    radius, limit = checks.number("radius", radius, 1e-15, LARGEST_COORDINATE), checks.whole("limit", limit)
    _check_results(len(asked.rows), limit)
    centres, centre_lengths, rows, row_lengths = recentred_rows(asked, clouds)
    near = centres.new_empty((0, limit), dtype=torch.int32)
    if len(centres):
        near = unchecked.radius_neighbors(centres, centre_lengths, SearchGrid.of(rows, radius, row_lengths), limit)
    distances = torch.empty_like(near, dtype=torch.float32)
    for part in _pieces(len(near), limit):
        lengths_squared = squared_length(rows[near[part]] - centres[part, None])
        distances[part] = lengths_squared.sqrt_().masked_fill_(near[part] < 0, math.inf)
    indices = near.long()
    if not clouds.packed:
        indices.sub_(clouds.starts[cloud_of_rows(centre_lengths, len(centres)), None]).clamp_(min=-1)
    return Neighbors(indices.view(*asked.shape[:-1], limit), distances.view(*asked.shape[:-1], limit))


def grid_subsample(points: ArrayLike, cell: float, *, lengths: ArrayLike | None = None) -> Subsample:
    """The mean of the points in each cell of a grid anchored at the origin. float64 stays float64."""
    clouds = Clouds("points", points, lengths)
    rows, sizes = clouds.checked()
    rows = rows if rows.dtype == torch.float64 else rows.float()
    cells = Cells.of(rows, checks.number("cell", cell, 1e-15, LARGEST_COORDINATE), sizes)
    if rows.dtype == torch.float64:  # float32 is enough for the offsets inside a cell
        firsts = rows[cells.order[cells.starts[:-1]]]
        means = firsts + unchecked.grid_subsample((rows - firsts[cells.inverse]).float(), cells)
    else:
        means = unchecked.grid_subsample(rows, cells)
    return Subsample(means, cells.inverse.view(clouds.shape[:-1]), cells.lengths)


def stage(
    points: ArrayLike,
    features: ArrayLike,
    centres: ArrayLike,
    neighbors: ArrayLike,
    code: AnyCode,
    *,
    centred: bool = True,
) -> Tensor:
    """One fused NPNet stage, from a code such as `npnet.position_code("adaptive")`.

    Takes (B, N, 3) points, their (B, N, C) features, (B, S) indices of centres and (B, S, K) indices of
    their neighbours; B may be left out of all four. Returns the centres' (B, S, 2C) features.
    """
    clouds = Clouds("points", points, None)
    given = {"features": as_tensor(features), "centres": as_tensor(centres), "neighbors": as_tensor(neighbors)}
    same_device(points=clouds.rows, **given)
    values, own, near = (value[None] if clouds.single else value for value in given.values())
    (xyz,) = recentred(clouds.batch(list(range(len(clouds.sizes)))))
    ranks_fit = (values.dim(), own.dim(), near.dim()) == (3, 2, 3) and values.numel() and near.numel()
    if not ranks_fit or values.shape[:2] != xyz.shape[:2] or near.shape[:2] != own.shape or len(own) != len(xyz):
        got = ", ".join(f"{name} {tuple(value.shape)}" for name, value in given.items())
        raise ValueError(
            f"expected features (B, N, C), centres (B, S) and neighbors (B, S, K) for points {clouds.shape}, got {got}"
        )
    if 2 * max(values.shape[1], own.shape[1]) * (values.shape[2] + 3) > MOST_VALUES:
        raise ValueError(f"a cloud's features may hold at most {MOST_VALUES // 2:,} values, got {values[0].numel():,}")
    check_finite(values, lambda cloud: f"features of cloud {cloud}")
    grouping = as_indices("centres", own, 0, xyz.shape[1]), as_indices("neighbors", near, 0, xyz.shape[1])
    out = unchecked.stage(xyz, values.float(), *grouping, code, bool(centred))
    return out[0] if clouds.single else out


class unchecked:
    """The operators for callers that made their own float32 and int32 batches; each is described in `kernels`.

    Checks wait for the device, which would cost a small batch more than its kernels do.
    """

    @staticmethod
    def farthest_points(points: Tensor, count: int) -> Tensor:
        return _run(_farthest_points, points, count)

    @staticmethod
    def knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
        return _run(_knn, queries, points, k)

    @staticmethod
    def embed(queries: Tensor, points: Tensor, code: AnyCode, width: int) -> Tensor:
        return _run(_embed, queries, points, code, width) if isinstance(code, Code) else code(queries, width)

    @staticmethod
    def stage(points: Tensor, features: Tensor, centres: Tensor, near: Tensor, code: AnyCode, centred: bool) -> Tensor:
        arguments = (points, features, centres, near, code, centred)
        return _run(_stage, *arguments) if isinstance(code, Code) else _stage.reference(*arguments)

    @staticmethod
    def summarize(features: Tensor) -> Tensor:
        return _run(_summarize, features)

    @staticmethod
    def interpolate(queries: Tensor, own: Tensor, points: Tensor, features: Tensor, near: Tensor) -> Tensor:
        return _run(_interpolate, queries, own, points, features, near)

    @staticmethod
    def grid_subsample(values: Tensor, cells: Cells) -> Tensor:
        return _run(_grid_subsample, values, cells.order, cells.starts)

    @staticmethod
    def radius_neighbors(queries: Tensor, lengths: Tensor, grid: SearchGrid, limit: int) -> Tensor:
        return _run(_radius_neighbors, queries, lengths, grid, limit)

    @staticmethod
    def dense(rows: Tensor, weights: Tensor, bias: Tensor, relu: bool) -> Tensor:
        """Without gradients."""
        return _run(_dense, rows, weights, bias, relu)

    @staticmethod
    def interaction(features: Tensor, reach: Reach, weights: Tensor | None, gain: Tensor | None) -> Tensor:
        """Differentiable in features, weights and gain. Half precision is widened.

        float64, and more kernel points than the fused kernels hold, take the reference.
        """
        if features.dtype == torch.float64 or len(reach.kernel_points) > _interaction.MOST_KERNEL_POINTS:
            return _interaction.reference(features, reach, weights, gain)
        weights, gain = (None if values is None else values.float() for values in (weights, gain))
        return _run(_interaction, features.float(), reach, weights, gain)


def _run(operator: ModuleType, *arguments: Any) -> Tensor:
    implementation = getattr(operator, backend_for(arguments[0].device))
    return implementation(*(value.contiguous() if isinstance(value, Tensor) else value for value in arguments))


def _pieces(count: int, width: int) -> Iterator[slice]:
    step = max(1, _VALUES_AT_ONCE // width)
    return (slice(first, first + step) for first in range(0, count, step))


def _check_results(queries: int, width: int) -> None:
    if queries * width > _MOST_RESULTS:
        raise ValueError(f"{queries:,} queries with {width:,} neighbours exceed {_MOST_RESULTS:,} results; split them")
