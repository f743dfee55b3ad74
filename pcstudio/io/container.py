"""The file that models are saved in: a zip of one JSON header and plain `.npy` arrays. Nothing in it is code."""

import json
import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from pcstudio import __version__
from pcstudio.cloud import as_array
from pcstudio.paths import PathLike, replacing

FORMAT_VERSION = 1
_HEADER = "pcstudio.json"
_ARRAY = "$array"


def save(path: PathLike, content: dict[str, Any]) -> None:
    """Write nested dicts and lists of JSON values, arrays and tensors. One that occurs twice is stored once."""
    arrays: dict[int, tuple[str, Any]] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not hasattr(value, "shape"):
            raise TypeError(f"cannot save a {type(value).__name__}: a saved file holds only arrays, numbers and text")
        return {_ARRAY: arrays.setdefault(id(value), (f"{len(arrays)}.npy", value))[0]}

    header = json.dumps({"format": FORMAT_VERSION, "written_by": __version__, **content}, default=plain, indent=1)
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for name, value in arrays.values():
            with archive.open(name, "w", force_zip64=True) as member:
                array = value.cpu().numpy() if hasattr(value, "cpu") else as_array(value)
                npy.write_array(member, array, allow_pickle=False)


def load(path: PathLike) -> dict[str, Any]:
    """What `save` wrote, with NumPy arrays."""
    with Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # Members are stored as they are, so none can unpack to more than the file's own size.
                if sum(member.file_size for member in archive.infolist()) > Path(file.name).stat().st_size:
                    raise ValueError("it claims more data than it holds")
                arrays = {name: _array(archive, name) for name in archive.namelist() if name.endswith(".npy")}
                content = json.loads(
                    archive.read(_HEADER), object_hook=lambda o: arrays[o[_ARRAY]] if _ARRAY in o else o
                )
            version = int(content["format"])
        except (
            zipfile.BadZipFile,
            zlib.error,
            ValueError,
            KeyError,
            TypeError,
            EOFError,
            OSError,
            RuntimeError,
        ) as error:
            raise ValueError(f"{path} is not a saved pcstudio model, or is damaged: {error}") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this pcstudio reads up to {FORMAT_VERSION}; upgrade pcstudio"
        )
    return content


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        npy.read_magic(member)
        shape, _, dtype = npy.read_array_header_1_0(member)
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"{name} does not hold the {shape} values that it claims")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)
