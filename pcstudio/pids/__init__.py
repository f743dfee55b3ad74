"""PIDS: kernel-point networks."""

from pcstudio.ops import Neighborhood
from pcstudio.pids.architecture import Architecture, Stage
from pcstudio.pids.classifier import ShapeClassifier
from pcstudio.pids.layers import KPConv, PointInteraction, PointOperator
from pcstudio.pids.network import Network
from pcstudio.pids.segmenter import SceneSegmenter

__all__ = [
    "Architecture",
    "KPConv",
    "Neighborhood",
    "Network",
    "PointInteraction",
    "PointOperator",
    "SceneSegmenter",
    "ShapeClassifier",
    "Stage",
]
