"""One look for every figure: colours, the plotly template, and escaping of users' text."""

import colorsys
import html
from typing import Any

import numpy as np

# Okabe and Ito's colour-blind-safe hues, then four of Paul Tol's. All show on white and on near-black.
PALETTE = ("#2f86c5", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#7ccbf2", "#d9cf45", "#7a5fd0", "#a8325e", "#8c6d46")
GREY = "#9aa0a6"
ACCENT = PALETTE[3]
INK = "#30343a"
# Viridis without its darkest end, which a dark theme would swallow.
SEQUENTIAL = ("#4c3f91", "#3a62a0", "#2a8494", "#21a585", "#55c368", "#a5d937", "#f2dd24")
DIVERGING = ("#1f66ad", "#6aaad4", "#d4d2cf", "#eb9a5c", "#c2410c")

_RULE = "rgba(128,134,142,0.22)"
_AXIS = {
    "gridcolor": _RULE,
    "linecolor": GREY,
    "zeroline": False,
    "ticks": "",
    "ticklabelstandoff": 4,
    "automargin": True,
    "title": {"standoff": 8, "font": {"size": 12}},
}
# Backgrounds are clear and the style sheet swaps the ink for the page's, so one template serves both themes.
TEMPLATE: dict[str, Any] = {
    "layout": {
        "colorway": list(PALETTE),
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "title": {"font": {"size": 13, "weight": 600}, "x": 0, "xref": "paper", "y": 1, "pad": {"t": 8}},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "margin": {"l": 10, "r": 10, "t": 30, "b": 10},
        "legend": {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"},
        "hovermode": "closest",
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "polar": {"bgcolor": "rgba(0,0,0,0)", "angularaxis": {"gridcolor": _RULE}, "radialaxis": {"gridcolor": _RULE}},
    },
    "data": {
        "heatmap": [{"colorscale": [[i / (len(SEQUENTIAL) - 1), color] for i, color in enumerate(SEQUENTIAL)]}],
    },
}


def label_color(label: int) -> str:
    """The colour of a class number: grey below 0, the palette next, then laps of darker and lighter shades of it."""
    if label < 0:
        return GREY
    if label < len(PALETTE):
        return PALETTE[label]
    # Each lap starts three hues on, so that any seven numbers in a row, such as a shape's parts, differ in hue.
    lap = label // len(PALETTE)
    hue, lightness, saturation = colorsys.rgb_to_hls(*rgb(PALETTE[(label + 3 * lap) % len(PALETTE)])[0] / 255)
    drift = (lap - 1) // 2 * 0.618034 % 1
    if lap % 2:
        lightness *= 0.62 + 0.24 * drift
    else:
        lightness += (0.22 - 0.12 * drift) * (1 if lightness < 0.6 else -1)
    shade = colorsys.hls_to_rgb((hue + 0.06 * drift) % 1, max(lightness, 0.35), 0.8 * saturation)
    return "#" + bytes(round(255 * part) for part in shade).hex()


def rgb(*colors: str) -> np.ndarray:
    """(len(colors), 3) bytes from "#rrggbb" strings."""
    return np.frombuffer(bytes.fromhex("".join(color[1:] for color in colors)), np.uint8).reshape(-1, 3)


def plotly_text(text: object) -> str:
    """`text` as plotly must be given it to show it literally: no tags, formulas or template fields."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def matplotlib_text(text: object) -> str:
    """`text` as matplotlib must be given it to show it literally."""
    return str(text).replace("$", r"\$")
