"""NumPy's NPY: a table of points, plain or structured. Pickles never load."""

import math
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from pcstudio.cloud import Cloud
from pcstudio.io.assemble import assemble
from pcstudio.io.columns import channels_first, name_columns
from pcstudio.io.rows import check_count


def read(path: Path, columns: Sequence[str] | None = None) -> Cloud:
    with path.open("rb") as stream:
        array = load_array(stream, path.stat().st_size)
    return assemble(columns_of(array, path, columns))


def load_array(stream: IO[bytes], size: int) -> np.ndarray:
    """The array in a stream of `size` bytes. NumPy alone would allocate whatever the header claims."""
    try:
        first_version = npy_format.read_magic(stream) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if first_version else npy_format.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    except (ValueError, SyntaxError, TokenError, TypeError) as error:
        raise ValueError(f"it is truncated or not NumPy data ({error})") from error
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded; save plain arrays")
    check_count(math.prod(shape) * max(dtype.itemsize, 1), size - stream.tell(), "bytes of values")
    stream.seek(0)
    return npy_format.read_array(stream, allow_pickle=False)


def columns_of(array: np.ndarray, path: Path, names: Sequence[str] | None) -> list[tuple[str, np.ndarray]]:
    if array.dtype.names:
        rows = array.reshape(-1)
        parts = [rows[name] for name in array.dtype.names]
        return name_columns(parts, path, array.dtype.names if names is None else names)
    table = array[0] if array.ndim == 3 and len(array) == 1 else array
    if table.ndim != 2 or table.shape[1] < 3 or not len(table) or table.dtype.kind not in "fiu":
        raise ValueError(f"expected one cloud, (N, 3 or more) numbers, but it holds {array.dtype} {array.shape}")
    if names is None and channels_first(*table.shape):
        table = table.T
    return name_columns(list(table.T), path, names)
