"""What a study trains next.

A pick depends only on the seed and the recorded trials, so a resumed study picks what an unbroken one would.
"""

import numpy as np

from pcstudio.search.journal import Trial
from pcstudio.search.sampling import Rule, Sampler


class RandomSearch:
    def __init__(self, rule: Rule, direction: str, seed: int, budget: int) -> None:
        self.rule, self.space, self.direction, self.seed, self.budget = rule, rule.space, direction, seed, budget
        self._sampler = Sampler(rule, seed)

    def pick(self, number: int, done: list[Trial], pending: list[Trial]) -> Trial | None:
        """The candidate for this place in the budget. None: wait for those pending or, with none pending, stop."""
        return self._sampler.draw({trial.genes for trial in done + pending})


def scores_of(trials: list[Trial]) -> np.ndarray:
    return np.array([trial.score for trial in trials], float)
