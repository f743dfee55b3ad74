"""The training rows of the training-free scene model. Scenes stream past, and a fixed number of rows is kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcstudio.npnet.scene_descriptors import REACH, SceneDescriptors
from pcstudio.progress import progress
from pcstudio.scenes.augmentation import Augmentation
from pcstudio.scenes.clouds import Scenes, class_codes
from pcstudio.scenes.inputs import Inputs
from pcstudio.scenes.tiling import tiles

_POINTS_READ = 16_000_000  # more scenes than hold this many would give too few rows each to be worth reading
_POINTS_VIEWED = 5_000_000  # a smaller training set is looked at several times
_KEPT_IN_VIEWS = (1.0, 1.0, 0.6, 0.3)  # thinned views stand for things seen from farther away
FOLDS = 3
_TURN = Augmentation(stretch=0.1)


class Rows(NamedTuple):
    """Training points: one entry each in every field."""

    descriptors: Tensor
    codes: Tensor  # places among the classes
    folds: Tensor  # rows of one scene share a fold
    stands_for: Tensor  # how many points of the scenes as given; 0 for a row from a changed view


@dataclass
class RowSampler:
    """Draws labelled points from scenes, as given and in turned and thinned views, and describes them."""

    scenes: Scenes
    inputs: Inputs
    classes: np.ndarray
    device: torch.device
    tile_points: int
    random: np.random.Generator

    def sample(self, counts: np.ndarray, wanted: int) -> Rows:
        """About `wanted` rows, each class's share growing as the root of its size. `counts` is (scenes, classes)."""
        chosen = enough_scenes(counts, _POINTS_READ, self.random)
        sizes = counts[chosen].sum(0)
        chances = wanted / (np.sqrt(sizes) * np.sqrt(sizes).sum())
        found = []
        with progress("Describing scenes", len(chosen)) as advance:
            for place, index in enumerate(chosen):
                fold = place % FOLDS if len(chosen) > 1 else None
                for rows in self._scene_rows(index, chances, int(sizes.sum()), fold):
                    found.append(rows)
                    advance(0)
                advance(1)
        return Rows(*(torch.cat(column) for column in zip(*found, strict=True)))

    def _scene_rows(self, index: int, chances: np.ndarray, total: int, fold: int | None) -> Iterator[Rows]:
        cloud, labels = self.scenes.labelled(index)
        points, features = self.inputs.tensors(cloud, self.scenes.name(index), self.device)
        codes = self._tensor(class_codes(labels, self.classes))
        if fold is None:  # a lone scene is cut into strips
            x = points[:, 0].contiguous()
            folds = torch.bucketize(x, x[codes >= 0].sort().values[[total * cut // FOLDS for cut in range(1, FOLDS)]])
        else:
            folds = torch.full_like(codes, fold)

        views = _KEPT_IN_VIEWS[: max(1, _POINTS_VIEWED // max(total, len(points)))]
        for view, share in enumerate(views):
            chance = self._tensor(np.append(chances / (len(views) * share), 0).clip(max=1))  # -1 picks the 0
            kept = self._tensor(np.flatnonzero(self.random.random(len(points)) < share))
            picked = self._tensor(self.random.random(len(kept))) < chance[codes[kept]]
            if not picked.any():
                continue
            seen = self._moved(points[kept]) if view else points
            for rows, core in tiles(seen, REACH * self.inputs.cell, self.tile_points):
                if (own := core & picked[rows]).any():
                    described = SceneDescriptors.of(self.inputs, seen[rows], features[kept[rows]])
                    source = kept[rows[own]]
                    stands_for = (view == 0) / chance[codes[source]]
                    yield Rows(described[described.pyramid.inverse[0][own]], codes[source], folds[source], stands_for)

    def _moved(self, points: Tensor) -> Tensor:
        """Turned, stretched and shifted, so that the grid cuts everything in new places."""
        shift = self.random.random(3) * self.inputs.cell * 2 ** len(self.inputs.limits)
        return points @ self._tensor(_TURN.matrix(self.random)).float() + self._tensor(shift).float()

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)


def enough_scenes(counts: np.ndarray, points: int, random: np.random.Generator) -> list[int]:
    """Labelled scenes in a random order, until they hold `points` and every class. Classes take turns to pick."""
    queues = [iter(random.permutation(np.flatnonzero(column)).tolist()) for column in counts.T]
    chosen: set[int] = set()
    total, points = 0, min(points, counts.sum())
    while total < points:
        for queue in queues:
            if (index := next((index for index in queue if index not in chosen), None)) is not None:
                chosen.add(index)
                total += counts[index].sum()
    return random.permutation(sorted(chosen)).tolist()
