"""Data in, figure out. Nothing here keeps state."""

from pcstudio.plots.ablation import ablation, adaptivity, dim_and_k, stage_depth
from pcstudio.plots.charts import static
from pcstudio.plots.comparison import radar, robustness
from pcstudio.plots.grids import clouds
from pcstudio.plots.interactions import gate_slopes
from pcstudio.plots.matrices import confusion, confusion_chart

__all__ = [
    "ablation",
    "adaptivity",
    "clouds",
    "confusion",
    "confusion_chart",
    "dim_and_k",
    "gate_slopes",
    "radar",
    "robustness",
    "stage_depth",
    "static",
]
