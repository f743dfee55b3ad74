"""The DATA argument of `fit` and `evaluate`, as sets of shapes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pcstudio import datasets
from pcstudio.datasets import SceneSet, ShapeSet
from pcstudio.datasets.benchmarks import recognise
from pcstudio.datasets.folders import _SCENE_POINTS
from pcstudio.datasets.sets import observed_parts
from pcstudio.datasets.tree import survey

_SCENE_BENCHMARKS = ("s3dis", "semantickitti")


def load_shapes(
    source: str,
    *,
    task: str | None,
    test_size: float | None = None,
    usual_up: str | None = None,
    **options: Any,
) -> tuple[ShapeSet, ShapeSet]:
    """(train, test). A folder with no split of its own is all in `train`, unless `test_size` is given.

    Args:
        task: "shapes", "parts", or None to go by the data.
        usual_up: the up axis of a user's folder, if `up` is not given. Benchmarks have their own.
    """
    folder = Path(source).expanduser()
    if source.lower() in _SCENE_BENCHMARKS and not folder.is_dir():
        raise _scenes(source)
    named = options.get("root") or source == "procedural"
    own = bool(source) and folder.is_dir() and not named and recognise(folder.resolve()) is None
    if own:
        test_size, options["up"] = test_size or 0, options.get("up") or usual_up
        classes = {item.category for item in survey(folder.resolve()) if item.category}
        if task:
            if task == "shapes" and not classes:
                raise ValueError(f"{source} needs one subfolder for each class, named after it")
            options["kind"] = "scenes" if task == "parts" and len(classes) < 2 else "shapes"
    try:
        train, test = datasets.load(source, test_size=test_size, **options)
    except ValueError as error:
        if 'kind="scenes"' not in str(error):
            raise
        raise _scenes(source, " If each subfolder is a class of objects, pass --shapes or --parts.") from error
    if isinstance(train, SceneSet):
        if not own:
            raise _scenes(source)
        category = min(classes, default=folder.resolve().name)
        train, test = (_objects(scenes, source, category, any_size=task == "parts") for scenes in (train, test))
        train.category_parts = test.category_parts = observed_parts(train, test)["category_parts"]
    if task == "parts" and (train if len(train) else test).parts is None:
        raise ValueError(
            f"parts need a label on each point of every shape, and {source} lacks them. "
            'For text without a header, say where the label is, as in --columns "x y z label".'
        )
    return train, test


def joined(first: ShapeSet, second: ShapeSet) -> ShapeSet:
    """The two splits of one data set as one set."""
    if not len(first) or not len(second):
        return first if len(first) else second
    both: dict[str, Any] = {}
    for field in ("points", "labels", "parts", "groups", "ids"):
        a, b = getattr(first, field), getattr(second, field)
        if a is None or b is None:
            both[field] = None
        else:
            dense = isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.shape[1:] == b.shape[1:]
            both[field] = np.concatenate([a, b]) if dense else [*a, *b]
    return replace(first, **both)


def names_of(shapes: ShapeSet) -> np.ndarray:
    """Each shape's class, by name."""
    return np.array(shapes.class_names)[shapes.labels]


def _objects(scenes: SceneSet, source: str, category: str, any_size: bool) -> ShapeSet:
    """Labelled clouds as shapes of one category. Parts keep the numbers that the files use."""
    clouds, parts = [], []
    for cloud in scenes:
        if len(cloud) > _SCENE_POINTS and not any_size:
            raise _scenes(source, " If each file is one object with labelled parts, pass --parts.")
        clouds.append(cloud)
        parts.append(np.append(scenes.class_ids, -1)[cloud.labels])
    return ShapeSet(clouds, np.zeros(len(clouds)), [category], parts=parts, ids=scenes.ids, name=scenes.name)


def _scenes(source: str, hint: str = "") -> ValueError:
    return ValueError(f"{source} holds scenes, and the command works only on shapes and their parts.{hint}")
