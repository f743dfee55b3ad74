"""KITTI scans: `.bin` holds rows of four float32, and `.label` one uint32 to each, instance above class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcstudio.cloud import Cloud, whole_numbers
from pcstudio.io.assemble import assemble, is_whole
from pcstudio.io.columns import name_columns

_KITTI = ("x", "y", "z", "intensity")
_NUSCENES = (*_KITTI, "ring")
_FARTHEST = 1e8
_OTHER_STEPS = {3: 9, 5: 5, 6: 6, 7: 7}  # all above four, so that a steady rise does not favour them
_FEWEST_VALUES, _SAMPLE_VALUES = 400, 20_000


def read(path: Path, columns: Sequence[str] | None = None) -> Cloud:
    data = path.read_bytes()
    values = np.frombuffer(data, "<f4", len(data) // 4)
    names = columns or (_NUSCENES if _has_rings(values) else _KITTI)
    if len(data) % (4 * len(names)):
        raise ValueError(f"it is truncated or no KITTI scan: {len(data):,} bytes are not rows of {len(names)} float32")
    table = values.reshape(-1, len(names))
    label_file = _label_file(path)
    if not columns:
        _check_is_scan(data, table)
        if label_file is None and names == _KITTI and _may_be_positions_only(table):
            raise ValueError(
                'its fourth values are spread like its coordinates. Pass columns="x y z" if it holds positions only, '
                'or columns="x y z intensity"'
            )
    named = name_columns(list(table.T), path, names)
    if label_file is not None:
        size = label_file.stat().st_size
        if size != 4 * len(table):
            raise ValueError(f"it has {len(table):,} points, but {label_file} has {size / 4:,.10g} labels")
        classes, instances = np.fromfile(label_file, "<u2").reshape(-1, 2).T
        named += [("label", classes), ("instance", instances)]
    return assemble(named)


def write(path: Path, cloud: Cloud) -> None:
    if cloud.labels is None:
        raise ValueError("the cloud has no labels")
    if cloud.dropped:
        raise ValueError(f"{cloud.dropped:,} rows of the scan were dropped, so the labels would not line up with it")
    unlabelled = cloud.labels == -1
    if unlabelled.any() and (cloud.labels == 0).any():
        raise ValueError("KITTI writes unlabelled points as 0, which would merge labels -1 and 0")
    instances = whole_numbers(cloud.fields.get("instance", np.zeros(len(cloud), int)), "field 'instance'")
    halves = {"labels": np.where(unlabelled, 0, cloud.labels), "instances": instances}
    for name, values in halves.items():
        if values.ndim != 1 or values.min(initial=0) < 0 or values.max(initial=0) > 65535:
            raise ValueError(f"KITTI {name} must be one number from 0 to 65535 for each point")
    np.stack(list(halves.values()), axis=1).astype("<u2").tofile(path)


def _has_rings(values: np.ndarray) -> bool:
    """nuScenes adds the laser's number as a fifth value."""
    rings = values[4::5]
    if len(values) % 5 or not is_whole(rings) or is_whole(values[::5]):
        return False
    return bool(len(rings) >= 8 or len(values) % 4) and 0 <= rings.min() < rings.max() < 256


def _check_is_scan(data: bytes, table: np.ndarray) -> None:
    """The format has no header, so only the values can show that a file is something else."""
    with np.errstate(invalid="ignore"):
        sizes = np.abs(table)
        wild = np.count_nonzero((sizes > _FARTHEST) & np.isfinite(sizes)) > table.size / 100
        # Rows of three or six values put coordinates, which have either sign, where intensity should be.
        shifted = table.size % 3 == 0 and np.count_nonzero(table[:, 3] < 0) > len(table) / 10
    if (
        wild
        or shifted
        or _has_other_period(table.reshape(-1))
        or (data[:4096].isascii() and b"\0" not in data[:4096] and b"\n" in data[:4096])
    ):
        raise ValueError("its values are not a KITTI scan's float32 x, y, z and intensity; columns= names other rows")


def _may_be_positions_only(table: np.ndarray) -> bool:
    """Rows of three, read as rows of four, leave the same mix of x, y and z in every column."""
    if len(table) % 3:
        return False
    sample = table[: _SAMPLE_VALUES // 4]
    fourth, others = np.sort(sample[:, 3]), np.sort(sample[:, :3], axis=None)
    if sample.size < _FEWEST_VALUES and (is_whole(fourth) or not fourth[-1] > 1):  # too few to doubt an intensity
        return False
    marks = np.concatenate([fourth, others])
    shares = [np.searchsorted(values, marks, "right") / len(values) for values in (fourth, others)]
    return bool(np.abs(shares[0] - shares[1]).max() < 2.2 / len(sample) ** 0.5)  # Kolmogorov-Smirnov, at 0.1%


def _has_other_period(values: np.ndarray) -> bool:
    """Values of one column resemble each other, so in rows of 3, 5, 6 or 7 a step of four is not the smoothest."""
    steps = [step for width, step in _OTHER_STEPS.items() if len(values) % width == 0]
    sample = np.nan_to_num(values[:_SAMPLE_VALUES], posinf=0, neginf=0).astype(np.float64)
    if len(sample) < _FEWEST_VALUES or not steps:
        return False
    own, *others = (np.abs(sample[step:] - sample[:-step]).mean() for step in (4, *steps))
    return bool(min(others) < 0.75 * own)


def _label_file(scan: Path) -> Path | None:
    # A scan may be a link, or be named from inside its own folder.
    folders = (scan.parent, scan.absolute().parent.parent / "labels", scan.resolve().parent.parent / "labels")
    files = (folder / (scan.stem + suffix) for folder in folders for suffix in (".label", ".LABEL"))
    return next((file for file in files if file.is_file()), None)
