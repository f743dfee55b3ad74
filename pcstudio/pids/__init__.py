"""PIDS: kernel-point networks."""

from pcstudio.ops import Neighborhood
from pcstudio.pids.architecture import Architecture, Stage
from pcstudio.pids.layers import KPConv, PointInteraction, PointOperator
from pcstudio.pids.network import Network

__all__ = ["Architecture", "KPConv", "Neighborhood", "Network", "PointInteraction", "PointOperator", "Stage"]
