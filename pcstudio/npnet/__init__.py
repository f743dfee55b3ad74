"""NPNet: classification and part segmentation without training."""

from pcstudio.npnet.classifier import ShapeClassifier
from pcstudio.npnet.codes import position_code
from pcstudio.npnet.comparison import compare
from pcstudio.npnet.corruptions import corrupt
from pcstudio.npnet.fewshot import few_shot, score_episodes
from pcstudio.npnet.point_encoder import PointEncoder
from pcstudio.npnet.scene_segmenter import SceneSegmenter
from pcstudio.npnet.segmenter import PartSegmenter
from pcstudio.npnet.shape_encoder import ShapeEncoder
from pcstudio.npnet.sweep import sweep

__all__ = [
    "PartSegmenter",
    "PointEncoder",
    "SceneSegmenter",
    "ShapeClassifier",
    "ShapeEncoder",
    "compare",
    "corrupt",
    "few_shot",
    "position_code",
    "score_episodes",
    "sweep",
]
