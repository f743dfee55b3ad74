"""NumPy's NPZ: one array to each part of a cloud. It is the one format that keeps every field as it is."""

import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcstudio.cloud import Cloud
from pcstudio.io.arrays import add_array, opened
from pcstudio.io.assemble import assemble
from pcstudio.io.names import candidates, is_known
from pcstudio.io.npy import columns_of
from pcstudio.io.polygons import Polygons

_FACES = ("faces", "triangles")
_WIDEST_UNNAMED = 16  # a wider array among others is an image or descriptors
# Wraps the name of a field that would otherwise be read as something else.
_BEFORE, _AFTER = "fields/", "/values"


def read(path: Path, columns: Sequence[str] | None = None) -> Cloud:
    with opened(path) as archive:
        arrays = dict(archive)
    faces = next((arrays.pop(name) for name in _FACES if name in arrays), None)
    if faces is not None and (faces.ndim != 2 or faces.dtype.kind not in "fiu"):
        raise ValueError(f"its faces must be an (F, 3) array of indices, not {faces.dtype} {faces.shape}")
    tables = [name for name, values in arrays.items() if values.ndim == 2 and 3 <= values.shape[1] <= _WIDEST_UNNAMED]
    longest = max((len(values) for values in arrays.values() if values.ndim), default=0)
    tables = [name for name in tables if len(arrays[name]) == longest and not is_known(name)]
    only = list(arrays) if len(arrays) == 1 else tables
    names = next(iter(candidates("points", arrays)), only if len(only) == 1 else [])
    if not names:
        raise ValueError(f"none of its arrays ({', '.join(arrays)}) is named 'points', 'xyz', or 'x', 'y' and 'z'")
    if len(names) == 1 and (arrays[names[0]].shape[1:] != (3,) or columns is not None):
        named = columns_of(arrays.pop(names[0]), path, columns)
    elif columns is not None:
        raise ValueError("columns= does not apply, since its arrays are named")
    else:
        named = [(name if len(names) == 3 else "points", np.atleast_1d(arrays.pop(name))) for name in names]
    rows = len(named[0][1])
    if any(len(values) != rows for _, values in named):
        raise ValueError("its x, y and z differ in length")
    for name, values in arrays.items():
        if values.shape[:1] == (rows,):
            named.append((name, values))
        elif is_known(name) and values.size > 1:
            raise ValueError(f"its array {name!r} has {len(values):,} rows for {rows:,} points")
        else:
            warnings.warn(f"{path}: {name!r} is left out, since it has no row for each point", stacklevel=3)
    cloud = assemble(named, None if faces is None else Polygons.of(faces))
    cloud.fields = {
        name.removeprefix(_BEFORE).removesuffix(_AFTER) if name.startswith(_BEFORE) else name: values
        for name, values in cloud.fields.items()
    }
    return cloud


def write(path: Path, cloud: Cloud) -> None:
    arrays = {"points": cloud.points, "labels": cloud.labels, "faces": cloud.faces}
    for field, values in cloud.fields.items():
        name = str(field)
        if values.dtype.kind in "OT":
            if not all(isinstance(value, str) for value in values.flat):
                raise ValueError(f"field {name!r} holds Python objects; convert it to numbers or text")
            values = np.array(values.tolist(), str)
        special = is_known(name) or name in _FACES or name.startswith(_BEFORE) or name.endswith(("]", ".npy"))
        arrays[_BEFORE + name + _AFTER if special and name not in ("colors", "normals", "intensity") else name] = values
    # numpy.savez takes names as keywords, so it cannot store a field named "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            if array is not None:
                add_array(archive, name, array)
