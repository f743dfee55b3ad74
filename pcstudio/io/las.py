"""LAS and LAZ, through laspy."""

import struct
from pathlib import Path
from string import punctuation
from typing import BinaryIO
from urllib.parse import quote, unquote

import laspy
import lazrs
import numpy as np

from pcstudio.cloud import Cloud
from pcstudio.io.assemble import Columns, assemble
from pcstudio.io.flatten import converted_exactly, exactly_as, flatten, warn_of_faces
from pcstudio.io.georeference import Survey, georeference_of, header_for
from pcstudio.io.laz import largest_chunk
from pcstudio.io.rows import check_count

_BYTES_PER_READ = 1 << 24
_MAX_PARALLEL_CHUNK = 1 << 28
_DAMAGE = (laspy.LaspyException, lazrs.LazrsError, struct.error, LookupError, ArithmeticError, TypeError)
_EXTRA_TYPES = ("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")
_MAX_EXTRA_FIELDS = 341  # their descriptions must fit in one 64 KB record
_MAX_NAME_BYTES = 32
_MAX_ROUNDING = 0.0005
_COLORS = ("red", "green", "blue")
# Marks an extra field whose own name belongs to a standard one that cannot hold its values.
_PREFIX = "scalar_"


def read(path: Path) -> Cloud:
    size = path.stat().st_size
    try:
        with path.open("rb") as stream:
            _check_header(stream, size)
            header = laspy.LasHeader.read_from(stream)
            backend = None
            if not header.are_points_compressed:
                _check_records(stream, header, size)
            elif header.point_count:
                # The parallel reader sets aside a whole chunk at once, whatever size the file claims for it.
                small = largest_chunk(stream, header, size) * header.point_format.size < _MAX_PARALLEL_CHUNK
                backend = laspy.LazBackend.LazrsParallel if small else laspy.LazBackend.Lazrs
            georeference = georeference_of(header, stream, size)
        with laspy.open(path, read_evlrs=False, laz_backend=backend) as reader:
            points, standard, extra = _columns(reader)
    except BaseException as error:
        # A panic in lazrs is a BaseException whose class cannot be imported.
        if not isinstance(error, _DAMAGE) and type(error).__name__ != "PanicException":
            raise
        raise ValueError(f"it is truncated or damaged ({type(error).__name__}: {error})") from error
    if "label" in extra and np.array_equal(standard.get("classification", []), _classes(extra["label"], header)):
        standard.pop("classification", None)
    cloud = assemble([("points", points), *(standard | extra).items()])
    survey = Survey(cloud.points, cloud.labels, fields=cloud.fields, dropped=cloud.dropped)
    survey.georeference = georeference
    return survey


def write(path: Path, cloud: Cloud, *, compress: bool = False) -> None:
    warn_of_faces(cloud, "LAS")
    geometry, scalars = flatten(cloud)
    header = header_for(cloud, colored="red" in geometry)
    header.scales, header.offsets, grid = _quantized(cloud.points)
    stored = dict(zip("XYZ", grid.T, strict=True))
    stored |= {name: geometry.pop(name).astype(np.uint16) * 257 for name in _COLORS if name in geometry}
    fields = {name: values for name, values in geometry.items() if name not in ("x", "y", "z")} | scalars
    if cloud.labels is not None:
        classes = _classes(cloud.labels, header)
        if np.array_equal(fields.get("classification", classes), classes):
            stored["classification"] = classes
        if "classification" not in fields and classes.any() and np.array_equal(classes, cloud.labels):
            del fields["label"]

    reserved = {*header.point_format.dimension_names, *header.point_format.dtype().names, *_COLORS}
    reserved |= {*dir(laspy.ScaleAwarePointRecord), *laspy.point.dims.OLD_LASPY_NAMES, "array", "scales", "offsets"}
    extra = {}
    for name, values in fields.items():
        values = exactly_as(name, values, _EXTRA_TYPES)
        if name not in stored and (fitted := _as_standard(name, values, header.point_format)) is not None:
            stored[name] = fitted
        else:
            extra[_extra_name(name, reserved)] = values
    if len(extra) > _MAX_EXTRA_FIELDS:
        raise ValueError(f"LAS holds {_MAX_EXTRA_FIELDS} extra columns, not {len(extra)}; write a .ply or .npz file")
    header.add_extra_dims([laspy.ExtraBytesParams(name, values.dtype.str[1:]) for name, values in extra.items()])
    records = laspy.ScaleAwarePointRecord.zeros(len(cloud), header=header)
    for name, values in (stored | extra).items():
        records[name] = values
    with path.open("wb+") as stream:
        laspy.LasData(header, records).write(stream, do_compress=compress)


def _check_header(stream: BinaryIO, size: int) -> None:
    """laspy trusts these two counts, and would loop or allocate by them."""
    start = stream.read(104)
    if not start.startswith(b"LASF"):
        raise ValueError("it is not a LAS file: it does not open with 'LASF'")
    points_at, records = struct.unpack_from("<II", start, 96)
    if points_at > size or records * 54 > points_at:
        raise ValueError("it is truncated, or its header is wrong: the header is longer than the file")
    stream.seek(0)


def _check_records(stream: BinaryIO, header: laspy.LasHeader, size: int) -> None:
    trailers = (header.start_of_first_evlr, header.start_of_waveform_data_packet_record)
    end = min([size, *(at for at in trailers if at >= header.offset_to_point_data)])
    found = (end - header.offset_to_point_data) // header.point_format.size
    if found > header.point_count:
        stream.seek(header.offset_to_point_data + header.point_count * header.point_format.size)
        if not any(stream.read(header.point_format.size)):  # padding
            return
    check_count(header.point_count, found, "points")


def _columns(reader: laspy.LasReader) -> tuple[np.ndarray, Columns, Columns]:
    """Positions, standard fields and extra fields, read in pieces so that the raw records are never all in memory."""
    layout, count = reader.header.point_format, reader.header.point_count
    extra_names = list(layout.extra_dimension_names)
    names = [name for name in layout.dimension_names if name not in ("X", "Y", "Z")]
    points = np.empty((count, 3))
    columns: Columns = {}
    step = max(_BYTES_PER_READ // layout.size, 1)
    for start in range(0, max(count, 1), step):
        records = reader.read_points(step)
        rows = slice(start, start + step)
        with np.errstate(over="ignore", invalid="ignore"):
            for axis, name in enumerate("xyz"):
                points[rows, axis] = records[name]
        for name in names:
            values = np.asarray(records[name])
            # A standard field of zeros was never filled in.
            if name not in columns and (name in extra_names or name in _COLORS or values.any()):
                columns[name] = np.zeros((count, *values.shape[1:]), values.dtype)
            if name in columns:
                columns[name][rows] = values
    extra = {unquote(name.removeprefix(_PREFIX)): columns.pop(name) for name in extra_names}
    return points, {name: columns[name] for name in names if name in columns}, extra


def _classes(labels: np.ndarray, header: laspy.LasHeader) -> np.ndarray:
    """What the classification field can show of `labels`; 0 is "never classified"."""
    most = header.point_format.dimension_by_name("classification").max
    return np.where((labels >= 0) & (labels <= most), labels, 0).astype(np.uint8)


def _quantized(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scales, offsets and int32 positions, on the finest decimal grid that spans each axis."""
    if not np.isfinite(points).all():
        raise ValueError("LAS cannot hold points that have no finite position")
    axes = [axis.astype(np.float64) if len(axis) else np.zeros(1) for axis in points.T]
    low, high = np.array([(axis.min(), axis.max()) for axis in axes]).T
    scales = 10.0 ** np.ceil(np.log10(np.maximum((high - low) / 4.2e9, 1e-12)))
    offsets = np.round((low + high) / 2 / (scales * 1e7)) * (scales * 1e7)
    grid = np.rint((points - offsets) / scales)
    if scales.max() > 2.1 * _MAX_ROUNDING and np.abs(grid * scales + offsets - points).max() > _MAX_ROUNDING:
        raise ValueError(f"LAS would round points that span {(high - low).max():g} units; write a .ply or .npz file")
    return scales, offsets, grid.astype(np.int32)


def _as_standard(name: str, values: np.ndarray, layout: laspy.PointFormat) -> np.ndarray | None:
    """`values` as the standard field of that name, if there is one and they would be read back unchanged."""
    if name not in layout.standard_dimension_names or not values.any():
        return None
    field = layout.dimension_by_name(name)
    fitted = converted_exactly(values, field.dtype or np.dtype(np.uint8))
    return None if fitted is None or fitted.max() > field.max else fitted


def _extra_name(name: str, reserved: set[str]) -> str:
    stored = quote(name, punctuation.replace("%", " "))
    if stored in reserved or stored.startswith(_PREFIX):
        stored = _PREFIX + stored
    if len(stored) > _MAX_NAME_BYTES:
        raise ValueError(f"the name of field {name!r} takes more than the {_MAX_NAME_BYTES} bytes that LAS allows")
    return stored
