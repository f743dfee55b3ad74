"""The ablation lab: move a setting, and watch the benchmark answer."""

import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import ipywidgets
import traitlets

from pcstudio.paths import PathLike, replacing
from pcstudio.plots.ablation_charts import cost_chart, score_chart
from pcstudio.plots.ablation_terms import COSTS, FACTORS
from pcstudio.progress import progress, reporting_to
from pcstudio.widgets.ablation_controls import Adaptable
from pcstudio.widgets.ablation_panels import Export, PinnedRuns, Readout
from pcstudio.widgets.chart import Chart
from pcstudio.widgets.pictured import source
from pcstudio.widgets.studio import Studio

if TYPE_CHECKING:
    import pandas as pd

    from pcstudio.npnet.sweep_bench import Result
    from pcstudio.npnet.sweep_settings import Setting, Task

_SETTINGS = ("sigma0", "fixed_sigma", "fixed_blend", "dim", "k", "stages", "head")
_SHAPE_SWEEPS: dict[str, list[Any]] = {
    "sigma0": [0.02, 0.05, 0.1, 0.5, 1.0, 3.0],
    "fixed_sigma": [None, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 3.0],
    "fixed_blend": [None, 0.0, 0.25, 0.5, 0.75, 1.0],
    "dim": [3, 9, 18, 54, 72, 96],
    "k": [4, 16, 32, 64, 90, 130, 160],
    "stages": [1, 2, 3, 4, 5, 6],
}
SWEEPS = {"shapes": _SHAPE_SWEEPS, "parts": _SHAPE_SWEEPS | {"dim": [12, 36, 72, 108, 192], "stages": [1, 2, 3, 4]}}
_CAPTION = (
    "Move a control to score the benchmark again: a quick estimate first, then every shape. "
    "The charts follow the control you moved last. Click a point to go back to it."
)


class AblationLab(Studio):
    """Scores, time and memory of NPNet on your data, as you move its settings.

    Args:
        train, test, task, device, cache: as for `npnet.sweep`, whose results on disk the lab shares.
        **options: where the controls start, and any other option of a sweep, such as `preset` or `points`.

    The state is one trait for each control, `axis` for the setting that the charts run along, and `pins`.
    """

    sigma0 = traitlets.CFloat()
    fixed_sigma = traitlets.CFloat(None, allow_none=True)
    fixed_blend = traitlets.CFloat(None, allow_none=True)
    dim = traitlets.Int()
    k = traitlets.Int()
    stages = traitlets.Int()
    head = traitlets.Enum(["kernel", "bank"], "kernel")
    axis = traitlets.Enum(list(_SHAPE_SWEEPS), "sigma0")
    pins: Any = traitlets.Tuple(help="The settings of each pinned run.")

    def __init__(
        self, train: Any, test: Any, *, task: "Task" = "shapes", device: Any = None, cache: bool = True, **options: Any
    ) -> None:
        from pcstudio.npnet.sweep_bench import Bench
        from pcstudio.npnet.sweep_settings import Setting

        view = {name: options.pop(name) for name in ("axis", "pins") if name in options}
        self._make = lambda values: Setting.of(task, {**options, **values}, device)
        self._also, start = list(options), self._make({}).options
        # Its own copy, or editing the data in a later cell would file new scores under the old data's name.
        self._bench = Bench(copy.deepcopy(train), copy.deepcopy(test), task, device, cache)
        self._runs: dict[Any, tuple[Setting, Result]] = {}
        self._estimates: dict[Any, Result] = {}  # only the latest
        self._drawing = threading.RLock()  # controls and results arrive on different threads
        self._queued: list[Setting] = []
        self._seen: dict[str, Any] = {}
        super().__init__("Ablation lab", _CAPTION, **{name: start[name] for name in _SETTINGS}, **view)
        self._build()
        self.observe(self._changed, list(self.state))
        self._changed()

    @property
    def state(self) -> dict[str, Any]:
        return super().state

    @state.setter
    def state(self, values: Mapping[str, Any]) -> None:
        Studio.state.fset(self, values)  # type: ignore[attr-defined]
        self.axis = values.get("axis", self.axis)  # or else it would follow a setting that moved

    @property
    def table(self) -> "pd.DataFrame":
        """Every finished run, as `npnet.sweep` would list it, with its pin and the line that reproduces it."""
        from pcstudio.npnet.sweep import ranked, table

        runs, pins = list(self._runs.values()), {setting.key: pin for pin, setting in self._pinned().items()}
        frame = table(runs, self._also)
        frame["pin"] = [pins.get(setting.key, "") for setting, _ in runs]
        frame["python"] = [self._bench.python(setting) for setting, _ in runs]
        return ranked(frame)

    @property
    def result(self) -> dict[str, Any]:
        """The current settings and their figures so far. While these are estimates, "shapes" counts the subset."""
        setting = self._setting()
        figures = self._runs[setting.key][1] if setting.key in self._runs else self._estimates.get(setting.key, {})
        return setting.columns() | figures

    @property
    def python(self) -> str:
        """The line that gives the current test score, with the data as `train` and `test`."""
        return self._bench.python(self._setting())

    def pin(self) -> Self:
        """Keep the current settings in the table under the charts, or take them out if they are there."""
        values = self._values()
        others = [pin for pin in self.pins if {**values, **pin} != values]
        self.pins = tuple(others if len(others) < len(self.pins) else [*others, values])
        return self

    def sweep(self, *factors: str, **values: Any) -> Self:
        """Vary settings one at a time around the current ones, in the background: `sweep("dim", k=[8, 64])`.

        A name alone takes a standard range; with nothing given, that of `axis`. Moving a control stops it.
        """
        from pcstudio.npnet.sweep_settings import choices, in_reusing_order

        standard = SWEEPS[self._bench.task]
        if unknown := [name for name in factors if name not in standard] + sorted(values.keys() - set(_SETTINGS)):
            raise ValueError(f"the lab sweeps {', '.join(standard)}, not {unknown[0]!r}; npnet.sweep takes any option")
        ranges = {name: standard[name] for name in factors or ([] if values else [self.axis])} | values
        changes = [self._along(name) | {name: value} for name in ranges for value in choices(name, ranges[name])]
        queued = in_reusing_order([self._setting(**change) for change in changes])
        if self.axis not in ranges:
            self.axis = next((name for name in ranges if name in standard), self.axis)
        self._start(queued)
        return self

    def export(self, path: PathLike) -> None:
        """Write `table` as CSV."""
        with replacing(path) as draft:
            self.table.to_csv(draft, index=False)

    def _build(self) -> None:
        sigma = Adaptable(self, "fixed_sigma", "sigma0", (FACTORS["sigma0"], FACTORS["fixed_sigma"]))
        blend = Adaptable(self, "fixed_blend", None, (FACTORS["fixed_blend"], FACTORS["fixed_blend"]))
        self._labels |= {"sigma0": "σ₀", "fixed_sigma": "Fixed σ", "fixed_blend": "Fixed λ"}
        ranges = SWEEPS[self._bench.task]
        sliders = [
            self.slider(name, FACTORS[name], ranges[name][0], ranges[name][-1], step=1) for name in _SETTINGS[3:6]
        ]
        axis = ipywidgets.Dropdown(description="Plot against", options=[(FACTORS[name], name) for name in ranges])
        traitlets.link((self, "axis"), (axis, "value"))
        self._pin_button = _button("Pin", "Keep this run in a table, to compare it with others", self.pin)
        self._sweep_button = _button("Sweep", "Try the whole range of the plotted setting", self._sweep_or_stop)
        self._sweep_button.button_style = "primary"
        everything = _button("Sweep all", "Try the range of each setting in turn", partial(self.sweep, *ranges))
        tools = ipywidgets.HBox([axis, self._sweep_button, everything, self._pin_button]).add_class("pcs-tools")

        self.readout, self._pins_panel, self._export = Readout(), PinnedRuns(), Export()
        self.charts = {name: Chart(height=330) for name in ("score", *COSTS)}
        self.charts["score"].layout.flex = "1.7 1 400px"
        for chart in self.charts.values():
            chart.on_pick(partial(self._go_to, chart))
        controls = [sigma.slider, blend.slider, *sliders, self.choice("head", "Head"), sigma.box, blend.box, tools]
        self.arrange(controls, [self.readout], list(self.charts.values()), [self._pins_panel], [self._export])
        self._heading.value += f"<style>{source('ablation.css')}</style>"
        self.add_class("pcs-lab")

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SETTINGS}

    def _setting(self, **changes: Any) -> "Setting":
        return self._make(self._values() | changes)

    def _pinned(self) -> dict[str, "Setting"]:
        return {
            chr(65 + index) if index < 26 else str(index + 1): self._make(pin) for index, pin in enumerate(self.pins)
        }

    @staticmethod
    def _along(factor: str) -> dict[str, Any]:
        """What else must hold for `factor` to have an effect."""
        return {"fixed_sigma": None} if factor == "sigma0" else {}

    def _changed(self, _: Any = None) -> None:
        before, self._seen = self._seen, self.state
        moved = [name for name in self._seen if name not in before or before[name] != self._seen[name]]
        if len(moved) == 1 and moved[0] in _SHAPE_SWEEPS and before["axis"] == self.axis:
            self.axis = self._seen["axis"] = moved[0]
        if set(moved) & set(_SETTINGS):
            self._start([])
        elif "pins" in moved and any(pin not in (*before["pins"], self._values()) for pin in self.pins):
            self._start(self._queued)
        elif moved:
            self._draw()

    def _start(self, queued: Sequence["Setting"]) -> None:
        """Score the current settings, and then any pinned or queued ones that have no result yet."""
        try:
            current, pinned = self._setting(), self._pinned().values()
        except ValueError as error:
            self.readout.show({}, self._bench.task, 0)
            self.run(partial(_raise, error), print)
            return
        self._queued = [setting for setting in queued if setting.key not in self._runs]
        later = [setting for setting in (*pinned, *self._queued) if setting.key not in self._runs]
        self.run(partial(self._work, None if current.key in self._runs else current, later), self._received)
        self._draw()

    def _work(self, current: "Setting | None", later: Sequence["Setting"]) -> Iterator[tuple["Setting", "Result"]]:
        if current:
            yield from ((current, result) for result in self._bench.refining(current))
        if later:
            with progress("Sweeping", len(later)) as advance:
                for setting in later:
                    with reporting_to(lambda *_: advance(0)):
                        result = self._bench.result(setting)
                    yield setting, result
                    advance(1)

    def _received(self, news: tuple["Setting", "Result"]) -> None:
        setting, result = news
        if "shapes" in result:
            self._estimates = {setting.key: result}
        else:
            self._runs[setting.key] = news
            self._queued = [each for each in self._queued if each.key != setting.key]
        self._draw()

    def _sweep_or_stop(self) -> None:
        if self._queued:
            self._start([])
        else:
            self.sweep()

    def _go_to(self, chart: Chart, trace: int, point: int) -> None:
        traces = chart.figure["data"]
        ids = traces[trace].get("meta", ()) if trace < len(traces) else ()
        if point < len(ids) and ids[point] is not None:
            options = list(self._runs.values())[ids[point]][0].options
            self.state = {name: options[name] for name in _SETTINGS} | {"axis": self.axis}

    def _draw(self) -> None:
        with self._drawing:
            self._draw_panels()

    def _draw_panels(self) -> None:
        task, axis, current = self._bench.task, self.axis, {"id": None} | self.result
        runs = {
            key: setting.columns() | result | {"id": index}
            for index, (key, (setting, result)) in enumerate(list(self._runs.items()))
        }
        pins = [runs.get(setting.key, setting.columns()) | {"pin": pin} for pin, setting in self._pinned().items()]
        held = {name: current[name] for name in _SETTINGS if name not in (axis, "head")} | self._along(axis)
        curve = [run for run in runs.values() if all(run[name] == value for name, value in held.items())]
        curve.sort(key=lambda run: run["head"] == self.head)
        span = [value for value in SWEEPS[task][axis] if value is not None]

        self.readout.show(current, task, len(self._bench.train) + len(self._bench.test))
        self.charts["score"].figure = score_chart(task, axis, span, curve, current, pins)
        for measure in COSTS:
            self.charts[measure].figure = cost_chart(measure, axis, span, curve, current, pins)
        self._pins_panel.show(pins, task)
        self._export.show(self.python, self.table.to_csv(index=False), len(runs))
        pinned = self._setting().key in [setting.key for setting in self._pinned().values()]
        self._pin_button.description = "Unpin" if pinned else "Pin"
        self._sweep_button.description = "Stop" if self._queued else "Sweep"


def _button(label: str, tooltip: str, action: Any) -> ipywidgets.Button:
    button = ipywidgets.Button(description=label, tooltip=tooltip)
    button.on_click(lambda _: action())
    return button


def _raise(error: Exception) -> None:
    raise error
