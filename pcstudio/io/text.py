"""Tables of points as text (XYZ, PTS, CSV, TXT), through pandas."""

import csv
import re
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import TextIO

import numpy as np
import orjson
import pandas as pd

from pcstudio.cloud import Cloud
from pcstudio.io.assemble import assemble, is_whole
from pcstudio.io.body import Body
from pcstudio.io.columns import HINT, holds_points_in_columns, name_columns
from pcstudio.io.dialect import MISSING, SPACES, Dialect
from pcstudio.io.flatten import flatten, warn_of_faces
from pcstudio.io.layout import PADDING, Layout, find_layout
from pcstudio.io.names import candidates
from pcstudio.io.rows import TAIL_BYTES, check_count, check_last_number
from pcstudio.io.spreadsheet import as_text, restored

_SAMPLE_LINES = 500
_MAX_LINE = 1 << 17
_ENOUGH_FRACTIONS = 100
_CELLS_PER_WRITE = 1 << 18
_FEWEST_BELOW_TITLE = 4
_FEWEST_SUMMED = 8
_FAR = 10  # times the extent of a cloud
# A number with grouped digits, the other decimal mark, or a stray separator.
_MISWRITTEN = re.compile(r"[-+(]?\d+([.,'\s]\d{3})*([.,]\d+)?[-),;]?")
_BLANK = re.compile(PADDING)
_INTEGER = re.compile(r"[-+]?\d+")
# pandas reads the last digits of a number exactly only when asked to, until 3.1 always does and deprecates the option.
_EXACTLY = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}


def read(path: Path, columns: Sequence[str] | None = None) -> Cloud:
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as stream:
        layout = find_layout(_first_lines(stream), named=columns is not None)
        _settle_decimal_mark(stream, layout)
        frame, body = _parse(stream, layout, _types(layout, columns or layout.names))
    with path.open("rb") as tail:
        tail.seek(max(path.stat().st_size - TAIL_BYTES, 0))
        check_last_number(tail.read())
    if body.promised is not None:
        check_count(body.promised, len(frame) + len(body.damaged), "points")
    cloud = assemble(_named(frame, layout, path, columns))
    if layout.names is None and body.promised is None:
        _check_first_row(cloud.points, layout)
    _check_last_row(cloud.points)
    if body.damaged:
        warnings.warn(f"{path}: dropped corrupt rows, at line {', '.join(map(str, body.damaged))}", stacklevel=3)
        cloud.dropped += len(body.damaged)
    return cloud


def write(path: Path, cloud: Cloud) -> None:
    warn_of_faces(cloud, "CSV")
    geometry, scalars = flatten(cloud)
    # As float32, 4000000.25 would print as 4000000.2.
    geometry |= {axis: geometry[axis].astype(np.float64) for axis in "xyz"}
    columns = geometry | scalars
    step = max(_CELLS_PER_WRITE // len(columns), 1)
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(as_text, columns))
        for start in range(0, len(cloud), step):
            cells = [_printable(values[start : start + step]) for values in columns.values()]
            if any(values.dtype.kind not in "fiu" for values in columns.values()):
                writer.writerows(zip(*cells, strict=True))
            else:  # numbers need no quotes, and looking for them is most of the time
                stream.write("\r\n".join(map(",".join, zip(*cells, strict=True))) + "\r\n")


def _printable(values: np.ndarray) -> list[str]:
    if values.dtype.kind not in "fiu" or values.itemsize > 8:
        return list(map(as_text, values.tolist()))
    # orjson finds the shortest digits that read back exactly, ten times as fast as repr.
    native = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    cells = orjson.dumps(native, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode().split(",")
    for row in np.flatnonzero(~np.isfinite(values)):  # null in JSON
        cells[row] = str(values[row])
    return cells


def _first_lines(stream: TextIO) -> list[str]:
    """Enough lines to judge by. A depth image may open with thousands of empty rows."""
    lines, filled = [], 0
    while filled < _SAMPLE_LINES and (line := stream.readline(_MAX_LINE)):
        lines.append(line.rstrip("\n"))
        filled += not _BLANK.fullmatch(lines[-1])
    if any(line.count("\0") > 1 for line in lines[:20]):
        raise ValueError("it holds binary data or UTF-16, not UTF-8 text; if it is text, save it as UTF-8")
    if max(map(len, lines), default=0) >= _MAX_LINE:
        raise ValueError(f"it is not a table of points: a line is longer than {_MAX_LINE:,} characters")
    return lines


def _settle_decimal_mark(stream: TextIO, layout: Layout) -> None:
    """Where the first rows hold only whole numbers, the rest of the file must show the mark."""
    dialect = layout.dialect
    whole = all(_INTEGER.fullmatch(cell) or cell in MISSING for row in layout.sample for cell in row if cell)
    if whole and dialect.separator != ",":
        blocks = iter(Body(stream, layout, numbers_only=False).read, "")
        if any("," in block for block in blocks):
            layout.dialect = Dialect(dialect.separator, ",")


def _types(layout: Layout, names: Sequence[str] | None) -> list[type]:
    """What to parse each column as. Stray text among numbers is an error, not a reason to call the column text."""
    names = list(names) if names and len(names) == len(layout.sample[0]) else []
    positions = next(iter(candidates("points", names)), [])
    triples = [found for role in ("colors", "normals") for found in candidates(role, names) if len(found) == 3]
    quantities = {name for found in triples + candidates("intensity", names) for name in found}
    types: list[type] = []
    for column, cells in enumerate(layout.columns[: len(layout.sample[0])]):
        name = names[column] if column < len(names) else None
        words = list(filterfalse(layout.dialect.is_number, cells))
        measured = not name or name in quantities
        mostly_text = 2 * len(list(filterfalse(_MISWRITTEN.fullmatch, words))) > len(cells)
        if name in positions:
            types.append(np.float64)
        elif name == "_" or not cells or (mostly_text if measured else words):
            types.append(str)
        elif all(map(_INTEGER.fullmatch, cells)) and max(map(len, cells)) > 15:
            types.append(str)  # more digits than float64 holds, as in nanosecond times
        else:
            types.append(np.float64)
    return types


def _parse(stream: TextIO, layout: Layout, types: list[type]) -> tuple[pd.DataFrame, Body]:
    separator = layout.dialect.separator
    missing = list(MISSING) if separator == SPACES else [*MISSING, ""]
    from_top = partial(Body, stream, layout, numbers_only=str not in types)
    body = from_top()
    try:
        frame = pd.read_csv(
            body,
            sep=r"\s+" if separator == SPACES else separator,
            decimal=layout.dialect.decimal,
            header=None,
            dtype=dict(enumerate(types)) if str in types else np.float64,  # one type is set up sooner
            skipinitialspace=True,
            keep_default_na=False,
            na_values={column: missing for column, kind in enumerate(types) if kind is not str},
            **_EXACTLY,
        )
    except ValueError:
        _check_rows(from_top(), layout, types)
        raise
    # pandas fills out a row that was cut short as if its last cells were empty.
    if separator == SPACES:
        suspect = types[-1] is str and (frame.iloc[:, -1].fillna("") == "").any()
    else:
        suspect = body.separators != len(frame) * (len(types) - 1)
    if suspect or frame.shape[1] != len(types):
        _check_rows(from_top(), layout, [str] * len(types))
    return frame, body


def _check_rows(body: Body, layout: Layout, types: list[type]) -> None:
    """Raise for the first row of the wrong width, or with text where `types` has a number."""
    numeric = [column for column, kind in enumerate(types) if kind is not str]
    for number, cells in enumerate(layout.dialect.rows(body.lines()), layout.start + 1):
        if not cells:
            continue
        if len(cells) != len(types):
            raise ValueError(
                f"line {number:,} is truncated or malformed: it has {len(cells)} values, "
                f"where line {layout.start + 1} has {len(types)}"
            )
        for column in numeric:
            if (cell := cells[column]) and not layout.dialect.is_number(cell):
                advice = f"; write numbers as 1234{layout.dialect.decimal}5" if re.search(r"\d\W\d", cell) else ""
                raise ValueError(f"line {number:,} has {cell[:40]!r} where a number belongs{advice}")


def _named(
    frame: pd.DataFrame, layout: Layout, path: Path, names: Sequence[str] | None
) -> list[tuple[str, np.ndarray]]:
    header = layout.names or [""] * frame.shape[1]
    # A separator at the edge of each row makes a column with no name and no values.
    kept = [i for i in frame if header[i] or layout.columns[i] or (frame[i] != "").any()]
    columns = {i: _values(frame[i], layout) for i in kept}
    if names is None and layout.header is not None:
        names = [header[i] or f"column_{i + 1}" for i in kept]
        if not header[0] and 0 in columns and is_whole(columns[0]):
            names[0] = "_"  # pandas' index
    elif names is None and layout.names is not None:
        named = [(header[i], values) for i, values in columns.items() if header[i] not in ("", "_")]
        return named + name_columns([values for i, values in columns.items() if not header[i]], path)
    table = list(columns.values())
    if names is None:
        _check_unnamed(table, layout)
    bare = layout.names is None and all(values.dtype.kind in "fi" for values in table)
    if bare and holds_points_in_columns(len(frame), len(table), names):
        table = list(np.stack(table, axis=1))
    return name_columns(table, path, names)


def _values(column: pd.Series, layout: Layout) -> np.ndarray:
    integers = all(map(_INTEGER.fullmatch, layout.columns[column.name]))
    if column.dtype == np.float64:
        values = column.to_numpy()
        exact = integers and is_whole(values) and np.abs(values).max(initial=0) < 2**53
        return values.astype(np.int64) if exact else values
    if integers:  # very long, or the first rows were empty
        numbers = pd.to_numeric(column.str.replace(layout.dialect.decimal, "."), errors="coerce")
        if (numbers.notna() | column.isin(["", *MISSING])).all() and numbers.dtype.kind in "fiu":
            return numbers.to_numpy()
    codes, texts = pd.factorize(column.fillna(""))
    return np.array([restored(text.strip(" ")) for text in texts], str)[codes]


def _check_first_row(points: np.ndarray, layout: Layout) -> None:
    """Refuse a first row of whole numbers that is unlike the rest, as a date or a grid's size would be."""
    rows = (list(filter(None, row)) for row in layout.sample)
    if min(len(layout.sample), len(points)) <= _FEWEST_BELOW_TITLE or not all(map(str.isdigit, first := next(rows))):
        return
    rest = list(rows)
    padded = [any(re.fullmatch(r"0\d+", cell) for cell in row) for row in (first, *rest)]
    dated = padded[0] and not any(padded[1:])
    if not dated and (not points[0].any() or any(all(map(_INTEGER.fullmatch, row)) for row in rest)):
        return
    zeros_kept = any(re.search(r"[.,]\d*0$", cell) for row in rest for cell in row)
    if dated or zeros_kept or np.abs(points[0] - points[1]).max() > _FAR * np.ptp(points[1:], axis=0).max():
        raise ValueError(
            f"line {layout.start + 1}, {' '.join(first)[:80]!r}, could be a title or a point. "
            "Put # before a title, or write the point with decimals, as the other rows are"
        )


def _check_last_row(points: np.ndarray) -> None:
    """Refuse a spreadsheet's row of totals, which would be a point far from the rest."""
    above, last = points[:-1], points[-1:]
    if len(above) < _FEWEST_SUMMED or np.count_nonzero(last) < 2:  # a centred shape sums to a point on its axis
        return
    if np.allclose([axis.sum() for axis in above.T], last, rtol=1e-3, atol=0) and (above != last).any(1).all():
        raise ValueError("its last row is the sum of the rows above; delete that row of totals")


def _check_unnamed(columns: list[np.ndarray], layout: Layout) -> None:
    """Refuse the tables without a header whose first three columns of numbers may not be x, y and z."""
    halves = layout.dialect.separator == "," and len(columns) >= 6 and all(map(is_whole, columns))
    if halves and all(values.min() >= 0 for values in columns[1:6:2]) and columns[0].dtype.kind == "i":
        # One in ten fractions opens with a zero, as no whole number does.
        fractions = {cell for row in layout.sample for cell in row[1:6:2] if len(cell) > 1}
        if len(fractions) < _ENOUGH_FRACTIONS or any(cell.startswith("0") for cell in fractions):
            raise ValueError(f"its commas could part columns or mark decimals; if they part columns, {HINT}")
