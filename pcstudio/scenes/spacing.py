"""The cell size and the neighbour limits that suit a set of scenes, whatever their units and density."""

import math
import statistics
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from pcstudio import checks, ops
from pcstudio.scenes.pyramid import Pyramid

MOST_POINTS = 1 << 18  # of one scene, to measure on
_NEIGHBORS = 16
_QUERIES = 4096
_MOST_CELLS_ACROSS = 100
_MOST_NEIGHBORS = 64
FEWEST_TO_JUDGE, _OTHER_UNITS = 1000, 50  # points; and a ratio of cells that no change of sensor explains


def suited_cell(points: Tensor) -> float:
    """The cell whose ball of 2.5 cells holds 16 points around a typical point; 0 if all points coincide.

    In a very dense scan that would leave the coarsest level too small to see an object, so the scene is also
    at most 100 cells across, the way it is thinnest.
    """
    generator = torch.Generator().manual_seed(0)
    sample = points[torch.randperm(len(points), generator=generator)[:MOST_POINTS].to(points.device)]
    # Equal points have equal projections, and one sort of those is ten times as quick as a sort of rows.
    along, order = (sample.double() * sample.new_tensor([1, math.e, math.pi])).sum(1).sort()
    distinct = sample[order[along.diff(prepend=along[:1] - math.inf) > 0]]
    queries = distinct[:: 1 + len(distinct) // _QUERIES]
    radius = ops.knn(queries, distinct, _NEIGHBORS).distances[:, -1].median().item()
    spacing = radius / 2.5 * math.sqrt(len(sample) / len(points))  # points lie on surfaces
    low, high = (distinct.quantile(share, dim=0, interpolation="nearest") for share in (0.05, 0.95))
    return max(spacing, (high - low).min().item() / _MOST_CELLS_ACROSS)


def common_cell(clouds: Iterable[Tensor]) -> float:
    """The median `suited_cell` to two digits. A stray handful of points among real clouds has no say."""
    found = [(len(points), cell) for points in clouds if (cell := suited_cell(points)) > 0] or [(1, 1.0)]
    enough = min(FEWEST_TO_JUDGE, max(size for size, _ in found) / 2)
    return float(f"{statistics.median(cell for size, cell in found if size >= enough):.2g}")


def check_units(points: Tensor, columns: int, cell: float, name: str) -> None:
    """Refuse a scene whose points would each be alone in the pyramid, or all in one cell.

    Only a scene whose count of upright `columns` is extreme is measured, so the usual case costs nothing.
    """
    if len(points) < FEWEST_TO_JUDGE or 4 < columns < len(points) / 2:
        return
    suited = suited_cell(points)
    if suited and not 1 / _OTHER_UNITS < suited / cell < _OTHER_UNITS:
        raise ValueError(
            f"{name} suits a cell of about {suited:.2g}, but the model's is {cell:g}: is it in other units? Scale its "
            "points to the units of the training scenes, or fit with cell=None on scenes like it"
        )


def suited_limits(
    scenes: Sequence[Tensor], cell: float, levels: int, radii: float | Sequence[float]
) -> tuple[int, ...]:
    """For each level, the neighbour count that nine points in ten stay within."""
    widest = radii if isinstance(radii, int | float) else max(radii)
    most = math.ceil(_MOST_NEIGHBORS * max(1, widest / 2.5) ** 2)
    counts = []
    for points in scenes:
        pyramid = Pyramid.build(points, cell, [most] * levels, radii=radii, upsample=False)
        counts.append([(near >= 0).sum(1) for near in pyramid.neighbors])
    return tuple(math.ceil(torch.cat(level).float().quantile(0.9).item()) for level in zip(*counts, strict=True))


def checked_limits(limits: Sequence[int], levels: int) -> tuple[int, ...]:
    if np.ndim(limits) != 1 or len(limits) != levels:
        raise ValueError(f"limits must be {levels} neighbour counts, one for each level, got {limits!r}")
    return tuple(checks.whole("each limit", limit) for limit in limits)


def middle(points: Tensor) -> Tensor:
    """The rows of at most `MOST_POINTS` points of a centred scene, at their full density."""
    return points.square().sum(1).topk(min(MOST_POINTS, len(points)), largest=False, sorted=False).indices
