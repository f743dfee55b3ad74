"""`pcstudio evaluate`: a model's score, with its interval and each class's, on shapes that it has not seen."""

import unicodedata
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pcstudio import metrics
from pcstudio.commands import saved
from pcstudio.commands.console import counted, print_table
from pcstudio.commands.data import load_shapes
from pcstudio.commands.outputs import check_table_output
from pcstudio.datasets import ShapeSet
from pcstudio.datasets.files import some
from pcstudio.io import write_table

_FIRST_COLUMNS = ("class", "shapes")
_SAME_SHAPE = 0.02  # novelty: a training shape is not quite at 0 after rounding in a file or a half-precision bank


def run(model: Path, data: str, output: Path | None, include_seen: bool, device: str | None, **loading: Any) -> None:
    check_table_output(output, _FIRST_COLUMNS)
    fitted = saved.load(model, device)
    train, test = load_shapes(data, task="parts" if fitted.segments else "shapes", usual_up=fitted.up, **loading)
    shapes = test if len(test) else train
    # A classifier that keeps every training shape knows one when it meets it again.
    remembers = not fitted.segments and len(fitted.model.bank_.rows) == len(fitted.model.cv_labels_)
    if not (len(test) or include_seen or remembers or fitted.fingerprints is not None):
        raise ValueError(
            f"{data} has no test split, and {model} does not record what it was fitted on. "
            "If none of these shapes was, pass --include-seen."
        )
    seen = np.isin(saved.fingerprints(shapes), [] if fitted.fingerprints is None else fitted.fingerprints)
    if fitted.segments:
        table = _score_parts(fitted.model, shapes, seen, include_seen)
    else:
        table = _score_shapes(fitted.model, shapes, seen, include_seen, remembers)
    print()
    print_table(list(table), ([_cell(value) for value in row] for row in table.itertuples(index=False)))
    if output:
        write_table(output, table)


def _score_shapes(model: Any, shapes: ShapeSet, seen: np.ndarray, include_seen: bool, remembers: bool) -> pd.DataFrame:
    truth = _in_models_terms(shapes, model.classes_)
    if (unknown := truth < 0).any():
        warnings.warn(f"the model lacks {_classes_of(shapes, unknown)}, whose shapes count as wrong", stacklevel=1)
    descriptors = saved.split_off_encoder(model).encode(shapes.points)
    predicted = model.predict(descriptors)
    if remembers:
        seen = seen | (model.novelty(descriptors) < _SAME_SHAPE)
    if remembers and seen.all() and not include_seen:
        print(f"The model was fitted on all {len(shapes):,} shapes, so each is scored by leave-one-out.")
        predicted, kept = model.cv_labels_[model.neighbors(descriptors, 1).indices[:, 0]], seen
    else:
        kept = _to_score(seen, include_seen)
    predicted = np.searchsorted(model.classes_, predicted)[kept]
    labels, truth = shapes.labels[kept], truth[kept]
    right = predicted == truth

    rows = []
    for label in np.unique(labels):
        members = labels == label
        accuracy, called = right[members].mean(), predicted == truth[members][0]
        interval = metrics.accuracy_interval(accuracy, members.sum())
        precision = right[called].mean() if called.any() else np.nan
        rows.append((shapes.class_names[label], members.sum(), accuracy, *interval, precision))
    table = pd.DataFrame(rows, columns=[*_FIRST_COLUMNS, "accuracy", "low", "high", "precision"])
    low, high = metrics.accuracy_interval(right.mean(), len(right))
    print(f"Accuracy: {right.mean():.1%} ({right.sum():,} of {len(right):,}; 95% interval {low:.1%} to {high:.1%})")
    print(f"Mean class accuracy: {table['accuracy'].mean():.1%}")
    return table


def _score_parts(model: Any, shapes: ShapeSet, seen: np.ndarray, include_seen: bool) -> pd.DataFrame:
    from scipy.stats import t

    classless = len(model.categories_) == 1 and len(shapes.class_names) == 1
    known = np.zeros(len(shapes), int) if classless else _in_models_terms(shapes, model.categories_)
    if (known < 0).any():
        warnings.warn(f"the model lacks {_classes_of(shapes, known < 0)}, whose shapes are left out", stacklevel=1)
    labelled = np.array([(parts >= 0).any() for parts in shapes.parts])
    if not labelled.all():
        warnings.warn(f"left out {counted((~labelled).sum(), 'shape')} with no labelled point", stacklevel=1)
    rows = np.flatnonzero((known >= 0) & labelled)
    if not len(rows):
        raise ValueError("no shape is left to score")
    rows = rows[_to_score(seen[rows], include_seen)]
    shapes, categories = shapes.subset(rows), model.categories_[known[rows]]
    predicted = model.predict(shapes.points, categories)

    # A category has the parts that either side knows of: one that these shapes lack can still be predicted.
    assert shapes.category_parts is not None
    possible = {
        label: sorted({*shapes.category_parts[label], *model.category_parts_[category]})
        for label, category in set(zip(shapes.labels.tolist(), categories.tolist(), strict=True))
    }
    scores = metrics.part_miou(shapes.parts, predicted, shapes.labels, possible)
    each, interval = pd.Series(scores.shapes), ""
    if len(each) > 1:
        half = t.ppf(0.975, len(each) - 1) * each.sem()
        interval = f"; 95% interval {max(each.mean() - half, 0):.1%} to {min(each.mean() + half, 1):.1%}"
    print(f"Instance mIoU: {scores.instance:.1%} ({counted(len(each), 'shape')}{interval})")
    print(f"Class mIoU: {scores.classwise:.1%}")
    print(f"Over only the parts in the truth, as NPNet's authors score: {scores.authors:.1%}")
    by_class = [(shapes.class_names[label], len(ious), ious.mean()) for label, ious in each.groupby(shapes.labels)]
    return pd.DataFrame(by_class, columns=[*_FIRST_COLUMNS, "mIoU"])


def _to_score(seen: np.ndarray, include_seen: bool) -> np.ndarray:
    share = f"{seen.sum():,} of the {counted(len(seen), 'shape')}"
    if include_seen:
        if seen.any():
            print(f"The model was fitted on {share}, so this score is too high.")
        return np.ones(len(seen), bool)
    if seen.all():
        raise ValueError("the model was fitted on all of these shapes; give others, or fit with --test-size 0.2")
    if seen.any():
        print(f"Left out {share}, which the model was fitted on.")
    return ~seen


def _in_models_terms(shapes: ShapeSet, classes: np.ndarray) -> np.ndarray:
    """Each shape's place among the model's classes, or -1."""
    exact = {str(name): place for place, name in enumerate(classes.tolist())}
    loose = {_folded(name): place for name, place in exact.items()}
    places = np.array([exact.get(name, loose.get(_folded(name), -1)) for name in shapes.class_names])
    numbered = classes.dtype.kind in "iu" and np.array_equal(classes, np.arange(len(shapes.class_names)))
    if numbered and (places < 0).all():
        warnings.warn(
            f"the model has numbers for classes; 0, 1... are read as {some(shapes.class_names)}", stacklevel=1
        )
        return shapes.labels
    if (places[shapes.labels] < 0).all():
        hint = "; fit it on class names" if classes.dtype.kind in "iu" else ""
        raise ValueError(
            f"the model knows {some(classes.tolist(), 5)}, but the data has {some(shapes.class_names, 5)}{hint}"
        )
    return places[shapes.labels]


def _folded(name: str) -> str:
    """As a folder's name may differ between systems."""
    return unicodedata.normalize("NFC", name).casefold()


def _classes_of(shapes: ShapeSet, which: np.ndarray) -> str:
    return some([shapes.class_names[label] for label in np.unique(shapes.labels[which])], 5)


def _cell(value: Any) -> str:
    return ("-" if np.isnan(value) else f"{value:.1%}") if isinstance(value, float) else str(value)
