"""Panels for a studio's rows: large figures, and a column of other panels."""

import html
from collections.abc import Sequence
from typing import Any

import ipywidgets

from pcstudio.plots.figure import Surface
from pcstudio.plots.style import INK, matplotlib_text
from pcstudio.widgets.pictured import Pictured

Tile = tuple[str, str, str]


class Tiles(Pictured, ipywidgets.HTML):
    """A row of (title, figure, note). Markup in them stays text."""

    def __init__(self, titles: Sequence[str]) -> None:
        super().__init__()
        self._titles = titles
        self.fill([("…", "")] * len(titles))

    def fill(self, figures: Sequence[tuple[str, str]]) -> None:
        """A figure and a note under each of the titles that it began with."""
        self.show([(title, *rest) for title, rest in zip(self._titles, figures, strict=True)])

    def show(self, tiles: Sequence[Tile], rough: bool = False) -> None:
        """`rough` figures are an estimate, and the last tile says of what."""
        self.tiles = list(tiles)
        cells = "".join(
            "<div><span>{}</span><b>{}</b><small>{}</small></div>".format(*map(html.escape, tile)) for tile in tiles
        )
        self.value = f'<div class="pcs-tiles tex2jax_ignore mathjax_ignore" data-estimate="{int(rough)}">{cells}</div>'

    def picture_inches(self) -> tuple[float, float]:
        return 10.0, 0.8

    def draw_picture(self, figure: Surface) -> None:
        for index, tile in enumerate(self.tiles):
            left, (title, value, note) = 0.01 + index / len(self.tiles), map(matplotlib_text, tile)
            figure.text(left, 0.82, title, fontsize=9, color=INK)
            figure.text(left, 0.46, value, fontsize=15, fontweight="bold", color=INK)
            figure.text(left, 0.2, note, fontsize=8, color=INK, alpha=0.7)


class Column(Pictured, ipywidgets.VBox):
    """Panels one above another, in the place of one."""

    def __init__(self, *panels: Any) -> None:
        super().__init__(panels)
        self.add_class("pcs-column")

    def picture_inches(self) -> tuple[float, float]:
        widths, heights = zip(*(panel.picture_inches() for panel in self.children), strict=True)
        return max(widths), sum(heights)

    def draw_picture(self, figure: Surface) -> None:
        heights = [panel.picture_inches()[1] for panel in self.children]
        cells = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
        for panel, cell in zip(self.children, cells, strict=True):
            panel.draw_picture(cell)
