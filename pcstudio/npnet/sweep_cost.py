"""What an encoder costs, measured on a small batch that shares nothing with the rest of a sweep."""

import math
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pcstudio import devices
from pcstudio.progress import progress

BATCH = {"cpu": 8, "cuda": 256}
_ROUNDS = 3


class PeakMemory(TorchFunctionMode):
    """The most bytes held at once by the tensors that this thread touches inside the block, on any device.

    The CPU kernels' NumPy buffers count too, since tensors wrap them. The allocators' own counters would not do:
    they mix in other threads' work, and torch has none for the CPU.
    """

    def __init__(self) -> None:
        super().__init__()
        self.peak = 0
        self._held: dict[int, int] = {}

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **(options or {}))
        for value in result if isinstance(result, tuple | list) else (result,):
            if isinstance(value, Tensor) and id(storage := value.untyped_storage()) not in self._held:
                self._held[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._held.pop, id(storage))
                self.peak = max(self.peak, sum(self._held.copy().values()))
        return result


def cost(encoder: Any, shapes: Any, clock: Callable[[], float] = time.perf_counter) -> dict[str, float]:
    """Milliseconds and peak MiB for each of these shapes, from raw points to descriptors."""
    device = devices.resolve(encoder.device)
    # Past one chunk the peak stops growing, which would make the figure for each shape too low.
    shapes = shapes[: len(next(encoder.chunks(len(shapes))))]

    def timed() -> float:
        started = clock()
        encoder.encode(shapes)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return clock() - started

    with progress("Timing the encoder", _ROUNDS + 1) as advance:
        best = math.inf
        for _ in range(_ROUNDS):  # the best leaves out compilation and most of other programs' work
            best = min(best, timed())
            advance(1)
        with PeakMemory() as memory:
            timed()
        advance(1)
    return {"ms_per_shape": 1e3 * best / len(shapes), "mib_per_shape": memory.peak / 2**20 / len(shapes)}
