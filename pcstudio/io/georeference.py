"""Carry a LAS file's coordinate reference system, unparsed, from `read` to `write`."""

import struct
from typing import BinaryIO, NamedTuple

import laspy

from pcstudio.cloud import Cloud

_OWNER = "LASF_Projection"
_WKT, _GEOTIFF_KEYS = 2112, 34735
_EXTENDED_HEADER = struct.Struct("<2x16sHQ32x")
_MAX_RECORD_BYTES = 65535


class Georeference(NamedTuple):
    records: dict[int, bytes]  # by record number
    is_geotiff: bool  # as opposed to WKT; only the older point formats allow it
    gps_time_type: int  # whether times count from the start of the week


class Survey(Cloud):
    """A cloud read from LAS or LAZ."""

    georeference: Georeference | None = None


def georeference_of(header: laspy.LasHeader, stream: BinaryIO, size: int) -> Georeference:
    records = {record.record_id: record.record_data_bytes() for record in header.vlrs.get_by_id(_OWNER)}
    # laspy would load every extended record, gigabytes of waveforms included, at whatever length it claims.
    at = header.start_of_first_evlr
    for _ in range(header.number_of_evlrs):
        if not header.offset_to_point_data <= at <= size - _EXTENDED_HEADER.size:
            break
        stream.seek(at)
        owner, number, length = _EXTENDED_HEADER.unpack(stream.read(_EXTENDED_HEADER.size))
        if owner.startswith(_OWNER.encode()) and length <= _MAX_RECORD_BYTES:
            records[number] = stream.read(length)
        at += _EXTENDED_HEADER.size + length
    is_geotiff = _GEOTIFF_KEYS in records and not (header.global_encoding.wkt and _WKT in records)
    return Georeference(records, is_geotiff, int(header.global_encoding.gps_time_type))


def header_for(cloud: Cloud, *, colored: bool) -> laspy.LasHeader:
    """A LAS 1.4 header that places the cloud as the file it came from did."""
    records, is_geotiff, gps_time_type = (isinstance(cloud, Survey) and cloud.georeference) or ({}, False, 0)
    plain, with_colors = (1, 3) if is_geotiff else (6, 7)
    header = laspy.LasHeader(version="1.4", point_format=with_colors if colored else plain)
    header.global_encoding.wkt = not is_geotiff
    header.global_encoding.gps_time_type = laspy.header.GpsTimeType(gps_time_type)
    header.vlrs.extend(laspy.VLR(_OWNER, number, record_data=data) for number, data in records.items())
    return header
