"""Each point's part, and the categories that parts imply."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pcstudio.cloud import Cloud, whole_numbers
from pcstudio.shapes.inputs import Shapes


def one_per_point(shapes: Shapes, parts: Any) -> list[np.ndarray]:
    """The given parts, or else the Clouds' own labels, checked against the shapes' sizes."""
    if parts is None:
        parts = [item.labels if isinstance(item, Cloud) else None for item in shapes.items]
    elif shapes.single:
        parts = [parts]
    if len(parts) != len(shapes):
        raise ValueError(f"expected parts for {len(shapes)} shapes, got them for {len(parts)}")
    checked = []
    for index, given in enumerate(parts):
        if given is None:
            raise ValueError(f"shape {index} has no part labels; pass parts, or Clouds with labels")
        labels, size = whole_numbers(given, f"the parts of shape {index}"), len(shapes.points(index))
        if labels.shape != (size,):
            raise ValueError(f"shape {index} has {size} points, but its parts have shape {labels.shape}")
        if labels.min() < -1:
            raise ValueError(f"parts count from 0, with -1 for unlabelled, but shape {index} has {labels.min()}")
        checked.append(labels)
    return checked


def present(parts: np.ndarray) -> np.ndarray:
    """The parts that some point has, sorted."""
    return np.unique(parts[parts >= 0])


def implied_categories(parts_of_shapes: Sequence[np.ndarray]) -> np.ndarray:
    """Shapes are of one category if a chain of shared parts joins them. Each shape needs a part."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    columns = np.unique(np.concatenate(parts_of_shapes), return_inverse=True)[1]
    sizes = np.array([len(parts) for parts in parts_of_shapes])
    firsts = columns[sizes.cumsum() - sizes]
    links = coo_array((np.ones(len(columns)), (firsts.repeat(sizes), columns)), shape=(columns.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][firsts]
