"""A curve of scores with its confidence band, as plotly traces."""

from typing import Any

import numpy as np

from pcstudio.plots.style import plotly_text, rgb


def curve_with_band(name: str, color: str, *columns: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """From x, the score, and its low and high ends: the band, then the line."""
    x, score, low, high = (np.asarray(values, float) for values in columns)
    band = {"x": np.r_[x, x[::-1]], "y": np.r_[low, high[::-1]], "mode": "none", "fill": "toself"}
    band |= {"fillcolor": faint(color, 0.13), "hoverinfo": "skip", "showlegend": False}
    line = {"x": x, "y": score, "mode": "lines+markers", "name": plotly_text(name), "line": {"color": color}}
    line |= {"marker": {"color": color, "size": 7}, "hovertemplate": f"{plotly_text(name)}: %{{y:.1%}}<extra></extra>"}
    return band, line


def faint(color: str, opacity: float) -> str:
    return "rgba({},{},{},{})".format(*rgb(color)[0], opacity)
