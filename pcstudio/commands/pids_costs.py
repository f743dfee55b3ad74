"""The size, operations and time of a PIDS network on one scan."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pcstudio import ops
from pcstudio.cloud import Cloud
from pcstudio.pids import Network
from pcstudio.pids.layers import Dense, KPConv, PointInteraction
from pcstudio.pids.network import Head
from pcstudio.scenes.inputs import Inputs
from pcstudio.scenes.pyramid import Pyramid

RUNS = 5
_CELLS = 60_000  # the size of the paper's scene
_GROUPS: dict[str, Any] = {"kernel layers": KPConv | PointInteraction, "linear layers": Dense | Head}


class Workload:
    """A network, and as much of a scan as fills the paper's number of cells, nearest the sensor first."""

    def __init__(self, network: Network, inputs: Inputs, scan: Cloud, device: torch.device) -> None:
        self._network, self._inputs, self._device = network.to(device).eval(), inputs, device
        cells = ops.grid_subsample(torch.as_tensor(scan.points), inputs.cell)
        kept = (cells.points.norm(dim=1).argsort().argsort() < _CELLS)[cells.inverse].numpy()
        self._scan = Cloud(scan.points[kept], fields={name: values[kept] for name, values in scan.fields.items()})
        self.sizes = [len(points) for points in self._prepare()[1].points]

    def __str__(self) -> str:
        return (
            f"{len(self._scan):,} points, which leave {', '.join(f'{size:,}' for size in self.sizes)} on the five "
            f"levels, with up to {', '.join(map(str, self._inputs.limits))} neighbours"
        )

    def macs(self, rule: Any) -> int:
        design, classes = self._network.architecture, self._network.head.classes.out_features
        return design.macs(self.sizes, self._inputs.limits, self._inputs.width, classes, rule)

    def latency(self) -> dict[str, float]:
        """Milliseconds of "preprocessing" and of the "network", each the best of several runs."""
        runs = [self._timed() for _ in range(1 + RUNS)][1:]  # the first compiles kernels
        return {part: min(run[part] for run in runs) for part in runs[0]}

    def breakdown(self) -> dict[str, float]:
        """The quickest run's milliseconds, with the network's divided among its kinds of layer."""
        runs = []
        for _ in range(1 + RUNS):
            with self._timing_layers() as layers:
                run = self._timed()
            other = run["network"] - sum(layers.values())
            runs.append({"preprocessing": run["preprocessing"], **layers, "other": other})
        return min(runs[1:], key=lambda run: sum(run.values()))

    def _prepare(self) -> tuple[Tensor, Pyramid]:
        inputs = self._inputs
        points, features = inputs.tensors(self._scan, "the scan", self._device)
        pyramid = Pyramid.build(points, inputs.cell, inputs.limits, radii=self._network.architecture.radii)
        return pyramid.pooled(features, 0), pyramid

    @torch.no_grad()
    def _timed(self) -> dict[str, float]:
        start = self._now()
        prepared = self._prepare()
        middle = self._now()
        self._network(*prepared)
        return {"preprocessing": middle - start, "network": self._now() - middle}

    @contextmanager
    def _timing_layers(self) -> Iterator[dict[str, float]]:
        spent: Any = Counter()

        def note(group: str, sign: int, *_: object) -> None:
            spent[group] += sign * self._now()

        with ExitStack() as hooks:
            for group, kinds in _GROUPS.items():
                for layer in self._network.modules():
                    if isinstance(layer, kinds):
                        hooks.enter_context(layer.register_forward_pre_hook(partial(note, group, -1)))
                        hooks.enter_context(layer.register_forward_hook(partial(note, group, 1)))
            yield spent

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return 1000 * time.perf_counter()
