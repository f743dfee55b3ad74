"""What an encoder costs, measured on a small batch that shares nothing with the rest of a sweep."""

import math
import time
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pcstudio import devices
from pcstudio.npnet.encoding.point_encoder import PointEncoder
from pcstudio.npnet.sweeps.steps import steps
from pcstudio.shapes.inputs import Shapes

BATCH = {"cpu": 8, "cuda": 256}
_WEIGHED = 2  # shapes; memory grows in step with the batch, so more would show nothing new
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


def cost(encoder: Any, shapes: Any) -> dict[str, float]:
    """Milliseconds and peak MiB for each of these shapes, from raw points to descriptors."""
    device = devices.resolve(encoder.device)
    # Past one chunk the peak stops growing, which would make the figure for each shape too low.
    few = shapes[: min(_WEIGHED, encoder.shapes_at_once())]

    def seconds(batch: Any) -> float:
        started, spent = time.perf_counter(), time.process_time()
        _encode(encoder, batch)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
            return time.perf_counter() - started
        # Whatever the wall clock shows beyond the CPU time spent was a wait for other programs.
        return min(time.perf_counter() - started, time.process_time() - spent or math.inf)

    # The least of several rounds leaves out compilation, most of other programs' work, and buffers freed late.
    times, peaks = [], []
    with steps("Measuring time and memory", _ROUNDS) as advance:
        for _ in range(_ROUNDS):
            times.append(seconds(shapes))
            with PeakMemory() as memory:
                seconds(few)
            peaks.append(memory.peak)
            advance(1)
    return {"ms_per_shape": 1e3 * min(times) / len(shapes), "mib_per_shape": min(peaks) / 2**20 / len(few)}


def _encode(encoder: Any, shapes: Any) -> None:
    """As the estimators do it, with the descriptors staying on the device."""
    if isinstance(encoder, PointEncoder):
        for _ in encoder.pieces(Shapes.of(shapes), range(len(shapes))):
            pass
    else:
        encoder.encode(shapes)
