"""Tables of points as text (XYZ, PTS, CSV, TXT), through pandas."""

import io
import re
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from pcstudio.cloud import Cloud
from pcstudio.io.assemble import assemble, is_whole
from pcstudio.io.columns import HINT, name_columns
from pcstudio.io.flatten import flatten, warn_of_faces
from pcstudio.io.layout import COMMENT, COUNT, MISSING, PADDING, SPACES, Layout, find_layout
from pcstudio.io.names import candidates
from pcstudio.io.rows import check_count
from pcstudio.io.spreadsheet import restored, write_csv

_SAMPLE_LINES = 500
_MAX_LINE = 1 << 17
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x19\x1b-\x1f\x7f]"
_INTEGER = re.compile(r"[-+]?\d+")


def read(path: Path, columns: Sequence[str] | None = None) -> Cloud:
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as stream:
        layout = find_layout(_first_lines(stream), named=columns is not None)
        types = _types(layout, columns or layout.names)
        try:
            frame = _parse(_from_first_row(stream, layout), layout, types)
            promised, damaged = layout.count, 0
        except ValueError:
            body, promised, damaged = _tidied(_from_first_row(stream, layout).read(), layout, path)
            frame = _parse_or_explain(body, layout, types)
    if promised is not None:
        check_count(promised, len(frame) + damaged, "points")
    cloud = assemble(_named(frame, layout, path, columns))
    cloud.dropped += damaged
    return cloud


def write(path: Path, cloud: Cloud) -> None:
    warn_of_faces(cloud, "CSV")
    geometry, scalars = flatten(cloud)
    write_csv(path, pd.DataFrame(geometry | scalars, copy=False), missing="nan")


def _first_lines(stream: TextIO) -> list[str]:
    lines = [line.rstrip("\n") for line in islice(iter(lambda: stream.readline(_MAX_LINE), ""), _SAMPLE_LINES)]
    if any(line.count("\0") > 1 for line in lines[:20]):
        raise ValueError("it holds binary data or UTF-16, not UTF-8 text; if it is text, save it as UTF-8")
    if any(len(line) >= _MAX_LINE for line in lines):
        raise ValueError(f"it is not a table of points: a line is longer than {_MAX_LINE:,} characters")
    return lines


def _from_first_row(stream: TextIO, layout: Layout) -> TextIO:
    stream.seek(0)
    for _ in range(layout.start):
        stream.readline()
    return stream


def _cells(layout: Layout, column: int) -> list[str]:
    return [row[column] for row in layout.sample if column < len(row) and row[column]]


def _types(layout: Layout, names: Sequence[str] | None) -> list[type]:
    """What to parse each column as. Stray text among numbers is an error, not a reason to call the column text."""
    names = list(names or ())
    positions = next(iter(candidates("points", names)), [])
    types: list[type] = []
    for column in range(len(layout.sample[0])):
        cells = _cells(layout, column)
        name = names[column] if column < len(names) else None
        numbers = sum(map(layout.dialect.is_number, cells))
        measured = not name or candidates("intensity", [name]) or _is_channel(name, names)
        if name in positions:
            types.append(np.float64)
        elif name == "_" or not cells or (numbers < len(cells) and not (measured and 2 * numbers >= len(cells))):
            types.append(str)
        elif all(map(_INTEGER.fullmatch, cells)) and max(map(len, cells)) > 15:
            types.append(str)  # more digits than float64 holds, as in nanosecond times
        else:
            types.append(np.float64)
    return types


def _is_channel(name: str, names: Sequence[str]) -> bool:
    return any(name in found for role in ("colors", "normals") for found in candidates(role, names) if len(found) == 3)


def _parse(stream: TextIO, layout: Layout, types: list[type], *, gaps: bool = False) -> pd.DataFrame:
    """Without `gaps`, an empty cell among numbers is an error: pandas cannot tell it from a row cut short."""
    dialect = layout.dialect
    missing = [*MISSING, ""] if gaps else list(MISSING)
    return pd.read_csv(
        stream,
        sep=r"\s+" if dialect.separator == SPACES else dialect.separator,
        decimal=dialect.decimal,
        header=None,
        dtype=dict(enumerate(types)),
        skipinitialspace=True,
        keep_default_na=False,
        na_values={column: missing for column, kind in enumerate(types) if kind is not str},
    )


def _tidied(body: str, layout: Layout, path: Path) -> tuple[str, int | None, int]:
    """Blank the lines that are not points. Also gives the rows promised, over all blocks, and the rows damaged."""
    promised = layout.count
    body = f"\n{body}\n"
    other_lines = [PADDING, COMMENT] + ([re.escape(layout.header)] if layout.header else [])
    if promised is not None:  # Leica's PTS opens each scan with its own count
        promised += sum(map(int, re.findall(rf"\n{COUNT}(?=\n)", body)))
        other_lines.append(COUNT)
    body = re.sub(rf"\n(?:{'|'.join(other_lines)})(?=\n)", "\n", body)[1:].replace("\u2212", "-")

    # S3DIS has a few rows in which a control character stands for a digit.
    damaged = []
    if re.search(_CONTROL, body):
        lines = body.split("\n")
        damaged = [at for at, line in enumerate(lines) if re.search(_CONTROL, line)]
        where = f"line {', '.join(str(layout.start + at + 1) for at in damaged[:5])}"
        if len(damaged) > max(1, len(lines) // 1000) or any(lines[at].count("\0") > 1 for at in damaged):
            raise ValueError(f"it is damaged: there is binary data in {where}")
        warnings.warn(f"{path}: dropped {len(damaged)} corrupt rows ({where})", stacklevel=4)
        for at in damaged:
            lines[at] = ""
        body = "\n".join(lines)
    return body, promised, len(damaged)


def _parse_or_explain(body: str, layout: Layout, types: list[type]) -> pd.DataFrame:
    try:
        return _parse(io.StringIO(body), layout, types)
    except ValueError:
        pass
    try:
        frame = _parse(io.StringIO(body), layout, types, gaps=True)
    except ValueError:
        _check_rows(body, layout, types)
        raise
    _check_rows(body, layout, [str] * len(types))
    return frame


def _check_rows(body: str, layout: Layout, types: list[type]) -> None:
    """Raise for the first row of the wrong width, or with text where `types` has a number."""
    numeric = [column for column, kind in enumerate(types) if kind is not str]
    for number, cells in enumerate(layout.dialect.rows(io.StringIO(body)), layout.start + 1):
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
    kept = [i for i in frame if header[i] or _cells(layout, i) or (frame[i] != "").any()]
    columns = {i: _values(frame[i], layout) for i in kept}
    if names is None and layout.header is not None:
        names = [header[i] or f"column_{i + 1}" for i in kept]
        if not header[0] and 0 in columns and is_whole(columns[0]):
            names[0] = "_"  # pandas' index
    elif names is None:
        columns = {i: values for i, values in columns.items() if header[i] != "_"}
        _check_unnamed(list(columns.values()), layout)
    return name_columns(list(columns.values()), path, names)


def _values(column: pd.Series, layout: Layout) -> np.ndarray:
    cells = _cells(layout, column.name)
    integers = all(map(_INTEGER.fullmatch, cells))
    if column.dtype == np.float64:
        values = column.to_numpy()
        exact = integers and is_whole(values) and np.abs(values).max(initial=0) < 2**53
        return values.astype(np.int64) if exact else values
    if integers:  # very long, or the first rows were empty
        numbers = pd.to_numeric(column.str.replace(layout.dialect.decimal, "."), errors="coerce")
        if (numbers.notna() | column.isin(["", *MISSING])).all() and numbers.dtype.kind in "fiu":
            return numbers.to_numpy()
    codes, texts = pd.factorize(column.fillna(""))
    return np.array([restored(text) for text in texts], str)[codes]


def _check_unnamed(columns: list[np.ndarray], layout: Layout) -> None:
    """Refuse the tables without a header whose first three columns of numbers may not be x, y and z."""
    for number, values in enumerate(columns[:3], 1):
        if values.dtype.kind == "U" and re.fullmatch(r"\W*\d[\d\W]*[.,]\d+", cell := str(values[0])):
            raise ValueError(f"column {number} holds {cell!r}; write every number as 1234{layout.dialect.decimal}5")
    halves = layout.dialect.separator == "," and len(columns) >= 6 and all(map(is_whole, columns))
    if halves and all(values.min() >= 0 for values in columns[1:6:2]) and columns[0].dtype.kind == "i":
        raise ValueError(f"its commas could part columns or mark decimals; if they part columns, {HINT}")
