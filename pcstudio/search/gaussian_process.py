"""A Gaussian process, which also says how unsure it is."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, Matern, WhiteKernel

from pcstudio.search.predictor import Predictor
from pcstudio.search.space import Candidates, Space

MOST_ROWS = 4000  # time is cubic in the rows, and memory quadratic
_TUNING_ROWS = 300
_ROWS_AT_ONCE = 2048


class GaussianProcessPredictor(Predictor):
    """A Matérn kernel with noise, tuned by marginal likelihood. Of more than 4,000 rows it takes a random 4,000."""

    def __init__(self, space: Space, *, random_state: int = 0) -> None:
        self.space, self.random_state = space, random_state

    def spread(self, candidates: Candidates) -> np.ndarray:
        """The standard deviation of each candidate's true score around its prediction, without one run's noise."""
        self._require_fitted("scale_")
        genes = self.space.encode(candidates)
        return self.scale_ * posterior(self.process_, self.space.features(genes))[1] if len(genes) else np.empty(0)

    def _fit(self, genes: np.ndarray, scores: np.ndarray) -> None:
        rows = np.random.default_rng(self._seed()).permutation(len(genes))[:MOST_ROWS]
        features, scores = self.space.features(genes[rows]), scores[rows]
        kernel = tuned_kernel(features[:_TUNING_ROWS], scores[:_TUNING_ROWS])
        self.process_ = conditioned(kernel, features, scores)

    def _predict(self, genes: np.ndarray) -> np.ndarray:
        return np.concatenate([self.process_.predict(part) for part in _parts(self.space.features(genes))])


def tuned_kernel(features: np.ndarray, scores: np.ndarray) -> Kernel:
    """The most likely kernel for standardised scores."""
    diameter = np.sqrt(features.shape[1])
    signal = ConstantKernel(1, (0.1, 100)) * Matern(diameter / 2, (diameter / 8, diameter * 8), nu=2.5)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # a bound is a fine place to stop
        return GaussianProcessRegressor(signal + WhiteKernel(0.1, (1e-4, 1))).fit(features, scores).kernel_


def conditioned(kernel: Kernel, features: np.ndarray, scores: np.ndarray) -> GaussianProcessRegressor:
    return GaussianProcessRegressor(kernel.k1, alpha=kernel.k2.noise_level, optimizer=None).fit(features, scores)


def posterior(process: GaussianProcessRegressor, features: np.ndarray) -> np.ndarray:
    """(2, n): the means and the standard deviations."""
    return np.concatenate([process.predict(part, return_std=True) for part in _parts(features)], 1)


def _parts(features: np.ndarray) -> list[np.ndarray]:
    return np.split(features, range(_ROWS_AT_ONCE, len(features), _ROWS_AT_ONCE))
