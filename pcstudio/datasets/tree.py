"""What a user's folder says about its files: each one's class, and whether it is for training or testing."""

import unicodedata
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcstudio.datasets.files import cloud_files, files_ending, some

_ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Shapes and scans in formats that `read` does not take.
_UNREAD = (".3ds", ".dae", ".drc", ".e57", ".fbx", ".glb", ".gltf", ".h5", ".mat", ".ptx", ".vtk", ".vtp", ".gz")


class Item(NamedTuple):
    path: Path
    category: str | None
    role: str | None  # "train", "val" or "test"


def survey(folder: Path) -> list[Item]:
    """The cloud files under `folder`, whether it is nested as class/train or as train/class."""
    paths = cloud_files(folder)
    converted = {path.with_suffix("") for path in paths} | set(paths)
    unread = [path for path in files_ending(folder, _UNREAD) if path.with_suffix("") not in converted]
    if not paths:
        others = f", except in formats that pcstudio does not read: {some(unread)}" if unread else ""
        raise FileNotFoundError(f"found no point clouds or meshes under {folder}{others}")
    if unread:
        warnings.warn(f"left out, being in formats that pcstudio does not read: {some(unread)}", stacklevel=4)
    routes = [path.parent.parts[len(folder.parts) :] for path in paths]
    # Unpacking an archive often wraps everything in one more folder.
    while len(tops := {route[0] for route in routes if route}) == 1 and any(route[1:] for route in routes):
        if _role(*tops):
            break
        routes = [route[1:] for route in routes]

    # Beside car and plane, a folder called "train" is a class.
    roles = {_role(top) for top in tops}
    split_first = bool(roles) and (None not in roles or ("train" in roles and len(roles) > 2))
    spellings: dict[str, str] = {}
    items = []
    for path, route in zip(paths, routes, strict=True):
        first, second = (*route, None, None)[:2]
        category, role = (second, _role(first)) if split_first else (first, _role(second))
        if category:
            category = unicodedata.normalize("NFC", category)
            category = spellings.setdefault(category.casefold(), category)
        items.append(Item(path, category, role))
    return keeping(items, [bool(item.role) or not split_first for item in items], "outside the train and test folders")


def _role(name: str | None) -> str | None:
    return _ROLES.get((name or "").lower())


def keeping(items: list[Item], wanted: list[bool], why: str) -> list[Item]:
    if strays := [item.path for item, keep in zip(items, wanted, strict=True) if not keep]:
        warnings.warn(f"left out, being {why}: {some(strays)}", stacklevel=5)
    return [item for item, keep in zip(items, wanted, strict=True) if keep]


def held_out(items: list[Item], labels: np.ndarray, groups: np.ndarray, test_size: float, seed: int) -> np.ndarray:
    """A mask of the test items: as their folders say, else a seeded share of each class, in whole groups."""
    roles = np.array([item.role or "" for item in items])
    testing = "test" if "test" in roles else "val"
    mask = roles == testing
    undecided = roles == "" if mask.any() else np.ones(len(items), bool)
    for label in np.unique(labels[undecided]):
        rows = np.flatnonzero(undecided & (labels == label))
        drawn = np.random.default_rng([seed, label]).permutation(np.unique(groups[rows]))
        # Every class is trained on, and tested on where it has two objects.
        count = min(max(round(test_size * len(drawn)), test_size > 0), len(drawn) - 1)
        mask[rows] = np.isin(groups[rows], drawn[: int(count)])
    return mask


def copies(items: list[Item], digests: list[str]) -> np.ndarray:
    """Group numbers that are equal for one object saved twice: in two formats, or under two names."""
    leader = list(range(len(items)))

    def find(row: int) -> int:
        while leader[row] != row:
            row = leader[row]
        return row

    first: dict[object, int] = {}
    for row, (item, digest) in enumerate(zip(items, digests, strict=True)):
        for key in (item.path.with_suffix(""), (item.category, digest)):
            leader[find(row)] = find(first.setdefault(key, row))
    return np.array([find(row) for row in range(len(items))])
