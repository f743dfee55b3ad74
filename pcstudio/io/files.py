"""Pick the reader or writer that a file's suffix calls for."""

import re
from collections.abc import Sequence
from copy import copy
from importlib import import_module
from pathlib import Path

from pcstudio.cloud import Cloud
from pcstudio.paths import PathLike, replacing

# Suffix -> the module of this package that handles it.
_READERS = {
    ".ply": "ply",
    ".pcd": "pcd",
    ".off": "off",
    ".obj": "obj",
    ".stl": "stl",
    ".las": "las",
    ".laz": "las",
    ".npy": "npy",
    ".npz": "npz",
    ".bin": "kitti",
} | dict.fromkeys((".xyz", ".xyzn", ".xyzrgb", ".pts", ".csv", ".tsv", ".txt", ".asc"), "text")
_WRITERS = {".ply": "ply", ".las": "las", ".laz": "las", ".npz": "npz", ".csv": "text", ".label": "kitti"}
_TAKE_COLUMNS = ("text", "npy", "npz", "kitti")
SUFFIXES = tuple(_READERS)

# How each kind of file opens. The first match counts, so the loose patterns come last.
_SIGNATURES = (
    ("ply", "PLY", rb"\A(\xef\xbb\xbf)?ply\s+(format|comment)"),
    ("las", "LAS or LAZ", rb"\ALASF"),
    ("npy", "NPY", rb"\A\x93NUMPY"),
    ("npz", "NPZ or other zip", rb"\APK\x03\x04"),
    ("off", "OFF", rb"\A[STCN]*OFF\s*\d+ +\d+ +\d+\s"),
    ("stl", "STL", rb"\A\s*solid.*\s+facet normal"),
    (None, "gzip", rb"\A\x1f\x8b\x08"),
    (None, "HDF5", rb"\A\x89HDF"),
    (None, "E57", rb"\AASTM-E57"),
    (None, "HTML", rb"(?i)\A\s*<(!doctype html|html)"),
    (None, "Git LFS pointer", rb"\Aversion https://git-lfs"),
    ("pcd", "PCD", rb"(?m)^FIELDS .*\s+SIZE \d"),
    ("obj", "OBJ", rb"(?m)^v( +-?\d[-+.\de]*){3}"),
)


def read(path: PathLike, *, columns: Sequence[str] | str | None = None) -> Cloud:
    """Read a point cloud or mesh.

    Args:
        path: a file with one of `SUFFIXES`, in either case.
        columns: the name of every column of a text file, plain array or `.bin`, as in "x y z intensity label";
            "_" leaves one out. By default the header names them, or else their values do.

    Returns:
        The points that have a finite position, with any labels, triangles and fields.

    Raises:
        ValueError: if the file is cut short, mislabelled, malformed or ambiguous. It names the file and the cause.
    """
    file = Path(path).expanduser()
    try:
        reader = _reader_for(file)
        options = {}
        if columns is not None:
            if reader not in _TAKE_COLUMNS:
                raise ValueError(f"columns= does not apply, since a {file.suffix} file names its own")
            options["columns"] = columns.replace(",", " ").split() if isinstance(columns, str) else list(columns)
        return import_module(f"pcstudio.io.{reader}").read(file, **options)
    except ValueError as error:
        raise ValueError(f"cannot read {file}: {error}") from error


def write(path: PathLike, cloud: Cloud) -> None:
    """Write a cloud as PLY, LAS, LAZ, NPZ or CSV, or its labels as a KITTI `.label`, by the suffix of `path`.

    Args:
        path: the file to write. An existing one is replaced only by a finished one.
        cloud: a `Cloud`, or (N, 3) points. One read from LAS keeps its coordinate reference system in LAS and LAZ.

    Raises:
        ValueError: if the format cannot hold the values.
    """
    suffix = Path(path).suffix.lower()
    try:
        if suffix not in _WRITERS:
            raise ValueError(f"the suffix must be one of {', '.join(_WRITERS)}")
        cloud = copy(cloud) if isinstance(cloud, Cloud) else Cloud(cloud)
        # Built again, because its arrays may have been replaced since it was checked.
        Cloud.__init__(cloud, cloud.points, cloud.labels, cloud.faces, cloud.fields, dropped=cloud.dropped)
        options = {"compress": True} if suffix == ".laz" else {}
        with replacing(path) as scratch:
            import_module(f"pcstudio.io.{_WRITERS[suffix]}").write(scratch, cloud, **options)
    except ValueError as error:
        raise ValueError(f"cannot write {path}: {error}") from error


def _reader_for(file: Path) -> str:
    if file.is_dir():
        raise ValueError("it is a folder; pcstudio.datasets.load reads those")
    with file.open("rb") as stream:
        start = stream.read(2048)
    reader = _READERS.get(file.suffix.lower())
    if reader is None:
        raise ValueError(f"the suffix must be one of {', '.join(SUFFIXES)}")
    if not start:
        raise ValueError("the file is empty")
    for module, kind, signature in _SIGNATURES:
        if re.search(signature, start):
            if module != reader:
                raise ValueError(f"it is mislabelled: the suffix is {file.suffix}, but it holds {kind} data")
            break
    return reader
