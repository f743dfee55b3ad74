"""Descriptors for one setting after another, with as little as possible computed twice."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pcstudio.npnet.encoding.encoder import GEOMETRY
from pcstudio.npnet.encoding.levels import Skeleton
from pcstudio.npnet.encoding.shape_encoder import ShapeEncoder
from pcstudio.progress import progress
from pcstudio.shapes.examples import Examples

# Shapes in a block: on a CPU few, so that an estimate costs little and a cancellation is soon noticed.
_BLOCK = {"cpu": 20, "cuda": 1024}
_KEPT_BYTES = 1 << 30


def room_on(device: torch.device) -> int:
    """How many bytes of shared work a sweep may keep."""
    return torch.cuda.get_device_properties(device).total_memory // 8 if device.type == "cuda" else _KEPT_BYTES


class Descriptors:
    """Keeps the latest geometry's skeletons, as far as a budget allows, and the latest encoder's descriptors.

    Both are made block by block along each set's stratified order. So a subset's are the start of the whole set's,
    and work that was cancelled is taken up where it stopped.
    """

    def __init__(self, device: torch.device) -> None:
        self.block = _BLOCK[device.type]
        self._budget = room_on(device)
        self._builder: ShapeEncoder | None = None
        self._skeletons: dict[tuple[str, int], list[Skeleton]] = {}
        self._room = self._budget
        self._describer: ShapeEncoder | None = None
        self._blocks: dict[tuple[str, int], Tensor] = {}

    def of(self, encoder: ShapeEncoder, examples: Examples, count: int) -> Tensor:
        """The (count, D) descriptors of `examples.first(count)`."""
        if self._describer is None or not _describes(self._describer, encoder):
            self._describer, self._blocks = encoder, {}
        starts = range(0, count, self.block)
        with progress(f"Encoding {examples.name} shapes", count) as advance:
            for start in starts:
                if (examples.name, start) not in self._blocks:
                    skeletons = self._skeletons_at(self._describer, examples, start)
                    self._blocks[examples.name, start] = torch.cat([*map(self._describer.describe, skeletons)])
                advance(min(self.block, count - start))
        width = None if self._describer.stages == encoder.stages else 4 * encoder.dim * (2**encoder.stages - 1)
        descriptors = torch.cat([self._blocks[examples.name, start][:, :width] for start in starts])
        return descriptors[torch.from_numpy(examples.order[:count].argsort()).to(descriptors.device)]

    def _skeletons_at(self, encoder: ShapeEncoder, examples: Examples, start: int) -> Iterator[Skeleton]:
        if self._builder is None or not _builds(self._builder, encoder):
            self._builder, self._skeletons, self._room = encoder, {}, self._budget
        if kept := self._skeletons.get((examples.name, start)):
            yield from kept
            return
        kept = []
        for skeleton in self._builder.skeletons(examples.points(examples.order[start : start + self.block])):
            self._room -= skeleton.nbytes
            kept = [*kept, skeleton] if self._room >= 0 else []
            yield skeleton
        self._skeletons[examples.name, start] = kept


def _builds(builder: ShapeEncoder, encoder: ShapeEncoder) -> bool:
    """Whether one encoder's skeletons serve another, in chunks that are not far too large for it."""
    same = all(getattr(builder, name) == getattr(encoder, name) for name in GEOMETRY)
    return same and builder.stages >= encoder.stages and encoder.bytes_per_shape() <= 8 * builder.bytes_per_shape()


def _describes(describer: ShapeEncoder, encoder: ShapeEncoder) -> bool:
    """Whether one encoder's descriptors are another's, or start with them."""
    if describer.get_params() | {"stages": encoder.stages} != encoder.get_params():
        return False
    nested = encoder.summary == "stages" and not encoder.keep_size and encoder.rotation is None
    return describer.stages == encoder.stages or (nested and describer.stages > encoder.stages)
