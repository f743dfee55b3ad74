"""What every widget shares: the style sheet, and a static picture for readers who have no kernel."""

import warnings
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from IPython import get_ipython

if TYPE_CHECKING:
    from pcstudio.plots.figure import StaticFigure, Surface


def source(*names: str) -> str:
    """The text of this package's scripts or style sheets, joined."""
    return "\n".join((files("pcstudio.widgets") / name).read_text(encoding="utf-8") for name in names)


def can_take_input() -> bool | None:
    """Whether a person runs this cell, and not nbconvert or nbval; None outside a kernel's cell."""
    request = getattr(get_ipython(), "parent_header", None) or {}
    return request.get("content", {}).get("allow_stdin")


class Pictured:
    """A mixin for widgets that can draw themselves in matplotlib."""

    def picture_inches(self) -> tuple[float, float]:
        """The width and height of `picture()`."""
        raise NotImplementedError

    def draw_picture(self, figure: "Surface") -> None:
        """Draw the widget as it stands into a matplotlib figure or subfigure."""
        raise NotImplementedError

    def picture(self) -> "StaticFigure":
        """The widget as it stands, as a matplotlib figure."""
        from pcstudio.plots.figure import StaticFigure

        figure = StaticFigure(*self.picture_inches())
        self.draw_picture(figure)
        return figure

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        bundle = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        data, metadata = bundle if isinstance(bundle, tuple) else (bundle, {})
        data["text/plain"] = repr(self)
        try:
            data["image/png"] = self.picture()._repr_png_()
        except Exception as error:  # plotly draws much that matplotlib cannot, and the live view must still appear
            warnings.warn(f"{self!r} has no static picture: {error!r}", stacklevel=2)
        return data, metadata

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"
