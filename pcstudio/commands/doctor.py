"""`pcstudio doctor`: what this machine runs, and whether its kernels agree with the plain-torch reference."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from typing import Any

import torch
from torch import Tensor

from pcstudio import __version__, devices
from pcstudio.commands.console import complain, print_row, printable, reason
from pcstudio.kernels.grid import Cells, Numbering, SearchGrid
from pcstudio.kernels.interaction import Reach
from pcstudio.npnet.encoding.codes import CODES, position_code
from pcstudio.ops import unchecked
from pcstudio.paths import cache_folder

_PACKAGES = ("torch", "numba", "numpy", "scikit-learn", "jupyterlab", "cupy-cuda12x", "cupy-cuda13x", "faiss-cpu")
_TOLERANCE = 1e-4  # of the largest value; indices must agree exactly
_WIDTHS = (17, 7, 9, 0)


def run(device: str | None) -> int:
    chosen = devices.resolve(device)
    print(f"pcstudio {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    print(", ".join(_versions()))
    print(f"Device: {describe(chosen)}")
    print(f"Backend: {devices.backend_for(chosen)}")
    print(f"CPU threads: {torch.get_num_threads()}")
    print(f"Cache: {printable(cache_folder('parsed').parent)}")
    print("\nEach kernel against the reference. The first run compiles them.")
    print_row(("kernel", "device", "backend", "result"), _WIDTHS, 4)
    places = [chosen] if device else list(dict.fromkeys([chosen, torch.device("cpu")]))
    failures = 0
    for place in places:
        for name, calls in cases().items():
            agrees, result = _check(name, calls, place)
            failures += not agrees
            print_row((name, place, devices.backend_for(place), result), _WIDTHS, 4)
    if failures:
        complain(f"{failures} of the checks failed, so results on this machine cannot be trusted")
    return int(failures > 0)


def describe(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def cases() -> dict[str, list[tuple]]:
    """Arguments for every operator. Sizes are odd, and large enough to reach the variants for large clouds."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(2, *shape, generator=generator)

    def lattice(count: int) -> Tensor:
        """Whole coordinates make every distance exact, and give ties to settle."""
        return (normal(count, 3) * 30).round()

    def rows(below: int, *shape: int) -> Tensor:
        return torch.randint(below, (2, *shape), generator=generator, dtype=torch.int32)

    scene, lengths = normal(1025, 3).flatten(0, 1), torch.tensor([1025, 1025])
    reach = Reach(scene[:257], scene, rows(2050, 257, 37)[0], normal(13, 3)[0], 1.5)
    codes = [position_code(name) for name in CODES]
    return {
        "farthest_points": [(lattice(size), 129) for size in (1024, 20_001)],
        "knn": [(lattice(65), lattice(1024), 110), (lattice(65), lattice(513), 6), (lattice(301), lattice(20_001), 16)],
        "embed": [(normal(65, 3) / 2, normal(257, 3) / 8, code, 36) for code in codes],
        "stage": [
            (normal(257, 3), normal(257, 35), rows(257, 65), rows(257, 65, 37), code, centred)
            for code in codes
            for centred in (True, False)
        ],
        "summarize": [(normal(513, 70),)],
        "interpolate": [(normal(257, 3), normal(257, 5), normal(65, 3), normal(65, 37), rows(65, 257, 6))],
        "grid_subsample": [(normal(2050, 5)[0], Cells.of(scene, 0.4, lengths))],
        "radius_neighbors": [(scene, lengths, SearchGrid.of(scene, 0.5, lengths), limit) for limit in (1, 19)],
        "dense": [(normal(257, 35)[0], normal(19, 35)[0], normal(19)[0], relu) for relu in (True, False)],
        "interaction": [
            (normal(2050, 35)[0], reach, normal(13, 35)[0], normal(257, 13)[0]),
            (normal(2050, 2)[0], reach, None, None),
        ],
    }


def _check(name: str, calls: list[tuple], device: torch.device) -> tuple[bool, str]:
    operator, gaps = getattr(unchecked, name), []
    try:
        for arguments in calls:
            got = operator(*(_moved(value, device) for value in arguments)).cpu()
            with devices.backend("reference"):
                expected = operator(*arguments)
            if name == "knn":  # the kernels give the neighbours as a set
                got, expected = got.sort().values, expected.sort().values
            gaps.append(_gap(got, expected))
    except Exception as error:  # a kernel that does not compile or launch is what this command is here to find
        return False, f"FAILED: {reason(error)}"
    worst = torch.tensor(gaps).max().item()
    if not expected.is_floating_point():
        return not worst, f"MISMATCH in {worst:.0f} indices" if worst else "ok, identical"
    return worst <= _TOLERANCE, f"{'ok' if worst <= _TOLERANCE else 'MISMATCH'}, off by {worst:.0e}"


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, Reach):
        return Reach(*(_moved(part, device) for part in value))
    if isinstance(value, Cells | SearchGrid | Numbering):
        return type(value)(**{name: _moved(part, device) for name, part in vars(value).items()})
    return value.to(device) if isinstance(value, Tensor) else value


def _gap(got: Tensor, expected: Tensor) -> Any:
    if got.shape != expected.shape:
        raise ValueError(f"expected a result of shape {tuple(expected.shape)}, got {tuple(got.shape)}")
    if expected.is_floating_point():
        return (got - expected).abs().max() / expected.abs().max()
    return (got != expected).sum()


def _versions() -> Iterator[str]:
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # the extras
            yield f"{package} {metadata.version(package)}"
