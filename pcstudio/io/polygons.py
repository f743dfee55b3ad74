"""Split a mesh's polygons into triangles."""

from collections.abc import Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

# Clipping ears takes quadratic time or worse.
MAX_CONCAVE_CORNERS = 5000
_TRIES_PER_CORNER = 20


class Polygons(NamedTuple):
    sizes: np.ndarray  # (F,) corners in each polygon
    corners: np.ndarray  # (sum of sizes,) vertex indices

    @classmethod
    def of(cls, rows: np.ndarray | Sequence[Sequence[float]]) -> "Polygons":
        if isinstance(rows, np.ndarray):
            return cls(np.full(len(rows), rows.shape[1]), rows.reshape(-1))
        return cls(np.array([len(row) for row in rows], np.int64), np.fromiter(chain.from_iterable(rows), np.float64))

    @classmethod
    def of_strips(cls, strips: np.ndarray | Sequence[Sequence[float]]) -> "Polygons":
        """Each run of three indices is a triangle, every second one wound backwards; -1 starts a new strip."""
        indices = np.concatenate([np.append(-1, strip) for strip in strips])
        places = np.arange(len(indices))
        since_start = places - np.maximum.accumulate(np.where(indices == -1, places, 0))
        ends = places[since_start >= 3]
        backwards = 1 - since_start[ends] % 2
        return cls.of(indices[np.stack([ends - 2 + backwards, ends - 1 - backwards, ends], axis=1)])


def triangulate(polygons: Polygons, points: np.ndarray) -> np.ndarray:
    """(T, 3) triangles in the polygons' order, covering the same surface. Points and lines give none."""
    sizes, corners = polygons
    valid = (corners >= 0) & (corners < len(points))
    if corners.dtype.kind == "f":
        valid &= corners == np.rint(corners)
    if not valid.all():
        raise ValueError(f"a face uses vertex {corners[~valid][0]:g} (counting from 0), but there are {len(points):,}")
    corners = corners.astype(np.int64)
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    counts = np.maximum(sizes - 2, 0)
    first_corner, first_triangle = sizes.cumsum() - sizes, counts.cumsum() - counts
    triangles = np.empty((counts.sum(), 3), np.int64)
    for size in np.unique(sizes[sizes >= 3]):
        chosen = np.flatnonzero(sizes == size)
        rings = corners[first_corner[chosen, None] + np.arange(size)]
        with np.errstate(all="ignore"):  # corners without a position are dropped later
            triangles[first_triangle[chosen, None] + np.arange(size - 2)] = _split(rings, points)
    return triangles


def _split(rings: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(F, S) polygons to (F, S - 2, 3) triangles: a fan from the first corner, unless that folds over."""
    size = rings.shape[1]
    fan = np.array([(0, corner, corner + 1) for corner in range(1, size - 1)])
    triangles = rings[:, fan]
    if size == 3:
        return triangles
    spokes = points[rings].astype(np.float64) - points[rings[:, :1]]
    areas = np.cross(spokes[:, 1:-1], spokes[:, 2:])
    normals = areas.sum(axis=1)
    folded = (np.einsum("fti,fi->ft", areas, normals) < -1e-9 * (normals**2).sum(axis=1, keepdims=True)).any(axis=1)
    if size == 4:
        triangles[folded] = np.roll(rings[folded], 1, axis=1)[:, fan]
        return triangles
    for face in np.flatnonzero(folded):
        across = spokes[face, np.abs(spokes[face]).sum(axis=1).argmax()]
        up = np.cross(normals[face], across)
        triangles[face] = rings[face, _clip_ears(spokes[face] @ across + 1j * (spokes[face] @ up))]
    return triangles


def _clip_ears(outline: np.ndarray) -> np.ndarray:
    """Triangles of an anticlockwise outline in the complex plane."""
    if len(outline) > MAX_CONCAVE_CORNERS:
        raise ValueError(f"a concave face has {len(outline):,} corners; the limit is {MAX_CONCAVE_CORNERS:,}")
    left = list(range(len(outline)))
    triangles = []
    at = misses = 0
    tries = count(1)
    while len(left) > 3 and misses < len(left):
        if next(tries) > _TRIES_PER_CORNER * len(outline):
            raise ValueError(
                f"a concave face of {len(outline):,} corners is too winding to split; triangulate the mesh"
            )
        at %= len(left)
        ear = left[at - 1], left[at], left[(at + 1) % len(left)]
        a, b, c = outline[list(ear)]
        inside = (outline != a) & (outline != b) & (outline != c)
        for start, end in ((a, b), (b, c), (c, a)):
            inside &= ((outline - start) * (end - start).conjugate()).imag >= 0
        if ((c - a) * (b - a).conjugate()).imag >= 0 and not inside.any():
            triangles.append(ear)
            del left[at]
            at, misses = at - 1, 0  # in a narrow band, the only other ear is beside this one
        else:
            at, misses = at + 1, misses + 1
    # What remains is one triangle, or an outline that crosses itself and has no right answer.
    return np.array(triangles + [(left[0], left[i], left[i + 1]) for i in range(1, len(left) - 1)])
