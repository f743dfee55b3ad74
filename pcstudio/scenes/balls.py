"""Training batches of balls cut from scenes, which are read as they are needed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import cKDTree

from pcstudio import checks, ops

POINTS_HELD = 6_000_000  # about 80 bytes each
_MOST_IN_A_BATCH = 2_000_000  # points, which would fill the largest GPU
_TRIAL_BALLS = 100
_KEPT_WHOLE = 0.9  # of the balls of a fixed radius; the others are thinned


class Ball(NamedTuple):
    """A scene or a piece of one."""

    points: np.ndarray  # (N, 3), near the origin
    features: np.ndarray  # (N, F)
    labels: np.ndarray  # (N,) indices of classes; -1 where unlabelled


@dataclass(frozen=True)
class Sampling:
    """
    Args:
        balls: how many a batch holds.
        batch_points: without a radius, balls grow until together they fill about this many cells. The nth has
            1/n of the first's: many small balls vary a batch, and a large one shows the surroundings of a scene.
        radius: a fixed size for the balls.
        balance: 1 centres as many balls on each class; 0 gives every labelled point the same chance.
    """

    balls: int = 8
    batch_points: int = 12_000
    radius: float | None = None
    balance: float = 1.0

    def __post_init__(self) -> None:
        checks.whole("batch_points", self.batch_points, checks.whole("balls", self.balls, 1, 4096), _MOST_IN_A_BATCH)
        checks.number("balance", self.balance, 0, 1)
        if self.radius is not None:
            checks.number("radius", self.radius, 1e-30)


class Balls:
    """Draws each step's balls from the step's number and a generator alone, so a run can resume anywhere.

    A data set of more than `POINTS_HELD` points is shuffled into a ring, and a window of that many slides round it.

    Args:
        read: gives a scene by its index.
        sizes: (scenes,) how many points each has.
        counts: (scenes, classes) how many of each class.
        cell: the finest grid that the balls will be put on.
        steps: the length of the run, which sets the window's pace.
    """

    def __init__(
        self,
        read: Callable[[int], Ball],
        sizes: np.ndarray,
        counts: np.ndarray,
        sampling: Sampling,
        *,
        cell: float,
        steps: int,
        seed: int,
    ) -> None:
        self._read, self._counts, self._sampling, self._cell = read, counts, sampling, cell
        random = np.random.default_rng(seed)
        self._ring = random.permutation(np.flatnonzero(counts.any(1)))
        self._ends = sizes[self._ring].cumsum()
        # Twice round in a run, unless reading would outweigh training or the window would go stale.
        self._pace = int(np.clip(2 * self._ends[-1] / steps, sampling.batch_points / 4, sampling.batch_points * 4))
        self._held: dict[int, _Scene] = {}
        shares = 1 / np.arange(1, sampling.balls + 1)
        self._cells = shares * (sampling.batch_points / shares.sum())
        self._largest = 0 if sampling.radius is None else self._usual_size(sampling.radius, random)

    def draw(self, step: int, random: np.random.Generator) -> list[Ball]:
        """One batch. Each ball has its centre, a labelled point, at the origin."""
        centres = self._centres(step, self._sampling.balls, random)
        return [self._cut(*centre, cells, random) for centre, cells in zip(centres, self._cells, strict=True)]

    def _centres(self, step: int, count: int, random: np.random.Generator) -> Iterator[tuple["_Scene", np.ndarray]]:
        window = self._window(step)
        self._held = {index: self._held[index] for index in window.tolist() if index in self._held}
        counts = self._counts[window]
        totals = counts.sum(0)
        chances = (totals > 0) * totals ** (1.0 - self._sampling.balance)
        for label in random.choice(len(totals), count, p=chances / chances.sum()):
            index = int(random.choice(window, p=counts[:, label] / totals[label]))
            if index not in self._held:
                self._held[index] = _Scene(self._read(index), self._cell)
            scene = self._held[index]
            first, end = np.searchsorted(scene.labels, np.array([label, label + 1], scene.labels.dtype))
            yield scene, scene.tree.data[random.integers(first, end)]

    def _usual_size(self, radius: float, random: np.random.Generator) -> int:
        trials = self._centres(0, _TRIAL_BALLS, random)
        sizes = [scene.tree.query_ball_point(centre, radius, return_length=True) for scene, centre in trials]
        size = int(np.quantile(sizes, _KEPT_WHOLE))
        if size * self._sampling.balls > _MOST_IN_A_BATCH:
            raise ValueError(
                f"{self._sampling.balls} balls of radius {radius:g} hold about {size:,} points each, and a batch "
                f"at most {_MOST_IN_A_BATCH:,}; lower radius or balls, or pass radius=None"
            )
        return size

    def _window(self, step: int) -> np.ndarray:
        total = int(self._ends[-1])
        if total <= POINTS_HELD:
            return self._ring
        start = step * self._pace % total
        first, last = np.searchsorted(np.r_[self._ends, self._ends + total], [start, start + POINTS_HELD], "right")
        return self._ring[np.unique(np.arange(first, last + 1) % len(self._ring))]

    def _cut(self, scene: "_Scene", centre: np.ndarray, cells: float, random: np.random.Generator) -> Ball:
        if self._sampling.radius is None:
            wanted = math.ceil(cells * scene.points_per_cell)
            rows = np.atleast_1d(scene.tree.query(centre, min(wanted, scene.tree.n))[1])
        else:
            rows = np.array(scene.tree.query_ball_point(centre, self._sampling.radius))
            if len(rows) > self._largest:
                rows = random.choice(rows, self._largest, replace=False)
        rows.sort()
        return Ball((scene.tree.data[rows] - centre).astype(np.float32), scene.features[rows], scene.labels[rows])


class _Scene:
    """A scene sorted by label, with one point of each label to every half cell.

    Whole cells would be too few: a ball is turned and then put on a grid, and would come out sparser than the
    scenes that the network is later shown.
    """

    def __init__(self, scene: Ball, cell: float) -> None:
        points = torch.from_numpy(scene.points)
        half_cells = ops.grid_subsample(points, cell / 2)
        keys = scene.labels.astype(np.int64) * len(half_cells.points) + half_cells.inverse.numpy()
        kept = np.unique(keys, return_index=True)[1]
        self.features, self.labels = scene.features[kept], scene.labels[kept].astype(np.int32)
        self.points_per_cell = len(kept) / len(ops.grid_subsample(half_cells.points, cell).points)
        self.tree = cKDTree(scene.points[kept], leafsize=64, balanced_tree=False, compact_nodes=False)
