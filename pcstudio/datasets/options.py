"""Checks on the options that loaders share."""

import inspect
from collections.abc import Callable
from numbers import Integral, Real
from pathlib import Path
from typing import Any

_LEAST = {
    "points": 2,
    "train_per_class": 1,
    "test_per_class": 0,
    "train_scenes": 1,
    "test_scenes": 0,
    "random_state": 0,
    "test_area": 1,
    "way": 1,
    "shot": 1,
}
_CHOICES = {"up": ("y", "z"), "kind": ("shapes", "scenes")}


def check_options(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name in _LEAST and not (isinstance(value, Integral) and int(value) >= _LEAST[name]):
            raise ValueError(f"{name} must be a whole number, {_LEAST[name]} or more, got {value!r}")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise ValueError(f"{name} must be one of {_CHOICES[name]}, got {value!r}")
        if name == "test_size" and not (isinstance(value, Real) and 0 <= float(value) < 1):
            raise ValueError(f"test_size must be a share, at least 0 and below 1, got {value!r}")


def options_for(loader: Callable, source: str | Path, options: dict[str, Any]) -> dict[str, Any]:
    """The options to pass on. `random_state` is always allowed, so that callers need not know what is random."""
    known = [name for name, taken in inspect.signature(loader).parameters.items() if taken.kind is taken.KEYWORD_ONLY]
    if unknown := sorted(set(options) - {*known, "random_state"}):
        raise TypeError(f"{source} has no option {', '.join(unknown)}; it takes {', '.join(known) or 'none'}")
    return {name: value for name, value in options.items() if name in known}
