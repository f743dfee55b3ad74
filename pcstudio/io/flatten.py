"""Turn a Cloud into named columns of single values, as PLY, LAS and CSV hold them."""

import warnings

import numpy as np

from pcstudio.cloud import Cloud
from pcstudio.io.assemble import Columns, as_bytes
from pcstudio.io.names import candidates, plain, unused


def flatten(cloud: Cloud) -> tuple[Columns, Columns]:
    """The geometry (x, y, z, red, green, blue, nx, ny, nz), and the scalar fields with "label" first."""
    fields = dict(cloud.fields)
    geometry = dict(zip("xyz", cloud.points.T, strict=True))
    if "colors" in fields and fields["colors"].shape[1:] in ((3,), (4,)) and fields["colors"].dtype.kind in "fiu":
        colors = as_bytes(fields.pop("colors"))
        geometry.update(zip(("red", "green", "blue", "alpha"), colors.T, strict=False))
    if "normals" in fields and fields["normals"].shape[1:] == (3,):
        geometry.update(zip(("nx", "ny", "nz"), fields.pop("normals").T, strict=True))

    # Names under which a field would come back as something else.
    taken = set(geometry) if cloud.labels is None else {*geometry, "label"}
    if "red" not in geometry:
        taken |= {plain(name) for names in candidates("colors", map(str, fields)) for name in names}
    scalars = {} if cloud.labels is None else {"label": cloud.labels}
    for field, values in fields.items():
        for name, column in _split(str(field), values).items():
            line = " ".join(name.splitlines()).strip()
            free = unused(f"{line}_field" if plain(line) in taken or not plain(line) else line, scalars)
            if free != name:
                warnings.warn(f"field {name!r} is written as {free!r}, so that it can be read back", stacklevel=4)
            scalars[free] = column
    return geometry, scalars


def _split(name: str, values: np.ndarray) -> Columns:
    if values.ndim > 2 or values.shape[1:] == (0,) or values.dtype.kind not in "fiubUSOT":
        raise ValueError(f"field {name!r} ({values.dtype}, shape {values.shape}) fits only in an .npz file")
    if values.dtype.kind == "b":
        values = values.astype(np.uint8)
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    return {name: values} if values.ndim == 1 else {f"{name}[{i}]": column for i, column in enumerate(values.T)}


def exactly_as(name: str, values: np.ndarray, types: tuple[str, ...]) -> np.ndarray:
    """`values` in their own type if it is among `types`, else in the first that changes none of them."""
    if values.dtype.kind not in "fiu":
        raise ValueError(f"field {name!r} holds text, which fits only in a .csv or .npz file")
    if values.dtype.str[1:] in types:
        return values
    for kind in types:
        if (converted := converted_exactly(values, np.dtype(kind))) is not None:
            return converted
    raise ValueError(f"field {name!r} has {values.dtype} values that this format would round; write an .npz file")


def converted_exactly(values: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    with np.errstate(invalid="ignore", over="ignore"):
        converted = values.astype(dtype)
        # Compared both ways: one catches wrapping, the other the rounding of large integers.
        same = all(np.array_equal(form, values, equal_nan=True) for form in (converted, converted.astype(values.dtype)))
    return converted if same else None


def warn_of_faces(cloud: Cloud, kind: str) -> None:
    if cloud.faces is not None and len(cloud.faces):
        warnings.warn(f"{kind} holds no faces, so only the vertices are written; PLY and NPZ keep them", stacklevel=4)
