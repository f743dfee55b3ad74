"""A scene's own frame: where its origin is, and where its ground is."""

import torch
from torch import Tensor

from pcstudio import ops

# In cells. Off the median by no round share, so that no point of a quantised scan lies on a cell's wall.
_ORIGIN_SHIFT = 0.381966
_COLUMN = 32  # cells wide: about a car
_COLUMNS_AROUND = 32
_STEPS_PER_CELL = 256  # of the heights that are sorted


def centred(points: Tensor, cell: float) -> Tensor:
    """float32 points around their median, which moves with the scene and which no outlier can drag away."""
    median = torch.stack([axis.median() for axis in points.T]).double()
    return (points - (median - _ORIGIN_SHIFT * cell)).float()


def columns_of(points: Tensor, cell: float) -> ops.Subsample:
    """The upright columns that hold the points."""
    return ops.grid_subsample(torch.nn.functional.pad(points[:, :2], (0, 1)), _COLUMN * cell)


def ground_level(points: Tensor, columns: ops.Subsample, cell: float) -> Tensor:
    """The z of the ground under each point: the lower quartile of the bottoms of the columns around its own.

    That follows slopes, and passes under cars and furniture and over reflections beneath the road.
    """
    own = columns.inverse.long()
    steps = (points[:, 2] * (_STEPS_PER_CELL / cell)).clamp_(-(2**30), 2**30).long()
    by_column = steps.add_(2**31).add_(own, alpha=2**32).sort().values
    starts = torch.searchsorted(by_column, torch.arange(len(columns.points) + 1, device=points.device) << 32)
    bottoms = by_column[starts[:-1] + starts.diff() // 20]  # a twentieth of the points may be noise
    bottoms = ((bottoms & (2**32 - 1)) - 2**31) * (cell / _STEPS_PER_CELL)

    near = ops.radius_neighbors(columns.points, columns.points, 4 * _COLUMN * cell, _COLUMNS_AROUND).indices
    around = bottoms[near].masked_fill_(near < 0, torch.inf).sort(1).values
    return around.gather(1, (near >= 0).sum(1, keepdim=True) // 4)[:, 0][own]
