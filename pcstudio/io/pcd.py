"""PCL's PCD. pypcd4 refuses versions before 0.7, and scrambles compressed fields that have several values."""

import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from pcstudio.cloud import Cloud
from pcstudio.io.assemble import assemble
from pcstudio.io.rows import check_count, check_nothing_follows, count_of, lines_of, narrowed, parse_rows

_TYPES = {"F4", "F8", *(kind + size for kind in "IU" for size in "1248")}
_MAX_HEADER_LINES = 1000
_MAX_ROW_BYTES = 1 << 24
_LZF_BEST_RATIO = 88  # three bytes repeat at most 264


class Field(NamedTuple):
    name: str
    dtype: np.dtype
    width: int

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.width


def read(path: Path) -> Cloud:
    with path.open("rb") as stream:
        header = _header(stream)
        body = stream.read()
    decoders = {"ascii": _text, "binary": _binary, "binary_compressed": _compressed}
    encoding = " ".join(header["DATA"]).lower()
    if encoding not in decoders:
        raise ValueError(f"its DATA is {encoding[:40]!r}, not one of {', '.join(decoders)}")
    columns = decoders[encoding](body, _fields(header), _point_count(header))
    return assemble(
        (field.name, values[:, 0] if field.width == 1 else values) for field, values in columns if field.name != "_"
    )


def _header(stream: BinaryIO) -> dict[str, list[str]]:
    header = {}
    for _ in range(_MAX_HEADER_LINES):
        if words := stream.readline(1 << 16).decode("utf-8-sig", "backslashreplace").split():
            header[words[0].upper().replace("COLUMNS", "FIELDS")] = words[1:]
        if "DATA" in header and header.get("FIELDS"):
            return header
    raise ValueError("it is truncated or not a PCD file: the FIELDS or DATA line is missing")


def _fields(header: dict[str, list[str]]) -> list[Field]:
    names = header["FIELDS"]
    lines = [header.get(key, [usual] * len(names)) for key, usual in (("TYPE", "F"), ("SIZE", "4"), ("COUNT", "1"))]
    if any(len(line) != len(names) for line in lines):
        raise ValueError("its FIELDS, TYPE, SIZE and COUNT lines differ in length")
    fields = []
    for name, kind, size, width in zip(names, *lines, strict=True):
        if kind.upper() + size not in _TYPES:
            raise ValueError(f"field {name!r} has the unknown TYPE {kind} of SIZE {size}")
        fields.append(Field(name, np.dtype(f"<{kind.lower()}{size}"), count_of(width, f"{name} values")))
    if not 0 < sum(field.size for field in fields) <= _MAX_ROW_BYTES:
        raise ValueError(f"its header is wrong: a point must take from 1 to {_MAX_ROW_BYTES:,} bytes")
    return [field for field in fields if field.width]


def _point_count(header: dict[str, list[str]]) -> int:
    counts = {key: count_of(" ".join(header[key]), key) for key in ("POINTS", "WIDTH", "HEIGHT") if key in header}
    if "POINTS" not in counts and "WIDTH" not in counts:
        raise ValueError("its header gives neither POINTS nor WIDTH")
    return counts["POINTS"] if "POINTS" in counts else counts["WIDTH"] * counts.get("HEIGHT", 1)


def _text(body: bytes, fields: list[Field], count: int) -> list[tuple[Field, np.ndarray]]:
    lines = lines_of(body)
    check_count(count, len(lines), "points")
    if lines and len(lines[0].split()) != sum(field.width for field in fields):
        fields = [field for field in fields if field.name != "_"]  # PCL leaves padding out of text
    ends = np.cumsum([0, *(field.width for field in fields)])
    table = parse_rows(lines, "point", int(ends[-1]))
    return [(field, narrowed(table[:, ends[i] : ends[i + 1]], field.dtype)) for i, field in enumerate(fields)]


def _binary(body: bytes, fields: list[Field], count: int) -> list[tuple[Field, np.ndarray]]:
    row = np.dtype([(str(i), field.dtype, (field.width,)) for i, field in enumerate(fields)])
    check_count(count, min(count, len(body) // row.itemsize), "points")
    table = np.frombuffer(body, row, count)
    check_nothing_follows(memoryview(body)[table.nbytes :])
    return [(field, table[str(i)]) for i, field in enumerate(fields)]


def _compressed(body: bytes, fields: list[Field], count: int) -> list[tuple[Field, np.ndarray]]:
    """Two sizes, then an LZF stream that holds one whole field after another."""
    import lzf

    if not count:
        return _binary(b"", fields, 0)
    packed, unpacked = struct.unpack_from("<II", body.ljust(8, b"\xff"))
    check_count(packed, min(packed, max(len(body) - 8, 0)), "compressed bytes")
    if unpacked != count * sum(field.size for field in fields):
        fields = [field for field in fields if field.name != "_"]
    if unpacked != count * sum(field.size for field in fields) or not 0 < unpacked <= packed * _LZF_BEST_RATIO:
        raise ValueError(f"its header is wrong: {count:,} points are promised, which its data does not match")
    try:
        data = lzf.decompress(body[8 : 8 + packed], unpacked)
    except ValueError:
        data = None
    if data is None or len(data) != unpacked:
        raise ValueError("its compressed data is damaged")
    starts = np.cumsum([0, *(field.size * count for field in fields)])
    return [
        (field, np.frombuffer(data, field.dtype, count * field.width, start).reshape(count, field.width))
        for field, start in zip(fields, starts, strict=False)
    ]
