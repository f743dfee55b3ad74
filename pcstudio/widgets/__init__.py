"""Live widgets for JupyterLab: controls wired to the rest of the package, with no maths of their own."""

from pcstudio.widgets.ablation import AblationLab
from pcstudio.widgets.chart import Chart
from pcstudio.widgets.studio import Studio, Text
from pcstudio.widgets.viewer import Viewer, show

__all__ = ["AblationLab", "Chart", "Studio", "Text", "Viewer", "show"]
