"""What the speed benchmarks share."""

import importlib.util
import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import torch

from pcstudio import devices

DEVICE = devices.resolve(None)
ON_GPU = DEVICE.type == "cuda"
SHARED = Path(os.environ.get("PCSTUDIO_SHARED", Path(__file__).parents[2] / "shared"))


def hardware() -> str:
    processor = f"{platform.machine()} {llvmlite.binding.get_host_cpu_name()}, {os.cpu_count()} cores"
    return f"{torch.cuda.get_device_name(DEVICE) if ON_GPU else processor}; torch {torch.__version__}"


def load_yardstick(name: str) -> Any:
    """An independent plain-torch version of a method, or None where there is none."""
    path = SHARED / "yardstick" / f"{name}.py"
    spec = importlib.util.spec_from_file_location("yardstick", path)
    if not path.exists() or spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def best_seconds(work: Callable[[], object], runs: int = 4) -> float:
    """The first run may compile, and is then simply not the best."""
    best = float("inf")
    for _ in range(runs):
        start = time.perf_counter()
        work()
        if ON_GPU:
            torch.cuda.synchronize()
        best = min(best, time.perf_counter() - start)
    return best
