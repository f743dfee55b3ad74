"""The position codes. To add one, write its channels and name it in CODES."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pcstudio import checks
from pcstudio.kernels.code import Channel, Code
from pcstudio.ops import AnyCode

CodeFunction = Callable[[Tensor, int], Tensor]


def _evenly_kept(channels: list[Channel], width: int) -> list[Channel]:
    return [channels[index * (len(channels) - 1) // max(width - 1, 1)] for index in range(width)]


def adaptive(width: int) -> list[Channel]:
    """NPNet's code: a blend of a Gaussian and a cosine round each of some evenly spaced anchors on each axis."""
    count = math.ceil(width / 3)
    anchors = [2 * (index + 1) / (count + 1) - 1 for index in range(count)]
    return _evenly_kept([Channel(axis, 0.0, anchor) for axis in range(3) for anchor in anchors], width)


def fourier(width: int) -> list[Channel]:
    """Point-NN's code: a sine and a cosine at each of some falling frequencies on each axis."""
    count = math.ceil(width / 6)
    frequencies = [100 / 1000 ** (index / count) / math.tau for index in range(count)]
    sine, cosine = -0.25, 0.0
    waves = [Channel(axis, rate, phase) for axis in range(3) for rate in frequencies for phase in (sine, cosine)]
    return _evenly_kept(waves, width)


def hybrid(width: int) -> list[Channel]:
    """Half Fourier and half adaptive, as NPNet uses for parts."""
    return fourier(width // 2) + adaptive(width - width // 2)


CODES = {"adaptive": adaptive, "fourier": fourier, "hybrid": hybrid}


@dataclass(frozen=True)
class _OwnCode:
    """Calls a user's function on one shape at a time, so that its statistics cannot mix shapes."""

    function: CodeFunction

    def __call__(self, vectors: Tensor, width: int) -> Tensor:
        with torch.no_grad():
            codes = [self.function(shape, width) for shape in vectors.split(1)]
        expected = (1, vectors.shape[1], width)
        for code in codes:
            if not isinstance(code, Tensor) or code.shape != expected:
                got = tuple(code.shape) if isinstance(code, Tensor) else type(code).__name__
                raise ValueError(f"code(vectors, width) must return a tensor of shape {expected}, got {got}")
            if not code.isfinite().all():
                raise ValueError("code(vectors, width) returned NaN or infinity")
        return torch.cat(codes).detach().float()


def position_code(
    code: str | CodeFunction = "adaptive",
    *,
    sigma0: float = 0.232,
    fixed_sigma: float | None = None,
    fixed_blend: float | None = None,
) -> AnyCode:
    """A function from (B, M, 3) vectors and a width to (B, M, width) channels, which `ops.stage` also takes.

    The options are those of `ShapeEncoder`.
    """
    if callable(code):
        return _OwnCode(code)
    checks.one_of("code", code, CODES)
    return Code(
        CODES[code],
        checks.number("sigma0", sigma0, 1e-6, 1e6),
        None if fixed_sigma is None else checks.number("fixed_sigma", fixed_sigma, 1e-6, 1e6),
        None if fixed_blend is None else checks.number("fixed_blend", fixed_blend, 0, 1),
    )
