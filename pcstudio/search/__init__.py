"""Architecture search: spaces, predictors, evolution and studies."""

from pcstudio.search.agreement import Agreement
from pcstudio.search.comparison import PREDICTORS, compare_predictors, learning_curve
from pcstudio.search.evolution import Evolution, evolve, pareto_front
from pcstudio.search.fields import Categorical, Numeric
from pcstudio.search.gaussian_process import GaussianProcessPredictor
from pcstudio.search.latency import Latency
from pcstudio.search.library_predictors import (
    LightGBMPredictor,
    NGBoostPredictor,
    RandomForestPredictor,
    XGBoostPredictor,
)
from pcstudio.search.neural_predictors import DensePredictor, DenseSparsePredictor, SparsePredictor
from pcstudio.search.predictor import Predictor
from pcstudio.search.proxy import Proxy
from pcstudio.search.ray_workers import RayWorkers
from pcstudio.search.saved_study import SavedStudy
from pcstudio.search.shipped import street_table
from pcstudio.search.space import Space
from pcstudio.search.study import Study
from pcstudio.search.winners import compare_searches

__all__ = [
    "PREDICTORS",
    "Agreement",
    "Categorical",
    "DensePredictor",
    "DenseSparsePredictor",
    "Evolution",
    "GaussianProcessPredictor",
    "Latency",
    "LightGBMPredictor",
    "NGBoostPredictor",
    "Numeric",
    "Predictor",
    "Proxy",
    "RandomForestPredictor",
    "RayWorkers",
    "SavedStudy",
    "Space",
    "SparsePredictor",
    "Study",
    "XGBoostPredictor",
    "compare_predictors",
    "compare_searches",
    "evolve",
    "learning_curve",
    "pareto_front",
    "street_table",
]
