"""The forms in which users give scenes, checked one at a time as they are read."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from pcstudio.cloud import Cloud, as_array, whole_numbers
from pcstudio.metrics import MOST_SCENE_CLASSES
from pcstudio.progress import progress

_EXPECTED = "clouds must be a Cloud, an (N, 3) array, or a sequence of them"


class Scenes:
    """A lazy view of one Cloud or array, a sequence of them, or a `SceneSet`. It holds no scene in memory.

    `labels` has one array for each cloud; by default the Clouds' own are used.
    """

    def __init__(self, clouds: Any, labels: Any = None) -> None:
        self.class_names: list[str] | None = getattr(clouds, "class_names", None) if labels is None else None
        self.class_ids: np.ndarray | None = getattr(clouds, "class_ids", None) if labels is None else None
        self._renumbering: np.ndarray | None = None
        self._ids = getattr(clouds, "ids", None)
        clouds = _indexable(clouds)
        self.single = isinstance(clouds, Cloud) or _is_one_array(clouds)
        if not self.single and (
            isinstance(clouds, str | bytes) or not isinstance(clouds, Sequence | np.ndarray | Tensor)
        ):
            hint = "; read a file with pcs.read, a folder with pcs.datasets.load" if isinstance(clouds, str) else ""
            raise ValueError(f"{_EXPECTED}, got {type(clouds).__name__}{hint}")
        self._clouds = [clouds] if self.single else clouds
        self._labels = [labels] if self.single and labels is not None else _indexable(labels)
        if not len(self):
            raise ValueError(f"{_EXPECTED}, got no clouds")
        if self._labels is not None and len(self._labels) != len(self):
            raise ValueError(f"expected one array of labels for each of {len(self)} clouds, got {len(self._labels)}")

    def numbered_as(self, names: list[str] | None, ids: np.ndarray | None) -> "Scenes":
        """With a data set's labels turned into those of another: by name, or else by the numbers in the files.

        Classes that the other lacks come after its own.
        """
        if names is None or ids is None or self.class_names is None or self.class_ids is None:
            return self
        sides = [(names, ids.tolist()), (self.class_names, self.class_ids.tolist())]
        named = all(words != [str(number) for number in numbers] for words, numbers in sides)
        known, own = ([word.casefold() for word in words] if named else numbers for words, numbers in sides)
        if own != known:
            keys: list[Any] = list(dict.fromkeys([*known, *own]))
            self._renumbering = np.array([*map(keys.index, own), -1])
        return self

    def __len__(self) -> int:
        return len(self._clouds)

    def name(self, index: int) -> str:
        """What an error calls this scene."""
        if self.single:
            return "the cloud"
        return f"cloud {index}" if self._ids is None else f"cloud {index} ({self._ids[index]})"

    def cloud(self, index: int) -> Cloud:
        """One scene, read afresh, with the labels given for it. Its values are checked as they become tensors."""
        item = self._clouds[index]
        try:
            cloud = item if isinstance(item, Cloud) else Cloud(item)
            if self._labels is not None:
                cloud = Cloud(cloud.points, whole_numbers(self._labels[index], "labels"), fields=cloud.fields)
            if self._renumbering is not None and cloud.labels is not None:
                cloud = Cloud(cloud.points, self._renumbering[cloud.labels], fields=cloud.fields)
        except ValueError as error:
            raise ValueError(f"{self.name(index)}: {error}") from None
        if not len(cloud):
            raise ValueError(f"{self.name(index)} is empty; expected at least one point")
        return cloud

    def labelled(self, index: int) -> tuple[Cloud, np.ndarray]:
        """One scene and its labels, which it must have."""
        cloud = self.cloud(index)
        if cloud.labels is None:
            raise ValueError(f"{self.name(index)} has no labels; pass labels, or Clouds with labels")
        if (lowest := cloud.labels.min()) < -1:
            raise ValueError(f"labels count from 0, with -1 for unlabelled, but {self.name(index)} has {lowest}")
        return cloud, cloud.labels

    def class_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels in use, sorted, and how many points of each every scene has: (scenes, classes)."""
        found, classes = [], np.empty(0, np.int64)
        with progress("Counting labels", len(self)) as advance:
            for index in range(len(self)):
                labels = self.labelled(index)[1]
                found.append(np.unique(labels[labels >= 0], return_counts=True))
                classes = np.union1d(classes, found[-1][0])
                if len(classes) > MOST_SCENE_CLASSES:
                    raise ValueError(f"the labels name over {MOST_SCENE_CLASSES:,} classes; are they instance numbers?")
                advance(1)
        if not len(classes):
            raise ValueError("no point has a label: every label is -1")
        counts = np.zeros((len(self), len(classes)), np.int64)
        for row, (own, sizes) in zip(counts, found, strict=True):
            row[np.searchsorted(classes, own)] = sizes
        return classes, counts


def as_pair(given: Any) -> tuple[Any, Any]:
    """(clouds, labels) from such a pair, or from clouds that carry their own. Both can be read more than once."""
    paired = isinstance(given, tuple) and len(given) == 2 and not isinstance(given[1], Cloud)
    clouds, labels = given if paired else (given, None)
    return _indexable(clouds), _indexable(labels)


def class_codes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's place in the sorted `classes`; -1 for one that is not among them."""
    places = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
    return np.where(classes[places] == labels, places, -1)


def _indexable(values: Any) -> Any:
    if hasattr(values, "to_numpy"):  # pandas
        return values.to_numpy()
    return list(values) if isinstance(values, Iterator) else values


def _is_one_array(clouds: Any) -> bool:
    if isinstance(clouds, list | tuple):
        return bool(clouds) and isinstance(clouds[0], list | tuple) and as_array(clouds[0][:1]).ndim == 1
    return isinstance(clouds, np.ndarray | Tensor) and clouds.ndim < 3 and clouds.dtype != object
