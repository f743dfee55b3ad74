"""Architecture search: spaces, predictors, evolution and studies."""

from pcstudio.search.fields import Categorical, Numeric
from pcstudio.search.gaussian_process import GaussianProcessPredictor
from pcstudio.search.space import Space
from pcstudio.search.study import Study

__all__ = [
    "Categorical",
    "GaussianProcessPredictor",
    "Numeric",
    "Space",
    "Study",
]
