"""The ablation lab's controls for σ and λ, each of which either adapts or is fixed."""

from typing import Any

import ipywidgets
import traitlets

from pcstudio.widgets.slider import Slider, spread


class Adaptable:
    """A slider and a tick box for the trait `fixed`, which is None while the box is ticked.

    The slider then sets the trait `base`. With no `base` it rests, greyed, and moving it clears the box.
    """

    def __init__(self, owner: traitlets.HasTraits, fixed: str, base: str | None, labels: tuple[str, str]) -> None:
        self._owner, self._fixed, self._base, self._labels = owner, fixed, base, labels
        stops = spread(0.02, 3, None, log=True, whole=False) if base else spread(0, 1, 0.05, log=False, whole=False)
        self.slider = Slider(stops=stops, value=0.5)
        self.box = ipywidgets.Checkbox(description=f"Adaptive {labels[1][-1]}", indent=False)
        self._showing = False
        self._show()
        owner.observe(self._show, [fixed, base or fixed])
        self.slider.observe(self._slid, "value")
        self.box.observe(self._ticked, "value")

    def _show(self, _: Any = None) -> None:
        value = getattr(self._owner, self._fixed)
        self._showing = True
        try:
            self.box.value = adapts = value is None
            self.slider.description = self._labels[not adapts]
            if not adapts or self._base:
                self.slider.value = getattr(self._owner, self._base or "") if adapts else value
            (self.slider.add_class if adapts and not self._base else self.slider.remove_class)("pcs-idle")
        finally:
            self._showing = False

    def _slid(self, change: Any) -> None:
        if not self._showing:
            setattr(self._owner, self._base if self._base and self.box.value else self._fixed, change.new)

    def _ticked(self, change: Any) -> None:
        if not self._showing:
            setattr(self._owner, self._fixed, None if change.new else self.slider.value)
