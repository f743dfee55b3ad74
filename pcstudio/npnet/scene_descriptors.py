"""What the training-free scene model knows about each cell. Nothing in it is learnt, or changes with a turn about z.

Each level of the pyramid describes its points' neighbourhoods: their form, a Gaussian code of their offsets, and
their features. Coarser levels add the mean form of the finer neighbourhoods around them, which is texture, and the
extent of their upright column. A cell's descriptor joins its own row with those of the cells that hold it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pcstudio import ops
from pcstudio.scenes.inputs import Inputs
from pcstudio.scenes.pyramid import Pyramid
from pcstudio.shapes.inputs import slices

LEVELS = 5
# In finest cells: smoothing, then a coarsest cell, its radius and its neighbour's cell, then that one's texture.
REACH = 10 + 16 + 40 + 16 + 14
_SMOOTHING_ROUNDS = 4
_TEXTURED_LEVELS = 3
# Lengths are in cells of their level.
_HEIGHT_ANCHORS, _DISTANCE_ANCHORS, _CODE_WIDTH = (-2.0, -1.0, 0.0, 1.0, 2.0), (0.0, 1.1, 2.2), 0.7
_NOISE, _BLUR = 4e-4, 0.02  # variances below which a thickness, and a surface's direction, mean nothing
_EVEN_HEIGHT = 4  # heights count evenly up to here, and by their logarithm above


@dataclass(frozen=True)
class SceneDescriptors:
    """Kept level by level, in a fifth of the memory that joined rows would take."""

    pyramid: Pyramid
    tables: list[Tensor]  # for each level, a row for each of its points
    cues: Tensor  # (C, cells): what tells that two neighbours are on one surface

    @classmethod
    def of(cls, inputs: Inputs, points: Tensor, features: Tensor) -> "SceneDescriptors":
        """From a scene or a tile, as `inputs.tensors` gives it."""
        pyramid = Pyramid.build(points, inputs.cell, inputs.limits, upsample=False)
        values, textures, tables = _stretched(inputs, features), points.new_empty(len(points), 0), []
        for level, near in enumerate(pyramid.neighbors):
            values, textures = pyramid.pooled(torch.cat([values, textures], 1), level).tensor_split(
                [values.shape[1]], 1
            )
            form, code = _geometry(pyramid.points[level], near, inputs.cell * 2**level)
            around = neighbor_means(torch.cat([values, values.square(), textures], 1), near)
            mean, square, texture = around.tensor_split([values.shape[1], 2 * values.shape[1]], 1)
            spread = (square - mean.square()).clamp_(min=0).sqrt_().add_(0.05).log_()
            column = [_column(pyramid, level)] if level else []
            varying = [part[:, 1:] for part in (values, mean, spread)]  # the first feature is constant
            tables.append(torch.cat([form, code, *varying, texture, *column], 1))
            if not level:
                fields = values[:, [c for c in range(1, inputs.width) if c != inputs.columns("height").start]]
                cues = torch.cat([3 * form[:, 3:4], fields / max(1, fields.shape[1]) ** 0.5], 1).T.contiguous()
            if level < _TEXTURED_LEVELS:
                textures = torch.cat([textures, form], 1)
        return cls(pyramid, tables, cues)

    def __len__(self) -> int:
        return len(self.tables[0])

    def __getitem__(self, cells: Tensor) -> Tensor:
        """The descriptors of some cells of level 0."""
        parts = [self.tables[0].index_select(0, cells)]
        for table, inverse in zip(self.tables[1:], self.pyramid.inverse[1:], strict=True):
            cells = inverse[cells]
            parts.append(table.index_select(0, cells))
        return torch.cat(parts, 1)

    def smoothed(self, scores: Tensor) -> Tensor:
        """The cells' scores averaged among neighbours, but not across a fold or a change of colour."""
        links = []
        for rows, near, filled in neighborhoods(self.pyramid.neighbors[0]):
            gaps = (
                cue.index_select(0, near.view(-1)).view_as(near).sub_(cue[rows, None]).square_() for cue in self.cues
            )
            links.append((near, torch.stack(list(gaps)).sum(0).clamp_(max=30).neg_().exp_().mul_(filled)))
        for _ in range(_SMOOTHING_ROUNDS):
            scores = torch.cat([weighted_means(scores, near, weights) for near, weights in links])
        return scores


def neighborhoods(near: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Piece by piece: some rows, their (n, H) neighbours with the nearest in empty slots, and 0 or 1 for each slot."""
    step = 1 + (1 << (24 if near.is_cuda else 16)) // near.shape[1]  # on a CPU, a piece stays in its cache
    for rows in slices(len(near), step):
        piece, own = near[rows], torch.arange(rows.start, rows.stop, dtype=near.dtype, device=near.device)
        yield rows, torch.where(piece < 0, own[:, None], piece), (piece >= 0).float()


def weighted_means(values: Tensor, near: Tensor, weights: Tensor) -> Tensor:
    """(n, C) means of the rows `near`, without an (n, H, C) array."""
    weights = weights / weights.sum(1, keepdim=True).clamp_(min=1e-30)
    return functional.embedding_bag(near, values, mode="sum", per_sample_weights=weights)


def neighbor_means(values: Tensor, near: Tensor) -> Tensor:
    """(N, C) plain means over each row's neighbours."""
    return torch.cat([weighted_means(values, piece, filled) for _, piece, filled in neighborhoods(near)])


def _stretched(inputs: Inputs, features: Tensor) -> Tensor:
    """The features, with a height that tells a kerb from the road as well as a roof from a wall."""
    features, height = features.clone(), inputs.columns("height")
    if "height" in inputs.names:
        in_cells = (features[:, height] * inputs.spread[height.start - 1] + inputs.mean[height.start - 1]) / inputs.cell
        features[:, height] = (in_cells / _EVEN_HEIGHT).asinh()
    return features


def _geometry(points: Tensor, near: Tensor, cell: float) -> tuple[Tensor, Tensor]:
    """Each neighbourhood's (N, 5) form, and the (N, 8) mean code of its heights and horizontal distances."""
    axes, moments, codes = points.T.contiguous(), [], []
    for rows, piece, filled in neighborhoods(near):
        # Slots run down and points across, so that every sum is of whole rows.
        slots, weights = piece.T.contiguous(), filled.T.contiguous()
        count = weights.sum(0)
        x, y, z = (axis.index_select(0, slots.view(-1)).view_as(slots).sub_(axis[rows]).div_(cell) for axis in axes)
        xx, yy = x * x, y * y
        terms = (x, y, z, xx, yy, z * z, x * y, x * z, y * z)  # 0 in empty slots
        moments.append(torch.stack([count, *(term.sum(0) for term in terms)]))
        coded = [(z, anchor) for anchor in _HEIGHT_ANCHORS]
        distance = xx.add_(yy).sqrt_()
        coded += [(distance, anchor) for anchor in _DISTANCE_ANCHORS]
        bumps = ((value - anchor).square_().mul_(-1 / _CODE_WIDTH).exp_().mul_(weights) for value, anchor in coded)
        codes.append(torch.stack([bump.sum(0) for bump in bumps]) / count.clamp(min=1))
    return _form(torch.cat(moments, 1)), torch.cat(codes, 1).T


def _form(sums: Tensor) -> Tensor:
    """Length, width, thickness, how level the surface is, and density, from a count and nine sums of offsets.

    Ratios of the covariance's invariants stand in for its eigenvalues: they are smooth, and need no solver.
    """
    count = sums[0].clamp(min=1)
    x, y, z, xx, yy, zz, xy, xz, yz = sums[1:].double() / count
    xy, xz, yz = xy - x * y, xz - x * z, yz - y * z
    variances = (xx - x * x, yy - y * y, zz - z * z)

    def minors(floor: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The trace, the sum of 2×2 minors, the determinant and the horizontal minor, with `floor` added."""
        a, b, c = (variance + floor for variance in variances)
        flat = a * b - xy * xy
        determinant = c * flat + 2 * xy * xz * yz - a * yz * yz - b * xz * xz
        return a + b + c, flat + (a + b) * c - xz * xz - yz * yz, determinant, flat

    trace, pairs, determinant, _ = minors(_NOISE)
    _, blurred, _, flat = minors(_BLUR)
    form = [trace.sqrt(), (pairs / trace).sqrt(), (determinant / pairs).log() / 2, flat / blurred, count.log()]
    return torch.stack([column.float() for column in form], 1)


def _column(pyramid: Pyramid, level: int) -> Tensor:
    """How far each point's upright column reaches above it, below it and in all, and how full it is."""
    points, side = pyramid.points[level], pyramid.cell * 2**level
    own = ops.grid_subsample(functional.pad(points[:, :2], (0, 1)), side).inverse.long()
    z = points[:, 2] / side
    top, bottom = (
        torch.zeros_like(z).scatter_reduce_(0, own, z, way, include_self=False)[own] for way in ("amax", "amin")
    )
    return torch.stack([top - z, z - bottom, top - bottom, torch.bincount(own)[own]], 1).asinh_()
