"""A model's file, with what `fit` notes in it for `predict` and `evaluate`. `pcs.load` ignores the notes."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcstudio import models, npnet
from pcstudio.datasets import ShapeSet
from pcstudio.io import container

_NOTES = "fitted_on"


class Saved(NamedTuple):
    model: Any
    up: str | None  # of the files that it was fitted on
    fingerprints: np.ndarray | None  # of its training shapes; None if it was saved from Python

    @property
    def segments(self) -> bool:
        return not isinstance(self.model, npnet.ShapeClassifier)


def save(path: Path, model: Any, shapes: ShapeSet, up: str | None) -> None:
    container.save(path, model._record() | {_NOTES: {"up": up, "fingerprints": fingerprints(shapes)}})


def load(path: Path, device: str | None) -> Saved:
    if path.is_dir():
        raise ValueError(f"{path} is a folder; the model's file comes first")
    model = models.load(path, device=device)
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a classifier or a segmenter")
    if model.encoder_ is None:
        raise ValueError(f'{path} was fitted on descriptors (encoder="precomputed"), so it cannot take files')
    notes = container.load(path).get(_NOTES, {})
    return Saved(model, notes.get("up"), notes.get("fingerprints"))


def split_off_encoder(classifier: Any) -> npnet.ShapeEncoder:
    """Take a classifier's encoder. It then expects descriptors, so one encoding serves all its methods."""
    encoder, classifier.encoder_ = classifier.encoder_, None
    return encoder.set_params(device=classifier.device)


def fingerprints(shapes: ShapeSet) -> np.ndarray:
    """A number for each shape, equal for files that hold the same points."""
    digests = []
    for shape in shapes.points:
        points = np.asarray(getattr(shape, "points", shape), np.float64)
        digests.append(hashlib.sha256((points - points[0]).astype(np.float32).tobytes()).digest()[:8])
    return np.frombuffer(b"".join(digests), "<i8")
