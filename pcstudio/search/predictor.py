"""What every predictor shares: candidates and their scores in, predicted scores out."""

from typing import Any, Self

import numpy as np

from pcstudio.estimator import Estimator
from pcstudio.search.agreement import kendall_tau
from pcstudio.search.space import Candidates, Space


class Predictor(Estimator):
    """A subclass gives `_fit` and `_predict`, which see genes and standardised scores."""

    space: Space

    def fit(self, candidates: Candidates, scores: Any) -> Self:
        """Candidates whose score is missing, such as a study's failures, are left out."""
        return self.fit_genes(self.space.encode(candidates), scores)

    def predict(self, candidates: Candidates) -> np.ndarray:
        return self.predict_genes(self.space.encode(candidates))

    def score(self, candidates: Candidates, scores: Any) -> float:
        """Kendall's τ between predicted and measured scores."""
        return kendall_tau(self.predict(candidates), scores)

    def fit_genes(self, genes: np.ndarray, scores: Any) -> Self:
        scores = np.asarray(scores, float)
        if scores.shape != (len(genes),):
            raise ValueError(f"expected a score for each of {len(genes)} candidates, got shape {scores.shape}")
        known = np.isfinite(scores)
        if known.sum() < 2:
            raise ValueError(f"a predictor needs at least 2 candidates with a score, got {known.sum()}")
        mean, scale = float(scores[known].mean()), float(scores[known].std()) or 1.0
        self._fit(genes[known], (scores[known] - mean) / scale)
        self.mean_, self.scale_ = mean, scale
        return self

    def predict_genes(self, genes: np.ndarray) -> np.ndarray:
        self._require_fitted("scale_")
        return self.mean_ + self.scale_ * np.asarray(self._predict(genes), float) if len(genes) else np.empty(0)

    def _fit(self, genes: np.ndarray, scores: np.ndarray) -> None:
        raise NotImplementedError

    def _predict(self, genes: np.ndarray) -> np.ndarray:
        raise NotImplementedError
