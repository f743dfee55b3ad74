"""PLY, text and binary. trimesh cannot read mixed polygons or write float64, and plyfile is under the GPL."""

import re
import struct
from pathlib import Path
from string import punctuation
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from pcstudio.cloud import Cloud
from pcstudio.io.assemble import assemble
from pcstudio.io.flatten import exactly_as, flatten
from pcstudio.io.polygons import Polygons
from pcstudio.io.rows import check_count, check_nothing_follows, count_of, lines_of, narrowed, parse_row, parse_rows

_NAMES = {
    "i4": "int",
    "u4": "uint",
    "f8": "double",
    "f4": "float",
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "ushort",
}
_TYPES = {name: code for code, name in _NAMES.items()} | {np.dtype(code).name: code for code in (*_NAMES, "i8", "u8")}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_ROWS_PER_WRITE = 1 << 16

# One property of every row: (N,), or (N, L) for lists of one length, or a list of lists.
Values = np.ndarray | list


class Property(NamedTuple):
    name: str
    dtype: np.dtype
    length: np.dtype | None  # the type of a list's length


class Element(NamedTuple):
    name: str
    rows: int
    properties: list[Property]


def read(path: Path) -> Cloud:
    data = path.read_bytes()
    encoding, elements, start = _header(data)
    tables = _text_body(data[start:], elements) if encoding == "ascii" else _binary_body(data, start, elements)
    vertex, polygons = None, None
    for element, table in zip(elements, tables, strict=True):
        named = [(prop.name, values) for prop, values in zip(element.properties, table, strict=True)]
        if element.name == "vertex":
            vertex = named
        elif element.name == "face" and element.rows:
            lists = [values for prop, values in zip(element.properties, table, strict=True) if prop.length]
            if not lists:
                raise ValueError("its faces have no list of vertex indices")
            names = [prop.name for prop in element.properties if prop.length]
            polygons = Polygons.of(lists[next((i for i, name in enumerate(names) if name.startswith("vertex_")), 0)])
        elif element.name == "tristrips" and element.rows and element.properties[0].length:
            polygons = Polygons.of_strips(table[0])
    if vertex is None:
        raise ValueError("its header has no vertex element")
    return assemble([(unquote(name.removeprefix("scalar_")), _padded(values)) for name, values in vertex], polygons)


def write(path: Path, cloud: Cloud) -> None:
    geometry, scalars = flatten(cloud)
    safe = punctuation.replace("%", "")
    named = [(name, name, values) for name, values in geometry.items()]
    # CloudCompare loads the properties that have this prefix as scalar fields.
    named += [(name, f"scalar_{quote(name, safe)}", values) for name, values in scalars.items()]
    columns = {stored: exactly_as(name, values, tuple(_NAMES)) for name, stored, values in named}
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud)}"]
    header += [f"property {_NAMES[values.dtype.str[1:]]} {name}" for name, values in columns.items()]
    if cloud.faces is not None:
        header += [f"element face {len(cloud.faces)}", "property list uchar int vertex_indices"]
    row = np.dtype([(name, values.dtype.newbyteorder("<")) for name, values in columns.items()])
    with path.open("wb") as stream:
        stream.write("\n".join([*header, "end_header\n"]).encode("ascii"))
        for start in range(0, len(cloud), _ROWS_PER_WRITE):
            parts = [values[start : start + _ROWS_PER_WRITE] for values in columns.values()]
            stream.write(np.rec.fromarrays(parts, dtype=row).tobytes())
        if cloud.faces is not None:
            faces = np.empty(len(cloud.faces), [("size", "u1"), ("corners", "<i4", 3)])
            faces["size"], faces["corners"] = 3, cloud.faces
            stream.write(faces.tobytes())


def _header(data: bytes) -> tuple[str, list[Element], int]:
    if not (magic := re.match(rb"(?:\xef\xbb\xbf)?ply[ \t]*(\r\n|\n|\r)", data, re.IGNORECASE)):
        raise ValueError("it is not a PLY file: the first line is not 'ply'")
    # Where lines end in a lone CR, an LF after the header is already data.
    line_end = rb"\r" if magic[1] == b"\r" else rb"\r?\n"
    if not (end := re.search(rb"[\r\n][ \t]*end_header[ \t]*(%b|\Z)" % line_end, data)):
        raise ValueError("it is truncated: the header has no end_header line")
    encoding, elements = "", []
    for line in data[magic.end() : end.start()].splitlines():
        try:
            match line.decode(errors="backslashreplace").split():
                case ["format", encoding, *_]:
                    pass
                case ["element", name, rows]:
                    elements.append(Element(name, count_of(rows, f"{name} rows"), []))
                case ["property", "list", length, kind, name] if _TYPES[length][0] != "f":
                    types = (np.dtype(_BYTE_ORDERS[encoding] + _TYPES[word]) for word in (kind, length))
                    elements[-1].properties.append(Property(name, *types))
                case ["property", kind, *words] if words:
                    dtype = np.dtype(_BYTE_ORDERS[encoding] + _TYPES[kind])
                    elements[-1].properties.append(Property(" ".join(words), dtype, None))
                case ["element" | "property", *_]:
                    raise KeyError(line)
        except LookupError:
            raise ValueError(f"its header is malformed, at or above {line[:80].decode('latin-1')!r}") from None
    return encoding, [element for element in elements if element.properties], end.end()


def _text_body(body: bytes, elements: list[Element]) -> list[list[Values]]:
    lines = lines_of(body.rstrip(b"\0\x1a"))
    check_count(sum(element.rows for element in elements), len(lines), "rows")
    tables, start = [], 0
    for element in elements:
        tables.append(_text_element(lines[start : start + element.rows], element))
        start += element.rows
    return tables


def _text_element(lines: list[bytes], element: Element) -> list[Values]:
    if not any(prop.length for prop in element.properties):
        table = parse_rows(lines, element.name, len(element.properties))
        return [narrowed(column, prop.dtype) for column, prop in zip(table.T, element.properties, strict=True)]
    if len(element.properties) == 1 and len({len(line.split()) for line in lines}) == 1:
        table = parse_rows(lines, element.name)
        if (table[:, 0] == table.shape[1] - 1).all():
            return [table[:, 1:]]
    rows = [_text_row(line, element, number) for number, line in enumerate(lines, 1)]
    return _by_property(rows, element)


def _text_row(line: bytes, element: Element, number: int) -> list:
    what = f"{element.name} {number:,}"
    numbers, at = parse_row(line, what), 0
    row: list = []
    for prop in element.properties:
        if at >= len(numbers) or (prop.length and not 0 <= numbers[at] < len(numbers)):
            break
        size = int(numbers[at]) if prop.length else 0
        row.append(numbers[at + 1 : at + 1 + size] if prop.length else numbers[at])
        at += 1 + size
    if len(row) < len(element.properties) or at != len(numbers):
        raise ValueError(f"{what} is truncated or malformed: its values do not match the header")
    return row


def _binary_body(data: bytes, at: int, elements: list[Element]) -> list[list[Values]]:
    tables = []
    for element in elements:
        smallest_row = sum((prop.length or prop.dtype).itemsize for prop in element.properties)
        check_count(element.rows, min(element.rows, (len(data) - at) // smallest_row), f"{element.name} rows")
        table, at = _even_rows(data, at, element) or _uneven_rows(data, at, element, element.rows)
        tables.append(table)
    check_nothing_follows(memoryview(data)[at:])
    return tables


def _even_rows(data: bytes, at: int, element: Element) -> tuple[list[Values], int] | None:
    """Every row at once, provided that each list is as long as the first row's."""
    first_row, _ = _uneven_rows(data, at, element, min(element.rows, 1))
    layout: list[tuple] = []
    lengths = {}
    for i, (prop, first) in enumerate(zip(element.properties, first_row, strict=True)):
        if prop.length:
            lengths[f"length{i}"] = len(first[0]) if element.rows else 0
            layout += [(f"length{i}", prop.length), (str(i), prop.dtype, (lengths[f"length{i}"],))]
        else:
            layout.append((str(i), prop.dtype))
    row = np.dtype(layout)
    if at + element.rows * row.itemsize > len(data):
        return None
    table = np.frombuffer(data, row, element.rows, at)
    if any((table[name] != length).any() for name, length in lengths.items()):
        return None
    return [table[str(i)] for i in range(len(element.properties))], at + table.nbytes


def _uneven_rows(data: bytes, at: int, element: Element, count: int) -> tuple[list[Values], int]:
    def code(dtype: np.dtype) -> str:
        return {"i8": "q", "u8": "Q"}.get(dtype.str[1:], dtype.char)

    order = ">" if any(">" in prop.dtype.str + (prop.length or prop.dtype).str for prop in element.properties) else "<"
    steps = [
        (struct.Struct(order + code(prop.length or prop.dtype)), prop.length and code(prop.dtype), prop.dtype.itemsize)
        for prop in element.properties
    ]
    rows: list[list] = []
    try:
        for _ in range(count):
            row = []
            for scalar, item, item_size in steps:
                (value,) = scalar.unpack_from(data, at)
                at += scalar.size
                if item:
                    value = struct.unpack_from(f"{order}{value}{item}", data, at)
                    at += len(value) * item_size
                row.append(value)
            rows.append(row)
    except struct.error:
        check_count(element.rows, len(rows), f"{element.name} rows")
    return _by_property(rows, element), at


def _by_property(rows: list[list], element: Element) -> list[Values]:
    columns = [[row[i] for row in rows] for i in range(len(element.properties))]
    return [
        column if prop.length else narrowed(np.array(column, np.float64), prop.dtype)
        for column, prop in zip(columns, element.properties, strict=True)
    ]


def _padded(values: Values) -> np.ndarray:
    """Lists of uneven length as one array, filled out with NaN."""
    if isinstance(values, np.ndarray):
        return values
    sizes, items = Polygons.of(values)
    if len(sizes) * sizes.max(initial=0) > 100 * (len(items) + len(sizes)):
        raise ValueError("a list property of its vertices is too uneven in length to keep as an array")
    table = np.full((len(sizes), sizes.max(initial=0)), np.nan)
    table[np.arange(table.shape[1]) < sizes[:, None]] = items
    return table
