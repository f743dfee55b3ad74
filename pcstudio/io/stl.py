"""STL, through trimesh. Each triangle brings its own three points."""

import io
from pathlib import Path

import numpy as np

from pcstudio.cloud import Cloud
from pcstudio.io.assemble import assemble
from pcstudio.io.polygons import Polygons
from pcstudio.io.rows import check_count, check_nothing_follows

_HEADER_BYTES, _TRIANGLE_BYTES = 84, 50


def read(path: Path) -> Cloud:
    data = path.read_bytes()
    # Binary files may open with "solid" too, but their count of triangles holds a zero byte.
    is_text = b"solid" in data[:_HEADER_BYTES].lower() and b"\0" not in data[: 2 * _HEADER_BYTES]
    mesh = _text(data.lower()) if is_text else _binary(data)
    solids = mesh["geometry"].values() if "geometry" in mesh else [mesh]
    points = np.concatenate([np.empty((0, 3), np.float32), *(solid["vertices"] for solid in solids)])
    if is_text:
        check_count(3 * data.lower().count(b"endfacet"), len(points), "corners of facets")
    return assemble([("points", points)], Polygons.of(np.arange(len(points)).reshape(-1, 3)))


def _text(data: bytes) -> dict:
    if b"endsolid" not in data[data.rfind(b"facet") + 1 :]:
        raise ValueError("it is truncated: no 'endsolid' follows the last facet")
    from trimesh.exchange.stl import load_stl_ascii

    # Given one nameless solid, trimesh cannot mistake a word in a name for a keyword.
    lines = [line for line in data.replace(b",", b".").splitlines() if line.lstrip().startswith(b"vertex")]
    try:
        return load_stl_ascii(io.BytesIO(b"\n".join([b"solid", *lines, b"endsolid"]).decode("latin-1").encode()))
    except ValueError as error:
        raise ValueError(f"a facet is malformed ({error})") from error


def _binary(data: bytes) -> dict:
    if len(data) < _HEADER_BYTES or b"\0" not in data:
        raise ValueError("it is truncated or not an STL file: it has neither a binary header nor 'solid'")
    count = int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    check_count(count, min(count, (len(data) - _HEADER_BYTES) // _TRIANGLE_BYTES), "triangles")
    end = _HEADER_BYTES + count * _TRIANGLE_BYTES
    check_nothing_follows(memoryview(data)[end:])
    from trimesh.exchange.stl import load_stl_binary

    # The first 80 bytes are free text, in any encoding.
    return load_stl_binary(io.BytesIO(bytes(80) + data[80:end]))
