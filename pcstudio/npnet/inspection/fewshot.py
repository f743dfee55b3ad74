"""What the few-shot lab shows: the episodes of `few_shot`, on descriptors that are made once and kept."""

from typing import Any, NamedTuple

import numpy as np

from pcstudio import checks
from pcstudio.npnet.encoding.shape_encoder import ShapeEncoder
from pcstudio.npnet.fewshot import Episode, EpisodePool, summary
from pcstudio.progress import progress


class Trial(NamedTuple):
    """One setting of `few_shot`."""

    head: str
    way: int
    shot: int
    episodes: int


class Lesson(NamedTuple):
    """One episode, class by class."""

    names: list[str]
    classes: list[int]  # each one's place among all classes
    examples: np.ndarray  # (way, shot) rows of the training set
    recall: list[float]  # the share of its queries that were named rightly


class FewShotInspector:
    """Encodes every shape once, and scores each episode when it is first asked for."""

    def __init__(
        self, train: Any, test: Any, encoder: ShapeEncoder | None, queries: int, random_state: int | None
    ) -> None:
        self.pool, self._queries, self._seed = EpisodePool(train, test), queries, checks.seed_of(random_state)
        self.pool.draw(2, 1, queries, 1, self._seed)  # refuses bad options and data before the encoding
        self._descriptors = self.pool.encode(encoder, np.arange(len(self.pool)))
        self._scores: dict[tuple[str, int, int], list[float]] = {}

    def scores(self, trial: Trial) -> list[float]:
        """Each episode's accuracy. Work that was cancelled is taken up where it stopped."""
        done = self._scores.setdefault(trial[:3], [])
        if len(done) < trial.episodes:
            with progress(f"Scoring {trial.shot}-shot episodes", trial.episodes - len(done)) as advance:
                for episode in self._draw(trial, trial.episodes)[len(done) :]:
                    done.append(float(np.mean(episode.answers(self._descriptors, trial.head) == episode.truth)))
                    advance(1)
        return done[: trial.episodes]

    def known(self, trial: Trial) -> bool:
        """Whether `scores` would answer at once."""
        return len(self._scores.get(trial[:3], ())) >= trial.episodes

    def row(self, trial: Trial) -> dict[str, Any]:
        """As in the table of `few_shot`."""
        return trial._asdict() | summary(self.scores(trial))

    def lesson(self, trial: Trial, number: int) -> Lesson:
        """One of the trial's episodes, class by class."""
        episode, known = self._draw(trial, number + 1)[number], self.pool.known
        right = episode.answers(self._descriptors, trial.head) == episode.truth
        labels = episode.labels[:: trial.shot]
        return Lesson(
            [str(known.class_names[label] if known.class_names else label) for label in labels],
            (labels if known.class_names else np.unique(known.labels).searchsorted(labels)).tolist(),
            episode.examples.reshape(trial.way, trial.shot),
            [float(right[episode.truth == label].mean()) for label in labels],
        )

    def _draw(self, trial: Trial, count: int) -> list[Episode]:
        return self.pool.draw(trial.way, trial.shot, self._queries, count, self._seed)
