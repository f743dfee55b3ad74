"""One descriptor for each point of a shape."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcstudio import devices
from pcstudio.kernels.interpolate import NEIGHBOURS
from pcstudio.npnet.encoding.codes import CodeFunction
from pcstudio.npnet.encoding.cues import point_cues
from pcstudio.npnet.encoding.encoder import Encoder
from pcstudio.npnet.encoding.levels import Skeleton
from pcstudio.ops import unchecked
from pcstudio.progress import progress
from pcstudio.shapes.inputs import Shapes
from pcstudio.shapes.sampling import Frame, snapped

_FARTHEST = 1e6  # radii
_POINTS_AT_ONCE = 1 << 14


class Piece(NamedTuple):
    """Descriptors of some points of some shapes of one size."""

    shapes: Sequence[int]
    size: int  # of each whole shape
    rows: slice
    descriptors: Tensor  # (shapes, rows, D)


class PointEncoder(Encoder):
    """NPNet's encoder and inverse-distance decoder: a descriptor for every point, with no training.

    The options are those of `ShapeEncoder`. The stages see `points` points of a shape; each input point then
    joins its own code to what it interpolates from the first stage, so a shape may have any size.
    """

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "npnet": {},
        "npnet-shapenetpart": {},
        "point-nn": {"code": "fourier", "k": 90, "stages": 4},
    }

    def __init__(
        self,
        *,
        dim: int = 144,
        k: int = 70,
        stages: int = 2,
        sigma0: float = 0.6729,
        fixed_sigma: float | None = None,
        fixed_blend: float | None = None,
        code: str | CodeFunction = "hybrid",
        points: int = 1024,
        normalize: bool = True,
        centred: bool = True,
        device: devices.Device = None,
    ) -> None:
        self.dim = dim
        self.k = k
        self.stages = stages
        self.sigma0 = sigma0
        self.fixed_sigma = fixed_sigma
        self.fixed_blend = fixed_blend
        self.code = code
        self.points = points
        self.normalize = normalize
        self.centred = centred
        self.device = device

    @property
    def width(self) -> int:
        """D, the length of a descriptor."""
        return int(self.dim) * (2 ** (int(self.stages) + 1) - 1)

    def transform(self, shapes: Any) -> Any:
        """float32 descriptors in input order: (B, N, D) for an array, a list for a list, (N, D) for a Cloud."""
        self.check()
        shapes = Shapes.of(shapes)
        out = shapes.per_point(np.float32, self.width)
        with progress("Encoding points", len(shapes)) as advance:
            for piece in self.pieces(shapes, range(len(shapes))):
                for index, descriptors in zip(piece.shapes, piece.descriptors, strict=True):
                    torch.from_numpy(out[index][piece.rows]).copy_(descriptors)
                advance(len(piece.shapes) * (piece.rows.stop == piece.size))
        return out[0] if shapes.single else out

    def pieces(self, shapes: Shapes, indices: Sequence[int], cues: bool = False) -> Iterator[Piece]:
        """The descriptors of these shapes on the device, in order and within the memory budget.

        With `cues`, each is followed by the point's `point_cues`.
        """
        device = devices.resolve(self.device)
        for chunk in self.chunks(len(indices)):
            members = indices[chunk.start : chunk.stop]
            skeleton = Skeleton.build(
                self.sampled(shapes, members), k=self.k, stages=self.stages, normalize=self.normalize
            )
            first_stage, done = self._decoded(skeleton), 0
            for run in shapes.runs(members, device):
                size = run.shape[1]
                step = max(1, devices.memory_budget(device) // (8 * self.width * min(size, _POINTS_AT_ONCE)))
                for points in run.split(step):
                    these = slice(done, done + len(points))
                    for first in range(0, size, _POINTS_AT_ONCE):
                        rows = slice(first, min(first + _POINTS_AT_ONCE, size))
                        yield Piece(
                            members[these], size, rows, self._at(points[:, rows], skeleton, first_stage, these, cues)
                        )
                    done = these.stop

    def _decoded(self, skeleton: Skeleton) -> Tensor:
        """The first stage's features, followed by those interpolated from all coarser stages."""
        own, points, grid = self.features(skeleton), skeleton.points, skeleton.grid
        features = own[-1]
        for fine in range(self.stages - 1, 0, -1):
            near = _nearest(grid[fine], grid[fine + 1])
            features = unchecked.interpolate(points[fine], own[fine], points[fine + 1], features, near)
        return features

    def _at(self, points: Tensor, skeleton: Skeleton, first_stage: Tensor, these: slice, cues: bool) -> Tensor:
        placed = Frame(*(part[these] for part in skeleton.frame)).place(points, self.normalize)
        if self.normalize:  # a mesh's unused vertices can lie anywhere
            placed = placed.clamp(-_FARTHEST, _FARTHEST)
        queries = placed.float()
        own = unchecked.embed(queries, skeleton.points[0][these], self.position_code(), self.dim)
        near = _nearest(snapped(placed).float() if self.normalize else queries, skeleton.grid[1][these])
        descriptors = unchecked.interpolate(queries, own, skeleton.points[1][these], first_stage[these], near)
        return torch.cat([descriptors, point_cues(queries, skeleton.points[0][these])], 2) if cues else descriptors


def _nearest(queries: Tensor, points: Tensor) -> Tensor:
    return unchecked.knn(queries, points, min(NEIGHBOURS, points.shape[1]))
