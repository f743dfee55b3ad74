"""What rerunning one table of a paper gathers: the data it found, its figures, and what to bear in mind."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pcstudio import datasets
from pcstudio.commands.console import complain

# Training and test members. ShapeNetPart's HDF5 release has a few more training shapes than its lists do.
_SIZES = {
    "modelnet40": (9843, 2468),
    "modelnet-r": (9826, 2466),
    "scanobjectnn-obj-bg": (2309, 581),
    "scanobjectnn-obj-only": (2309, 581),
    "scanobjectnn-pb-t50-rs": (11416, 2882),
    "shapenetpart": (13972, 2874),
    "semantickitti": (19130, 4071),
    "s3dis": (204, 68),
}
_SCENES = {"semantickitti": "scans", "s3dis": "rooms"}
POINTS = 1024


class Copy(NamedTuple):
    train: Any
    test: Any
    whole: bool


@dataclass
class Report:
    root: Path | None
    download: bool | None
    device: torch.device
    steps: int | None = None
    votes: int | None = None
    checkpoint: Path | None = None
    rows: list[dict[str, Any]] = field(default_factory=list)  # text first, then figures, and for scores "comparable"
    quoted: list[dict[str, Any]] = field(default_factory=list)
    quoted_are: str = "Other methods, quoted from the paper and not rerun"
    data: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    incomplete: bool = False

    def quote(self, table: dict[str, Any]) -> dict[str, Any]:
        """Take the rows of a paper's table that are only quoted, and return the figures to rerun."""
        self.quoted = [dict(zip(table["columns"], row, strict=True)) for row in table["quoted"]]
        return table["rerun"]

    def find(self, name: str, *, download: bool | None) -> tuple[Any, Any]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*do not compare with published")  # the table says so itself
            return datasets.load(name, root=self.root, download=download, points=None if name in _SCENES else POINTS)

    def benchmark(self, name: str) -> Copy | None:
        """The user's copy. Without one, the error is shown and the table's other columns still run."""
        things = _SCENES.get(name, "shapes")
        try:
            train, test = self.find(name, download=self.download)
            if not len(train) or not len(test):
                raise ValueError(f"the copy of {name} has no {'test' if len(train) else 'training'} {things}")
        except (OSError, ValueError) as error:
            complain(error)
            self.data.append(f"{name}: not run, for want of a usable copy")
            self.incomplete = True
            return None
        trained, tested = _SIZES[name]
        whole = trained <= len(train) <= 1.005 * trained and len(test) == tested
        official = "" if whole else f", where the whole benchmark has {trained:,} and {tested:,}"
        self.data.append(f"{name}: {len(train):,} training and {len(test):,} test {things}{official}")
        return Copy(train, test, whole)


class Table(NamedTuple):
    title: str
    fill: Callable[[Report], None]
    trains: bool = False
