"""The base of the studio's widgets: a title, controls, panels, and work in the background."""

import html
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import ipywidgets
import traitlets

from pcstudio.plots.figure import Surface
from pcstudio.plots.style import ACCENT, INK, matplotlib_text
from pcstudio.widgets.jobs import Jobs
from pcstudio.widgets.pictured import Pictured, can_take_input, source
from pcstudio.widgets.slider import Slider, spread

_PICTURE_WIDTH = 10.0  # inches
_LINE = 0.2
_INHERITED = frozenset(ipywidgets.VBox.class_trait_names())
_PATIENCE_SECONDS = 0.3  # how long a live display waits for results to put in its picture


class Text(Pictured, ipywidgets.HTML):
    """A panel of plain text, such as a score. Assign to `text`; markup in it stays text."""

    text = traitlets.Unicode()

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self.text = text

    @traitlets.observe("text")
    def _show(self, _: Any) -> None:
        self.value = f'<div class="pcs-text tex2jax_ignore mathjax_ignore">{html.escape(self.text)}</div>'

    def picture_inches(self) -> tuple[float, float]:
        return _PICTURE_WIDTH, _LINE * (1.5 + _wrapped(self.text, _PICTURE_WIDTH).count("\n"))

    def draw_picture(self, figure: Surface) -> None:
        figure.text(0.01, 0.9, _wrapped(self.text, figure.bbox.width / figure.dpi), va="top", fontsize=9, color=INK)


class Studio(Pictured, ipywidgets.VBox):
    """Subclass it, declare the state as traits, call `arrange`, and `run` work when the state changes.

    docs/widgets.md has a whole example.

    Args:
        title, caption: plain text, shown above the controls.
        **state: where the subclass's traits start.
    """

    def __init__(self, title: str, caption: str = "", **state: Any) -> None:
        self._title = title
        self._labels: dict[str, str] = {}
        self._rows: list[list[ipywidgets.Widget]] = []
        self._status = ipywidgets.HTML()
        self._jobs = Jobs(self._show_status)
        super().__init__()
        self.state = state
        self._heading = ipywidgets.HTML(
            f'<style>{source("studio.css")}</style><div class="pcs-heading">{html.escape(title)}</div>'
            f'<div class="pcs-caption">{html.escape(caption)}</div>'
        )
        self.add_class("pcs-studio")
        self._show_status()

    def arrange(self, controls: Iterable[ipywidgets.Widget], *rows: Sequence[ipywidgets.Widget]) -> None:
        """Lay out the controls, and under them each row of panels. A row's panels share its width equally."""
        self._rows = [list(row) for row in rows]
        bar = ipywidgets.HBox(list(controls)).add_class("pcs-controls")
        boxes = [ipywidgets.HBox(row).add_class("pcs-row") for row in self._rows]
        self.children = [self._heading, bar, self._status, *boxes]

    def slider(
        self, name: str, label: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> ipywidgets.Widget:
        """A slider tied to the number trait `name`. Python may still set values between and beyond its steps."""
        whole = isinstance(self.traits()[name], traitlets.Int)
        return self._tie(name, label, Slider(stops=spread(low, high, step, log=log, whole=whole)))

    def choice(self, name: str, label: str, options: Iterable[Any] | None = None) -> ipywidgets.Widget:
        """A menu tied to the trait `name`. `options` are values or (text, value) pairs; an `Enum`'s own by default."""
        values = self.traits()[name].values if options is None else options
        return self._tie(name, label, ipywidgets.Dropdown(options=list(values)).add_class("pcs-control"))

    def _tie(self, name: str, label: str, control: Any) -> ipywidgets.Widget:
        self._labels[name] = control.description = label
        traitlets.link((self, name), (control, "value"))
        return control

    def _style(self, name: str) -> None:
        """Add the style sheet `name`.css, and the class that its rules go by."""
        self._heading.value += f"<style>{source(f'{name}.css')}</style>"
        self.add_class(f"pcs-{name}")

    def _settings(self) -> list[str]:
        return [name for name in self.trait_names() if name[0] != "_" and name not in _INHERITED]

    @property
    def state(self) -> dict[str, Any]:
        """The subclass's public traits. Assign a mapping to set several at once."""
        return {name: getattr(self, name) for name in self._settings()}

    @state.setter
    def state(self, values: Mapping[str, Any]) -> None:
        if unknown := values.keys() - self.state.keys():
            raise ValueError(f"{type(self).__name__} has no setting {sorted(unknown)}; it has {list(self.state)}")
        with self.hold_trait_notifications():
            for name, value in values.items():
                setattr(self, name, value)

    def run(self, work: Callable[[], Any], draw: Callable[[Any], object], *, lane: str = "main") -> None:
        """Call `work()` on a thread, then `draw(result)` on the kernel's loop. A generator's every result is drawn.

        The lane's earlier work stops at its next progress report or result, and nothing more of it is drawn. Lanes
        run side by side. `work` must not touch widgets, and should use copies of the state taken beforehand.
        """
        self._jobs.run(work, draw, lane)

    def _prepare(self, work: Callable[[], Any], draw: Callable[[Any], object], *, lane: str) -> None:
        """`run`, for work that the controls depend on: if it is cancelled, the next change of state starts it again."""
        self._jobs.run(work, draw, lane, needed=True)

    def cancel(self, lane: str | None = None) -> None:
        """Stop one lane's work, or all of it. The controls go on working."""
        self._jobs.cancel(lane)

    @property
    def busy(self) -> bool:
        """Whether any work is still to be done or drawn."""
        return self._jobs.progress is not None

    def wait(self, timeout: float | None = None) -> Self:
        """Block until all work is done and drawn, and raise its error if it failed."""
        if not self._jobs.wait(timeout):
            raise TimeoutError(f"{type(self).__name__} was still working after {timeout} s")
        if (error := self._jobs.error) is not None:
            raise error
        return self

    def close(self) -> None:
        """Stop all work, take the widget off the page, and let go of its panels and its data."""
        if self.comm is not None:  # it is also called on collecting a widget that was closed or never opened
            self._jobs.cancel()
            for child in self.children:
                _close(child)
        super().close()

    def notify_change(self, change: Any) -> None:
        """As in traitlets, and an observer's error also shows in the widget."""
        try:
            super().notify_change(change)
            if change["name"] in self._settings():
                self._jobs.resume()
        except Exception as error:
            # Raised under a control's callback, it would reach only JupyterLab's log.
            self._show_status(error)
            raise

    def _show_status(self, error: BaseException | None = None) -> None:
        progress, error = self._jobs.progress, error or self._jobs.error
        task, done, total = progress or ("", 0, 0)
        share = 0 if progress is None else max(3, 100 * done // max(total, 1))
        words = f"{task}: {done:,} of {total:,}" if total > 1 else task
        shown = f'<div class="pcs-bar"><div style="width: {min(share, 100)}%"></div></div>{html.escape(words)}'
        if error is not None:
            shown += f'<div class="pcs-error">{html.escape(_described(error))}</div>'
        self._status.value = f'<div class="pcs-status" data-busy="{int(progress is not None)}">{shown}</div>'

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        # A run that cannot take input (nbconvert, nbval) has nobody watching, and its picture is all that is kept.
        if can_take_input() is False:
            self.wait()
        else:
            self._jobs.wait(_PATIENCE_SECONDS)
        return super()._repr_mimebundle_(**options)

    def _picture_rows(self) -> list[tuple[list[Pictured], float]]:
        """Each row's panels that have a picture, and its height in inches."""
        rows = []
        for row in self._rows:
            if panels := [panel for panel in row if isinstance(panel, Pictured)]:
                rows.append((panels, max(panel.picture_inches()[1] for panel in panels)))
        return rows

    def picture_inches(self) -> tuple[float, float]:
        return _PICTURE_WIDTH, 4 * _LINE + sum(height for _, height in self._picture_rows())

    def draw_picture(self, figure: Surface) -> None:
        rows = self._picture_rows()
        grid = figure.add_gridspec(1 + len(rows), height_ratios=[4 * _LINE, *(height for _, height in rows)])
        head = figure.add_subfigure(grid[0])
        values = {label: getattr(self, name) for name, label in self._labels.items()}
        words = "     ".join(f"{label}: {f'{v:g}' if isinstance(v, float) else v}" for label, v in values.items())
        error = self._jobs.error
        head.text(0.01, 0.9, matplotlib_text(self._title), va="top", fontsize=13, fontweight="bold", color=INK)
        words = _wrapped(words if error is None else _described(error), _PICTURE_WIDTH)
        head.text(0.01, 0.52, words, va="top", fontsize=9, color=INK if error is None else ACCENT)
        for index, (panels, _) in enumerate(rows):
            row, shares = figure.add_subfigure(grid[1 + index]), [_share(panel) for panel in panels]
            cells = row.subfigures(1, len(panels), squeeze=False, width_ratios=shares)[0]
            for panel, cell in zip(panels, cells, strict=True):
                panel.draw_picture(cell)


def _close(widget: ipywidgets.Widget) -> None:
    """ipywidgets keeps every open widget, and with it whatever its callbacks lead to."""
    for child in getattr(widget, "children", ()):
        _close(child)
    widget.close()


def _share(panel: Any) -> float:
    """How much of its row a panel takes, by the first number of its CSS flex."""
    growth = (panel.layout.flex or "").partition(" ")[0]
    return (float(growth) if growth.replace(".", "", 1).isdigit() else 0) or 1


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _wrapped(text: str, inches: float) -> str:
    return matplotlib_text("\n".join(textwrap.fill(line, int(14 * inches)) for line in text.splitlines()))
