"""Per-point values to colours, with the legends that explain them."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import CSS4_COLORS, is_color_like, to_hex

from pcstudio.cloud import as_array
from pcstudio.plots.panels import Panel
from pcstudio.plots.style import ACCENT, DIVERGING, GREY, SEQUENTIAL, label_color, rgb

Names = Sequence[str] | Mapping[int, str]
# {"title", "entries": [[name, colour], ...]} for labels; {"title", "stops", "low", "high"} for a colour bar.
Legend = dict[str, Any]

_MAX_CLASSES = 64  # whole numbers with more values than this are a measurement, unless known to be labels
_MAX_ENTRIES = 40
_OVERSHOOT = 0.05  # filtered and interpolated colours stray this far out of their range
_RELATIVE_HEIGHT = "height within each cloud"


class _Values(NamedTuple):
    kind: str  # "rgb", "labels", "words", "flags" or "scalars"
    title: str
    array: np.ndarray
    names: Names | None = None  # the data set's own


def paint(
    panels: Sequence[Panel],
    total: int,
    color: Any,
    *,
    names: Names | None = None,
    limits: tuple[float, float] | None = None,
) -> tuple[list[np.ndarray], list[Legend]]:
    """(count, 3) bytes for each panel, and legends. Panels showing the same kind of value share one scale."""
    choices = _per_panel(color, panels, total)
    values = [
        _read(panel, choice, named=names is not None, alone=len(panels) == 1)
        for panel, choice in zip(panels, choices, strict=True)
    ]
    colors = [value.array for value in values]
    legends = []
    for kind, title in dict.fromkeys(value[:2] for value in values if value.kind != "rgb"):
        members = [index for index, value in enumerate(values) if value[:2] == (kind, title)]
        joined = np.concatenate([colors[index] for index in members])
        called = values[members[0]].names if names is None else names
        painted, legend = _by_scalar(joined, limits) if kind == "scalars" else _by_label(joined, called)
        ends = np.cumsum([panels[index].count for index in members])
        for index, part in zip(members, np.split(painted, ends[:-1]), strict=True):
            colors[index] = part
        if title == _RELATIVE_HEIGHT:
            legend |= {"title": "", "low": "low", "high": "high"}
        if len(joined):
            legends.append({"title": title, **legend})
    return colors, legends


def _per_panel(color: Any, panels: Sequence[Panel], total: int) -> list[Any]:
    """One choice of colour for each panel, from one for all or one for each."""
    if color is None or isinstance(color, str):
        return [color] * len(panels)
    if not isinstance(color, list | tuple):
        color = as_array(color)
        if not color.ndim:
            return [color] * len(panels)
    each = len(color) in (total, len(panels)) and (total > 1 or len(panels[0].cloud) > 1)
    triple = isinstance(color, tuple) and len(color) == 3 and all(isinstance(part, Real) for part in color)
    if triple or not each:
        return [color] * len(panels)
    if all(isinstance(choice, str) for choice in color):
        sources = {"height", "labels"}.union(*(panel.cloud.fields for panel in panels))
        if isinstance(color, list | tuple):  # an array of words is more likely the clouds' labels
            sources |= CSS4_COLORS.keys()
        if not all(choice in sources or (choice.startswith("#") and is_color_like(choice)) for choice in color):
            return [np.asarray(word) for word in color[: len(panels)]]  # each cloud's class
    return list(color[: len(panels)])


def _read(panel: Panel, choice: Any, *, named: bool, alone: bool) -> _Values:
    cloud, title = panel.cloud, ""
    if choice is None:
        labelled = cloud.labels is not None and (cloud.labels >= 0).any()
        choice = "colors" if "colors" in cloud.fields else "labels" if labelled else "height"
    if isinstance(choice, str):
        title = choice
        if title in cloud.fields:
            choice = cloud.fields[title]
        elif title == "labels" and cloud.labels is not None:
            return _Values("labels", "", panel.drawn(cloud.labels), panel.names.get("labels"))
        elif title == "height":
            points = panel.drawn(cloud.points)
            if alone:
                return _Values("scalars", title, points[:, 2])
            # Clouds side by side need not share units or a floor.
            return _Values("scalars", _RELATIVE_HEIGHT, panel.placed(points)[:, 2])
        else:
            return _Values("rgb", "", np.tile(_named_color(title, panel), (panel.count, 1)))

    array = as_array(choice)
    if array.shape in ((), (len(cloud), 1)):
        array = np.broadcast_to(array.reshape(-1), len(cloud))
    elif array.shape == (3,) != (len(cloud),) and array.dtype.kind in "fiu":
        array = np.broadcast_to(array, (len(cloud), 3))
    if array.shape not in ((len(cloud),), (len(cloud), 3), (len(cloud), 4)):
        raise ValueError(
            f"color must hold one value or RGB triple for each of the {len(cloud):,} points, or one entry for each "
            f"cloud; got shape {array.shape}"
        )
    array = panel.drawn(array)
    if array.ndim == 2:
        return _Values("rgb", "", _as_bytes(array[:, :3]))
    if array.dtype.kind == "b":
        return _Values("flags", title, array)
    if array.dtype.kind in "OUST":
        return _Values("words", title, array.astype(str))
    named = named or title in panel.names
    if array.dtype.kind in "iu" and title != "intensity" and (named or len(np.unique(array)) <= _MAX_CLASSES):
        return _Values("labels", title, array.astype(np.int64), panel.names.get(title))
    return _Values("scalars", title, array)


def _named_color(name: str, panel: Panel) -> np.ndarray:
    if not is_color_like(name):
        known = ["height", *(["labels"] if panel.cloud.labels is not None else []), *panel.cloud.fields]
        raise ValueError(f"color {name!r} is neither a colour nor one of this cloud's {known}")
    return rgb(to_hex(name))


def _as_bytes(triples: np.ndarray) -> np.ndarray:
    if triples.dtype == np.uint8 or not triples.size:
        return triples.astype(np.uint8, copy=False)
    triples = np.nan_to_num(triples.astype(np.float32), nan=0, posinf=0, neginf=0)
    if triples.min() < -_OVERSHOOT * triples.max():  # directions, such as normals
        triples = triples / np.abs(triples).max() / 2 + 0.5
    top = triples.max()
    full = 1 if top < 2 else 255 if top <= 255 * (1 + _OVERSHOOT) else 65535
    return np.rint(triples * (255 / full)).clip(0, 255).astype(np.uint8)


def _by_label(labels: np.ndarray, names: Names | None) -> tuple[np.ndarray, Legend]:
    present = np.unique(labels)
    classes = present.tolist()
    lookup = dict(names) if isinstance(names, Mapping) else dict(enumerate(() if names is None else names))
    if labels.dtype.kind == "b":
        entries = [[str(flag), ACCENT if flag else GREY] for flag in classes]
    elif labels.dtype.kind == "U":
        order = {word: rank for rank, word in enumerate(dict.fromkeys([*map(str, lookup.values()), *classes]))}
        entries = [[word, label_color(order[word])] for word in classes]
    else:
        # A class's colour depends on its number alone, so truth and prediction can be compared across views.
        entries = [[str(lookup.get(n, "unlabelled" if n == -1 else n)), label_color(n)] for n in classes]
    colors = rgb(*(color for _, color in entries))[np.searchsorted(present, labels)]
    if len(entries) > _MAX_ENTRIES:
        entries[_MAX_ENTRIES - 1 :] = [[f"and {len(entries) - _MAX_ENTRIES + 1:,} more", "#00000000"]]
    return colors, {"entries": entries}


def _by_scalar(values: np.ndarray, limits: tuple[float, float] | None) -> tuple[np.ndarray, Legend]:
    values = values.astype(np.float64)
    finite = np.isfinite(values)
    known = values[finite] if finite.any() else np.zeros(1)
    least, most = known.min(), known.max()
    if limits is None:
        low, high = np.quantile(known[:: max(1, len(known) // 50_000)], [0.01, 0.99])
        if not 0 < 2 * (high - low) < most - least:  # clip only where outliers would take up the scale
            low, high = least, most
    else:
        low, high = limits
        if not low < high:
            raise ValueError(f"limits must be (low, high) with low < high, got {limits}")
    stops = DIVERGING if limits is not None and low == -high else SEQUENTIAL
    steps = np.linspace(0, len(stops) - 1, 256)
    ramp = np.column_stack([np.interp(steps, range(len(stops)), channel) for channel in rgb(*stops).T])
    table = np.vstack([ramp.round().astype(np.uint8), rgb(GREY)])
    share = (values - low) / (high - low) if high > low else np.full(len(values), 0.5)
    colors = table[np.where(finite, np.rint(share.clip(0, 1) * 255), 256).astype(np.intp)]
    # Enough digits to tell the ends apart, as with heights on a map.
    size = max(abs(low), abs(high))
    digits = 3 + int(np.log10(max(1, size / (high - low or size or 1))))
    ends = [np.format_float_positional(end, digits, fractional=False, trim="-") for end in (low, high)]
    below, above = "≤ " if least < low else "", "≥ " if most > high else ""
    return colors, {"stops": list(stops), "low": below + ends[0], "high": above + ends[1]}
