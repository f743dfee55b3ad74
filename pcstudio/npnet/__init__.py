"""NPNet: classification and part segmentation without training."""

from pcstudio.npnet.classifier import ShapeClassifier
from pcstudio.npnet.codes import position_code
from pcstudio.npnet.shape_encoder import ShapeEncoder
from pcstudio.npnet.sweep import sweep

__all__ = ["ShapeClassifier", "ShapeEncoder", "position_code", "sweep"]
