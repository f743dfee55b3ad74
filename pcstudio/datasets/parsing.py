"""Parses many files once: in parallel, with the arrays cached until a file changes."""

import hashlib
import json
import os
import re
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from pcstudio import __version__
from pcstudio.cloud import Cloud
from pcstudio.datasets.files import some
from pcstudio.io import read
from pcstudio.io.arrays import opened
from pcstudio.paths import cache_folder, replacing
from pcstudio.progress import progress

Arrays = dict[str, np.ndarray]
Columns = Sequence[str] | str | None
_Parsed = tuple[Arrays, list[str]]  # a file's arrays, and the warnings that parsing it gave

# Files are cached in batches: few entries to open, and little to redo after a change or an interruption.
_BATCH = 64
_WORTH_WORKERS = 24 << 20  # bytes; less is parsed before workers would have started
_FILE_OVERHEAD = 32 << 10  # opening a file and working out its layout costs as much as parsing this
_MOST_WORKERS = 8
_ALIGNMENT = 16
_KEPT_UNUSED = 30 * 24 * 3600  # seconds
_ENTRY_NAME = re.compile(r"\.?[0-9a-f]{32}")  # with the dot, one that a killed process left half written
_AS_QUICK_AS_THE_CACHE = {".bin", ".las", ".npy", ".npz"}


def parse_files(parse: Callable[..., Arrays], paths: Sequence[Path], **options: Any) -> list[Arrays]:
    """`parse(path, **options)` for each path. Its warnings are repeated when the result comes from the cache."""
    batches = []
    for _, run in groupby(paths, key=lambda path: path.parent):
        siblings = list(run)
        batches += [siblings[start : start + _BATCH] for start in range(0, len(siblings), _BATCH)]
    recipe = f"{parse.__module__}.{parse.__name__}{sorted(options.items())}"
    # Stamped before parsing, so a file that changes meanwhile is parsed again next time.
    entries = [_Entry(recipe, batch) for batch in batches]
    results = [entry.load() for entry in entries]

    stale = [number for number, result in enumerate(results) if not result]
    todo = [path.absolute() for number in stale for path in batches[number]]
    if todo:
        _prune()
        _wait_out_tick(max(entries[number].changed for number in stale))
        with progress("Reading files", len(todo)) as advance, closing(_parse_all(parse, todo, options)) as parsed:
            for number in stale:
                for _ in batches[number]:
                    results[number].append(next(parsed))
                    advance(1)
                entries[number].save(results[number])
            next(parsed, None)  # lets the pool finish, which keeps its workers for the next call

    if notes := [note for result in results for _, notes in result for note in notes]:
        warnings.warn(some(notes), stacklevel=2)
    return [arrays for result in results for arrays, _ in result]


def read_clouds(paths: Sequence[Path], columns: Columns = None) -> list[Cloud]:
    """`pcstudio.read` for each path, through the cache where that is quicker."""
    slow = [path for path in paths if path.suffix.lower() not in _AS_QUICK_AS_THE_CACHE]
    parsed = dict(zip(slow, parse_files(_cloud_arrays, slow, columns=columns), strict=True))
    return [_cloud(**parsed[path]) if path in parsed else read(path, columns=columns) for path in paths]


def _cloud_arrays(path: Path, columns: Columns) -> Arrays:
    cloud = read(path, columns=columns)
    own = {"points": cloud.points, "labels": cloud.labels, "faces": cloud.faces, "dropped": np.array(cloud.dropped)}
    fields = {
        f":{name}": values.astype(str) if values.dtype == object else values for name, values in cloud.fields.items()
    }
    return {name: values for name, values in own.items() if values is not None} | fields


def _cloud(points: Any, dropped: Any, labels: Any = None, faces: Any = None, **fields: Any) -> Cloud:
    return Cloud(points, labels, faces, {name[1:]: values for name, values in fields.items()}, dropped=int(dropped))


@cache
def _prune() -> None:
    """Drop entries left unused, as those of moved or deleted files are. Once to a process, since it lists them all."""
    with suppress(OSError):
        for path in cache_folder("parsed").glob("*.npz"):
            if _ENTRY_NAME.fullmatch(path.stem) and time.time() - path.stat().st_mtime > _KEPT_UNUSED:
                path.unlink()


def _wait_out_tick(changed_ns: int) -> None:
    """File times move in ticks, and a second write within one would leave the stamp as it was."""
    tick = 0.02 if changed_ns % 10**9 else 2
    time.sleep(min(max(changed_ns / 1e9 + tick - time.time(), 0), tick))


def _parse_all(parse: Callable[..., Arrays], paths: list[Path], options: dict) -> Generator[_Parsed, None, None]:
    if len(paths) == 1 or sum(path.stat().st_size + _FILE_OVERHEAD for path in paths) < _WORTH_WORKERS:
        yield from (_parse_one(parse, path, options) for path in paths)
        return
    from joblib import Parallel, cpu_count, delayed

    # Processes, since text parsers hold the GIL. joblib's need no __main__ guard and work in notebooks.
    pool = Parallel(min(cpu_count(), _MOST_WORKERS), return_as="generator", max_nbytes=None)
    results = pool(delayed(_parse_one)(parse, path, options) for path in paths)
    try:
        for result in results:  # noqa: UP028 (`yield from` would close it before the handler below)
            yield result
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib remarks on the tasks that an interruption cancels
            results.close()


def _parse_one(parse: Callable[..., Arrays], path: Path, options: dict) -> _Parsed:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        arrays = parse(path, **options)
    return arrays, [str(warning.message) for warning in caught if issubclass(warning.category, UserWarning)]


class _Entry:
    """One batch's place in the cache: a block of bytes, and a JSON index of the arrays in it."""

    def __init__(self, recipe: str, paths: list[Path]) -> None:
        # A file read alone has its own entry, so that it does not evict the batch it leads.
        self.name = hashlib.sha256(ascii((recipe, str(paths[0].absolute()), len(paths) == 1)).encode()).hexdigest()[:32]
        # The change time catches an edit that keeps the size and restores the modification time.
        facts = [(path.name, (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for path in paths]
        self.changed = max(changed for *_, changed, _ in facts)
        self.stamp = hashlib.sha256(ascii((__version__, facts)).encode()).hexdigest()

    @property
    def path(self) -> Path:
        return cache_folder("parsed") / f"{self.name}.npz"

    def load(self) -> list[_Parsed]:
        """Nothing, where the entry is absent, stale or damaged."""
        try:
            with opened(self.path, ratio=1) as stored:
                if stored["stamp"] != self.stamp:
                    return []
                block, index = stored["block"], json.loads(stored["index"].item())
        except (OSError, ValueError, KeyError):
            return []
        with suppress(OSError):
            os.utime(self.path)  # marks it as in use
        return [
            ({name: np.ndarray(shape, dtype, block, start) for name, dtype, shape, start in arrays}, notes)
            for arrays, notes in index
        ]

    def save(self, results: list[_Parsed]) -> None:
        block, index = bytearray(), []
        for arrays, notes in results:
            places = []
            for name, array in arrays.items():
                places.append((name, array.dtype.str, array.shape, len(block)))
                block += array.tobytes()
                block += bytes(-len(block) % _ALIGNMENT)
            index.append((places, notes))
        # A full or read-only disk costs only time.
        with suppress(OSError), replacing(self.path) as scratch:
            np.savez(scratch, stamp=self.stamp, index=json.dumps(index), block=np.frombuffer(block, np.uint8))
