"""Build a Cloud from a file's named columns. Every reader ends here."""

import re
import warnings
from collections.abc import Iterable

import numpy as np

from pcstudio.cloud import Cloud
from pcstudio.io.names import candidates, unused
from pcstudio.io.polygons import Polygons, triangulate

Columns = dict[str, np.ndarray]


def assemble(named: Iterable[tuple[str, np.ndarray]], polygons: Polygons | None = None) -> Cloud:
    """Give each column its role by name, and drop the rows that have no finite position."""
    columns: Columns = {}
    for name, values in named:
        if name in columns and name.lower() in ("x", "y", "z"):
            raise ValueError(f"two columns are named {name!r}")
        columns[unused(name, columns)] = values
    listed = ", ".join(list(columns)[:20])
    points = _take_vectors(columns, "points")
    if points is None:
        raise ValueError(f"found no x, y and z numbers among its columns ({listed})")
    faces = None if polygons is None else triangulate(polygons, points)

    rows = len(points)
    if not np.isfinite(points).all():
        kept = np.isfinite(points).all(axis=1)
        points = points[kept]
        columns = {name: values[kept] for name, values in columns.items()}
        if faces is not None:
            faces = (np.cumsum(kept) - 1)[faces[kept[faces].all(axis=1)]]

    labels = _take_labels(columns)
    fields = {
        "colors": _take_colors(columns),
        "normals": _take_vectors(columns, "normals"),
        "intensity": _take_intensity(columns),
    }
    found = {name: values for name, values in fields.items() if values is not None}
    for name, values in _regrouped(columns).items():
        found[unused(name, found)] = _own(values)
    return Cloud(points, labels, faces if faces is not None and len(faces) else None, found, dropped=rows - len(points))


def is_whole(values: np.ndarray) -> bool:
    if values.dtype.kind != "f":
        return values.dtype.kind in "iub"
    with np.errstate(invalid="ignore"):
        return bool(np.isfinite(values).all() and (values == np.rint(values)).all())


def as_bytes(colors: np.ndarray) -> np.ndarray:
    """Colours as uint8, from 0 to 1, 0 to 255 or 0 to 65535. A missing value is black."""
    if colors.dtype == np.uint8:
        return colors
    if colors.dtype.kind == "f":
        colors = np.nan_to_num(colors)
    low, high = float(colors.min(initial=0)), float(colors.max(initial=0))
    if low < -0.01 or high > 65535:
        raise ValueError(f"its colours run from {low:g} to {high:g}, not within 0 to 1, 0 to 255 or 0 to 65535")
    if high >= 256:
        return (colors.astype(np.uint16, copy=False) >> 8).astype(np.uint8)
    if colors.dtype.kind == "f":
        # Filtered and interpolated colours overshoot 1 a little.
        colors = np.rint(colors * (255 if high < 2 else 1)).clip(0, 255)
    return colors.astype(np.uint8)


def _own(values: np.ndarray) -> np.ndarray:
    """A writable array in native byte order that does not keep the file's buffer alive."""
    return np.require(values, values.dtype.newbyteorder("="), ["C", "W", "O", "E"])


def _take_vectors(columns: Columns, role: str) -> np.ndarray | None:
    for names in candidates(role, columns):
        parts = [columns[name] for name in names]
        shape = () if len(parts) == 3 else (3,)
        if all(part.dtype.kind in "fiu" and part.shape[1:] == shape for part in parts):
            for name in names:
                del columns[name]
            return _own(np.stack(parts, axis=1) if len(parts) == 3 else parts[0])
    return None


def _take_colors(columns: Columns) -> np.ndarray | None:
    if (colors := _take_vectors(columns, "colors")) is not None:
        try:
            return as_bytes(colors)
        except ValueError as error:  # standardised for a network, say
            columns[name := unused("raw_colors", columns)] = colors
            warnings.warn(f"{error}, so they are kept unchanged as the field {name!r}", stacklevel=5)
            return None
    for name, *others in candidates("colors", columns):
        values = columns[name]
        if others or values.dtype.kind not in "fiu":
            continue
        if values.shape[1:] == (4,):
            rgba = as_bytes(columns.pop(name))
            columns[unused("alpha", columns)] = rgba[:, 3]
            return _own(rgba[:, :3])
        if values.ndim == 1 and values.itemsize >= 4 and name.lower() in ("rgb", "rgba"):
            return _unpack(columns.pop(name))
    return None


def _unpack(packed: np.ndarray) -> np.ndarray:
    """PCL keeps 0xAARRGGBB in one number: an integer, or a float32 with those bits."""
    if is_whole(packed) and float(np.abs(packed).max(initial=0)) < 2**32:
        bits = packed.astype(np.int64).astype("<u4")
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            bits = packed.astype("<f4")
    return _own(bits.view(np.uint8).reshape(-1, 4)[:, 2::-1])


def _take_intensity(columns: Columns) -> np.ndarray | None:
    for (name,) in candidates("intensity", columns):
        if columns[name].dtype.kind in "fiu":
            return _own(columns.pop(name))
    return None


def _take_labels(columns: Columns) -> np.ndarray | None:
    """The best-named column of whole numbers. One of text or fractions stays a field."""
    for (name,) in candidates("labels", columns):
        values = columns[name]
        if values.shape[1:] not in ((), (1,)):
            continue
        if values.dtype.kind == "f":
            values = np.where(np.isnan(values), -1, values)
        if is_whole(values) and (values.dtype.kind == "i" or float(np.abs(values).max(initial=0)) < 2**63):
            del columns[name]
            return _own(values.reshape(-1))
    return None


def _regrouped(columns: Columns) -> Columns:
    """Join "name[0]", "name[1]", ... into the field that they were written from."""
    fields = dict(columns)
    for first in columns:
        if (match := re.fullmatch(r"(.*)\[0\]", first, re.DOTALL)) and match[1] not in fields:
            parts: list[np.ndarray] = []
            while (name := f"{match[1]}[{len(parts)}]") in fields:
                parts.append(fields.pop(name))
            fields[match[1]] = np.stack(parts, axis=1)
    return fields
