"""A whole data set in one .npz file."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from pcstudio.cloud import Cloud, whole_numbers
from pcstudio.datasets import vocabulary
from pcstudio.datasets.sets import SceneSet, ShapeSet, Split


def load_bundle(path: Path, *, test_area: int = 5) -> Split:
    with np.load(path) as arrays:
        if "rooms" in arrays:
            rooms = arrays["rooms"]
            readers = [partial(_room, path, room) for room in rooms]
            scenes = SceneSet(readers, arrays["class_names"].tolist(), ids=rooms, name=path.stem)
            held_out = np.char.startswith(rooms, f"Area_{test_area}_")
            return scenes.subset(~held_out), scenes.subset(held_out)
        return _shapes(arrays, "train", path.stem), _shapes(arrays, "test", path.stem)


def _room(path: Path, room: str) -> Cloud:
    with np.load(path) as arrays:
        return Cloud(arrays[f"{room}/xyz"], arrays[f"{room}/label"], fields={"colors": arrays[f"{room}/rgb"]})


def _shapes(arrays: Mapping[str, np.ndarray], split: str, name: str) -> ShapeSet:
    points = arrays[f"{split}_points"]
    points = points.astype(np.result_type(points.dtype, np.float32), copy=False)
    labels = arrays[f"{split}_labels" if f"{split}_labels" in arrays else f"{split}_category"]
    names = arrays["class_names" if "class_names" in arrays else "category_names"].tolist()
    shapes = ShapeSet(points, labels, names, ids=arrays.get(f"{split}_ids"), name=name)
    if f"{split}_parts" in arrays:
        shapes.parts = whole_numbers(arrays[f"{split}_parts"], "parts").astype(np.int64)
        shapes.part_names = list(vocabulary.SHAPENET_PARTS)
        shapes.category_parts = vocabulary.shapenet_category_parts()
    return shapes
