"""Getting plotly.js from the kernel to the page."""

from functools import cache
from importlib.resources import files
from typing import Any

import anywidget

from pcstudio.widgets.pictured import source


class PlotlyLoader(anywidget.AnyWidget):
    """Once made, shown or not, it has the page load plotly.js unless the page already has."""

    _esm = source("plotly_loader.js") + "export default { initialize };"

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        self.on_msg(self._answer)

    def _answer(self, _: Any, message: dict[str, Any], __: Any) -> None:
        if "wants" in message:
            self.send({}, [(files("plotly") / "package_data" / "plotly.min.js").read_bytes()])


@cache
def preload() -> PlotlyLoader:
    """The page needs about a second to start plotly, which it can spend while the kernel imports matplotlib."""
    return PlotlyLoader()
