"""N-way K-shot evaluation. Every shape is encoded once, however many episodes use it."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from pcstudio import checks, metrics
from pcstudio.cloud import Cloud
from pcstudio.npnet.bank import HEADS
from pcstudio.npnet.classifier import ShapeClassifier
from pcstudio.npnet.shape_encoder import ShapeEncoder
from pcstudio.npnet.sweep_data import Examples
from pcstudio.progress import progress

if TYPE_CHECKING:
    import pandas as pd

# Rows of the descriptors and their labels: first the examples to learn from, then the queries.
_Episode = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def few_shot(
    train: Any,
    test: Any = None,
    *,
    way: int | Sequence[int] = 5,
    shot: int | Sequence[int] = 10,
    queries: int = 20,
    episodes: int = 100,
    encoder: ShapeEncoder | None = None,
    head: str | Sequence[str] = "kernel",
    random_state: int = 0,
) -> "pd.DataFrame":
    """Accuracy over seeded episodes: one row for each `head`, `way` and `shot`, with a 95% interval.

    `train` and `test` are ShapeSets or (shapes, labels) pairs. An episode draws `way` classes, `shot`
    examples of each from `train`, and up to `queries` of each from `test`; without `test`, from the rest
    of `train`, outside the examples' groups. Classes with too few shapes sit out. All heads see the same
    episodes. The interval is for the choice of episodes, not of data.
    """
    heads, seed = _heads(head), checks.whole("random_state", random_state, 0)
    checks.whole("queries", queries)
    checks.whole("episodes", episodes)
    known = Examples("train", train, "shapes")
    asked = known if test is None else Examples("test", test, "shapes")
    drawn: list[_Episode] = []
    for ways, shots in product(np.atleast_1d(way).tolist(), np.atleast_1d(shot).tolist()):
        random = np.random.default_rng([seed, checks.whole("way", ways, 2), checks.whole("shot", shots)])
        drawn += _draw(known, asked, ways, shots, queries, episodes, random)

    # Only the shapes that some episode uses are encoded; the test rows are numbered after the training rows.
    offset = 0 if test is None else len(known)
    used = np.unique(np.concatenate([rows for e in drawn for rows in (e[0], e[2] + offset)]))
    encoder = encoder or ShapeEncoder()
    sides = [(known, used[used < len(known)]), (asked, used[used >= len(known)] - offset)]
    descriptors = torch.cat([encoder.encode(side.points(rows)) for side, rows in sides if len(rows)])
    places = [(used.searchsorted(e[0]), e[1], used.searchsorted(e[2] + offset), e[3]) for e in drawn]
    return _table(descriptors, places, heads)


def score_episodes(
    episodes: Iterable[tuple[Any, Any]], *, encoder: ShapeEncoder | None = None, head: str | Sequence[str] = "kernel"
) -> "pd.DataFrame":
    """As `few_shot`, for given (train, test) episodes, such as those of `pcs.datasets.episodes`."""
    heads = _heads(head)
    rows: dict[bytes, int] = {}
    distinct: list[Any] = []

    def places(side: Examples) -> np.ndarray:
        found = []
        for index in range(len(side)):
            item = side.shapes.items[index]
            digest = hashlib.sha256(side.shapes.points(index).double().cpu().numpy().tobytes())
            if isinstance(item, Cloud) and item.faces is not None:
                digest.update(item.faces.tobytes())
            found.append(rows.setdefault(digest.digest(), len(rows)))
            if len(rows) > len(distinct):
                distinct.append(item)
        return np.array(found)

    sides = [(Examples("train", known, "shapes"), Examples("test", asked, "shapes")) for known, asked in episodes]
    drawn = [(places(known), known.labels, places(asked), asked.labels) for known, asked in sides]
    if not drawn:
        raise ValueError("expected at least one (train, test) episode")
    return _table((encoder or ShapeEncoder()).encode(distinct), drawn, heads)


def _heads(head: str | Sequence[str]) -> list[Any]:
    heads = [head] if isinstance(head, str) else list(head)
    for name in heads:
        checks.one_of("head", name, HEADS)
    return heads


def _draw(
    known: Examples, asked: Examples, way: int, shot: int, queries: int, count: int, random: np.random.Generator
) -> list[_Episode]:
    groups = np.arange(len(known)) if known.groups is None else known.groups
    pools = [[np.flatnonzero(side.labels == label) for side in (known, asked)] for label in np.unique(known.labels)]
    pools = [
        [examples, rest]
        for examples, rest in pools
        if (len(np.unique(groups[examples])) > shot if asked is known else len(examples) >= shot and len(rest))
    ]
    if len(pools) < way:
        raise ValueError(
            f"{way}-way {shot}-shot episodes need {way} classes with {shot} examples and a query, got {len(pools)}"
        )
    episodes = []
    for _ in range(count):
        examples, rest = [], []
        for pool in random.choice(len(pools), way, replace=False):
            examples.append(random.choice(pools[pool][0], shot, replace=False))
            free = pools[pool][1]
            if asked is known:
                free = free[~np.isin(groups[free], groups[examples[-1]])]
            rest.append(random.permutation(free)[:queries])
        support, query = np.concatenate(examples), np.concatenate(rest)
        episodes.append((support, known.labels[support], query, asked.labels[query]))
    return episodes


def _table(descriptors: Tensor, episodes: list[_Episode], heads: list[Any]) -> "pd.DataFrame":
    import pandas as pd

    scores: dict[tuple[str, int, int], list[float]] = {}
    with progress("Scoring episodes", len(episodes) * len(heads)) as advance:
        for head, (support, labels, query, truth) in product(heads, episodes):
            model = ShapeClassifier("precomputed", head, device=descriptors.device).fit(descriptors[support], labels)
            way = len(model.classes_)
            scores.setdefault((head, way, len(support) // way), []).append(model.score(descriptors[query], truth))
            advance(1)
    rows = [(*key, len(got), np.mean(got), np.std(got), *metrics.mean_interval(got)) for key, got in scores.items()]
    return pd.DataFrame(rows, columns=["head", "way", "shot", "episodes", "accuracy", "std", "low", "high"])
