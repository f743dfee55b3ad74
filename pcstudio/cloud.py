"""A point cloud or mesh, with whatever is known about each point."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def as_array(values: Any) -> np.ndarray:
    """A NumPy array from an array, a nested list or a torch tensor on any device."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()  # NumPy has no bfloat16
    return np.asarray(values)


class Cloud:
    """Points in 3D, and optionally their labels, triangles and other per-point values.

    Args:
        points: (N, 3) positions. float64 is kept, since map coordinates need it.
        labels: (N,) whole numbers; -1 means unlabelled.
        faces: (F, 3) indices into `points`, for a mesh.
        fields: per-point arrays by name: "colors" ((N, 3) uint8), "normals", "intensity" or any other.
        dropped: how many rows of the file had no finite position and were left out.

    Each argument is kept as the attribute of its name, as NumPy arrays that are not copied where their type fits.
    `len(cloud)` is N.

    Raises:
        ValueError: if the shapes do not match, or a face uses a point that is not there.
    """

    def __init__(
        self,
        points: ArrayLike,
        labels: ArrayLike | None = None,
        faces: ArrayLike | None = None,
        fields: Mapping[str, ArrayLike] | None = None,
        *,
        dropped: int = 0,
    ) -> None:
        xyz = as_array(points)
        if xyz.ndim != 2 or xyz.shape[1] != 3 or xyz.dtype.kind not in "fiu":
            raise ValueError(f"points must be an (N, 3) array of numbers, got {xyz.dtype} of shape {xyz.shape}")
        self.points: np.ndarray = xyz.astype(np.result_type(xyz.dtype, np.float32), copy=False)
        self.labels = None if labels is None else whole_numbers(labels, "labels")
        self.faces = None if faces is None else whole_numbers(faces, "faces")
        self.fields = {name: as_array(values) for name, values in (fields or {}).items()}
        self.dropped = dropped
        self._check()

    def _check(self) -> None:
        count = len(self)
        if self.labels is not None and self.labels.shape != (count,):
            raise ValueError(f"labels must have shape ({count},), one per point, got {self.labels.shape}")
        for name, values in self.fields.items():
            if values.shape[:1] != (count,):
                raise ValueError(f"field {name!r} must have {count} rows, one per point, got shape {values.shape}")
        if self.faces is None:
            return
        if self.faces.ndim != 2 or self.faces.shape[1] != 3:
            raise ValueError(f"faces must be (F, 3) triangles, got shape {self.faces.shape}")
        if self.faces.size and not 0 <= self.faces.min() <= self.faces.max() < count:
            raise ValueError(f"faces must index the {count} points, got {self.faces.min()} to {self.faces.max()}")

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        facts = [f"{len(self):,} points"]
        if self.faces is not None:
            facts.append(f"{len(self.faces):,} faces")
        if self.labels is not None:
            facts.append("labelled")
        if self.fields:
            facts.append(f"fields={list(self.fields)}")
        if self.dropped:
            facts.append(f"{self.dropped:,} rows dropped")
        return f"Cloud({', '.join(facts)})"


def whole_numbers(values: ArrayLike, name: str) -> np.ndarray:
    """`values` as an integer array. Floats are accepted where they are whole, as text files hold them."""
    array = as_array(values)
    if array.dtype.kind == "i":
        return array
    if array.dtype.kind in "ub":
        return array.astype(np.int32 if array.dtype.itemsize < 4 else np.int64)
    if array.dtype.kind == "f" and np.isfinite(array).all() and (array == np.rint(array)).all():
        return array.astype(np.int64)
    raise ValueError(f"{name} must be whole numbers, got other values of type {array.dtype}")


def sample_surface(mesh: Cloud, count: int, seed: int = 0) -> np.ndarray:
    """`count` float64 points spread evenly over a mesh's area; its vertices where it has no area."""
    points = mesh.points.astype(np.float64)
    if mesh.faces is None:
        return points
    corner, second, third = points[mesh.faces].transpose(1, 0, 2)
    edge_a, edge_b = second - corner, third - corner
    covered = np.linalg.norm(np.cross(edge_a, edge_b), axis=1).cumsum()
    if not covered.size or not covered[-1] > 0:
        return points
    jitter, a, b = np.random.default_rng(seed).random((3, count))
    # One draw from each equal slice of the area leaves fewer holes than independent draws.
    face = np.searchsorted(covered, (np.arange(count) + jitter) * (covered[-1] / count)).clip(max=len(covered) - 1)
    outside = a + b > 1
    a, b = np.where(outside, 1 - a, a), np.where(outside, 1 - b, b)
    return corner[face] + a[:, None] * edge_a[face] + b[:, None] * edge_b[face]
