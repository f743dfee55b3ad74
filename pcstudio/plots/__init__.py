"""Data in, figure out. Nothing here keeps state."""

from pcstudio.plots.charts import static
from pcstudio.plots.grids import clouds
from pcstudio.plots.matrices import confusion, confusion_chart

__all__ = ["clouds", "confusion", "confusion_chart", "static"]
