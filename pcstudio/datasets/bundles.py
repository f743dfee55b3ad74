"""A whole data set in one .npz file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from pcstudio.cloud import Cloud, whole_numbers
from pcstudio.datasets import vocabulary
from pcstudio.datasets.files import blaming, some
from pcstudio.datasets.sets import SceneSet, ShapeSet, Split, divide, observed_parts, z_up

_SPLITS = ("train", "test")


def load_bundle(path: Path, *, test_area: int = 5, up: str | None = None) -> Split:
    with _opened(path) as arrays:
        if "rooms" not in arrays:
            return _shapes(arrays, path.stem, up)
        rooms = _need(arrays, "rooms").astype(str)
        readers = [partial(_room, path, room, up or "z") for room in rooms]
        scenes = SceneSet(readers, _need(arrays, "class_names").astype(str).tolist(), ids=rooms, name=path.stem)
    held_out = np.char.startswith(rooms, f"Area_{test_area}_")
    if not held_out.any():
        raise ValueError(
            f"{path} has no room of Area_{test_area} to test on; choose test_area from {some(list(rooms))}"
        )
    return divide(scenes, held_out)


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    with blaming(path, "a data set"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        yield arrays


def _need(arrays: Mapping[str, np.ndarray], *names: str) -> np.ndarray:
    for name in names:
        if name in arrays:
            return arrays[name]
    raise ValueError(f"it needs an array named {' or '.join(names)}, and has {some(list(arrays), 8)}")


def _room(path: Path, room: str, up: str) -> Cloud:
    with _opened(path) as arrays:
        fields = {"colors": arrays[f"{room}/rgb"]} if f"{room}/rgb" in arrays else {}
        return Cloud(z_up(_need(arrays, f"{room}/xyz"), up), _need(arrays, f"{room}/label"), fields=fields)


def _shapes(arrays: Mapping[str, np.ndarray], name: str, up: str | None) -> tuple[ShapeSet, ShapeSet]:
    points = [_points(arrays, f"{split}_points") for split in _SPLITS]
    labels, class_names = _labels(arrays)
    shapenet = "train_parts" in arrays and [text.lower() for text in class_names] == list(vocabulary.SHAPENET)
    # ShapeNetPart is released with y up.
    up = up or ("y" if shapenet and "category_names" in arrays else "z")
    train, test = (
        ShapeSet(
            z_up(xyz, up),
            classes,
            list(class_names),
            parts=_parts(arrays, f"{split}_parts", xyz.shape[:2]),
            groups=arrays.get(f"{split}_groups"),
            ids=arrays.get(f"{split}_ids"),
            name=name,
        )
        for split, xyz, classes in zip(_SPLITS, points, labels, strict=True)
    )
    if train.parts is not None:
        table = vocabulary.shapenet_parts() if shapenet else observed_parts(train, test)
        for shapes in (train, test):
            shapes.category_parts = table["category_parts"]
            shapes.part_names = arrays["part_names"].tolist() if "part_names" in arrays else table["part_names"]
    return train, test


def _points(arrays: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    points = _need(arrays, key)
    if points.ndim != 3 or points.shape[2] != 3 or points.dtype.kind not in "fiu":
        raise ValueError(f"{key} must be (shapes, points, 3) numbers, got {points.dtype} of shape {points.shape}")
    return points.astype(np.result_type(points.dtype, np.float32), copy=False)


def _parts(arrays: Mapping[str, np.ndarray], key: str, shape: tuple[int, ...]) -> np.ndarray | None:
    if key not in arrays:
        return None
    parts = whole_numbers(arrays[key], key).astype(np.int64)
    if parts.shape != shape:
        raise ValueError(f"{key} must have shape {shape}, one part for each point, got {parts.shape}")
    return parts


def _labels(arrays: Mapping[str, np.ndarray]) -> tuple[list[np.ndarray], list[str]]:
    """Each split's class indices, and the class names. Labels that are text, or have no names, name themselves."""
    labels = [_need(arrays, f"{split}_labels", f"{split}_category").ravel() for split in _SPLITS]
    given = arrays.get("class_names", arrays.get("category_names"))
    if labels[0].dtype.kind not in "US":
        labels = [whole_numbers(values, "labels") for values in labels]
        if given is not None:
            return labels, given.astype(str).tolist()
    names = (np.unique(np.concatenate(labels)) if given is None else given).astype(str).tolist()
    index = {name: number for number, name in enumerate(names)}
    if unknown := sorted(set(np.concatenate(labels).astype(str).tolist()) - set(index)):
        raise ValueError(f"the labels {some(unknown)} are not among its class names")
    return [np.array([index[text] for text in values.astype(str)], np.int64) for values in labels], names
