"""Shapes that keep the work done on them, for code that reads their points' descriptors more than once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from pcstudio.npnet.encoding.encoder import GEOMETRY, Encoder
from pcstudio.npnet.encoding.levels import Skeleton
from pcstudio.shapes.inputs import Shapes


class _Work(NamedTuple):
    options: dict[str, Any]
    skeleton: Skeleton
    features: list[Tensor]

    @property
    def nbytes(self) -> int:
        return self.skeleton.nbytes + sum(stage.nbytes for stage in self.features)


class KeptShapes(Shapes):
    """Remembers each chunk's latest skeleton and stages' features, as far as `room` bytes allow.

    They are smaller than the descriptors, and most of their cost. Results are the same as without them.
    """

    def __init__(self, shapes: Any, room: int) -> None:
        super().__init__(shapes)
        self._room = room
        self._kept: dict[tuple[int, ...], _Work] = {}

    def staged(self, encoder: Encoder, members: Sequence[int]) -> tuple[Skeleton, list[Tensor]]:
        """A skeleton of these shapes, perhaps deeper than the encoder's, and the features of each of its stages."""
        options, key = encoder.get_params() | {"stages": None}, tuple(members)
        old = self._kept.get(key)
        if old and old.options == options and len(old.features) >= encoder.stages:
            return old.skeleton, old.features[: encoder.stages]
        placed_alike = old and all(old.options.get(name) == options.get(name) for name in (*GEOMETRY, "device"))
        deep_enough = old and len(old.skeleton.near) >= encoder.stages
        skeleton = old.skeleton if old and placed_alike and deep_enough else encoder.skeleton(self, members)
        new = _Work(options, skeleton, encoder.features(skeleton)[1:])
        if (growth := new.nbytes - (old.nbytes if old else 0)) <= self._room:
            self._kept[key], self._room = new, self._room - growth
        return skeleton, new.features
