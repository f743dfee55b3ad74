"""A menu whose entries are known only once some work is done."""

from collections.abc import Callable, Iterable
from typing import Any

import ipywidgets


class Menu(ipywidgets.Dropdown):
    """Calls `chosen(value)` for the reader's choices only. Linked to a trait, new entries would reset it."""

    options: Any

    def __init__(self, label: str, entry: tuple[str, Any], chosen: Callable[[Any], object]) -> None:
        super().__init__(options=[entry], description=label)
        self.add_class("pcs-control")
        self._filling = False
        self.observe(lambda change: self._filling or chosen(change.new), "value")

    def fill(self, entries: Iterable[tuple[str, Any]], value: Any) -> None:
        """Offer these (text, value) pairs, with `value` selected."""
        options, self._filling = tuple(entries), True
        try:
            with self.hold_sync():
                if self.options != options:
                    self.options = options
                self.value = value
        finally:
            self._filling = False
