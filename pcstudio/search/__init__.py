"""Architecture search: spaces, predictors, evolution and studies."""

from pcstudio.search.fields import Categorical, Numeric
from pcstudio.search.space import Space

__all__ = [
    "Categorical",
    "Numeric",
    "Space",
]
