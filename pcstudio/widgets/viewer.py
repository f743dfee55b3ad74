"""The interactive 3D view of one cloud or a grid of them."""

from collections.abc import Callable, Mapping
from typing import Any

import anywidget
import numpy as np
import traitlets
from numpy.typing import ArrayLike

from pcstudio.cloud import as_array, whole_numbers
from pcstudio.plots.coloring import Names, paint
from pcstudio.plots.figure import Surface
from pcstudio.plots.grids import draw_grid, grid_inches
from pcstudio.plots.panels import (
    HOME_CAMERA,
    MAX_POINTS,
    Panel,
    checked_camera,
    grid_columns,
    make_panels,
    omissions,
    panel_titles,
)
from pcstudio.widgets.pictured import Pictured, source

_KEEP: Any = object()


def show(
    data: Any,
    color: Any = None,
    *,
    titles: Any = None,
    names: Names | None = None,
    limits: tuple[float, float] | None = None,
    columns: int | None = None,
    height: int | None = None,
    linked: bool = False,
    camera: Mapping[str, Any] | None = None,
    point_size: float = 1.0,
) -> "Viewer":
    """An interactive 3D view, with z up.

    Args:
        data: a `Cloud` or (N, 3) points; or many: a sequence, a (B, N, 3) batch or a data set.
        color: per-point labels, strings, flags, scalars or RGB; a field's name, "labels" or "height"; a colour such
            as "#2f86c5"; or a list with one of these for each cloud. By default a cloud's own colours, else its
            labels, else height.
        titles: one for each cloud. A data set's class names by default.
        names: what each label is called in the legend.
        limits: the ends of the colour bar. Ends of equal size and opposite sign give a diverging scale.
        columns: panels in a row.
        height: of each panel, in pixels.
        linked: whether all panels turn together.
        camera: any of "azimuth" and "elevation" (degrees), "zoom" and "pan".
        point_size: a multiple of the size chosen from the number of points.
    """
    viewer = Viewer(columns=columns, height=height, linked=linked, point_size=point_size)
    viewer.update(data, color=color, titles=titles, names=names, limits=limits)
    viewer.camera = camera or {}
    viewer._home = viewer.camera
    return viewer


class Viewer(Pictured, anywidget.AnyWidget):
    """What `show` returns. `Viewer()` starts empty, for a widget that fills it later with `update`.

    Attributes:
        cameras: one camera for each panel.
        linked, point_size: as in `show`; both may be changed.
        picked: (panel, point) of the last click; the point is a row of the data given.
    """

    _esm = source("renderer.js", "viewer.js")
    _css = source("studio.css")

    cameras = traitlets.List(traitlets.Dict()).tag(sync=True)
    linked = traitlets.Bool(False).tag(sync=True)
    point_size = traitlets.Float(1.0, min=0.01, max=100).tag(sync=True)
    picked: Any = traitlets.Any(None)

    _geometry: Any = traitlets.List().tag(sync=True)
    _colors: Any = traitlets.List().tag(sync=True)
    _marks: Any = traitlets.List().tag(sync=True)
    _page = traitlets.Dict().tag(sync=True)
    _home = traitlets.Dict(HOME_CAMERA).tag(sync=True)
    _version = traitlets.Int(0).tag(sync=True)

    def __init__(self, *, columns: int | None = None, height: int | None = None, **traits: Any) -> None:
        super().__init__(**traits)
        self.lay_out(columns, height)
        self._panels: list[Panel] = []
        self._total = 0
        self._choices: dict[str, Any] = dict.fromkeys(("color", "titles", "names", "limits"))
        self._marked: dict[int, np.ndarray] = {}
        self._pick_callbacks: list[Callable[[int, int], object]] = []
        self.on_msg(self._clicked)
        self.update(np.empty((0, 3)))

    def lay_out(self, columns: int | None = None, height: int | None = None) -> None:
        """Set the number of columns and each panel's height for the next `update`. None chooses by the data."""
        self._columns, self._height = columns, height

    def update(
        self,
        data: Any = None,
        *,
        color: Any = _KEEP,
        titles: Any = _KEEP,
        names: Names | None = _KEEP,
        limits: tuple[float, float] | None = _KEEP,
        refit: bool = True,
    ) -> None:
        """Change what is given, as in `show`, and keep the rest and the camera. Bad input changes nothing.

        New `data` is centred and scaled afresh unless `refit=False`. It clears the highlight, and colours that were
        given point by point.
        """
        panels, total, choices = self._panels, self._total, dict(self._choices)
        if data is not None:
            panels, total = make_panels(data, framed_like=() if refit else [old for old in panels if old.count])
            if not isinstance(choices["color"], str):
                choices["color"] = None
            if total != self._total:
                choices["titles"] = None
        given = {"color": color, "titles": titles, "names": names, "limits": limits}
        choices |= {name: value for name, value in given.items() if value is not _KEEP}
        colors, legends = paint(panels, total, choices["color"], names=choices["names"], limits=choices["limits"])
        columns = grid_columns(len(panels), self._columns)
        page = {
            "titles": panel_titles(panels, total, choices["titles"]),
            "legends": legends,
            "note": omissions(panels, total),
            "columns": columns,
            "height": int(self._height or max(160, min(420, 840 // columns))),
        }

        self._panels, self._total, self._choices, self._painted = panels, total, choices, colors
        with self.hold_sync():
            if data is not None:
                self._geometry = [_geometry(panel) for panel in panels]
                self._version += 1
                self._marked, self._marks = {}, []
                self.cameras = (self.cameras + [self.camera] * len(panels))[: len(panels)]
            # GPUs read colours fastest at four bytes each.
            self._colors = [np.pad(each, ((0, 0), (0, 1))).tobytes() for each in colors]
            self._page = page

    def highlight(self, points: ArrayLike | None, *, panel: int = 0) -> None:
        """Make some of a panel's points stand out, given their rows or a mask. None clears it."""
        if not 0 <= panel < len(self._panels):
            raise ValueError(f"panel must be from 0 to {len(self._panels) - 1}, got {panel}")
        count, rows = len(self._panels[panel].cloud), as_array([] if points is None else points)
        if rows.dtype == bool and rows.shape != (count,):
            raise ValueError(f"a mask must have shape ({count},), one flag per point, got {rows.shape}")
        rows = np.flatnonzero(rows) if rows.dtype == bool else whole_numbers(rows, "points").ravel()
        rows = rows[rows != -1]  # an empty slot in a list of neighbours
        if rows.size and not 0 <= rows.min() <= rows.max() < count:
            raise ValueError(f"points must index the {count:,} points, got {rows.min()} to {rows.max()}")
        self._marked[panel] = rows[:: 1 + len(rows) * len(self._panels) // (MAX_POINTS + 1)]
        self._marks = [
            each.placed(each.cloud.points[self._marked[index]]).tobytes() if len(self._marked.get(index, ())) else None
            for index, each in enumerate(self._panels)
        ]

    def on_pick(self, callback: Callable[[int, int], object]) -> None:
        """Call `callback(panel, point)` whenever a point is clicked."""
        self._pick_callbacks.append(callback)

    @property
    def camera(self) -> dict[str, Any]:
        """The first panel's camera. Setting some or all of its keys moves every panel's."""
        return dict(self.cameras[0] if self.cameras else self._home)

    @camera.setter
    def camera(self, change: Mapping[str, Any]) -> None:
        self.cameras = [{**camera, **change} for camera in self.cameras]

    @traitlets.validate("cameras")
    def _check_cameras(self, proposal: Any) -> list[dict[str, Any]]:
        if len(proposal.value) != len(self._panels):
            return self.cameras  # sent by the browser just before the panels changed
        return [checked_camera(given) for given in proposal.value]

    def _clicked(self, _: Any, click: dict[str, int], __: Any) -> None:
        if click["version"] != self._version:
            return  # on points that have since been replaced
        rows = self._panels[click["panel"]].rows
        self.picked = (click["panel"], click["point"] if rows is None else int(rows[click["point"]]))
        for callback in self._pick_callbacks:
            callback(*self.picked)

    def picture_inches(self) -> tuple[float, float]:
        return grid_inches(len(self._panels), self._page["columns"], self._page["legends"])

    def draw_picture(self, figure: Surface) -> None:
        page: dict[str, Any] = {name: self._page[name] for name in ("titles", "legends", "note", "columns")}
        draw_grid(
            figure,
            self._panels,
            self._painted,
            cameras=self.cameras,
            point_size=self.point_size,
            marked=self._marked,
            **page,
        )


def _geometry(panel: Panel) -> dict[str, Any]:
    return {
        "points": panel.placed(panel.drawn(panel.cloud.points)).tobytes(),
        "faces": None if panel.faces is None else panel.faces.astype(np.uint32).tobytes(),
        "dot": panel.dot,
        "tall": panel.tall,
    }
