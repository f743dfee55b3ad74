"""The ablation lab's live charts. A run is a row of a sweep's table, as a dict with None where a setting adapts.

Each trace lists under "meta" the runs that its points stand for, by their "id", so that a click can find them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pcstudio.plots.ablation_terms import (
    COST_COLOR,
    COSTS,
    FACTORS,
    HEAD_COLORS,
    LOGARITHMIC,
    SCORES,
    TRAINING,
    log_ticks,
)
from pcstudio.plots.style import ACCENT, GREY, rgb

Run = Mapping[str, Any]
Chart = dict[str, Any]


def score_chart(
    task: str, factor: str, span: Sequence[float], runs: Sequence[Run], current: Run | None, pins: Sequence[Run]
) -> Chart:
    """Each head's scores against `factor`, on an axis that covers at least `span`."""
    traces, lines = [], []
    for head, color in HEAD_COLORS.items():
        own = [run for run in runs if run["head"] == head]
        if curve := _along(own, factor):
            x = [run[factor] for run in curve]
            band = [100 * run["test_low"] for run in curve] + [100 * run["test_high"] for run in reversed(curve)]
            faint = "rgba({},{},{},0.14)".format(*rgb(color)[0])
            traces += [
                {"x": x + x[::-1], "y": band, "fill": "toself", "fillcolor": faint, "mode": "lines", **_QUIET}
                | {"line": {"color": faint, "width": 8 if len(x) == 1 else 0}},
                _points(curve, factor, "test_score", f"{head}, test", color)
                | {"line": {"color": color, "width": 1.2, "dash": "dot"}}
                | {"marker": {"color": color, "size": 7, "symbol": "circle-open"}},
                _points(curve, factor, "cv_score", f"{head}, {TRAINING[task]}", color),
            ]
        lines += [
            _level(run, "cv_score", color, span, factor, f"{head}, adaptive") for run in own if run[factor] is None
        ]
    chart = _chart(factor, span, "cv_score", [*traces, *lines], current, pins)
    chart["layout"] |= {"title": {"text": f"{SCORES[task]} (%)"}, "showlegend": True}
    return chart


def cost_chart(
    measure: str, factor: str, span: Sequence[float], runs: Sequence[Run], current: Run | None, pins: Sequence[Run]
) -> Chart:
    """`measure`, a key of COSTS, against `factor`. Heads share an encoder, so there is one curve."""
    curve = _along(runs, factor)
    traces = [_points(curve, factor, measure, COSTS[measure][0], COST_COLOR)]
    traces += [_level(run, measure, COST_COLOR, span, factor, "adaptive") for run in runs if run[factor] is None][:1]
    chart = _chart(factor, span, measure, traces, current, pins)
    top = max((run[measure] for run in (*runs, *pins, current or {}) if measure in run), default=1)
    chart["layout"] |= {"title": {"text": "{} ({} a shape)".format(*COSTS[measure])}, "showlegend": False}
    chart["layout"]["yaxis"] = {"range": [0, 1.2 * top]}
    return chart


_QUIET = {"showlegend": False, "hoverinfo": "skip"}


def _along(runs: Sequence[Run], factor: str) -> list[Run]:
    """One run for each value, ascending; of several, the last."""
    at = {run[factor]: run for run in runs if run[factor] is not None}
    return [at[value] for value in sorted(at)]


def _height(run: Run, measure: str) -> float:
    return run[measure] * (1 if measure in COSTS else 100)


def _points(runs: Sequence[Run], factor: str, measure: str, name: str, color: str) -> Chart:
    unit = f" {COSTS[measure][1]}" if measure in COSTS else "%"
    return {
        "x": [run[factor] for run in runs],
        "y": [_height(run, measure) for run in runs],
        "meta": [run["id"] for run in runs],
        "name": name,
        "mode": "lines+markers",
        "line": {"color": color, "width": 2},
        "marker": {"color": color, "size": 7},
        "cliponaxis": False,
        "hovertemplate": f"{FACTORS[factor]} = %{{x}}<br>{name}: %{{y:.3~r}}{unit}<extra></extra>",
    }


def _level(run: Run, measure: str, color: str, span: Sequence[float], factor: str, name: str) -> Chart:
    """A run that has no place on this axis, as a line across it."""
    line = {"color": color, "width": 1.2, "dash": "dash"}
    return {"x": [min(span), max(span)], "y": [_height(run, measure)] * 2, "mode": "lines", "line": line, "name": name}


def _chart(
    factor: str, span: Sequence[float], measure: str, traces: list[Chart], current: Run | None, pins: Sequence[Run]
) -> Chart:
    if placed := [run for run in pins if run[factor] is not None and measure in run]:
        traces.append(
            _points(placed, factor, measure, "pinned", GREY)
            | {"mode": "markers+text", "text": [run["pin"] for run in placed], "textposition": "top center"}
            | {"marker": {"color": GREY, "size": 13, "symbol": "square-open"}, "showlegend": False}
        )
    if current and measure in current:
        estimated = "shapes" in current and measure not in COSTS
        name = "estimate" if estimated else "current"
        if current[factor] is not None:
            marker = {"color": ACCENT, "size": 15, "symbol": "diamond-open" if estimated else "circle-open"}
            traces.append(
                _points([current], factor, measure, name, ACCENT)
                | {"mode": "markers", "marker": marker | {"line": {"width": 2}}, "showlegend": estimated}
            )
        elif estimated:
            traces.append(_level(current, measure, ACCENT, span, factor, name))
    values = [*span, *(x for trace in traces for x in trace["x"])]
    axis: Chart = {"title": {"text": FACTORS[factor]}}
    low, high = min(values), max(values)
    if factor in LOGARITHMIC:
        ticks, low, high = log_ticks(values), math.log10(low), math.log10(high)
        axis |= {"type": "log", "tickvals": ticks, "ticktext": [f"{tick:g}" for tick in ticks]}
    elif factor == "stages":
        axis["tickvals"] = list(range(low, high + 1))  # type: ignore[arg-type]
    axis["range"] = [low - 0.06 * (high - low), high + 0.06 * (high - low)]
    # The legend's room is fixed, so that the three charts keep one baseline as it comes and goes.
    layout = {"xaxis": axis, "uirevision": factor, "margin": {"l": 36, "r": 10, "t": 32, "b": 88}}
    return {"data": traces, "layout": layout | {"legend": {"font": {"size": 11}}}}
