"""NumPy's `.npy` data, alone or in a zip, read without trusting its header. Pickles never load."""

import lzma
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from pcstudio.io.rows import check_count

DEFLATE_BEST_RATIO = 1040
_WIDEST_EMPTY = 1 << 16
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, OverflowError)


def load_array(stream: IO[bytes], size: int) -> np.ndarray:
    """The array in a stream of `size` bytes. NumPy alone would allocate whatever the header claims."""
    try:
        first_version = npy_format.read_magic(stream) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if first_version else npy_format.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    except (ValueError, SyntaxError, TokenError, TypeError, LookupError) as error:
        raise ValueError(f"it is truncated or not NumPy data ({error})") from error
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded; save plain arrays")
    # An array without values takes no bytes, however many rows it claims.
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > max(size, _WIDEST_EMPTY):
        raise ValueError(f"its header is wrong: it does not hold the {shape} values that it claims")
    check_count(math.prod(shape) * max(dtype.itemsize, 1), size - stream.tell(), "bytes of values")
    stream.seek(0)
    return npy_format.read_array(stream, allow_pickle=False)


class Archive(Mapping[str, np.ndarray]):
    """The arrays of an open zip by name, each read when it is asked for."""

    def __init__(self, members: zipfile.ZipFile) -> None:
        self.members = members
        self._entries = {
            entry.filename.removesuffix(".npy"): entry
            for entry in members.infolist()
            if entry.filename.endswith(".npy") and not entry.filename.startswith("__MACOSX/")
        }

    def __getitem__(self, name: str) -> np.ndarray:
        with self.members.open(entry := self._entries[name]) as member:
            return load_array(member, entry.file_size)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


@contextmanager
def opened(path: Path, *, ratio: int = DEFLATE_BEST_RATIO) -> Iterator[Archive]:
    """A zip that unpacks to at most `ratio` times its size. Damage met within the block raises ValueError."""
    with path.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as members:
                if sum(entry.file_size for entry in members.infolist()) > ratio * path.stat().st_size:
                    raise ValueError("its header is wrong: it claims more data than it holds")
                yield Archive(members)
        except _DAMAGE as error:
            raise ValueError(f"it is truncated, damaged or not a zip archive ({error})") from error


def add_array(members: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    with members.open(f"{name}.npy", "w", force_zip64=True) as member:
        npy_format.write_array(member, array, allow_pickle=False)
