"""One decision in a search space, and the values it may take."""

import math
from collections.abc import Iterable
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd


class Field:
    """Fields that name the same `stage` are redrawn together in a mutation; by default each stands alone."""

    categorical: ClassVar[bool]

    def __init__(self, values: Iterable[Any], *, stage: str | int | None = None) -> None:
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise ValueError(f"expected a list of the values to choose from, got {values!r}")
        # A set's order differs between processes, and a study's draws must not.
        listed = sorted(values, key=repr) if isinstance(values, set | frozenset) else values
        self.values, self.stage = tuple(dict.fromkeys(map(_plain, listed))), stage
        if not self.values:
            raise ValueError("a field needs at least one value")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.values)})"

    @cached_property
    def place_of(self) -> dict[Any, int]:
        return {value: place for place, value in enumerate(self.values)}

    def column(self, places: np.ndarray) -> Any:
        """The values at these places. Mixed kinds stay objects, so that 1 beside "auto" is still a number."""
        kinds = {type(value) for value in self.values}
        if kinds in ({int}, {float}, {bool}, {str}):
            return np.array(self.values)[places]
        return pd.Series(np.array(self.values, dtype=object)[places], dtype=object)

    def places(self, column: pd.Series) -> np.ndarray:
        """Where each value stands among this field's; -1 for one that is not among them."""
        # A mixed column that was read from a file holds its numbers as text.
        known: dict[Any, int] = {str(value): place for value, place in self.place_of.items()}
        known |= self.place_of
        codes, seen = pd.factorize(column)
        return np.array([*(known.get(value, -1) for value in seen.tolist()), known.get(None, -1)])[codes]


class Categorical(Field):
    """Choices with no order: text, truth values, numbers or None."""

    categorical = True


class Numeric(Field):
    """Numbers, kept in rising order. Fields that name the same `tower` share one in the Dense-Sparse predictor."""

    categorical = False

    def __init__(self, values: Iterable[float], *, stage: str | int | None = None, tower: str = "") -> None:
        super().__init__(values, stage=stage)
        if not all(map(_is_number, self.values)):
            raise ValueError(f"a numeric field holds only numbers, got {list(self.values)}")
        self.values, self.tower = tuple(sorted(self.values)), tower

    def column(self, places: np.ndarray) -> Any:
        return np.array(self.values)[places]

    def places(self, column: pd.Series) -> np.ndarray:
        """A number that passed through a text file or float32 still finds its value."""
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        values = np.array(self.values, float)
        nearest = np.searchsorted((values[:-1] + values[1:]) / 2, numbers)
        nearest[~(np.abs(values[nearest] - numbers) <= 1e-6 * np.abs(values[nearest]))] = -1
        exact = super().places(column)  # rounding cannot tell 0.3 from 0.1 + 0.2, nor very large integers apart
        return np.where(exact < 0, nearest, exact)


def field_of(values: Any) -> Field:
    """A list of numbers is numeric; any other list is categorical."""
    if isinstance(values, Field):
        return values
    field = Categorical(values)
    return Numeric(field.values) if all(map(_is_number, field.values)) else field


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"a value must be text, a finite number, a truth value or None, got {value!r}")
    return value
