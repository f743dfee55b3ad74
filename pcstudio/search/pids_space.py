"""The spaces of PIDS architectures, with their exact costs."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pcstudio import checks
from pcstudio.pids.architecture import ENCODER_STAGES, LEVELS, SKIP_FROM, Architecture, Stage
from pcstudio.search.fields import Categorical, Field, Numeric
from pcstudio.search.space import Candidates, Config, Space

STAGE_FIELDS = ("kernel", "expansion", "depth", "width", "order")
_KERNELS = (5, 7, 13)


class Workload(NamedTuple):
    """The input that MACs and parameters are counted for."""

    sizes: tuple[int, ...]
    limits: tuple[int, ...]
    in_features: int
    classes: int


class _Kind(NamedTuple):
    stages: Sequence[tuple[Sequence[int], ...]]  # expansions, depths, widths, orders
    stem: int
    head: int
    workload: Workload


_PAPER = (
    ((1,), (1,), (16,), (1,)),
    ((2, 3, 4), (2, 3), (16, 24), (1,)),
    ((2, 3, 4), (2, 3, 4), (24, 32), (1, 2)),
    ((2, 3, 4), (3, 4, 5), (24, 32, 40), (1, 2)),
    ((2, 3, 4), (2, 3, 4), (40, 56, 72), (1, 2)),
    ((2, 3, 4), (3, 4, 5), (64, 80, 96), (1, 2)),
    ((2, 3, 4), (1,), (160,), (1, 2)),
    ((2, 3), (1, 2), (64, 80, 96), (1, 2)),
    ((2, 3), (1, 2), (40, 56, 72), (1, 2)),
    ((2, 3), (1, 2), (24, 32, 40), (1, 2)),
    ((2, 3), (1, 2), (16, 24), (1,)),
)
_COMPACT = tuple(
    ((1, 2, 3), (1, 2) if 2 <= number <= 6 else (1,), (width, 2 * width, 4 * width), (1, 2))
    for number, width in enumerate((4, 4, 6, 8, 10, 12, 16, 12, 8, 6, 4), 1)
)
_TEN_KITTI_BALLS = Workload((56338, 24960, 7971, 2207, 628), (12, 19, 26, 29, 30), 2, 19)
_ONE_STREET = Workload((15880, 9614, 4489, 1797, 633), (19, 25, 28, 27, 32), 2, 9)
_KINDS = {
    "segmentation": _Kind(_PAPER, 16, 1024, _TEN_KITTI_BALLS),
    "classification": _Kind(_PAPER[:ENCODER_STAGES], 32, 1024, _TEN_KITTI_BALLS._replace(in_features=1, classes=40)),
    "compact": _Kind(_COMPACT, 8, 64, _ONE_STREET),
}


class PidsSpace(Space):
    """Fields kernel1, expansion1, depth1, width1, order1, kernel2, and so on; then radius0 to radius4, if asked for.

    A candidate's cost is its true GMACs on `workload`, which the radii do not change: the neighbour limits do.
    """

    def __init__(self, kind: str = "segmentation", *, radius: Sequence[float] | None = None) -> None:
        checks.one_of("kind", kind, _KINDS)
        self.kind, self._kind = kind, _KINDS[kind]
        self.workload, self.stage_count = self._kind.workload, len(self._kind.stages)
        fields: dict[str, Field] = {}
        for number, (expansions, depths, widths, orders) in enumerate(self._kind.stages, 1):
            fields[f"kernel{number}"] = Categorical(_KERNELS, stage=number)
            fields[f"expansion{number}"] = Numeric(expansions, stage=number, tower="expansion")
            fields[f"depth{number}"] = Numeric(depths, stage=number, tower="size")
            fields[f"width{number}"] = Numeric(widths, stage=number, tower="size")
            fields[f"order{number}"] = Categorical(orders, stage=number)
        if radius is not None:
            radii = [checks.number("a radius", value, 1, 8) for value in Numeric(radius).values]
            fields |= {f"radius{level}": Numeric(radii, tower="radius") for level in range(LEVELS)}
        super().__init__(fields)

    @property
    def has_cost(self) -> bool:
        return True

    def architecture(self, config: Mapping[str, Any]) -> Architecture:
        """The network that a config, or a row of a frame, describes."""
        config = self.configs(self.encode(config))[0]
        numbers = range(1, self.stage_count + 1)
        stages = tuple(Stage(*(config[f"{name}{number}"] for name in STAGE_FIELDS)) for number in numbers)
        radii = tuple(config.get(f"radius{level}", radius) for level, radius in enumerate(Architecture.radii))
        return Architecture(stages, stem=self._kind.stem, head=self._kind.head, radii=radii)

    def config(self, architecture: Architecture) -> Config:
        """The config of an architecture's stages, which must lie in this space."""
        numbered = enumerate(architecture.stages, 1)
        values = {f"{name}{number}": getattr(stage, name) for number, stage in numbered for name in STAGE_FIELDS}
        values |= {f"radius{level}": radius for level, radius in enumerate(architecture.radii)}
        return self.configs(self.encode(values))[0]

    def largest(self) -> Architecture:
        """The architecture with every field at its highest."""
        return self.architecture(self.configs(self.counts[None] - 1)[0])

    def parameters(self, candidates: Candidates) -> np.ndarray:
        """Each candidate's trainable values, for the features and classes of `workload`."""
        designs = map(self.architecture, self.configs(self.encode(candidates)))
        return np.array([design.parameters(self.workload.in_features, self.workload.classes) for design in designs])

    def costs(self, genes: np.ndarray) -> np.ndarray:
        return self.stage_costs(genes).sum(1)

    def stage_costs(self, genes: np.ndarray) -> np.ndarray:
        """(n, stages) GMACs."""
        return np.column_stack([table[tuple(genes[:, columns].T)] for columns, table in self._stage_macs]) / 1e9

    def by_stage(self, genes: np.ndarray, field: str) -> np.ndarray:
        """(n, stages) values of one of `STAGE_FIELDS`."""
        names = [f"{field}{number}" for number in range(1, self.stage_count + 1)]
        return np.column_stack([self.fields[name].column(genes[:, self.names.index(name)]) for name in names])

    @cached_property
    def levels(self) -> list[int]:
        """The level that each stage answers on."""
        return list({block.stage: block.level + block.strided for block in self.largest().blocks()}.values())

    @cached_property
    def _stage_macs(self) -> list[tuple[list[int], np.ndarray]]:
        """A stage's MACs depend only on its own fields and the widths that feed it, so a table holds them all."""
        some = self.largest()
        tables = []
        for number in range(1, self.stage_count + 1):
            feeding = [f"width{source}" for source in (number - 1, SKIP_FROM.get(number)) if source]
            names = [f"{name}{number}" for name in STAGE_FIELDS] + feeding
            choices = [self.fields[name].values for name in names]
            macs = [
                some.stage_macs(number, Stage(*values[:5]), sum(values[5:]) or some.stem, *self.workload)
                for values in itertools.product(*choices)
            ]
            tables.append(([self.names.index(name) for name in names], np.reshape(macs, list(map(len, choices)))))
        return tables
