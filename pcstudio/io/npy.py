"""NumPy's NPY: a table of points, plain or structured."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcstudio.cloud import Cloud
from pcstudio.io.arrays import load_array
from pcstudio.io.assemble import assemble
from pcstudio.io.columns import holds_points_in_columns, name_columns


def read(path: Path, columns: Sequence[str] | None = None) -> Cloud:
    with path.open("rb") as stream:
        array = load_array(stream, path.stat().st_size)
    return assemble(columns_of(array, path, columns))


def columns_of(array: np.ndarray, path: Path, names: Sequence[str] | None) -> list[tuple[str, np.ndarray]]:
    if array.dtype.names:
        rows = array.reshape(-1)
        parts = [rows[name] for name in array.dtype.names]
        return name_columns(parts, path, array.dtype.names if names is None else names)
    table = array[0] if array.ndim == 3 and len(array) == 1 else array
    if table.ndim != 2 or table.shape[1] < 3 or not len(table) or table.dtype.kind not in "fiu":
        raise ValueError(f"expected one cloud, (N, 3 or more) numbers, but it holds {array.dtype} {array.shape}")
    if holds_points_in_columns(len(table), table.shape[1], names):
        table = table.T
    return name_columns(list(table.T), path, names)
