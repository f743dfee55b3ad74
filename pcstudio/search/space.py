"""A search space: which candidates exist, and how to draw, mutate and encode them.

Users see a candidate as a row of a frame, or as a config, a dict of its fields. Inside, candidates are *genes*:
an (n, fields) array of each value's place in its field.
"""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from pcstudio import checks
from pcstudio.search.fields import Categorical, Field, field_of

if TYPE_CHECKING:
    from pcstudio.search.pids_space import PidsSpace

Config = dict[str, Any]
Candidates: TypeAlias = pd.DataFrame | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Seed = int | np.random.Generator | None

MOST_DRAWS = 10_000_000
_MUTATION_TRIES = 8


class Space:
    """Every combination of the fields' values.

    Args:
        fields: by name, a `Categorical`, a `Numeric`, or a list of values, which is numeric if all are numbers.
        cost: maps a frame of candidates to a cheap, positive cost for each, such as its MACs.
    """

    def __init__(self, fields: Mapping[str, Any], *, cost: Callable[[pd.DataFrame], Any] | None = None) -> None:
        if not isinstance(fields, Mapping) or not fields or not all(isinstance(name, str) for name in fields):
            raise ValueError("fields must be a dict of names and their values, such as {'depth': [1, 2, 3]}")
        self.fields: dict[str, Field] = {}
        for name, values in fields.items():
            try:
                self.fields[name] = field_of(values)
            except ValueError as error:
                raise ValueError(f"field {name!r}: {error}") from None
        self.names, self._cost = list(self.fields), cost
        self.counts = np.array([len(field.values) for field in self.fields.values()])
        stages = [(name,) if field.stage is None else field.stage for name, field in self.fields.items()]
        free = dict.fromkeys(stage for stage, count in zip(stages, self.counts, strict=True) if count > 1)
        self._stages = np.array([[own == stage for own in stages] for stage in free], bool)

    @staticmethod
    def pids(kind: str = "segmentation", *, radius: Sequence[float] | None = None) -> "PidsSpace":
        """The paper's "segmentation" or "classification" space, or the "compact" one, which trains in seconds.

        `radius` lists neighbour radii, in cells, to choose from on each of the five levels.
        """
        from pcstudio.search.pids_space import PidsSpace

        return PidsSpace(kind, radius=radius)

    @staticmethod
    def from_table(frame: pd.DataFrame, *, cost: str | None = None) -> "Space":
        """The rows of `frame` and no others. Each column is a field, but for the one that `cost` names."""
        return TableSpace(frame, cost=cost)

    @property
    def size(self) -> int:
        return math.prod(self.counts.tolist())

    @property
    def has_cost(self) -> bool:
        return self._cost is not None

    def __repr__(self) -> str:
        return f"<Space of {self.size:,} candidates in {len(self.names)} fields>"

    def sample(self, count: int, random_state: Seed = 0) -> pd.DataFrame:
        """Distinct candidates, drawn uniformly."""
        return self.decode(self.draw(count, np.random.default_rng(random_state)))

    def mutate(self, candidates: Candidates, random_state: Seed = 0) -> pd.DataFrame:
        """A child of each candidate, which differs from it in one stage."""
        return self.decode(self.children(self.encode(candidates), np.random.default_rng(random_state)))

    def cost(self, candidates: Candidates) -> np.ndarray:
        """Each candidate's cheap cost; for PIDS, its GMACs."""
        return self.costs(self.encode(candidates))

    def encode(self, candidates: Candidates) -> np.ndarray:
        """Genes from a frame, one config or a list of configs. Other columns are ignored."""
        if isinstance(candidates, Mapping | pd.Series):
            with suppress(KeyError, TypeError):  # a constraint sees many single configs, and a frame takes milliseconds
                return np.array([[field.place_of[candidates[name]] for name, field in self.fields.items()]], np.int32)
            candidates = [candidates]
        if not isinstance(candidates, pd.DataFrame | list | tuple):
            raise ValueError(f"expected a DataFrame or dicts with the space's fields, got {type(candidates).__name__}")
        frame = candidates if isinstance(candidates, pd.DataFrame) else pd.DataFrame(list(candidates), dtype=object)
        genes = np.empty((len(frame), len(self.names)), np.int32)
        if not len(frame):
            return genes
        if wrong := [name for name in self.names if list(frame.columns).count(name) != 1]:
            raise ValueError(f"expected one column for each of the space's fields, but not so for {wrong}")
        for index, (name, field) in enumerate(self.fields.items()):
            genes[:, index] = field.places(frame[name])
            if (unknown := genes[:, index] < 0).any():
                value = frame[name][unknown].tolist()[0]
                raise ValueError(f"{name} is {value!r}, which is not among its values {list(field.values)[:20]}")
        return genes

    def decode(self, genes: np.ndarray) -> pd.DataFrame:
        pairs = zip(self.fields.items(), genes.T, strict=True)
        return pd.DataFrame({name: field.column(places) for (name, field), places in pairs})

    def configs(self, genes: np.ndarray) -> list[Config]:
        """Each candidate as a dict of plain Python values."""
        fields = self.fields.items()
        return [{name: f.values[at] for (name, f), at in zip(fields, row, strict=True)} for row in genes.tolist()]

    def features(self, genes: np.ndarray) -> np.ndarray:
        """Numbers from 0 to 1 for a regressor: one-hot columns, and each numeric value's place in its range."""
        columns = [
            places[:, None] == np.arange(count) if field.categorical else places[:, None] / max(count - 1, 1)
            for field, count, places in zip(self.fields.values(), self.counts, genes.T, strict=True)
        ]
        return np.concatenate(columns, 1, dtype=float)

    def costs(self, genes: np.ndarray) -> np.ndarray:
        if self._cost is None:
            raise ValueError("this space has no cost; give it one with cost=")
        return positive_costs(self.apply("cost", self._cost, genes))

    def apply(self, name: str, function: Callable[[pd.DataFrame], Any], genes: np.ndarray) -> np.ndarray:
        """The number that a user's function of a frame gives for each candidate."""
        expected = (
            f"{name} is called with a DataFrame of candidates, and must give one number for each row. For a "
            'function f of one config, pass lambda frame: [f(config) for config in frame.to_dict("records")]'
        )
        try:
            values = np.asarray(function(self.decode(genes)), float)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise ValueError(f"{name} raised {type(error).__name__}: {error}\n{expected}") from error
        if values.shape not in ((len(genes),), (len(genes), 1)):
            raise ValueError(f"{name} gave shape {values.shape} for {len(genes)} candidates.\n{expected}")
        return values.ravel()

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        count = checks.whole("count", count, 0, min(self.size, MOST_DRAWS))
        if self.size <= 4 * count:
            return self._numbered(random.choice(self.size, count, replace=False))
        genes = np.empty((0, len(self.names)), np.int32)
        while len(genes) < count:
            genes = np.concatenate([genes, self._uniform(count - len(genes), random)])
            genes = genes[first_occurrences(genes)]
        return genes

    def children(self, parents: np.ndarray, random: np.random.Generator) -> np.ndarray:
        children = parents.copy()
        if not len(self._stages):
            return children
        redrawn = self._stages[random.integers(len(self._stages), size=len(parents))]
        while (same := (children == parents).all(1)).any():
            children[same] = np.where(redrawn[same], self._uniform(same.sum(), random), parents[same])
        return children

    def describe(self) -> dict[str, Any]:
        """JSON values that are equal only for spaces with the same candidates."""
        kinds = {name: [type(field).__name__.lower(), list(field.values)] for name, field in self.fields.items()}
        return {"fields": kinds}

    def _uniform(self, count: int, random: np.random.Generator) -> np.ndarray:
        return random.integers(self.counts, size=(count, len(self.counts)), dtype=np.int32)

    def _numbered(self, numbers: np.ndarray) -> np.ndarray:
        strides = self.size // np.cumprod(self.counts)
        return (numbers[:, None] // strides % self.counts).astype(np.int32)


class TableSpace(Space):
    def __init__(self, frame: pd.DataFrame, *, cost: str | None = None) -> None:
        if not isinstance(frame, pd.DataFrame) or frame.empty or not frame.columns.is_unique:
            raise ValueError("expected a DataFrame with a row for each candidate and a distinct name for each column")
        if not all(isinstance(name, str) for name in frame.columns):
            raise ValueError("the table's column names must be text; frame.rename(columns=str) makes them so")
        if cost is not None and cost not in frame:
            raise ValueError(f"cost must name one of the columns {list(frame.columns)}, got {cost!r}")
        if gaps := frame.columns[frame.isna().any()].tolist():
            raise ValueError(f"{gaps} have empty cells; pandas reads None and NA so, unless keep_default_na=False")
        # Values and rows are sorted, so that the order of a table's rows changes nothing.
        super().__init__({name: _values_of(frame[name]) for name in frame.columns if name != cost})
        genes = self.encode(frame)
        self._keys, firsts, rows = np.unique(keys_of(genes), return_index=True, return_inverse=True)
        self._rows = genes[firsts]
        self._costs: np.ndarray | None = None
        if cost is not None:  # a candidate that is listed twice costs the larger
            self._costs = pd.Series(positive_costs(frame[cost])).groupby(rows).max().to_numpy()

    @property
    def size(self) -> int:
        return len(self._rows)

    @property
    def has_cost(self) -> bool:
        return self._costs is not None

    def costs(self, genes: np.ndarray) -> np.ndarray:
        if self._costs is None:
            return super().costs(genes)
        if ((rows := self._find(genes)) < 0).any():
            raise ValueError(f"{self.configs(genes[rows < 0])[0]} is not in the table, so its cost is unknown")
        return self._costs[rows]

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        return self._rows[random.choice(self.size, checks.whole("count", count, 0, self.size), replace=False)]

    def children(self, parents: np.ndarray, random: np.random.Generator) -> np.ndarray:
        children, absent = parents.copy(), np.ones(len(parents), bool)
        for _ in range(_MUTATION_TRIES):
            children[absent] = super().children(parents[absent], random)
            absent[absent] = self._find(children[absent]) < 0
        # In a sparse table no row may be one change away. The nth nearest then has a chance of about 1/n: with the
        # nearest alone, two rows would breed each other for ever.
        lonely = np.flatnonzero(absent)
        distinct, which = np.unique(parents[lonely], axis=0, return_inverse=True)
        for index, parent in enumerate(distinct):
            changes = (self._rows != parent).sum(1)
            changes[changes == 0] = len(parent) + 1
            places = lonely[which == index]
            order = np.argsort(changes, kind="stable")
            changes = changes[order]
            drawn = changes[(self.size ** random.random(len(places))).astype(int) - 1]
            equals = np.searchsorted(changes, drawn), np.searchsorted(changes, drawn, "right")
            children[places] = self._rows[order[random.integers(*equals)]]
        return children

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"rows": hashlib.sha256(self._rows.astype("<i4").tobytes()).hexdigest()}

    def _find(self, genes: np.ndarray) -> np.ndarray:
        rows = np.searchsorted(self._keys, keys_of(genes)).clip(max=self.size - 1)
        return np.where((self._rows[rows] == genes).all(1), rows, -1)


def keys_of(genes: np.ndarray) -> np.ndarray:
    """One sortable value for each candidate; `tolist` gives bytes."""
    return np.ascontiguousarray(genes, ">i4").view(f"V{4 * genes.shape[1]}")[:, 0]


def first_occurrences(genes: np.ndarray) -> np.ndarray:
    return np.sort(np.unique(keys_of(genes), return_index=True)[1])


def positive_costs(values: Any) -> np.ndarray:
    costs = np.asarray(values, float)
    if (wrong := ~np.isfinite(costs) | (costs <= 0)).any():
        raise ValueError(f"a cost must be positive and finite, got {costs[wrong][0]}")
    return costs


def _values_of(column: pd.Series) -> Any:
    values = set(column.tolist())
    unordered = isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered
    return Categorical(values) if unordered else values
